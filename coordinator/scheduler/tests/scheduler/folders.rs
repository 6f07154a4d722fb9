//! The run folders of made-up nodes: what tasks write there, what fetches copy, and whether each task has read the right
//! version of its inputs. It shares no code with the scheduler's catalogue.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::api::{RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::content::{Content, Digest, Form, Placed};
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{
    AttemptResult, BadCopy, Blame, Feed, Fetch, FetchFailure, Fetched, FileFacts, GrantKey, Launch, Peer,
    PeerOffer, Probe, Probed,
};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Listing, Source, TaskView};
use highwater_scheduler::records::FileStatus;

use crate::disk::Disk;

/// Each attempt of a task with this variable writes other outputs, of another size.
const VARIES: &str = "VARIES";

type Files = BTreeMap<String, Content>;

#[derive(Default)]
pub struct Folders {
    folders: BTreeMap<(NodeName, RunId), Files>,
    /// What each attempt found of its inputs when it started.
    read: BTreeMap<AttemptId, Files>,
    /// The files that have gone from a node without the coordinator being told.
    destroyed: BTreeSet<(NodeName, RunId, String)>,
    has_lost_files: bool,
    /// Every fetch that has copied a file: to which node, the path, and the parts that were asked for.
    pub copies: Vec<(NodeName, String, Vec<Input>)>,
}

/// It knows only globs with one star.
fn covers(input: &Input, path: &str) -> bool {
    match input {
        Input::Path(own) => own == path,
        Input::Glob { glob } => glob.split_once('*').is_some_and(|(start, end)| {
            let middle = path.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
            middle.is_some_and(|middle| !middle.contains('/') && !middle.starts_with('.'))
        }),
    }
}

/// Lists each other task that declares one of these inputs as an output, with that path.
fn writers<'a>(
    disk: &'a Disk,
    run: RunId,
    reader: TaskId,
    inputs: &'a [Input],
) -> Vec<(TaskView<'a>, &'a String)> {
    let workflow = &disk.workflows[&run];
    let tasks = workflow.task_ids().filter(|id| *id != reader).map(|id| workflow.task(id));
    let outputs = tasks
        .filter(|task| task.pattern().is_none() && !task.is_sandboxed())
        .flat_map(|task| task.outputs().iter().map(move |path| (task, path)));
    outputs.filter(|(_, path)| inputs.iter().any(|input| covers(input, path))).collect()
}

/// Returns the digest of an output, if the success that made it stands.
fn current_digest(disk: &Disk, run: RunId, writer: TaskId, path: &str) -> Option<Digest> {
    let record = Some(disk.task(run, writer)).filter(|record| record.state == TaskState::Succeeded)?;
    record.made_files().iter().find(|file| file.placed.path == path).map(|file| file.placed.content.digest)
}

pub fn offer(node: &NodeName) -> Box<PeerOffer> {
    let digest = Digest::of(node.as_str().as_bytes());
    let peer = Peer { node: node.clone(), address: None, certificate: digest };
    Box::new(PeerOffer { peer, key: GrantKey(digest) })
}

/// No task may be placed while a task that writes one of its inputs is being run again.
pub fn check_placement(disk: &Disk, id: AttemptId) {
    let task = disk.workflows[&id.run].task(id.task);
    for (writer, path) in writers(disk, id.run, id.task, task.inputs()) {
        let is_made = disk.task(id.run, writer.id()).state.has_ended();
        assert!(is_made, "{} was placed while {path} was being made", task.name());
    }
}

impl Folders {
    fn folder(&mut self, node: &NodeName, run: RunId) -> &mut Files {
        self.folders.entry((node.clone(), run)).or_default()
    }

    pub fn paths_on(&self, node: &str, run: RunId) -> Vec<&str> {
        self.folders.get(&(node.into(), run)).into_iter().flatten().map(|(path, _)| path.as_str()).collect()
    }

    pub fn destroy(&mut self, node: &NodeName, run: RunId, path: &str) {
        self.folder(node, run).remove(path);
        self.destroyed.insert((node.clone(), run, path.into()));
        self.has_lost_files = true;
    }

