//! Sizes and watches the JVMs of one attempt from outside, however they were started.

mod counters;
mod discovery;
mod hints;
mod live_set;
mod options;
mod scripts;
mod summary;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use highwater_common::link::{AttemptResult, Launch};
use highwater_common::sizing::OwnHeap;
use highwater_common::spark;
use highwater_common::units::Bytes;
use nix::unistd::Pid;
use uuid::Uuid;

use self::discovery::{CounterFile, Search};
pub use self::hints::Hints;
use self::options::{Budget, Plan};
pub use self::options::{MARK_VARIABLE, OPTIONS_VARIABLE, OVERRIDE_VARIABLE};
use self::scripts::Places;
use self::summary::{Heap, Summary};
use crate::proc;
use crate::task_user::{TaskUser, acting_as};

/// A JVM refreshes its counters this often.
pub const SAMPLE: Duration = Duration::from_millis(50);
/// Even the smallest JVM needs more memory than this, so a smaller change in need cannot be the start of one.
pub const SMALLEST: Bytes = Bytes::mib(4);
/// At most this many JVMs of an attempt are watched at a time. Others count only by their pages.
const MOST_WATCHED: usize = 64;
/// The variables in which a caller may have options for JVMs.
const OPTION_VARIABLES: [&str; 4] = [OPTIONS_VARIABLE, "JDK_JAVA_OPTIONS", OVERRIDE_VARIABLE, "JAVA_OPTS"];

static INSTALLED: LazyLock<Bytes> = LazyLock::new(|| proc::installed_memory().unwrap_or(Bytes::MAX));

/// Reads the task's command, its scripts and its environment. `variable` looks a name up in that environment.
pub fn find_hints<'a>(
    launch: &Launch,
    workdir: &Path,
    variable: impl Fn(&str) -> Option<&'a OsStr>,
) -> Hints {
    let mut hints = Hints::default();
    if launch.wrap.spark.is_some() {
        return hints;
    }
    let places = Places { workdir, search_path: variable("PATH").unwrap_or_default() };
    scripts::visit(&launch.argv, places, |text| hints.read(text));
    for (_, value) in &launch.env {
        hints.read(value);
    }
    for value in OPTION_VARIABLES.into_iter().filter_map(variable) {
        hints.read(&value.to_string_lossy());
    }
    Hints { reads_version: hints.reads_version && !launch.sizing.needs_jvm_options, ..hints }
}

#[derive(Debug)]
struct Jvm {
    pid: Pid,
    file: CounterFile,
    found: Instant,
    heap: Heap,
}

#[derive(Debug)]
pub struct Jvms {
    /// The file that a JVM creates when its heap runs out. It is in /tmp, where every JVM can write, as it keeps its
    /// counters there.
    mark: PathBuf,
    running: Vec<Jvm>,
    search: Search,
    /// The attempt's need at the last search.
    searched_at: Bytes,
    summary: Summary,
    overriding_options: Option<Vec<u8>>,
}

