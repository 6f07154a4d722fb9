//! Works out from an application's events how much memory its executors used, and whether they had enough. This
//! module does no I/O.
//!
//! Spark reserves 300 MiB of a heap. A fraction of the rest is the pool for caches and for tasks' sorts and joins.
//! What the pool cannot hold is spilled to disk.

use std::collections::{HashMap, HashSet};

use highwater_common::jvm::wants_heap;
use highwater_common::spark::Findings;
use highwater_common::spark::event::{Block, DRIVER, Event, Memory};
use highwater_common::units::Bytes;

const RESERVED_HEAP: Bytes = Bytes::mib(300);
const DEFAULT_FRACTION: f64 = 0.6;
/// The factor added to the pool's peak, since the peak is only sampled and the pool is handed out in whole pages.
const MARGIN: f64 = 1.25;
/// A spill counts as a shortage only if at least this share of the pool was in use. Python's workers also spill at
/// a limit of their own.
const SHORTAGE_SHARE: f64 = 0.25;
/// How a standalone worker reports an executor that exited for an `OutOfMemoryError`.
const OUT_OF_MEMORY_EXIT: &str = "exited with code 52";

#[derive(Debug, Default)]
struct Executor {
    /// This is zero until an `ExecutorAdded` event. The driver gets such an event only in local mode.
    cores: f64,
    pool: f64,
    running: u32,
    cached: f64,
    /// The blocks that were meant for memory but went to disk.
    displaced_blocks: HashSet<String>,
    /// The size of those blocks on disk.
    displaced_bytes: f64,
}

/// The state of one `SparkContext`.
#[derive(Debug, Default)]
struct Context {
    fraction: Option<f64>,
    executors: HashMap<String, Executor>,
    jobs: u32,
    /// The prefixes of the block ids of the RDDs that are to be cached on the heap.
    caches: HashSet<String>,
}

#[derive(Debug, Default)]
pub struct Tally {
    context: Option<Context>,
    findings: Findings,
    /// True after an `OutOfMemoryError` that a larger heap would not prevent.
    more_heap_is_useless: bool,
}

impl Tally {
    /// Returns `None` until the first event.
    pub fn findings(&self) -> Option<Findings> {
        self.context.as_ref().map(|_| Findings {
            ran_out: self.findings.ran_out && !self.more_heap_is_useless,
            ..self.findings
        })
    }

    /// Returns true if a job is waiting and there is no executor to run it.
    pub fn lacks_executors(&self) -> bool {
        self.context.as_ref().is_some_and(|it| it.jobs > 0 && it.executors.values().all(|it| it.cores == 0.0))
    }

    pub fn add(&mut self, event: &Event) {
        let (context, id) = (self.context.get_or_insert_default(), event.executor());
        match event.kind() {
            "LogStart" => *context = Context::default(),
            "EnvironmentUpdate" => {
                let property = |name: &str| Some(event.properties.as_ref()?.get(name)?.as_str()?.trim());
                context.fraction = property("spark.memory.fraction").and_then(|text| text.parse().ok());
                self.findings.executor_memory =
                    property("spark.executor.memory").and_then(|it| it.parse().ok());
            }
            "JobStart" => context.jobs += 1,
            "JobEnd" => context.jobs = context.jobs.saturating_sub(1),
            "StageSubmitted" => {
                let rdds = event.stage.iter().flat_map(|stage| &stage.rdds);
                let cached = rdds.filter(|rdd| rdd.level.in_memory == true && rdd.level.off_heap != true);
                context.caches.extend(cached.map(|rdd| format!("rdd_{}", rdd.id)));
            }
            "BlockManagerAdded" => {
                context.executors.entry(id.into()).or_default().pool = event.pool.or_zero()
            }
            "ExecutorAdded" => {
                let cores = event.added.as_ref().map_or(1.0, |added| added.cores.or_zero().max(1.0));
                context.executors.entry(id.into()).or_default().cores = cores;
                self.findings.is_local |= id == DRIVER;
            }
            "ExecutorRemoved" => {
                context.executors.remove(id);
                self.findings.ran_out |=
                    event.removed_for.as_ref().is_some_and(|it| it.ends_with(OUT_OF_MEMORY_EXIT));
            }
            "TaskStart" => {
                if let Some(executor) = context.executors.get_mut(id) {
                    executor.running += 1;
                }
            }
            "TaskEnd" => self.on_task_end(event),
            "StageExecutorMetrics" if id != DRIVER || self.findings.is_local => {
                self.on_peaks(id, event.memory.unwrap_or_default());
            }
            "BlockUpdated" => {
                if let Some(block) = &event.block {
                    self.on_block(id, block);
                }
            }
            _ => {}
        }
    }

