//! Decides when waiting no longer helps, and which attempt then gives way.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::ids::AttemptId;
use highwater_common::units::Bytes;

use super::entry::Guard;
use super::lending::{Caps, Ledger, Scope};
use super::progress::{Decision, Progress, WhyGiveWay};

/// However little a restart would cost, no attempt gives way for a shorter pause while others run.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A pause may last this long, however little a restart would cost, unless no neighbour is expected to end by then.
const PATIENCE: Duration = Duration::from_secs(20);
/// The same for a pause that another attempt could end by giving way.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(5);
/// How long paused steps are given to come to a stop and hand back their guard bands, which may be enough for one.
const TIME_TO_STOP: Duration = Duration::from_millis(100);

/// An attempt in a scope that is short of memory.
struct Member<'a> {
    attempt: AttemptId,
    progress: &'a Progress,
    committed: Bytes,
    is_waiting: bool,
    /// One of its steps waits, and may not have stopped yet.
    is_stopping: bool,
    is_inside_guarantee: bool,
}

/// What is done when the wait is over.
#[derive(Clone, Copy)]
enum Remedy {
    End,
    /// No attempt may be ended, so a waiting one runs on through its guard band. It then either fits or is killed.
    LiftGuard,
}

impl Ledger {
    /// Acts for the step that is first in line in a scope, if its wait is hopeless or has lasted too long.
    pub(super) fn relieve(&mut self, scope: Scope, first: usize, caps: &mut impl Caps) -> Option<Decision> {
        let (now, entry) = (self.now, &self.entries[first]);
        let lacks = entry.cap_to_go_on(self.capacity) - entry.committed - self.unreserved(scope);
        let members = self.members(scope);
        if let [alone] = members.as_slice() {
            // The attempt could never have more on this node.
            self.lift_guards(alone.attempt, None, caps);
            return None;
        }
        let (chosen, remedy) = choose(&members, lacks, now)?;
        let (attempt, is_protected) = (chosen.attempt, chosen.progress.filling.is_protected);
        let paused_since = |member: &Member| member.progress.paused_since.unwrap_or(now);
        let running = || members.iter().filter(|member| !member.is_waiting);
        let is_hopeless = running().map(|member| member.committed).sum::<Bytes>() < lacks.max(Bytes(1));
        let (due, why) = if is_hopeless && !members.iter().any(|member| member.progress.is_ending) {
            let stopping = members.iter().filter(|member| member.is_stopping);
            (
                stopping.map(paused_since).max().map_or(now, |since| since + TIME_TO_STOP),
                WhyGiveWay::AllWaited,
            )
        } else {
            let since = members.iter().filter(|member| member.is_waiting).map(paused_since).min()?;
            let helps_others = members.iter().any(|it| it.is_waiting && it.attempt != chosen.attempt);
            // The cost is taken from the start of the pause. That of an attempt which still runs would outrun any pause.
            let cost = chosen.progress.restart_cost(since);
            // Forecasts that hold make pauses brief. A long one shows that the node is too full for an end to help.
            let wait = if helps_others && !chosen.progress.filling.forecast.is_empty() {
                cost.saturating_mul(2).max(SHORTEST_WAIT)
            } else {
                let patience = if helps_others && !is_protected { PATIENCE_WITH_OTHERS } else { PATIENCE };
                let wait_for = |it: &Member| longest_wait(it.progress, cost, patience, is_protected, now);
                running().map(wait_for).max().unwrap_or(patience)
            };
            let due = since.max(self.relieved_at).saturating_add(wait);
            (due, WhyGiveWay::LongPause(now.saturating_sub(since)))
        };
        // The attempt may take a checkpoint before it ends.
        let ends_in = chosen.progress.checkpoint_takes.unwrap_or_default();
        if now < due {
            self.settle_by(due);
            return None;
        }
        if self.finisher.is_some() && lacks == Bytes::ZERO {
            self.keeps_no_room = true;
            self.settle_by(now);
            return None;
        }
        self.relieved_at = now;
        self.settle_by(now + SHORTEST_WAIT);
        match remedy {
            Remedy::End => {
                self.relieved_at = now.saturating_add(ends_in);
                self.attempts.get_mut(&attempt)?.gives_way = true;
                self.note_ending(attempt, caps);
                Some(Decision::GiveWay(attempt, why))
            }
            Remedy::LiftGuard => {
                self.lift_guards(attempt, (!is_protected).then_some(why), caps);
                None
            }
        }
    }

