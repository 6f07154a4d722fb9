//! Turns the result of one command into an observation for the history.

use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::link::AttemptResult;
use highwater_common::workflow::TaskView;

use crate::records::AttemptRecord;

pub fn observe(task: TaskView, record: &AttemptRecord, result: &AttemptResult) -> Observation {
    // A task that was killed at a cap of its own needed at least that cap, whatever peak was sampled.
    let outgrown = result.cap.filter(|_| result.outcome == Outcome::OutOfMemory && !record.shares_cap());
    Observation {
        input_bytes: result.input_size.or(task.job().and_then(|job| job.input_bytes)),
        features: task.features(),
        peak_bytes: result.peak.max(outgrown),
        need_bytes: result.need,
        habits: result.memory_evidence.habits,
        // An attempt that was cut short shows only the start of its shape.
        shape: result.shape.filter(|_| result.outcome == Outcome::Succeeded),
        duration: Some(result.working_time()).filter(|duration| !duration.is_zero()),
        cpu_time: result.cpu_time,
        cpu_wait: result.cpu_wait,
        requested_bytes: task.memory().requested(),
        reserved_bytes: Some(record.shown.reserved_bytes),
        node: Some(record.shown.node.clone()),
        co_running: Some(result.co_running),
        ended_at: record.shown.ended_at,
        ..Observation::of(result.outcome)
    }
}
