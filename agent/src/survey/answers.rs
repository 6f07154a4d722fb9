//! One survey, and its answer to each kind of question.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use highwater_common::link::{
    Caller, Examinee, Finding, FolderAnswer, Listed, ObjectAccess, Project, Provenance, Question, ResultId,
    Shapes, StoredSuccess,
};
use highwater_common::s3::Cause;
use highwater_common::workflow::Source;
use highwater_common::workflow::remote::is_object;
use serde::Serialize;

use super::examination::Objections;
use super::objects::Reach;
use super::shelf::{Shelf, lock};
use super::worker::{Case, Worker};
use super::{early_reads, listed};
use crate::mentions::Command;
use crate::outputs::Records;
use crate::successes::format::Encoded;
use crate::successes::site::Site;
use crate::task_user::TaskUser;

/// A line can be large, as when its task has read a folder, so only this many wait in memory.
const LINES_PER_WRITE: usize = 64;

pub struct Survey {
    project: Arc<Project>,
    caller: Arc<Caller>,
    run_as: Option<TaskUser>,
    param_variables: Vec<(String, String)>,
    /// False if the lists are in the working directories, because the run directory cannot be written to.
    can_use_directory: OnceLock<bool>,
    shelves: Mutex<HashMap<PathBuf, Arc<Shelf>>>,
    /// The successes from the coordinator's store, by their task and with the latest first.
    recalled: Mutex<HashMap<String, Arc<Vec<StoredSuccess>>>>,
    idle_workers: Mutex<Vec<Worker>>,
}

fn json(answer: impl Serialize) -> FolderAnswer {
    serde_json::to_vec(&answer).map_err(|error| error.to_string())
}

impl Survey {
    /// It touches no file. `inherited` is the environment of tasks that bring none.
    pub fn new(project: Arc<Project>, inherited: &Arc<Caller>, run_as: Option<TaskUser>) -> Self {
        let params = project.params.iter();
        Self {
            caller: project.caller.as_ref().unwrap_or(inherited).clone(),
            param_variables: params.map(|(name, value)| (format!("param_{name}"), value.clone())).collect(),
            project,
            run_as,
            can_use_directory: OnceLock::new(),
            shelves: Mutex::default(),
            recalled: Mutex::default(),
            idle_workers: Mutex::default(),
        }
    }

    pub fn answer(&self, question: Question) -> FolderAnswer {
        match question {
            Question::Recall(successes) => self.recall(successes),
            Question::List { workdir, sources, access } => {
                return json(self.list(&workdir, &sources, access.as_deref())?);
            }
            Question::Shapes(groups) => return json(self.shapes(&groups)),
            Question::Examine(tasks) => return json(self.examine(&tasks)?),
            Question::Claim(successes) => self.claim(&successes)?,
            Question::Adopt(tasks) => self.adopt(&tasks)?,
            Question::Trace(question) => {
                return json(crate::lineage::trace_as(&question, &self.caller, self.run_as.as_ref()));
            }
            Question::Close => self.close(),
        }
        json(())
    }