impl Jvms {
    /// `committed` is the attempt's memory without loans, and `variable` looks in its environment.
    pub fn new<'a>(
        launch: &Launch,
        committed: Bytes,
        hints: Hints,
        variable: impl Fn(&str) -> Option<&'a OsStr>,
    ) -> Self {
        let (sizing, own_options) = (&launch.sizing, variable(OPTIONS_VARIABLE).map(OsStr::as_bytes));
        let budget = Budget {
            committed: committed.max(sizing.least_for_jvms.unwrap_or_default()),
            spare: sizing.spare,
            allowance: sizing.allowance.unwrap_or(committed),
            installed: *INSTALLED,
        };
        let summary = if launch.wrap.spark.is_some() {
            // A driver's heap follows from the reservation that it was ordered with.
            let budget =
                Budget { committed: spark::jvm_memory(launch.reservation), spare: Bytes::ZERO, ..budget };
            Summary::for_driver(Plan::new(budget, 1, hints, own_options), launch.reservation)
        } else {
            let jvms = sizing.habits.jvms_at_once.or(u32::try_from(hints.jvms_at_once).ok());
            Summary::new(Plan::new(budget, jvms.unwrap_or(1), hints, own_options))
        };
        let overriding_options = (sizing.own_heap == OwnHeap::Overridden)
            .then(|| summary.plan.overriding(variable(OVERRIDE_VARIABLE).map(OsStr::as_bytes)));
        Self {
            overriding_options,
            mark: format!("/tmp/highwater-{}.heap", Uuid::new_v4().simple()).into(),
            running: Vec::new(),
            search: Search::default(),
            searched_at: Bytes::ZERO,
            summary,
        }
    }

    pub fn mark(&self) -> &Path {
        &self.mark
    }

    /// The value for [`OPTIONS_VARIABLE`], unless that is to be left alone.
    pub fn options(&self) -> Option<&[u8]> {
        self.summary.plan.options.as_deref()
    }

    /// The value for [`OVERRIDE_VARIABLE`], if the task's own heap size is to be overridden.
    pub fn overriding_options(&self) -> Option<&[u8]> {
        self.overriding_options.as_deref()
    }

    pub fn has_seen_any(&self) -> bool {
        self.any_running() || self.summary.has_any()
    }

    pub fn in_heaps(&self) -> Bytes {
        self.running.iter().map(|jvm| jvm.heap.last.used).sum()
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// `need` is the need of the whole attempt. Returns true if a JVM has just ended because its heap ran out.
    pub fn sample(
        &mut self,
        need: Bytes,
        processes: impl FnOnce() -> Vec<Pid>,
        run_as: Option<&TaskUser>,
        now: Instant,
    ) -> bool {
        if need.0.abs_diff(self.searched_at.0) >= SMALLEST.0 && self.running.len() < MOST_WATCHED {
            self.searched_at = need;
            let mut unknown = processes();
            unknown.retain(|pid| self.running.iter().all(|jvm| jvm.pid != *pid));
            let found = self.search.among(unknown, run_as).into_iter().take(MOST_WATCHED);
            self.running.extend(found.map(|(pid, file)| Jvm {
                pid,
                file,
                found: now,
                heap: Heap::default(),
            }));
        }
        let (mut in_heaps, count) = (Vec::new(), self.running.len());
        self.running.retain_mut(|jvm| {
            let resident = proc::resident(jvm.pid).map(|resident| resident.need);
            if let Some(counters) = jvm.file.read() {
                jvm.heap.add(counters, resident);
            }
            if self.summary.is_ours(&jvm.heap) {
                in_heaps.push(resident.map(|resident| jvm.heap.part_of(resident)));
            }
            let is_gone = resident.is_none() && !Path::new(&format!("/proc/{}", jvm.pid)).exists();
            if is_gone {
                self.summary.add_ended(&jvm.heap, now - jvm.found);
                self.searched_at = Bytes::ZERO;
            }
            !is_gone
        });
        self.summary.add_sample(need, &in_heaps);
        self.running.len() < count && acting_as(run_as, || self.mark.exists()).unwrap_or(false)
    }

    /// Call it once no process of the attempt is left. It returns what [`Summary::complete`] does.
    pub fn complete(
        mut self,
        result: &mut AttemptResult,
        launch: &Launch,
        log: &str,
        now: Instant,
    ) -> Option<String> {
        for mut jvm in self.running {
            if let Some(counters) = jvm.file.read() {
                jvm.heap.add(counters, None);
            }
            self.summary.add_ended(&jvm.heap, now - jvm.found);
        }
        // A Spark driver's log repeats the errors of its executors, for which the event log is the better source.
        let log = if result.spark.is_some_and(|findings| findings.ran_out) { "" } else { log };
        self.summary.complete(result, launch, std::fs::remove_file(&self.mark).is_ok(), log)
    }
}
