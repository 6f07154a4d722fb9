//! When a live run should end, and when its tasks should start, if no other run starts anything more.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::DEFAULT_CONFIDENCE;
use highwater_common::ids::TaskId;
use highwater_common::units::{Bytes, Time, duration};

use super::Reviewed;
use super::transfers::bytes_to_move;
use crate::amount::Amount;
use crate::cluster::{Cluster, NodeIndex};
use crate::kinds::{Kinds, UNKNOWN_DURATION};
use crate::queue::RunQueue;
use crate::run::Run;

/// If a larger share of the tasks have no known duration, there is no estimate.
const MOST_UNKNOWN: f64 = 0.1;
/// A rough estimate looks at about this many tasks.
const SAMPLE_SIZE: usize = 512;
/// A rough estimate is lengthened by this share to hold nine times in ten.
const ROUGH_MARGIN: f64 = 0.15;

/// How long a run should take, from the start of its forecast.
#[derive(Clone, Copy, Debug)]
pub struct Length {
    pub median: Duration,
    /// The run ends within this nine times in ten.
    pub likely: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub start: Time,
    pub length: Option<Length>,
    /// For how long the tasks that are left would fill the whole cluster.
    pub work: Duration,
    pub task_starts: HashMap<TaskId, (Time, NodeIndex)>,
}

/// `ends` must be sorted, and not empty.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn quantile(ends: &[u64], chance: f64) -> u64 {
    ends[((ends.len() as f64 * chance) as usize).min(ends.len() - 1)]
}

/// For a run that is too large to simulate: with this chance, it takes at most this many times its expected length.
pub fn rough_factor(chance: f64) -> f64 {
    1.0 + ROUGH_MARGIN * (chance - 0.5) / (DEFAULT_CONFIDENCE - 0.5)
}

impl Forecast {
    pub(super) fn from_review(reviewed: &Reviewed) -> Self {
        let (start, input) = (reviewed.review.start, &reviewed.review.input);
        let mut forecast = Self { start, work: input.work(), ..Self::default() };
        if input.unknown as f64 > MOST_UNKNOWN * input.tasks.len() as f64 {
            return forecast;
        }
        let end = |chance| Duration::from_millis(quantile(&reviewed.ends, chance));
        forecast.length = Some(Length { median: end(0.5), likely: end(DEFAULT_CONFIDENCE) });
        for (task, slot) in input.tasks.iter().zip(&reviewed.schedule.0) {
            if let Some(task) = task {
                let when = start + Duration::from_millis(slot.start);
                forecast.task_starts.insert(*task, (when, input.nodes[slot.site]));
            }
        }
        forecast
    }

    /// Estimates from a sample of the tasks that are left. The length is the time for which they fill what the run may
    /// use, or for which their inputs fill the nodes' links, or the longest path from one of them, whichever is longest.
    pub(super) fn rough(
        now: Time,
        run: &Run,
        queue: &RunQueue,
        cluster: &Cluster,
        kinds: &mut Kinds,
    ) -> Self {
        let no_estimate = Self { start: now, ..Self::default() };
        let has_task_without_node =
            queue.queues().iter().any(|queue| queue.eligible.nodes.is_empty() || !queue.too_large.is_empty());
        if queue.obstacle.is_some() || has_task_without_node {
            return no_estimate;
        }
        let stride = (usize::try_from(run.tasks_left()).unwrap_or(0) / SAMPLE_SIZE).max(1);
        let is_left = |task: &TaskId| !run.phase(*task).is_joining() && !run.phase(*task).has_ended();
        let sample: Vec<TaskId> = run.workflow.task_ids().filter(is_left).step_by(stride).collect();
        let tasks_per_sampled = run.tasks_left() as f64 / sample.len() as f64;
        let (mut byte_seconds, mut cpu_seconds, mut unknown) = (0.0, 0.0, 0_u32);
        let mut moved = Bytes::ZERO;
        for &task in &sample {
            moved += bytes_to_move(run, queue, task, cluster, &kinds.predictor);
            let Some(need) = queue.work_out_need(run, task, kinds) else { return no_estimate };
            let seconds = need.duration.unwrap_or(UNKNOWN_DURATION).as_secs_f64() * tasks_per_sampled;
            byte_seconds += need.amount.memory.as_f64() * seconds;
            cpu_seconds += need.amount.cpus.as_f64() * seconds;
            unknown += u32::from(need.duration.is_none());
        }
        let time_to_fill = |room: &Amount| {
            duration::from_seconds(
                (byte_seconds / room.memory.as_f64()).max(cpu_seconds / room.cpus.as_f64()),
            )
        };
        let mut whole_cluster = Amount::default();
        for (_, node) in cluster.usable() {
            whole_cluster.add(node.capacity());
        }
        let mut within_bounds = whole_cluster.clone();
        within_bounds.clamp_to(queue.bounds().capacity());
        let moved_to_each = moved.times(tasks_per_sampled / cluster.usable().count().max(1) as f64);
        let mut median = time_to_fill(&within_bounds).max(cluster.usual_time_to_fetch(moved_to_each));
        if run.is_ranked_by_time {
            median = sample.iter().map(|task| run.task(*task).rank).fold(median, Duration::max);
        }
        let likely = duration::from_seconds(median.as_secs_f64() * rough_factor(DEFAULT_CONFIDENCE));
        let is_known =
            !run.has_unexpanded_groups() && f64::from(unknown) <= MOST_UNKNOWN * sample.len() as f64;
        Self {
            length: is_known.then_some(Length { median, likely }),
            work: time_to_fill(&whole_cluster),
            ..no_estimate
        }
    }
}
