//! Prints the jobs of an open run.

use highwater_common::api::JobStatus;

use super::{elapsed, line, or_dash, table};

pub fn list(jobs: &[JobStatus]) {
    if jobs.is_empty() {
        return line("The run has no jobs.");
    }
    let row = |job: &JobStatus| {
        let last = job.last_attempt.as_ref();
        [
            job.number.to_string(),
            job.name.clone(),
            job.state.to_string(),
            job.attempts.to_string(),
            or_dash(job.request_bytes),
            or_dash(last.map(|attempt| attempt.reserved_bytes)),
            or_dash(last.and_then(|attempt| attempt.peak_bytes)),
            or_dash(last.map(|attempt| elapsed(attempt.started_at, attempt.ended_at))),
            job.reason.clone().unwrap_or_default(),
        ]
    };
    let headings = [">NUMBER", "JOB", "STATE", ">ATTEMPTS", ">REQUESTED", ">RESERVED", ">PEAK", ">TIME", ""];
    table(headings, jobs.iter().map(row));
}