    fn executor(&mut self, id: &str) -> Option<&mut Executor> {
        self.context.as_mut()?.executors.get_mut(id)
    }

    /// Raises the wanted heap so that an executor's pool would hold `pooled` bytes.
    fn raise_wanted_heap(&mut self, pooled: f64) {
        let fraction = self.context.as_ref().and_then(|context| context.fraction).filter(|it| *it > 0.0);
        let heap = RESERVED_HEAP + Bytes::from_f64(pooled * MARGIN / fraction.unwrap_or(DEFAULT_FRACTION));
        self.findings.heap_wanted = self.findings.heap_wanted.max(heap);
    }

    fn on_peaks(&mut self, id: &str, memory: Memory) {
        self.findings.heap_peak = self.findings.heap_peak.max(Bytes::from_f64(memory.heap.or_zero()));
        self.raise_wanted_heap(memory.pooled.or_zero());
        if let Some(executor) = self.executor(id) {
            executor.cached = executor.cached.max(memory.cached.or_zero());
        }
    }

    fn on_task_end(&mut self, event: &Event) {
        let (memory, task) = (event.memory.unwrap_or_default(), event.task.unwrap_or_default());
        if let Some(trace) = event.task_end.as_ref().and_then(|end| end.trace.as_deref()) {
            let needs_heap = wants_heap(trace);
            self.findings.ran_out |= needs_heap.is_some() || trace.contains("SparkOutOfMemoryError");
            self.more_heap_is_useless |= needs_heap == Some(false);
        }
        self.findings.spilled += Bytes::from_f64(task.spilled_to_disk.or_zero());
        self.on_peaks(event.executor(), memory);
        let Some(executor) = self.executor(event.executor()) else { return };
        // Spark limits each running task to an equal share of the pool, however little the other tasks use.
        let (together, pool) = (f64::from(executor.running).min(executor.cores).max(1.0), executor.pool);
        executor.running = executor.running.saturating_sub(1);
        let with = |each: f64| (memory.cached.or_zero() + together * each).max(memory.pooled.or_zero());
        let (used, spilled) = (with(task.peak.or_zero()), task.spilled_from_memory.or_zero());
        self.raise_wanted_heap(used.min(pool));
        if spilled > 0.0 && used >= SHORTAGE_SHARE * pool {
            self.findings.was_short = true;
            self.raise_wanted_heap(with(spilled));
        }
    }

    /// Counts cached blocks that went to disk, which appear in no task's metrics.
    fn on_block(&mut self, id: &str, block: &Block) {
        let (rdd, size) = (block.id.rsplit_once('_').unwrap_or_default().0, block.on_disk.or_zero());
        let is_displaced = size > 0.0 && self.context.as_ref().is_some_and(|it| it.caches.contains(rdd));
        let Some(executor) = self.executor(id).filter(|_| is_displaced) else { return };
        if executor.displaced_blocks.insert(block.id.clone()) {
            executor.displaced_bytes += size;
            let pooled = executor.cached + executor.displaced_bytes;
            self.findings.spilled += Bytes::from_f64(size);
            self.findings.was_short = true;
            self.raise_wanted_heap(pooled);
        }
    }
}
