//! What is on the nodes, and what plans would put there.

use highwater_common::api;
use highwater_common::curve::Curve;
use highwater_common::ids::{RunId, TaskId};
use highwater_common::link::Cap;
use highwater_common::stay::{Stay, Tense};
use highwater_common::units::{Bytes, Time, duration};

use crate::Scheduler;
use crate::records::AttemptRecord;
use crate::run::Phase;

impl From<AttemptRecord> for Stay {
    fn from(AttemptRecord { id, shown, curve, .. }: AttemptRecord) -> Self {
        Self {
            run: id.run,
            task: id.task,
            node: shown.node,
            tense: shown.outcome.map_or(Tense::Running, Tense::Ended),
            start: shown.started_at,
            end: shown.ended_at,
            reserved: shown.reserved_bytes,
            used: shown.peak_bytes,
            cpu_seconds: shown.cpu_time_s,
            curve,
        }
    }
}

impl Scheduler {
    /// The live runs that were submitted first, and how many there are in all.
    pub fn first_live_runs(&self, most: usize) -> (Vec<api::Run>, usize) {
        let mut all: Vec<_> = self.runs.values().map(|run| (run.record.queued_at, run.record.id)).collect();
        all.sort_unstable();
        (all.iter().take(most).filter_map(|(_, id)| self.summary(*id)).collect(), all.len())
    }

    /// That of a task's running attempt.
    pub fn curve(&self, run: RunId, task: TaskId) -> Option<Curve> {
        let (node, attempt) = self.runs.get(&run)?.running.get(&task)?;
        Some(self.cluster[*node].attempts[attempt].record.curve.clone())
    }

    /// Of one run, or of all. Curves come only with one run's.
    pub fn agenda(&self, now: Time, only: Option<RunId>) -> Vec<Stay> {
        let mut stays = Vec::new();
        for run in self.runs.values().filter(|run| only.is_none_or(|only| only == run.record.id)) {
            for (node, attempt) in run.running.values() {
                let (node, placed) = (&self.cluster[*node], &self.cluster[*node].attempts[attempt]);
                let (claim, record) = (&node.claims[&placed.claim], &placed.record);
                let mates = if matches!(record.cap, Cap::Shared { .. }) { claim.attempts } else { 1 };
                stays.push(Stay {
                    run: attempt.run,
                    task: attempt.task,
                    node: node.name().clone(),
                    tense: Tense::Running,
                    start: record.shown.started_at,
                    end: record.expected.map(|_| claim.expected_end(now)),
                    reserved: Bytes(claim.amount.memory.0 / u64::from(mates)),
                    used: Some(placed.used),
                    cpu_seconds: None,
                    curve: only.map(|_| record.curve.clone()).unwrap_or_default(),
                });
            }
            let mut planned: Vec<_> = run.outlook.starts.iter().collect();
            planned.sort_unstable();
            planned.retain(|(task, _)| {
                !matches!(run.task(**task).phase, Phase::Running | Phase::Joining | Phase::Ended)
            });
            // A plan whose first start is overdue is late as a whole.
            let delay = planned.iter().map(|(_, (start, _))| now - *start).max().unwrap_or_default();
            for (task, (start, node)) in planned {
                let (Some(need), node, start) = (run.last_need(*task), &self.cluster[*node], *start + delay)
                else {
                    continue;
                };
                stays.push(Stay {
                    run: run.record.id,
                    task: *task,
                    node: node.name().clone(),
                    tense: Tense::Planned,
                    start,
                    end: need.duration.map(|it| start + duration::from_seconds(it.as_secs_f64() * node.pace)),
                    reserved: need.amount.memory,
                    used: None,
                    cpu_seconds: None,
                    curve: Curve::default(),
                });
            }
        }
        stays
    }
}