    fn settle_by(&mut self, time: Duration) {
        self.next_settle = Some(self.next_settle.map_or(time, |earlier| earlier.min(time)));
    }

    fn members(&self, scope: Scope) -> Vec<Member<'_>> {
        let mut members = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| scope.includes(entry.group)) {
            let Some(attempt) = entry.holder.attempt() else { continue };
            let Some(progress) = self.attempts.get(&attempt) else { continue };
            let member = members.entry(attempt).or_insert(Member {
                attempt,
                progress,
                committed: Bytes::ZERO,
                is_waiting: false,
                is_stopping: false,
                is_inside_guarantee: true,
            });
            member.committed += entry.committed;
            member.is_waiting |= entry.is_waiting();
            member.is_stopping |= entry.guard == Guard::Waiting;
            member.is_inside_guarantee &= entry.is_inside_guarantee();
        }
        members.into_values().collect()
    }

    /// Gives the attempt's waiting steps all that can be had, and lets them run on to their caps.
    fn lift_guards(&mut self, attempt: AttemptId, why: Option<WhyGiveWay>, caps: &mut impl Caps) {
        for index in self.indices_of(attempt) {
            if self.entries[index].is_waiting() {
                self.entries[index].guard = Guard::Lifted;
                self.take_what_is_free(index, self.entries[index].cap_to_go_on(self.capacity), caps);
            }
        }
        if let Some(progress) = self.attempts.get_mut(&attempt) {
            progress.gives_way_if_killed = why;
        }
    }
}

/// Returns the attempt that is to pay for the shortage. One that takes checkpoints comes first, and then the one with
/// the least work to lose.
fn choose<'a>(members: &'a [Member], lacks: Bytes, now: Duration) -> Option<(&'a Member<'a>, Remedy)> {
    let may_be_ended = |member: &&Member| {
        !(member.is_inside_guarantee || member.progress.filling.is_protected || member.progress.is_ending)
    };
    let cost = |member: &&Member| {
        let is_of_no_use = member.committed < lacks && !member.is_waiting;
        let Progress { filling, checkpoint_takes, .. } = member.progress;
        (filling.is_protected, is_of_no_use, checkpoint_takes.is_none(), member.progress.work(now))
    };
    let ended = members.iter().filter(may_be_ended).min_by_key(cost);
    let lifted = || members.iter().filter(|member| member.is_waiting).min_by_key(cost);
    ended.map(|member| (member, Remedy::End)).or_else(|| Some((lifted()?, Remedy::LiftGuard)))
}

/// Returns how long to wait for a neighbour that runs, before an attempt whose restart has this cost is ended. That is
/// always bounded, since the neighbour may never end, or may be waiting for a paused attempt.
fn longest_wait(
    neighbour: &Progress,
    cost: Duration,
    patience: Duration,
    is_protected: bool,
    now: Duration,
) -> Duration {
    let patience = cost.max(patience);
    let work = neighbour.work(now);
    match neighbour.filling.expected {
        // A protected attempt may not get another try, so it waits for any end that can be foreseen.
        Some(expected) if is_protected => expected.saturating_add(patience),
        _ if neighbour.is_ending => patience.saturating_mul(2),
        Some(expected) if expected.abs_diff(work) <= patience => patience.saturating_mul(2),
        Some(expected) if expected > work => cost.max(SHORTEST_WAIT),
        _ => patience,
    }
}
