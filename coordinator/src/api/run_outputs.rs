//! What the store knows about the files of a run without a `workdir`: its declared outputs, its uploads and its nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use highwater_common::content::{Content, Form, Placed};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{Entry, Omission};
use highwater_common::units::Time;
use highwater_common::workflow::TaskView;
use highwater_scheduler::records::{FileStatus, Home, RunRecord};

use crate::store::{Store, StoreError};

/// The outputs of this many ended runs are kept in memory, each for this long after its last use.
const MOST_REMEMBERED: usize = 8;
const MEMORY: Duration = Duration::from_secs(60);
/// A copy that did not match its digest is not read again for this long.
const DISTRUST: Duration = Duration::from_secs(600);

/// The current version of a declared output or a log.
pub struct Output {
    pub placed: Placed,
    pub holders: Vec<Home>,
    /// The node of a Slurm allocation, whose folder has the output even after the allocation's end.
    pub allocation: Option<NodeName>,
    /// False for a log, and for what a failed task has left.
    pub is_made_again: bool,
    /// The holders on which a task that follows the output's own has run, and may have removed it.
    pub used_on: Vec<NodeName>,
}

#[derive(Default)]
pub struct RunOutputs {
    /// None of these lies inside another.
    outputs: BTreeMap<PathBuf, Output>,
    /// The temporary outputs that have been used, and the outputs of successes that no longer stand. A node may still
    /// have a copy.
    removed: HashSet<PathBuf>,
    uploads: HashMap<PathBuf, Content>,
    /// Every node that has run an attempt, or has a copy of an output.
    pub nodes: BTreeSet<NodeName>,
    /// The nodes that have run a task which declares no output, so that whatever it made is there alone.
    pub nodes_with_undeclared_results: BTreeSet<NodeName>,
}

/// The time that a copy of this content has.
pub fn modified_at(content: &Content) -> Time {
    Time::EPOCH + Duration::from_nanos(u64::try_from(content.modified_ns).unwrap_or_default())
}

impl RunOutputs {
    /// Knows only the nodes. It is for a run whose files do not travel.
    fn nodes_of(store: &Store, run: RunId) -> Result<Self, StoreError> {
        let nodes: BTreeSet<NodeName> = store
            .all_attempts(run)
            .map(|attempt| Ok(attempt?.shown.node))
            .collect::<Result<_, StoreError>>()?;
        Ok(Self { nodes, ..Self::default() })
    }

    fn load(store: &Store, run: RunId) -> Result<Self, StoreError> {
        // A live run's workflow grows, so it is read after all that refers to it.
        let ran = store.all_attempts(run).map(|attempt| attempt.map(|it| (it.id.task, it.shown.node)));
        let (ran, records) = (ran.collect::<Result<HashSet<_>, _>>()?, store.task_records(run)?);
        let (workflow, mut all, mut followed_on) = (store.workflow(run)?, Self::default(), HashSet::new());
        for (task, node) in ran {
            let task = workflow.task(task);
            let parents = task.lineage().flat_map(TaskView::written_parents);
            followed_on.extend(parents.map(|parent| (*parent, node.clone())));
            if task.outputs().is_empty() {
                all.nodes_with_undeclared_results.insert(node.clone());
            }
            all.nodes.insert(node);
        }
        for (id, record) in &records {
            let task = workflow.task(*id);
            let left: HashSet<&str> = record.files_left(task).map(|file| file.placed.path.as_str()).collect();
            let former = record.made_files().iter().map(|file| file.placed.path.as_str());
            all.removed.extend(former.filter(|path| !left.contains(path)).map(PathBuf::from));
            for file in record.files_left(task) {
                let path = PathBuf::from(&file.placed.path);
                let nodes = || file.holders.iter().map(|holder| holder.node.clone());
                let is_followed =
                    |node: &NodeName| task.lineage().any(|it| followed_on.contains(&(it.id(), node.clone())));
                all.nodes.extend(nodes());
                match file.status {
                    FileStatus::Replaced => {}
                    FileStatus::Removed => _ = all.removed.insert(path),
                    _ => {
                        let output = Output {
                            placed: file.placed.clone(),
                            holders: file.holders.clone(),
                            allocation: file.allocation.clone().filter(|_| file.is_in_allocation()),
                            is_made_again: file.status == FileStatus::Output,
                            used_on: nodes().filter(is_followed).collect(),
                        };
                        all.outputs.insert(path, output);
                    }
                }
            }
        }
        let mut outer: Option<PathBuf> = None;
        all.outputs.retain(|path, _| {
            let is_inner = outer.as_ref().is_some_and(|outer| path.starts_with(outer));
            if !is_inner {
                outer = Some(path.clone());
            }
            !is_inner
        });
        let uploads = store.uploads(run)?.into_iter().map(|upload| upload.placed);
        all.uploads = uploads.map(|placed| (placed.path.into(), placed.content)).collect();
        Ok(all)
    }

