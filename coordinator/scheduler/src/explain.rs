//! Explains a task of a live run: what stands in its way, when it should start, and how it was sized.

use highwater_common::api::{TaskExplanation, Window};
use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::{Cpus, Time};
use highwater_common::workflow::as_written;

use crate::Scheduler;
use crate::amount::Amount;
use crate::bookings::Admission;
use crate::candidate::{Candidate, Objection};
use crate::node::Node;
use crate::run::{Phase, Run};

const MOST_PARENTS: usize = 100;

/// Such as `4 GiB of memory (1 GiB is free) and 1 gpu (0 are free)`. `None` if it fits.
fn shortage(wanted: &Amount, free: &Amount) -> Option<String> {
    let memory = (wanted.memory > free.memory)
        .then(|| format!("{} of memory ({} is free)", wanted.memory, free.memory));
    let cpus = (wanted.cpus > free.cpus).then(|| {
        format!(
            "{} cpu{} ({} are free)",
            wanted.cpus,
            if wanted.cpus == Cpus::ONE { "" } else { "s" },
            free.cpus
        )
    });
    let short = wanted.resources.iter().filter(|(name, count)| **count > free.count(name));
    let resources = short.map(|(name, count)| format!("{count} {name} ({} are free)", free.count(name)));
    memory.into_iter().chain(cpus).chain(resources).reduce(|all, next| format!("{all} and {next}"))
}

impl Scheduler {
    /// `None` unless the task has yet to start, in a live run.
    pub fn explain(&mut self, now: Time, id: RunId, task: TaskId) -> Option<TaskExplanation> {
        let run = self.runs.get_mut(&id)?;
        let phase = run
            .tasks
            .get(task.index())
            .map(|it| it.phase)
            .filter(|it| !matches!(it, Phase::Running | Phase::Ended))?;
        let need = run
            .work_out_need(task, &mut self.predictor)
            .filter(|_| run.workflow.task(task).pattern().is_none());
        let (run, view) = (&self.runs[&id], self.runs[&id].workflow.task(task));
        let parents = view.parents().iter().filter(|parent| run.task(**parent).phase != Phase::Ended);
        let waits_for: Vec<String> =
            parents.clone().take(MOST_PARENTS).map(|it| run.workflow.task(*it).name().into()).collect();
        let candidate = need.clone().map(|need| self.plain_candidate(run, task, need));
        let reason = match (phase, &candidate) {
            (Phase::Waiting, _) => waits_for.first().map(|first| match parents.count() - 1 {
                0 => format!("waits for its parent {first}"),
                more => format!("waits for its parents: {first} and {more} more"),
            }),
            (Phase::Joining, _) => Some(format!("waits for {} of its members", parents.count())),
            (Phase::Ready, Some(candidate)) if run.may_start => self.why_no_room(now, run, candidate),
            _ => None,
        };
        // Without a plan, a hold still says when the room should be there.
        let held = run
            .holds
            .get(&task)
            .zip(need.as_ref())
            .map(|(node, need)| (self.cluster[*node].forecast(now, &need.amount).start, *node));
        let planned = run.outlook.starts.get(&task).copied();
        let start = if self.follows_plan(id) { planned.or(held) } else { held.or(planned) };
        Some(TaskExplanation {
            task: view.name().into(),
            kind: as_written(&run.kind(task).name),
            state: run.task(task).record.state,
            reason: reason.or_else(|| self.reasons_for_waiting(id, &[task]).pop()?),
            waits_for,
            starts_at: start.map(|(time, _)| time.max(now)),
            node: start.map(|(_, node)| self.cluster[node].name().clone()),
            expected_duration_s: need.as_ref().and_then(|need| Some(need.duration?.as_secs_f64())),
            memory_bytes: need.as_ref().map(|need| need.reservation),
            basis: need.as_ref().map(|need| need.basis),
            successes: need.map(|need| need.observations).filter(|count| *count > 0),
        })
    }

    fn why_no_room(&self, now: Time, run: &Run, candidate: &Candidate) -> Option<String> {
        let (task, wanted) = (candidate.priority.task, &candidate.need.amount);
        if let Some(short) = shortage(&wanted.without_resources(), run.pool.free()) {
            return Some(format!("waits within its run's bounds for {short}"));
        }
        let nodes = run.lane(task).reach.nodes.iter().map(|node| &self.cluster[*node]);
        let nodes = nodes.filter(|node| node.takes_work() && wanted.fits_in(node.pool.capacity()));
        let held = run.holds.get(&task).map(|node| &self.cluster[*node]);
        let node = held.or_else(|| {
            nodes.min_by_key(|node| {
                (candidate.objection(now, node).is_some(), node.forecast(now, wanted).start)
            })
        })?;
        Some(match shortage(wanted, node.pool.free()).filter(|_| candidate.objection(now, node).is_none()) {
            Some(short) if held.is_some() => {
                format!("waits for {short} on {}, which holds room for it", node.name())
            }
            Some(short) => format!("waits for {short} on {}, where it should fit first", node.name()),
            None => format!("would fit on {}, but {}", node.name(), self.why_kept_off(now, node, candidate)),
        })
    }

    fn why_kept_off(&self, now: Time, node: &Node, candidate: &Candidate) -> String {
        match (candidate.objection(now, node), node.ends_at) {
            (Some(Objection::EndsTooSoon), Some(end)) => {
                return format!("its allocation ends too soon, at {end:.0}");
            }
            (Some(Objection::FilesElsewhere), _) => return "its files are on another node".into(),
            (Some(_), _) => return "has failed there, and waits for another node".into(),
            (None, _) => {}
        }
        if let Admission::InTheWayOf(booked) = candidate.admission(now, now, node) {
            let (owner, Window { start, end }) =
                (self.bookings.get(&booked.id).map_or("", |it| &it.owner), booked.window);
            return format!(
                "would be in the way of {owner}'s booking {}, from {start:.0} to {end:.0}",
                booked.id
            );
        }
        if let Some(other) = node.scratch.filter(|_| candidate.opens_scratch) {
            return format!("run {} has its scratch there, and a node has one at a time", other.short());
        }
        let holder = node
            .hold
            .as_ref()
            .filter(|hold| !candidate.outranks(hold))
            .and_then(|hold| Some((self.runs.get(&hold.run)?, hold)));
        match holder {
            Some((run, hold)) => format!(
                "room there is held for {} of {}'s run {}",
                run.workflow.task(hold.priority.task).name(),
                run.record.owner,
                hold.run.short()
            ),
            None => "would delay tasks of its run that go first".into(),
        }
    }
}
