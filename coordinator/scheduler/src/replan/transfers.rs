//! Guesses how much of a task's inputs will have to travel, for the estimate of a run's end.

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_predictor::Predictor;

use crate::cluster::Cluster;
use crate::queue::RunQueue;
use crate::run::Run;

/// For a ready task this is what its best node lacks. A later task is taken to read as much as its kind usually does, to
/// read equal amounts from its parents, and to run beside one of them.
pub(super) fn bytes_to_move(
    run: &Run,
    queue: &RunQueue,
    task: TaskId,
    cluster: &Cluster,
    predictor: &Predictor,
) -> Bytes {
    let view = run.workflow.task(task);
    if !run.moves_files() && !view.has_remote_inputs() {
        return Bytes::ZERO;
    }
    let eligible = &queue.queue_of(task).eligible.nodes;
    if run.phase(task).is_ready() {
        let Some(inputs) = queue.fetching.inputs(run, task, cluster) else { return Bytes::ZERO };
        let likely = inputs.shares.keys().filter(|node| eligible.contains(node)).chain(eligible.first());
        return likely.map(|node| inputs.missing_on(*node)).min().unwrap_or_default();
    }
    let size = run.facts(task).input.or_else(|| predictor.usual_input(run.kind(task))).unwrap_or_default();
    if view.has_remote_inputs() || view.parents().is_empty() {
        return size;
    }
    let writers = writer_count(run, task).min(eligible.len()).max(1);
    size.times(1.0 - 1.0 / writers as f64)
}

/// Counts a task's parents, with each member of a group as one.
pub fn writer_count(run: &Run, task: TaskId) -> usize {
    let parents = run.workflow.task(task).parents().iter().map(|parent| run.workflow.task(*parent));
    parents.map(|parent| parent.members().map_or(1, Iterator::count)).sum()
}
