//! The index of a run's files, the standing of their holders, and the work that a loss has left.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use highwater_common::content::Upload;
use highwater_common::ids::{NodeName, TaskId};

use super::tree::{Origin, PathTree};
use crate::records::{FileStatus, Home, RunFile};

/// Says whether a node's copies can be counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Up,
    /// It is down, and is waited for until its lease ends.
    Down,
    Gone,
}

#[derive(Debug, Default)]
pub struct Catalogue {
    pub tree: PathTree,
    /// The uploads. An end run also has files of the run that it reports on.
    pub given: Vec<RunFile>,
    /// The positions of those given files that every task needs.
    pub given_to_all: Vec<usize>,
    /// For an end run: whether it has been given the files of the run that it reports on.
    pub has_inherited: bool,
    /// Every node that has had a file of the run.
    pub holders: BTreeMap<Home, Standing>,
    /// The nodes on which attempts have ended, and which may therefore have parts of folders.
    pub visited: BTreeSet<NodeName>,
    /// The shape of the cluster for which the holders' standings were worked out.
    pub shape: Option<u64>,
    /// Whether files have been loaded from the store, and have yet to be compared with the cluster.
    pub is_unchecked: bool,
    /// The tasks with an output that only nodes which are down have.
    pub in_doubt: BTreeSet<TaskId>,
    /// The tasks with used files that nodes have yet to be told to remove.
    pub due_removals: BTreeSet<TaskId>,
    /// For each task whose temporary outputs are being removed: how many nodes have yet to answer. Runs with a
    /// `workdir` use this too.
    pub removing: BTreeMap<TaskId, usize>,
    /// Present from the first loss on.
    pub recovery: Option<Box<Recovery>>,
}

impl Catalogue {
    pub fn new(uploads: &[Upload]) -> Self {
        let mut catalogue = Self::default();
        for upload in uploads {
            let file =
                RunFile { is_uploaded: true, ..RunFile::new(upload.placed.clone(), FileStatus::Output) };
            catalogue.give(file, !upload.only_if_declared);
        }
        catalogue
    }

    pub fn give(&mut self, file: RunFile, is_for_all: bool) {
        self.enter(&file, Origin::Given(self.given.len()));
        if is_for_all {
            self.given_to_all.push(self.given.len());
        }
        self.given.push(file);
    }

    pub fn enter(&mut self, file: &RunFile, origin: Origin) {
        self.tree.insert(&file.placed.path, origin);
        for holder in &file.holders {
            self.add_holder(holder);
        }
    }

    pub fn add_holder(&mut self, holder: &Home) {
        if !self.holders.contains_key(holder) {
            self.holders.insert(holder.clone(), Standing::Up);
            self.shape = None;
        }
    }

    pub fn is_up(&self, holder: &Home) -> bool {
        self.holders.get(holder) == Some(&Standing::Up)
    }

    pub fn is_gone(&self, holder: &Home) -> bool {
        self.holders.get(holder) == Some(&Standing::Gone)
    }

    /// Whether a node can fetch the file, now or once a holder is back.
    pub fn can_be_had(&self, file: &RunFile) -> bool {
        let has_copy = || file.holders.iter().any(|holder| !self.is_gone(holder));
        file.is_uploaded || (file.status != FileStatus::Removed && has_copy())
    }

    pub fn is_lost(&self, file: &RunFile) -> bool {
        file.is_missing(|holder| !self.is_gone(holder))
    }
}

/// Why a task that has succeeded runs again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// An output has no copy left.
    Lost,
    /// Another task needs a file that the run did not have to keep.
    Needed,
    /// It shares undeclared files or a scratch with other tasks, and those are gone.
    SharedFilesLost,
    /// It depends on this file, which was made again and came out different.
    Outdated(String),
}

/// One piece of the work that follows a loss. Steps are queued, since each may end tasks or open them again, which
/// must not happen in the middle of another change of phase.
#[derive(Debug)]
pub enum Step {
    Remake(TaskId, Cause),
    /// Gives a task its success back, if its lost outputs have turned up.
    Restore(TaskId),
    /// This task has been run again, and its files at these paths differ.
    Compare(TaskId, Vec<String>),
    /// Has an expanded group read its items again.
    ListAgain(TaskId),
    /// Looks again at the files of a task that was thought to have them.
    Recheck(TaskId),
    /// Tells the tasks that wait for this one.
    Wake(TaskId),
    /// Has a task that was set aside go through its parents' ends again.
    Resume(TaskId),
    /// Skips the first task, because the second could not be made again.
    Skip(TaskId, TaskId),
}

#[derive(Debug, Default)]
pub struct Recovery {
    pub steps: VecDeque<Step>,
    /// Each entry has a task, the digest of the path of one of its files, and a task that needs that file.
    pub readers: BTreeSet<(TaskId, u64, TaskId)>,
    /// Each entry has a task, and one that waits for it or is in a group that does.
    pub followers: BTreeSet<(TaskId, TaskId)>,
    /// Each entry has a task, and one that it holds back in `Phase::AwaitingFiles`.
    pub waits: BTreeSet<(TaskId, TaskId)>,
    /// The tasks whose running attempts have become void, and have yet to be stopped.
    pub void_attempts: Vec<TaskId>,
    /// For each cause that no notice has told of yet: the first task that it has opened again, and how many it has.
    pub unannounced: BTreeMap<Cause, (TaskId, usize)>,
}

impl Recovery {
    /// Lists the tasks that need the maker's file with this digest of its path, or with `None` any of its files.
    pub fn readers_of(&self, maker: TaskId, path: Option<u64>) -> impl Iterator<Item = TaskId> {
        let first = (maker, path.unwrap_or(0), TaskId(0));
        let last = (maker, path.unwrap_or(u64::MAX), TaskId(u32::MAX));
        self.readers.range(first..=last).map(|(.., reader)| *reader)
    }

    pub fn followers_of(&self, parent: TaskId) -> impl Iterator<Item = TaskId> {
        self.followers.range((parent, TaskId(0))..=(parent, TaskId(u32::MAX))).map(|(_, task)| *task)
    }

    pub fn held_back_by(&self, task: TaskId) -> impl Iterator<Item = TaskId> {
        self.waits.range((task, TaskId(0))..=(task, TaskId(u32::MAX))).map(|(_, waiter)| *waiter)
    }
}
