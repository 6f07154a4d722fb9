//! The filters: each gives one reason why a task cannot use a node. Starting a task, holding room for it and
//! explaining its wait all go through the same list.

use highwater_common::api::Window;
use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::units::Time;

use super::Candidate;
use crate::cluster::{Node, time_needed_in_allocation};
use crate::timeline::{Admission, Backfill, Booked, Hold};

#[derive(Clone, Copy, Debug)]
pub enum WaitReason<'a> {
    /// The files that the task shares with other tasks are on another node.
    FilesElsewhere,
    FailedThere,
    AllocationEndsAt(Time),
    NoRoom,
    NotTakingWork,
    /// This attempt is paused for the node's memory, and the task would take what it waits for.
    PausedOnNode(AttemptId),
    /// This attempt of the task's own run is paused for memory within the run's cap.
    PausedInRun(AttemptId),
    InTheWayOf(&'a Booked),
    /// The task needs a scratch, and the node has the scratch of this other run.
    ScratchTaken(RunId),
    HeldFor(RunId, TaskId),
}

impl WaitReason<'_> {
    /// Whether any task of about the same size would get this reason too. Placement does not look at the runs behind
    /// one that waits only for such reasons.
    pub fn applies_to_similar_tasks(self) -> bool {
        match self {
            Self::NoRoom | Self::NotTakingWork | Self::PausedOnNode(_) | Self::HeldFor(..) => true,
            Self::FilesElsewhere
            | Self::FailedThere
            | Self::AllocationEndsAt(_)
            | Self::PausedInRun(_)
            | Self::InTheWayOf(_)
            | Self::ScratchTaken(_) => false,
        }
    }
}

type Filter = for<'a> fn(&Prospect<'a>) -> Option<WaitReason<'a>>;

/// If several filters object, the first one's reason is given.
const FILTERS: &[Filter] = &[
    files_elsewhere,
    failed_there,
    allocation_ends,
    no_room,
    not_taking_work,
    paused_attempt,
    booking,
    scratch_taken,
    held,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    Now,
    /// As soon as the node has room. This is the question when room is to be held.
    OnceThereIsRoom,
}

/// The question whether one task could use one node.
pub struct Prospect<'a> {
    now: Time,
    when: When,
    candidate: &'a Candidate,
    node: &'a Node,
}

impl<'a> Prospect<'a> {
    pub fn now(now: Time, candidate: &'a Candidate, node: &'a Node) -> Self {
        Self { now, when: When::Now, candidate, node }
    }

    pub fn once_there_is_room(now: Time, candidate: &'a Candidate, node: &'a Node) -> Self {
        Self { now, when: When::OnceThereIsRoom, candidate, node }
    }

    /// Returns `None` if the task can use the node.
    pub fn wait_reason(&self) -> Option<WaitReason<'a>> {
        FILTERS.iter().find_map(|filter| filter(self))
    }

    /// Returns when the task would start.
    pub fn start(&self) -> Time {
        match self.when {
            When::Now => self.now,
            When::OnceThereIsRoom => {
                self.node.timeline.opening_for(self.now, &self.candidate.need.amount).start
            }
        }
    }

    /// Whether the task would take room that is held, in the expectation of ending before that is needed.
    pub(super) fn goes_ahead(&self) -> bool {
        self.hold_to_respect().and_then(|hold| self.backfill(hold)) == Some(Backfill::Ahead)
    }

    pub(super) fn is_in_own_booking(&self) -> bool {
        self.candidate.booking.is_some() && matches!(self.admission(), Admission::InOwnBooking)
    }

    fn fits_over_time(&self) -> bool {
        let Self { now, candidate, node, .. } = *self;
        let duration = candidate.need.duration.map(|duration| node.paced(duration));
        node.may_be_overbooked()
            && candidate.fits_over_time(now, &node.timeline, candidate.need.amount.clone(), duration)
    }

    fn admission(&self) -> Admission<'a> {
        let Self { candidate, node, .. } = *self;
        if node.timeline.bookings().is_empty() {
            return Admission::Clear;
        }
        let length =
            candidate.longest_stay.max(candidate.likely_stay(node)).unwrap_or(candidate.unknown_stay);
        let start = self.start();
        let wanted = (&candidate.need.amount, candidate.booking.as_deref());
        let can_be_evicted = candidate.longest_stay.is_none();
        node.timeline.admission(self.now, Window { start, end: start + length }, wanted, can_be_evicted)
    }

    fn hold_to_respect(&self) -> Option<&'a Hold> {
        let (own, hold) = (&self.candidate.contender, self.node.timeline.hold()?);
        if own.outranks(&hold.holder) {
            return None;
        }
        let may_ignore = self.when == When::Now
            && ((self.candidate.ignores_own_holds && hold.holder.run == own.run)
                // The holder may be waiting for this run's scratch to go, which needs this task to run first.
                || self.node.scratch == Some(own.run)
                || self.is_in_own_booking());
        (!may_ignore).then_some(hold)
    }

    fn backfill(&self, hold: &Hold) -> Option<Backfill> {
        let need = &self.candidate.need;
        self.node.timeline.opening_for(self.now, &hold.amount).backfill(self.now, &need.amount, need.duration)
    }
}