    /// Returns the output that is at a path, or holds it.
    pub fn around(&self, path: &Path) -> Option<&Output> {
        path.ancestors().find_map(|around| self.outputs.get(around))
    }

    /// Lists in order the outputs that may have something at or beneath `under` which sorts after `after`.
    pub fn reaching<'a>(
        &'a self,
        under: &'a Path,
        after: Option<&'a Path>,
    ) -> impl Iterator<Item = &'a Output> {
        let start = after.map_or(under, |after| after.max(under));
        let is_done = move |output: &&Output| {
            output.placed.content.form != Form::Folder && Some(Path::new(&output.placed.path)) <= after
        };
        let later = self.outputs.range::<Path, _>((Bound::Excluded(start), Bound::Unbounded));
        let later = later.take_while(move |(path, _)| path.starts_with(under)).map(|(_, output)| output);
        self.around(start).filter(|output| !is_done(output)).into_iter().chain(later)
    }

    /// Returns true for something on a node that is no result of its own: an upload that no task has changed, or a
    /// copy of an output.
    pub fn covers(&self, node: &NodeName, Entry { path, file }: &Entry) -> bool {
        let path = Path::new(path);
        if let Some(output) = self.around(path) {
            // A later task may have added files to a folder. On any other node they could be an older version's.
            let is_holder = output.holders.iter().any(|holder| holder.node == *node);
            return !is_holder || Path::new(&output.placed.path) == path;
        }
        let upload = path.ancestors().find_map(|around| self.uploads.get(around));
        let is_untouched = |upload: &Content| match file {
            Ok(facts) => {
                facts.modified_at == modified_at(upload)
                    && (upload.form == Form::Folder || facts.size_bytes == upload.size)
            }
            Err(omission) => *omission == Omission::Link,
        };
        upload.is_some_and(is_untouched) || path.ancestors().any(|around| self.removed.contains(around))
    }
}

struct Remembered {
    run: RunId,
    ended_at: Time,
    used_at: Time,
    outputs: Arc<RunOutputs>,
}

#[derive(Default)]
struct Memory {
    /// The most recently used is last.
    runs: Vec<Remembered>,
    /// When each damaged copy was found, by its run, node and path.
    damaged: HashMap<(RunId, NodeName, String), Time>,
}

/// Saves a download of many files from reading all the run's records for each.
#[derive(Default)]
pub struct OutputCache(Mutex<Memory>);

impl OutputCache {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// This blocks.
    pub fn of(&self, store: &Store, run: &RunRecord, now: Time) -> Result<Arc<RunOutputs>, StoreError> {
        let is_it = |known: &&Remembered| known.run == run.id && Some(known.ended_at) == run.ended_at;
        let known = self.memory().runs.iter().find(is_it).map(|known| known.outputs.clone());
        let outputs = match known {
            Some(known) => known,
            None if run.moves_files() => Arc::new(RunOutputs::load(store, run.id)?),
            None => Arc::new(RunOutputs::nodes_of(store, run.id)?),
        };
        if let Some(ended_at) = run.ended_at {
            let runs = &mut self.memory().runs;
            runs.retain(|known| known.run != run.id);
            runs.push(Remembered { run: run.id, ended_at, used_at: now, outputs: outputs.clone() });
            runs.drain(..runs.len().saturating_sub(MOST_REMEMBERED));
        }
        Ok(outputs)
    }

    pub fn note_damage(&self, run: RunId, node: &NodeName, path: &str, now: Time) {
        tracing::warn!("{path} of run {run} on {node} does not match its digest");
        self.memory().damaged.insert((run, node.clone(), path.into()), now);
    }

    pub fn is_damaged(&self, run: RunId, node: &NodeName, path: &str) -> bool {
        let damaged = &self.memory().damaged;
        !damaged.is_empty() && damaged.contains_key(&(run, node.clone(), path.into()))
    }

    pub fn forget_old(&self, now: Time) {
        let mut memory = self.memory();
        memory.runs.retain(|known| now < known.used_at + MEMORY);
        memory.damaged.retain(|_, found_at| now < *found_at + DISTRUST);
    }
}
