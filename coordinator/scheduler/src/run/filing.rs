//! What a node is told about a task's files, and what it has to say about them.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Awaited, Filing, Notice, Topic, Workdir};
use highwater_common::units::Time;
use highwater_common::workflow::{self, Input, Pattern, Role, Source, TaskView};

use super::{Phase, Run};
use crate::cluster::NodeIndex;

/// An NFS client believes for up to a minute that a file is not there.
const NFS_CACHE: Duration = Duration::from_secs(65);
/// The most recent outputs that are looked at for one input.
const MOST_AWAITED: usize = 1000;
/// The notices of one topic that a run shows. Each attempt has all of its own.
const MOST_NOTICES: usize = 3;

/// The outputs that a run's tasks have made in the last [`NFS_CACHE`], by their absolute paths.
#[derive(Debug, Default)]
pub struct RecentOutputs {
    made: BTreeMap<String, (NodeIndex, Time)>,
    oldest_first: VecDeque<(Time, String)>,
}

impl RecentOutputs {
    fn add(&mut self, now: Time, node: NodeIndex, paths: impl Iterator<Item = String>) {
        let expired = self.oldest_first.partition_point(|(at, _)| *at + NFS_CACHE <= now);
        for (at, path) in self.oldest_first.drain(..expired) {
            if self.made.get(&path).is_some_and(|(_, last)| *last == at) {
                self.made.remove(&path);
            }
        }
        for path in paths {
            self.made.insert(path.clone(), (node, now));
            self.oldest_first.push_back((now, path));
        }
    }

    /// Those whose paths begin with `start`, and the folders that hold it.
    fn near<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a String, &'a (NodeIndex, Time))> {
        let folders = Path::new(start).ancestors().skip(1);
        let around = folders.filter_map(|folder| self.made.get_key_value(folder.to_str()?));
        let inside = self.made.range(start.to_owned()..).take_while(move |(path, _)| path.starts_with(start));
        around.chain(inside.take(MOST_AWAITED))
    }
}

impl Run {
    /// `node` is where the task is to run, or its files are to be looked at.
    pub fn filing(&self, now: Time, id: TaskId, node: NodeIndex) -> Option<Box<Filing>> {
        let task = self.workflow.task(id);
        let (gathered, sources) = (self.gathered(task), task.sources());
        if task.inputs().is_empty() && task.outputs().is_empty() && gathered.is_empty() && sources.is_empty()
        {
            return None;
        }
        let failed =
            task.whole_parents().filter(|it| self.task(it.id()).record.state != TaskState::Succeeded);
        let groups = self.groups.in_file.iter().map(|id| self.workflow.task(*id));
        let doubtful = failed.chain(groups).filter(|_| !task.inputs().is_empty()).map(|it| it.name().into());
        let project = match (&self.record.workdir, self.workdir(id)) {
            (Some(directory), _) => Workdir::At(directory.clone()),
            (None, Workdir::Fresh(_)) => Workdir::Fresh(Default::default()),
            (None, own) => own,
        };
        Some(Box::new(Filing {
            project,
            workflow: self.workflow.name.clone(),
            task: task.name().into(),
            updated: task.updated_outputs(),
            may_fail: task.is_excused(),
            takes_leftovers: task.takes_leftovers(),
            gathered,
            doubtful_tasks: doubtful.collect(),
            awaited: self.awaited(now, task, &sources, node),
        }))
    }

    /// A task that comes after a group may read that group's outputs undeclared, by a glob in its command. An item is
    /// taken to read only what it declares, since items are many.
    fn gathered(&self, task: TaskView) -> Vec<String> {
        let is_item = task.lineage().any(|it| it.role() == Some(&Role::Item));
        if !self.groups.has_any || is_item || task.whole_parents().next().is_none() {
            return Vec::new();
        }
        let nested = task.whole_parents().filter(|parent| parent.group().is_some());
        let groups = self.groups.in_file.iter().map(|id| self.workflow.task(*id)).chain(nested);
        let has_items =
            |group: &TaskView| matches!(group.pattern(), Some(Pattern::Foreach(_) | Pattern::Use(_)));
        let ended = groups.filter(|it| has_items(it) && self.task(it.id()).phase == Phase::Ended);
        ended.filter(|group| group.has_any_output()).map(|group| group.name().into()).collect()
    }

    /// `None` in a fresh folder, which no other node sees.
    fn absolute(&self, task: TaskId, path: &str) -> Option<String> {
        let Workdir::At(workdir) = self.workdir(task) else { return None };
        Some(workflow::resolve(workdir.to_str()?, path).to_str()?.into())
    }

    /// For a success in a cluster of several nodes.
    pub fn note_recent_outputs(&mut self, now: Time, task: TaskId, node: NodeIndex) {
        let outputs = self.workflow.task(task).outputs().iter();
        let paths: Vec<String> = outputs.filter_map(|path| self.absolute(task, path)).collect();
        self.recent_outputs.add(now, node, paths.into_iter());
    }

    fn awaited(&self, now: Time, task: TaskView, sources: &[Source], node: NodeIndex) -> Option<Awaited> {
        if self.recent_outputs.made.is_empty() {
            return None;
        }
        let before_wildcard = |glob: &str| glob.split(['*', '?', '[']).next().unwrap_or_default().to_owned();
        let inputs = task.inputs().iter().map(|input| match input {
            Input::Path(path) => path.clone(),
            Input::Glob { glob } => before_wildcard(glob),
        });
        let sources = sources.iter().map(|source| match source {
            Source::Lines(path) | Source::Sheet { path, .. } => path.clone(),
            Source::Glob(glob) => before_wildcard(glob),
        });
        let (mut paths, mut patience) = (Vec::new(), Duration::ZERO);
        for start in inputs.chain(sources).filter_map(|start| self.absolute(task.id(), &start)) {
            for (path, (maker, at)) in self.recent_outputs.near(&start) {
                if *maker != node && *at + NFS_CACHE > now {
                    paths.push(path.clone());
                    patience = patience.max(*at + NFS_CACHE - now);
                }
            }
        }
        paths.sort_unstable();
        paths.dedup();
        (!paths.is_empty()).then_some(Awaited { paths, patience })
    }

    /// Shows a task's notices with the run, unless it has had many like them.
    pub fn add_notices(&mut self, task: TaskId, notices: &[Notice]) {
        // What a failed attempt wrote matters little if the task goes on to succeed.
        let has_failed = self.task(task).record.state == TaskState::Failed;
        for Notice { topic, text } in
            notices.iter().filter(|it| has_failed || it.topic != Topic::FailedOutputs)
        {
            let text = format!("{}: {text}", self.workflow.task(task).name());
            if self.record.notices.contains(&text) {
                continue;
            }
            let count = self.notice_counts.entry(*topic).or_default();
            *count += 1;
            if *count <= MOST_NOTICES {
                self.record.notices.push(text);
            } else if *count == MOST_NOTICES + 1 {
                self.record
                    .notices
                    .push(format!("{} `status --json` has each attempt's notices.", more(*topic)));
            }
        }
    }
}

fn more(topic: Topic) -> &'static str {
    match topic {
        Topic::KeptFiles => {
            "More tasks had files in their way that are kept, which `highwater clean -n` lists."
        }
        Topic::FailedOutputs => "More failed tasks have files set aside, which `highwater clean -n` lists.",
        Topic::Leftovers => "More tasks were not given what earlier runs left.",
        Topic::KilledProcesses => "More tasks left processes running, which were killed.",
    }
}