fn files_elsewhere<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let home = prospect.candidate.home.as_ref()?;
    (home != prospect.node.name()).then_some(WaitReason::FilesElsewhere)
}

fn failed_there<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    prospect.candidate.avoided.contains(prospect.node.name()).then_some(WaitReason::FailedThere)
}

fn allocation_ends<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let Prospect { candidate, node, .. } = prospect;
    let end = node.ends_at?;
    let needed =
        time_needed_in_allocation(candidate.likely_stay(node).unwrap_or_default(), candidate.time_to_move);
    (prospect.start() + needed > end).then_some(WaitReason::AllocationEndsAt(end))
}

fn no_room<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let Prospect { candidate, node, .. } = prospect;
    let amount = &candidate.need.amount;
    let fits = match prospect.when {
        When::Now => amount.fits_in(node.timeline.free()) || prospect.fits_over_time(),
        // The run's own scratch may stay until this task has run.
        When::OnceThereIsRoom if node.scratch == Some(candidate.contender.run) => {
            amount.fits_in(node.capacity())
                && amount.memory + candidate.scratch_size <= node.capacity().memory
        }
        When::OnceThereIsRoom => amount.fits_in(node.capacity()),
    };
    (!fits).then_some(WaitReason::NoRoom)
}

fn not_taking_work<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let takes_work = match prospect.when {
        When::Now => prospect.node.takes_work(),
        When::OnceThereIsRoom => prospect.node.is_in_service(),
    };
    (!takes_work).then_some(WaitReason::NotTakingWork)
}

fn paused_attempt<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let Prospect { candidate, node, .. } = prospect;
    let first = node.paused_attempts().next()?;
    if prospect.when == When::OnceThereIsRoom {
        return None;
    }
    // An attempt with no cap above it lacks the node's own memory, whatever the timeline shows as free.
    let without_cap = node.paused_attempts().find(|attempt| attempt.record.group.cap.is_none());
    let leaves_enough =
        candidate.need.amount.memory + node.wanted_by_paused() <= node.timeline.unguaranteed();
    if let Some(attempt) = without_cap.or((!leaves_enough).then_some(first)) {
        return Some(WaitReason::PausedOnNode(attempt.record.id));
    }
    let mut paused = node.paused_attempts().map(|attempt| attempt.record.id);
    paused.find(|attempt| attempt.run == candidate.contender.run).map(WaitReason::PausedInRun)
}

fn booking<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    match prospect.admission() {
        Admission::InTheWayOf(booked) => Some(WaitReason::InTheWayOf(booked)),
        Admission::InOwnBooking | Admission::Clear => None,
    }
}

fn scratch_taken<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let other = prospect.node.scratch?;
    prospect.candidate.creates_scratch.then_some(WaitReason::ScratchTaken(other))
}

fn held<'a>(prospect: &Prospect<'a>) -> Option<WaitReason<'a>> {
    let hold = prospect.hold_to_respect()?;
    // A node holds room for only one task, so a second hold never fits beside the first.
    let delays_holder = prospect.when == When::OnceThereIsRoom || prospect.backfill(hold).is_none();
    delays_holder.then_some(WaitReason::HeldFor(hold.holder.run, hold.holder.task()))
}
