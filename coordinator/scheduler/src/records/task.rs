//! The stored state of a task.

use std::sync::LazyLock;

use highwater_common::api::TaskState;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{CHECKPOINTS_FOLDER, ResultId};
use highwater_common::sizing::is_default;
use highwater_common::units::{Bytes, Time};
use highwater_common::workflow::{Role, TaskView};
use serde::{Deserialize, Serialize};

use super::{FileHistory, FileStatus, Home, RunFile};

/// A task remembers at most this many of the nodes on which it has failed.
const MOST_FAILED_NODES: usize = 32;

/// No record is stored for a task until something happens to it. See [`Self::untouched`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub state: TaskState,
    pub reason: Option<String>,
    /// Whether the task failed, or was skipped or cancelled because another task failed.
    pub by_failure: bool,
    pub attempts: u32,
    /// The attempts that have counted against `retries`.
    pub failures: u32,
    pub losses: u32,
    /// The end of its `retry_delay`.
    pub not_before: Option<Time>,
    /// This is boxed because few tasks have setbacks, and a queue may hold a million records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setbacks: Option<Box<Setbacks>>,
    /// The facts of its last success. A task that is to make lost files again keeps them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
    /// In a run that resumes: why no earlier success could be reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_because: Option<Box<str>>,
    /// Where the task last started, if it is in an affinity group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Box<Home>>,
}

/// What went wrong in a task's earlier attempts, as far as that affects the next attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setbacks {
    /// The nodes on which the task has failed, each with the time of the last failure. The latest is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_on: Vec<(NodeName, Time)>,
    /// For a task with checkpoints: the seconds that its earlier attempts ran for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_done: Option<f64>,
    /// The largest cap that the task has outgrown.
    pub exceeded: Option<Bytes>,
    /// Set once an attempt has given way: the memory that it had reached. Later attempts never give way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gave_way_at: Option<Bytes>,
    /// The size of a Java heap that the task set itself, and ran out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_heap: Option<Bytes>,
    /// Whether an attempt has failed with a message or exit code that means "out of memory".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_said_too_little: bool,
    /// How many JVMs the task ran at once, if it ran out of memory with heaps sized for another number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvms_at_once: Option<u32>,
    /// The largest cap that each step of a `pipe` has outgrown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps_exceeded: Vec<Option<Bytes>>,
    #[serde(default, skip_serializing_if = "ExecutorTries::is_empty")]
    pub executors: ExecutorTries,
    /// Whether the task is a job that was cancelled while it ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cancelled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: FileHistory,
}

impl Setbacks {
    pub fn note_failure(&mut self, now: Time, node: &NodeName) {
        self.failed_on.retain(|(earlier, _)| earlier != node);
        self.failed_on.truncate(MOST_FAILED_NODES - 1);
        self.failed_on.insert(0, (node.clone(), now));
    }
}

/// What the attempts at a `spark` task have shown of its executors' size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorTries {
    /// The largest heap that an executor ran out of.
    pub exceeded: Option<Bytes>,
    /// The smallest heap that no worker granted.
    pub refused: Option<Bytes>,
}

impl ExecutorTries {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The facts of a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The run in which the task really ran.
    pub run: RunId,
    #[serde(default)]
    pub result: ResultId,
    /// In the store only: the results of the following tasks, if this record stands for a series of reused tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next_results: Vec<ResultId>,
    /// True if a task before this one has failed, so that a `retry` would run this one again. Only a run with
    /// temporary outputs notes that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_after_failure: bool,
    /// For a sample: the bytes that it read, its peak memory, and its duration in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<(Bytes, Bytes, f64)>,
    /// In a run whose files travel: the node on which the task ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// In a run whose files travel: the task's outputs and its log, in order of path.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub files: Box<[RunFile]>,
    /// A hash of the datasets that the task made, or 0 if it made none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub datasets: u64,
}

impl Proof {
    pub fn new(run: RunId, result: ResultId) -> Self {
        Self {
            run,
            result,
            next_results: Vec::new(),
            is_after_failure: false,
            measured: None,
            node: None,
            files: Box::default(),
            datasets: 0,
        }
    }
}

impl TaskRecord {
    /// Returns the state of a task that has no stored record.
    pub fn untouched(task: TaskView) -> Self {
        Self {
            state: if task.parents().is_empty() { TaskState::Queued } else { TaskState::Waiting },
            reason: None,
            by_failure: false,
            attempts: 0,
            failures: 0,
            losses: 0,
            not_before: None,
            setbacks: None,
            proof: None,
            runs_because: None,
            home: None,
        }
    }

    /// The record with which a task that did not succeed starts a `retry`.
    pub fn reopened(&self, task: TaskView) -> Self {
        let mut setbacks = self.setbacks.clone();
        if let Some(kept) = &mut setbacks {
            kept.failed_on.clear();
            kept.own_heap = None;
            kept.executors.refused = None;
            kept.files.remakes = 0;
        }
        let home = self.home.clone();
        let proof = self.proof.clone().filter(|proof| !proof.files.is_empty());
        Self { attempts: self.attempts, setbacks, home, proof, ..Self::untouched(task) }
    }

    /// Returns the files of the task's last success, even if that no longer stands.
    pub fn made_files(&self) -> &[RunFile] {
        self.proof.as_ref().map_or(&[], |proof| &proof.files)
    }

    /// Lists the outputs and the log of a task that has ended, without any checkpoint or part of a `split`.
    pub fn files_left(&self, task: TaskView) -> impl Iterator<Item = &RunFile> + use<'_> {
        let files = match self.state {
            TaskState::Succeeded => self.made_files(),
            state if state.has_ended() => &self.setbacks().files.unfinished,
            _ => &[],
        };
        let is_part = matches!(task.role(), Some(Role::Part(_)));
        files.iter().filter(move |file| match file.status {
            FileStatus::Log => true,
            FileStatus::Unfinished => !file.placed.path.split('/').any(|name| name == CHECKPOINTS_FOLDER),
            _ => !is_part,
        })
    }

    pub(crate) fn all_files(&self) -> impl Iterator<Item = &RunFile> {
        self.made_files().iter().chain(&self.setbacks().files.unfinished)
    }

    pub(crate) fn all_files_mut(&mut self) -> impl Iterator<Item = &mut RunFile> {
        self.lists_of_files().flatten()
    }

    pub(crate) fn files_at_mut(&mut self, path: &str) -> impl Iterator<Item = &mut RunFile> {
        self.lists_of_files().filter_map(move |files| {
            let position = files.binary_search_by(|file| file.placed.path[..].cmp(path)).ok()?;
            Some(&mut files[position])
        })
    }

    fn lists_of_files(&mut self) -> impl Iterator<Item = &mut [RunFile]> {
        let made = self.proof.as_mut().map(|proof| &mut proof.files[..]);
        made.into_iter().chain(self.setbacks.as_mut().map(|setbacks| &mut setbacks.files.unfinished[..]))
    }

    /// Whether the task has the success of another run than this one.
    pub fn is_reused_in(&self, run: RunId) -> bool {
        self.proof.as_ref().is_some_and(|proof| proof.run != run)
    }

    pub fn setbacks(&self) -> &Setbacks {
        static NONE: LazyLock<Setbacks> = LazyLock::new(Setbacks::default);
        self.setbacks.as_deref().unwrap_or(&NONE)
    }

    pub fn setbacks_mut(&mut self) -> &mut Setbacks {
        self.setbacks.get_or_insert_default()
    }
}