    pub fn wipe(&mut self, node: &NodeName) {
        self.folders.retain(|(own, _), _| own != node);
        self.has_lost_files = true;
    }

    /// Has an attempt read its inputs and set its old outputs aside. `disk` is what the coordinator knows. Returns the
    /// result of an attempt that cannot start.
    pub fn start(&mut self, disk: &Disk, node: &NodeName, launch: &Launch) -> Option<AttemptResult> {
        let AttemptId { run, task, number, .. } = launch.attempt;
        let mut read = self.folder(node, run).clone();
        read.retain(|path, _| launch.inputs.iter().any(|input| covers(input, path)));
        let is_gone = |path: &&str| {
            !read.contains_key(*path) && self.destroyed.contains(&(node.clone(), run, path.to_string()))
        };
        if let Some(path) = launch.inputs.iter().map(Input::text).find(is_gone) {
            let reason = format!("could not start: its input {path} is missing");
            return Some(AttemptResult::unmeasured(Outcome::Failed, reason));
        }
        let stored = disk.attempts.get(&(run, task, number)).filter(|stored| stored.id == launch.attempt);
        let counts = stored.is_some_and(|stored| stored.shown.outcome.is_none())
            && disk.task(run, task).setbacks().files.void_attempts < number
            && disk.runs[&run].stop.is_none();
        for (writer, path) in writers(disk, run, task, &launch.inputs).into_iter().filter(|_| counts) {
            let (wanted, found) = (current_digest(disk, run, writer.id(), path), read.get(path));
            assert!(
                wanted.is_none() || wanted == found.map(|content| content.digest),
                "{} started on {node} without the right version of {path}",
                launch.task_name
            );
        }
        self.read.insert(launch.attempt, read);
        for path in launch.publishing.iter().flat_map(|publishing| &publishing.outputs) {
            self.folder(node, run).remove(path);
        }
        None
    }

    /// Has an attempt write its files, and returns those that its node is asked to hash.
    pub fn end(&mut self, node: &NodeName, launch: &Launch, outcome: Outcome) -> Vec<Placed> {
        let (run, has_succeeded) = (launch.attempt.run, outcome == Outcome::Succeeded);
        let Some(publishing) = launch.publishing.as_deref().filter(|_| outcome != Outcome::Lost) else {
            return Vec::new();
        };
        let varies = !has_succeeded || launch.env.iter().any(|(name, _)| name == VARIES);
        let number = if varies { launch.attempt.number } else { 0 };
        let read: Vec<Digest> = self.read[&launch.attempt].values().map(|content| content.digest).collect();
        let place = |path: &String| {
            let is_folder = launch.outputs.contains(&format!("{path}/"));
            let content = Content {
                digest: Digest::of(format!("{path} {read:?} {number}").as_bytes()),
                size: Bytes::kib(u64::from(number) + 1),
                form: if is_folder { Form::Folder } else { Form::File },
                modified_ns: 0,
            };
            Placed { path: path.clone(), content }
        };
        let paths = if has_succeeded { &publishing.outputs } else { &publishing.kept_on_failure };
        let published: Vec<Placed> = paths.iter().map(place).collect();
        let folder = self.folder(node, run);
        folder.extend(published.iter().map(|placed| (placed.path.clone(), placed.content)));
        if let Some(Feed::Parts { folder: parts, .. }) = launch.wrap.stdin.as_ref().filter(|_| has_succeeded)
        {
            folder.retain(|path, _| !path.starts_with(parts));
        }
        published
    }