    fn reach(&self) -> Reach<'_> {
        Reach { project: &self.project, caller: &self.caller, run_as: self.run_as.as_ref() }
    }

    /// Returns the shelf and the site for a `workdir` that is absolute, or relative to the run directory.
    fn place(&self, workdir: &Path) -> (Arc<Shelf>, Site) {
        let Project { directory, workflow, is_dry_run, .. } = &*self.project;
        let workdir =
            if workdir.as_os_str().is_empty() { directory.clone() } else { directory.join(workdir) };
        let is_usable = *self.can_use_directory.get_or_init(|| Records::can_be_kept_in(directory));
        let root = if is_usable { directory } else { &workdir };
        let open =
            || Arc::new(Shelf::open(Records::new(root, root, workflow, self.caller.umask), *is_dry_run));
        let shelf = lock(&self.shelves).entry(root.clone()).or_insert_with(open).clone();
        let site = Site::new(&shelf.records.root, &workdir);
        (shelf, site)
    }

    /// Returns the shelves that have been opened, and that of the run directory.
    fn all_shelves(&self) -> Vec<Arc<Shelf>> {
        self.place(Path::new(""));
        lock(&self.shelves).values().cloned().collect()
    }

    /// Calls `look` for each item in order. `look` adds to the lines that are to be appended to the item's list. An
    /// error in appending them does not stop the calls.
    fn for_each_case<T>(
        &self,
        items: &[T],
        task_of: fn(&T) -> &Examinee,
        mut look: impl FnMut(&T, &Case, &mut Worker, &mut Vec<Encoded>),
    ) -> io::Result<()> {
        let idle = lock(&self.idle_workers).pop();
        let (mut worker, mut outcome) = (idle.unwrap_or_else(|| Worker::new(&self.caller)), Ok(()));
        for alike in items.chunk_by(|one, next| task_of(one).workdir == task_of(next).workdir) {
            let (shelf, site) = self.place(Path::new(&task_of(&alike[0]).workdir));
            let mut lines = Vec::new();
            for item in alike {
                let task = task_of(item);
                let command = Command {
                    workdir: site.workdir(),
                    texts: &task.command_texts,
                    param_variables: &self.param_variables,
                    env: &task.env,
                    caller: &self.caller,
                    container: task.container.as_ref(),
                    has_packages: !task.environment_files.is_empty(),
                    inputs: &task.inputs,
                    outputs: &task.outputs,
                };
                look(item, &Case { task, shelf: &shelf, site: &site, command }, &mut worker, &mut lines);
                if lines.len() >= LINES_PER_WRITE {
                    outcome = outcome.and(shelf.append(&std::mem::take(&mut lines)));
                }
            }
            outcome = outcome.and(shelf.append(&lines));
        }
        lock(&self.idle_workers).push(worker);
        outcome
    }

    fn recall(&self, successes: Vec<StoredSuccess>) {
        _ = self.for_each_case(
            &successes,
            |stored| &stored.task,
            |_, case, _, _| case.note_temporary_outputs(),
        );
        let mut recalled = lock(&self.recalled);
        for stored in successes {
            let of_task = Arc::make_mut(recalled.entry(stored.task.name.clone()).or_default());
            of_task.insert(of_task.partition_point(|other| other.ended_at >= stored.ended_at), stored);
        }
    }

    fn list(
        &self,
        workdir: &Path,
        sources: &[Source],
        access: Option<&ObjectAccess>,
    ) -> Result<Vec<Listed>, String> {
        let (shelf, site) = self.place(workdir);
        let reads_records = !lock(&self.recalled).is_empty();
        let list = |source: &Source| match access.filter(|_| is_object(source.text())) {
            Some(access) => self.reach().list(&shelf, &site, source, access),
            None => listed::list(&shelf, &site, source, reads_records),
        };
        sources.iter().map(list).collect()
    }

    fn shapes(&self, groups: &[String]) -> Shapes {
        let shelves = self.all_shelves();
        let recalled = lock(&self.recalled);
        let mut stored: Vec<_> = recalled.values().flat_map(|of_task| of_task.iter()).collect();
        stored.sort_by_key(|stored| stored.ended_at);
        let stored: HashMap<_, _> = stored
            .iter()
            .filter_map(|it| it.provenance.group.as_ref())
            .map(|(name, it)| (name, it))
            .collect();
        let shape_of = |group: &String| {
            let listed = shelves.iter().find_map(|shelf| shelf.shape_of(group));
            listed.or_else(|| stored.get(group).copied().cloned())
        };
        groups.iter().map(shape_of).collect()
    }

    /// It fails if S3 cannot say whether a success still holds, since running the task again could be a great waste.
    fn examine(&self, tasks: &[Examinee]) -> Result<Vec<Finding>, String> {
        let (sightings, mut refusal) = (self.reach().look(tasks.iter()), None);
        let mut findings = Vec::with_capacity(tasks.len());
        // If the present times cannot be stored, the next survey reads the content again.
        _ = self.for_each_case(
            tasks,
            |task| task,
            |task, case, worker, lines| {
                case.note_temporary_outputs();
                let fault = sightings.show(case);
                let mut find = |worker: &mut Worker| {
                    case.find_success(worker, lines).or_else(|objections| {
                        let stored = lock(&self.recalled).get(&task.name).cloned().unwrap_or_default();
                        case.find_stored_success(worker, &stored, objections, lines)
                    })
                };
                let mut found = find(worker);
                if found.is_err() && case.recover() {
                    // Files have been moved, so what is remembered of them does not hold.
                    *worker = Worker::new(&self.caller);
                    found = find(worker);
                }
                if let (Some(fault), Err(Objections { to_latest: Some(objection), .. })) = (fault, &mut found)
                {
                    objection.clone_from(&fault.reason);
                    if fault.cause != Cause::Denied {
                        refusal.get_or_insert_with(|| format!("{}: {fault}", task.name));
                    }
                }
                let mut finding =
                    found.map_or_else(|objections| case.stale(worker, objections), Finding::Done);
                if let (Some(fault), Finding::Stale(stale)) = (fault, &mut finding) {
                    stale.missing_input = None;
                    if !stale.has_succeeded {
                        stale.because += &format!(", and Highwater {fault}");
                    }
                }
                findings.push(finding);
            },
        );
        refusal.map_or(Ok(findings), Err)
    }

    fn claim(&self, successes: &[(String, ResultId)]) -> Result<(), String> {
        for shelf in self.all_shelves().iter().filter(|shelf| !shelf.is_dry_run) {
            shelf.restamp_other_records();
            shelf.claim(self.project.run, successes).map_err(|error| {
                format!(
                    "the outputs that the run reuses cannot be noted in {}: {error}",
                    shelf.records.own.display()
                )
            })?;
        }
        Ok(())
    }

    fn close(&self) {
        let has_unlisted_outputs = !lock(&self.recalled).is_empty();
        for shelf in lock(&self.shelves).values() {
            shelf.close();
            if let Some(claimed) = shelf.take_claimed() {
                early_reads::note_all(shelf, self.project.run, &claimed, has_unlisted_outputs);
            }
        }
    }

    fn adopt(&self, tasks: &[(Examinee, Provenance)]) -> Result<(), String> {
        let (run, mut outcome) = (self.project.run, Ok(()));
        let sightings = self.reach().look(tasks.iter().map(|(task, _)| task));
        // All the records come first, since the data that a command names leaves out recorded outputs.
        _ = self.for_each_case(
            tasks,
            |(task, _)| task,
            |_, case, _, _| {
                if let Some(fault) = sightings.show(case) {
                    outcome = Err(format!("{}: {fault}", case.task.name));
                } else if outcome.is_ok() {
                    outcome = case.adopt_outputs(run);
                }
            },
        );
        outcome?;
        lock(&self.idle_workers).clear();
        let appended = self.for_each_case(
            tasks,
            |(task, _)| task,
            |(_, provenance), case, worker, lines| {
                sightings.show(case);
                let mut success = case.present_success(worker, run, provenance);
                success.story.is_adopted = true;
                lines.push(Encoded::success(&success, None));
            },
        );
        let directory = self.project.directory.display();
        appended.map_err(|error| {
            format!("the list of successes in {directory}/.highwater cannot be written: {error}")
        })
    }
}
