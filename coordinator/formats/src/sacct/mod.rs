//! Reads the output of Slurm's `sacct`, as a table or as JSON. A job's memory is in its steps.
//!
//! A cluster's accounts hold every sort of job, so one that cannot be read is named and left out, and the rest are
//! imported.

mod json;
mod text;

use highwater_common::api::Skip;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

use crate::Fingerprint;
use crate::collector::{Collector, Origin};
use crate::error::Fault;

pub use json::{is_json, read as read_json};
pub use text::read as read_table;

/// A peak within this share of its job's limit may show only the limit, and not the job's need.
const AT_LIMIT: std::ops::RangeInclusive<f64> = 0.99..=1.01;

/// What a step's largest task used.
#[derive(Clone, Copy)]
struct Step {
    peak: Bytes,
    virtual_peak: Option<Bytes>,
    /// The bytes that the task read and wrote.
    traffic: Option<Bytes>,
}

impl Step {
    /// Slurm's plugin for cgroup v2 counts the page cache in `MaxRSS`. Only that plugin gives 0 for virtual memory.
    fn counts_cache(self) -> bool {
        self.peak > Bytes::ZERO && self.virtual_peak == Some(Bytes::ZERO)
    }

    /// The cache grows until it meets the job's limit, however little the job needs.
    fn may_be_filled_by_cache(self, limit: Option<Bytes>) -> bool {
        limit.is_some_and(|limit| AT_LIMIT.contains(&(self.peak.as_f64() / limit.as_f64())))
            && self.virtual_peak.is_none_or(|size| size == Bytes::ZERO)
            && self.traffic.is_none_or(|traffic| traffic >= self.peak.times(0.5))
    }
}

struct Job {
    id: String,
    /// The step with the largest peak, not counting `extern`.
    largest: Option<Step>,
    summary: Result<Summary, Skip>,
}

struct Summary {
    line: Option<u64>,
    name: Option<String>,
    observation: Observation,
}

impl Job {
    fn add_step(&mut self, step: Option<Step>) {
        self.largest = self.largest.into_iter().chain(step).max_by_key(|step| step.peak);
    }
}

fn add_jobs(jobs: Vec<Job>, rows: &mut Collector) -> Result<(), Fault> {
    if !jobs.is_empty() && jobs.iter().all(|job| job.largest.is_none()) {
        rows.notice("steps", || "no row has a MaxRSS. Only steps have one, so run sacct without -X".into());
    }
    jobs.into_iter().try_for_each(|job| add_job(job, rows))
}

fn add_job(Job { id, largest, summary }: Job, rows: &mut Collector) -> Result<(), Fault> {
    let Summary { line, name, observation } = match summary {
        Ok(summary) => summary,
        Err(reason) => return rows.skip(reason),
    };
    if let Err(fault) = rows.naming().kind(name.as_deref(), true) {
        rows.note_unreadable(match line {
            Some(line) => fault.or_at(line),
            None => fault,
        });
        return rows.skip(Skip::Unreadable);
    }
    let is_filled = largest.is_some_and(|step| step.may_be_filled_by_cache(observation.requested_bytes));
    let counts_cache = largest.is_some_and(Step::counts_cache);
    if counts_cache {
        rows.notice("cache", || {
            "this cluster's MaxRSS includes the page cache, so peaks may be too high until the kinds have run here"
                .into()
        });
    }
    if is_filled && counts_cache {
        rows.notice("filled", || {
            format!("the page cache filled job {id} to its limit, so its memory counts as not measured, as for any like it")
        });
        return rows.skip(Skip::Unmeasured);
    } else if is_filled {
        rows.notice("filled", || {
            format!("the peak of job {id} is its limit, and may be page cache. Add MaxVMSize to --format, which tells")
        });
    }
    // The id alone is not unique, because ids wrap around and each cluster has its own.
    let fingerprint = Fingerprint::of(format!("{id} {}", observation.duration.unwrap_or_default().as_secs()));
    let observation = Observation { peak_bytes: largest.map(|step| step.peak), ..observation };
    rows.add(name.as_deref(), Origin::Run, fingerprint, observation)
}
