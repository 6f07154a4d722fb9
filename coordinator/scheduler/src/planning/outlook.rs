//! When a live run should end, and its tasks start.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::{DEFAULT_CONFIDENCE, FinishEstimate};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Time, duration};
use highwater_planner::Schedule;

use super::Picture;
use crate::Scheduler;
use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::run::{Phase, Run};
use crate::sizing::UNKNOWN_DURATION;

/// With a larger share of tasks of unknown duration, an estimate would be a guess.
const MOST_UNKNOWN: f64 = 0.1;
/// How many tasks a rough estimate looks at, and by how much it is put off to be likely.
const SAMPLE: usize = 512;
const ROUGH_MARGIN: f64 = 0.15;

#[derive(Clone, Debug, Default)]
pub struct Outlook {
    at: Time,
    /// From `at`: as likely sooner as later, and nine times in ten.
    ends: Option<(Duration, Duration)>,
    /// For how long what is left would fill the cluster.
    work: Duration,
    pub starts: HashMap<TaskId, (Time, NodeIndex)>,
}

impl Outlook {
    /// `ends` is sorted, and not empty.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub fn quantile(ends: &[u64], chance: f64) -> u64 {
        ends[((ends.len() as f64 * chance) as usize).min(ends.len() - 1)]
    }

    /// How many times its expected length a run that is too large to simulate takes at most, with this chance.
    pub fn rough_factor(chance: f64) -> f64 {
        1.0 + ROUGH_MARGIN * (chance - 0.5) / (DEFAULT_CONFIDENCE - 0.5)
    }

    pub fn of(at: Time, picture: &Picture, schedule: &Schedule, ends: &[u64]) -> Self {
        let mut outlook = Self { at, work: picture.work(), ..Self::default() };
        if picture.unknown as f64 <= MOST_UNKNOWN * picture.tasks.len() as f64 {
            let end = |chance| Duration::from_millis(Self::quantile(ends, chance));
            outlook.ends = Some((end(0.5), end(DEFAULT_CONFIDENCE)));
            let start = |slot: &highwater_planner::Slot| {
                (at + Duration::from_millis(slot.start), picture.nodes[slot.site])
            };
            outlook.starts = picture
                .tasks
                .iter()
                .zip(&schedule.0)
                .filter_map(|(task, slot)| Some(((*task)?, start(slot))))
                .collect();
        }
        outlook
    }
}

impl Scheduler {
    /// From a sample of the tasks that are left: the time that they fill, or the longest path below one.
    pub(crate) fn estimate_roughly(&mut self, now: Time, id: RunId) {
        let mut whole = Amount::default();
        self.cluster.usable().for_each(|(_, node)| whole.add(node.pool.capacity()));
        let is_waiting = self.opens_at(id).is_some_and(|start| start > now);
        let Some(run) = self.runs.get_mut(&id) else { return };
        let (mut own, left) = (whole.clone(), run.record.counts.total - run.record.counts.ended());
        own.clamp_to(run.pool.capacity());
        let stride = (usize::try_from(left).unwrap_or(0) / SAMPLE).max(1);
        let sample: Vec<TaskId> = run
            .workflow
            .task_ids()
            .filter(|task| !matches!(run.task(*task).phase, Phase::Joining | Phase::Ended))
            .step_by(stride)
            .collect();
        let (mut areas, mut unknown, mut is_stuck) = ([0.0; 2], 0, is_waiting || run.waits_for_another_run());
        for task in &sample {
            let Some(need) = run.work_out_need(*task, &mut self.predictor) else {
                is_stuck = true;
                continue;
            };
            let seconds =
                need.duration.unwrap_or(UNKNOWN_DURATION).as_secs_f64() * left as f64 / sample.len() as f64;
            areas = [
                areas[0] + need.amount.memory.as_f64() * seconds,
                areas[1] + need.amount.cpus.as_f64() * seconds,
            ];
            unknown += usize::from(need.duration.is_none());
        }
        let filling = |room: &Amount| {
            duration::from_seconds((areas[0] / room.memory.as_f64()).max(areas[1] / room.cpus.as_f64()))
        };
        // Ranks are lengths of paths only if durations were known at the start, and no plan has replaced them.
        let ranks = sample
            .iter()
            .filter(|_| run.is_ranked_by_time && run.route.is_empty())
            .map(|task| run.task(*task).priority.rank.0);
        let end = ranks.fold(filling(&own), Duration::max);
        is_stuck |= run.lanes.iter().any(|lane| lane.reach.nodes.is_empty() || !lane.too_large.is_empty());
        let is_known =
            !is_stuck && run.groups.folded == 0 && unknown as f64 <= MOST_UNKNOWN * sample.len() as f64;
        let likely = duration::from_seconds(end.as_secs_f64() * Outlook::rough_factor(DEFAULT_CONFIDENCE));
        let work = if is_stuck { Duration::ZERO } else { filling(&whole) };
        run.outlook =
            Outlook { at: now, ends: is_known.then_some((end, likely)), work, starts: HashMap::new() };
    }

    /// A plan sees only what other runs have started. What they have queued shares the cluster with this one:
    /// all of it goes first if its priority is higher, and else as much as this run has itself.
    pub(crate) fn finish_estimate(&self, run: &Run) -> Option<FinishEstimate> {
        let (Outlook { at, work, .. }, (expected, likely)) = (&run.outlook, run.outlook.ends?);
        let rivals =
            self.runs.values().filter(|other| other.record.id != run.record.id && other.wants_room());
        let ahead = rivals
            .filter(|other| run.record.booking.is_none() && other.record.priority >= run.record.priority)
            .map(|other| {
                if other.record.priority > run.record.priority {
                    other.outlook.work
                } else {
                    other.outlook.work.min(*work)
                }
            });
        let delay = ahead.fold(*work, Duration::saturating_add).saturating_sub(expected);
        Some(FinishEstimate {
            expected_at: self.now.max(*at + expected + delay),
            likely_by: self.now.max(*at + likely + delay),
        })
    }
}