    /// Copies what a node lacks from the holders that it can reach.
    pub fn fetch(
        &mut self,
        node: &NodeName,
        fetch: &Fetch,
        can_reach: impl Fn(&NodeName) -> bool,
    ) -> Fetched {
        let (mut bad_copies, mut lacking) = (Vec::new(), None);
        for (list, file) in fetch.delivery.iter().flat_map(|list| list.files.iter().map(move |it| (list, it)))
        {
            let Placed { path, content } = &file.placed;
            let mut has_it = |node: &NodeName| {
                self.folder(node, list.run).get(path).is_some_and(|own| own.digest == content.digest)
            };
            if has_it(node) {
                continue;
            }
            let holders = file.holders.iter().map(|(peer, _)| &list.peers[*peer].node);
            let (good, bad): (Vec<_>, Vec<_>) = holders.filter(|it| can_reach(it)).partition(|it| has_it(it));
            let bad_copy =
                |node: &NodeName| BadCopy { node: node.clone(), path: path.clone(), digest: content.digest };
            bad_copies.extend(bad.into_iter().map(bad_copy));
            if good.is_empty() && !file.is_uploaded {
                lacking = Some(path);
                continue;
            }
            self.copies.push((node.clone(), path.clone(), file.parts.clone()));
            self.folder(node, list.run).insert(path.clone(), *content);
        }
        let failure = lacking.map(|path| FetchFailure {
            reason: format!("could not get {path}"),
            blame: Blame::Source,
            bad_copies: std::mem::take(&mut bad_copies),
        });
        Fetched { id: fetch.id, transfers: Vec::new(), bad_copies, failure }
    }

    /// Completes the answer to a probe with the run's own files. The one line of a file named `shifting` is its digest.
    pub fn answer(&mut self, node: &NodeName, probe: &Probe, mut answer: Probed) -> Probed {
        let folder = self.folder(node, probe.run);
        folder.retain(|path, _| !probe.removals.contains(path));
        let mut seen = folder.clone();
        let elsewhere = probe.elsewhere.iter().flat_map(|list| &list.files);
        seen.extend(elsewhere.map(|file| (file.placed.path.clone(), file.placed.content)));
        for (facts, input) in answer.files.iter_mut().zip(&probe.paths) {
            let own = seen
                .get(input.text())
                .map(|content| FileFacts { size: content.size, ..FileFacts::default() });
            *facts = own.or(*facts);
        }
        for (listing, source) in answer.listings.iter_mut().zip(&probe.sources) {
            if *source == Source::Lines("shifting".into()) {
                let rows = vec![vec![seen["shifting"].digest.to_string()]];
                *listing = Ok(Listing { rows, ..Listing::default() });
            }
        }
        answer
    }

    /// In a run that has succeeded, every success must rest on the files that the run ends with. Unless a node has
    /// lost files behind the coordinator's back, each holder must have its copy.
    pub fn check_end(&self, disk: &Disk, run: RunId) {
        let workflow = &disk.workflows[&run];
        let tasks = workflow.task_ids().filter(|_| disk.runs[&run].state == RunState::Succeeded);
        for (id, record) in
            tasks.map(|id| (id, disk.task(run, id))).filter(|(_, it)| it.state == TaskState::Succeeded)
        {
            let name = workflow.task(id).name();
            for file in record.made_files().iter().filter(|file| file.status == FileStatus::Output) {
                let path = &file.placed.path;
                let has_it = |node: &NodeName| {
                    let own = self.folders.get(&(node.clone(), run)).and_then(|folder| folder.get(path));
                    own.is_some_and(|own| own.digest == file.placed.content.digest)
                };
                let is_kept = self.has_lost_files || file.holders.iter().all(|holder| has_it(&holder.node));
                let may_be_lost = disk.runs[&run].stop.is_some();
                assert!(
                    may_be_lost || (is_kept && !file.holders.is_empty()),
                    "{path} of {name} is not where it is said"
                );
            }
            let last_success =
                disk.attempts_at(run, id).filter(|it| it.shown.outcome == Some(Outcome::Succeeded)).last();
            let Some(read) = last_success.map(|attempt| &self.read[&attempt.id]) else { continue };
            for (writer, path) in writers(disk, run, id, workflow.task(id).inputs()) {
                let (wanted, found) = (current_digest(disk, run, writer.id(), path), read.get(path));
                // A `retry` does not repeat a task with `rerun: false`.
                let is_excused = !workflow.task(id).rerun() && record.setbacks().files.void_attempts > 0;
                let is_right = wanted.is_none() || wanted == found.map(|content| content.digest);
                assert!(is_right || is_excused, "{name} rests on an old version of {path}");
            }
        }
    }
}
