//! A ready task as placement sees it, and the search for a node that it can start on.

use std::cmp::Reverse;
use std::time::Duration;

use highwater_common::api::Window;
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::{Bytes, Time, duration};
use highwater_common::workflow::Policy;

use crate::Scheduler;
use crate::bookings::{Admission, UNKNOWN_STAY, UNLIMITED_STAY};
use crate::cluster::{Cluster, NodeIndex};
use crate::forecast::Passage;
use crate::lane::{Priority, Tie};
use crate::leaving::time_needed;
use crate::node::{Hold, Node};
use crate::run::{Phase, Run};
use crate::sharing::Standing;
use crate::sizing::{Need, UNKNOWN_DURATION};
use crate::stages::Stages;

/// How many nodes with the same cpus free are compared, where they differ in more than memory.
const NODE_CHOICES: usize = 64;
/// Nodes are not compared by their risk for a shorter task.
const LONG_TASK: Duration = Duration::from_secs(60);

pub struct Candidate {
    pub run: RunId,
    pub priority: Priority,
    pub need: Need,
    /// The node that its stage has a place for it on.
    pub pinned: Option<NodeIndex>,
    /// Its need is that of its whole stage on that node, under `full-parallel`.
    pub brings_stage: bool,
    /// Its need includes its run's scratch.
    pub opens_scratch: bool,
    pub standing: Standing,
    booking: Option<String>,
    /// For a task that may not be started twice: the longest that it counts as staying.
    firm_for: Option<Duration>,
    /// How long it counts as staying, beside a booking: so many times its duration, or else so long.
    caution: f64,
    unknown_stay: Duration,
    /// The nodes on which it has failed, as long as there is another for it.
    shunned: Vec<NodeName>,
    time_to_move: Option<Duration>,
    /// The node that has the files which it shares with other tasks.
    home: Option<NodeName>,
}

/// Why a node with room is not for a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    FilesElsewhere,
    FailedThere,
    EndsTooSoon,
}

impl Candidate {
    /// Whether a hold is this task's own, or that of one which it goes before.
    pub fn outranks(&self, hold: &Hold) -> bool {
        if hold.run == self.run {
            self.priority <= hold.priority
        } else {
            self.standing.goes_before(&hold.standing)
        }
    }

    /// What the node's bookings say to its starting at a time.
    pub fn admission<'a>(&self, now: Time, start: Time, node: &'a Node) -> Admission<'a> {
        if node.bookings.is_empty() {
            return Admission::Unbooked;
        }
        let likely = self.likely_stay(node);
        let stay = Window { start, end: start + self.firm_for.max(likely).unwrap_or(self.unknown_stay) };
        node.admission(now, stay, (&self.need.amount, self.booking.as_deref()), self.firm_for.is_some())
    }

    /// To its starting there at a time.
    pub fn objection(&self, start: Time, node: &Node) -> Option<Objection> {
        if self.home.as_ref().is_some_and(|home| home != node.name()) {
            return Some(Objection::FilesElsewhere);
        }
        if self.shunned.contains(node.name()) {
            return Some(Objection::FailedThere);
        }
        let end = node.ends_at?;
        let needed = time_needed(self.likely_stay(node).unwrap_or_default(), self.time_to_move);
        (start + needed > end).then_some(Objection::EndsTooSoon)
    }

    fn likely_stay(&self, node: &Node) -> Option<Duration> {
        self.need.duration.map(|it| duration::from_seconds(it.as_secs_f64() * node.pace * self.caution))
    }

    /// See [`crate::Risk::exposure`].
    pub fn exposure(&self, now: Time, node: &Node) -> u32 {
        node.record.health.risk.exposure(now, self.need.duration.unwrap_or_default())
    }

    pub fn can_have_scratch(&self, node: &Node) -> bool {
        !self.opens_scratch || node.scratch.is_none()
    }

    pub fn passage(&self, now: Time, node: &Node) -> Option<Passage> {
        self.passage_beside(now, node, node.hold.as_ref().filter(|hold| !self.outranks(hold)))
    }

    /// For a task that its run's plan has cleared.
    pub fn passage_ignoring_own_holds(&self, now: Time, node: &Node) -> Option<Passage> {
        self.passage_beside(now, node, node.hold.as_ref().filter(|hold| hold.run != self.run))
    }

    fn passage_beside(&self, now: Time, node: &Node, hold: Option<&Hold>) -> Option<Passage> {
        let has_room = self.need.amount.fits_in(node.pool.free()) && self.can_have_scratch(node);
        if !has_room || !node.takes_work() || self.objection(now, node).is_some() {
            return None;
        }
        // Room that is held there may come free only with the scratch, and so only once this has run.
        let hold = hold.filter(|_| node.scratch != Some(self.run));
        match (self.admission(now, now, node), hold) {
            (Admission::InTheWayOf(_), _) => None,
            (Admission::Booked, _) | (_, None) => Some(Passage::Beside),
            (Admission::Unbooked, Some(hold)) => {
                node.forecast(now, &hold.amount).passage(now, &self.need.amount, self.need.duration)
            }
        }
    }

    pub fn find_room(&self, now: Time, cluster: &Cluster, run: &Run) -> Option<(NodeIndex, Passage)> {
        let fits = |node: NodeIndex| Some((node, self.passage(now, &cluster[node])?));
        let lane = run.lane(self.priority.task);
        // Its own booking, the safest, the fastest, and then the emptiest, which leaves learned tasks the most to borrow.
        let best = |(index, _): &(NodeIndex, Passage)| {
            let node = &cluster[*index];
            let is_booked =
                self.booking.is_some() && matches!(self.admission(now, now, node), Admission::Booked);
            (
                !is_booked,
                self.exposure(now, node),
                node.pace.to_bits(),
                Reverse(node.pool.free().memory),
                *index,
            )
        };
        let minds_risk = cluster.has_risks && self.need.duration.is_some_and(|it| it >= LONG_TASK);
        let choices =
            if cluster.is_even() && self.booking.is_none() && !minds_risk { 1 } else { NODE_CHOICES };
        if let Some(node) = self.pinned {
            fits(node)
        } else if let Some(held) = run.holds.get(&self.priority.task).copied().and_then(fits) {
            Some(held)
        } else if !lane.constraint.lists_nodes() && !lane.constraint.uses_scratch {
            let groups = cluster.with_free(&self.need.amount);
            groups.flat_map(|nodes| nodes.filter_map(fits).take(choices)).min_by_key(best)
        } else {
            lane.reach.nodes.iter().copied().filter_map(fits).min_by_key(best)
        }
    }
}

impl Scheduler {
    /// `None` for a task that is set aside: it waits for the first of its kind, or no node in service can hold it.
    pub(crate) fn candidate(&mut self, id: RunId, task: TaskId) -> Option<Candidate> {
        let run = self.runs.get_mut(&id)?;
        let must_park = run.must_park(task);
        let need = if must_park { None } else { run.need(task, &mut self.predictor) };
        let Some(mut need) = need.filter(|need| run.lane(task).reach.can_hold(&need.amount)) else {
            run.set_phase(task, if must_park { Phase::Parked } else { Phase::TooLarge });
            self.drop_hold(id, task);
            return None;
        };
        let stages = run.stages.as_ref().filter(|_| !run.lane(task).constraint.uses_scratch);
        let planned = stages.and_then(|stages| stages.planned_node(task)).filter(|node| {
            let node = &self.cluster[*node];
            node.is_in_service()
                && node.outlasts(self.now, need.duration)
                && run.task(task).record.setbacks().failed_on.is_empty()
                && run.lane(task).constraint.allows(node.name(), node.pool.capacity())
                && run.lane(task).constraint.tie.allows(node.name())
        });
        let shared = planned.filter(|_| run.record.policy == Policy::FullParallel && run.can_share(task));
        let stage_load = shared.and_then(|node| Some((node, stages?.current()?.load.get(&node)?)));
        if let Some((node, load)) = stage_load {
            need.amount = load.clone();
            need.amount.clamp_to(&run.most_of(node, &self.cluster));
            need.amount.cpus = need.amount.cpus.min(run.pool.capacity().cpus);
        }
        let pinned = planned.filter(|node| need.amount.fits_in(&run.most_of(*node, &self.cluster)));
        let (stage_node, run) = (stage_load.map(|(node, _)| node), &self.runs[&id]);
        let mut candidate =
            Candidate { pinned, brings_stage: stage_node.is_some(), ..self.plain_candidate(run, task, need) };
        // A stage has one claim on a node, which cannot make way if any of its tasks cannot.
        if let Some((node, stage)) = stage_node.zip(run.stages.as_ref().and_then(Stages::current))
            && !self.booked_nodes.is_empty()
        {
            candidate.firm_for = stage.tasks_on(node).filter_map(|mate| self.firm_for(run, mate)).max();
        }
        Some(candidate)
    }

    fn firm_for(&self, run: &Run, task: TaskId) -> Option<Duration> {
        let view = run.workflow.task(task);
        // In a simulation every estimate holds.
        (self.learns && !view.rerun())
            .then(|| view.timeout().unwrap_or(UNLIMITED_STAY).saturating_add(view.grace()))
    }

    fn shunned(&self, run: &Run, task: TaskId, need: &Need) -> Vec<NodeName> {
        let mut failed_on: Vec<NodeName> =
            run.task(task).record.setbacks().failed_on.iter().map(|it| it.0.clone()).collect();
        let leaves_another = |shunned: &[NodeName]| {
            run.lane(task).reach.nodes.iter().any(|index| {
                let node = &self.cluster[*index];
                !shunned.contains(node.name())
                    && need.amount.fits_in(&run.most_of(*index, &self.cluster))
                    && node.outlasts(self.now, need.duration)
            })
        };
        // Once it has failed everywhere, it goes back to where that is longest ago.
        while !failed_on.is_empty() && !leaves_another(&failed_on) {
            failed_on.pop();
        }
        failed_on
    }

    pub(crate) fn plain_candidate(&self, run: &Run, task: TaskId, mut need: Need) -> Candidate {
        let opens_scratch = run.opens_scratch(task);
        need.amount.memory += if opens_scratch { run.scratch.size } else { Bytes::ZERO };
        let (own, view) = (run.task(task), run.workflow.task(task));
        let longest = view.timeout().unwrap_or(Duration::MAX);
        Candidate {
            run: run.record.id,
            priority: own.priority,
            pinned: None,
            brings_stage: false,
            opens_scratch,
            standing: self.shares.standing(run, task),
            booking: run.record.booking.clone(),
            firm_for: self.firm_for(run, task),
            caution: if self.learns { 1.0 + need.doubt } else { 1.0 },
            unknown_stay: if self.learns { UNKNOWN_STAY.min(longest) } else { UNKNOWN_DURATION },
            shunned: self.shunned(run, task, &need),
            time_to_move: run.time_to_move(task),
            home: if let Tie::At(home) = &run.lane(task).constraint.tie { Some(home.clone()) } else { None },
            need,
        }
    }
}
