//! Says how an attempt ended, from the evidence. Pure.

mod own_limit;

use std::fmt::Display;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::link::AttemptResult;
use highwater_common::units::{Bytes, duration};
use nix::sys::signal::Signal;

pub use self::own_limit::OwnLimit;
use crate::ledger::WhyGiveWay;
use crate::listing::UNSHARED_FOLDER_HINT;

/// Why an attempt was ended from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Cancelled,
    CallerGone,
    TimedOut(Duration),
    Leaving,
    /// The attempt's node was given up, and a later attempt of its task wants its outputs.
    Replaced,
    /// Another step of its `pipe` failed.
    WithPipe,
    /// The step took its run's scratch over this size.
    ScratchFull(Bytes),
    /// The kernel's count of kills rose, or the watchdog killed the step.
    OutOfMemory,
    /// Paused attempts could not wait any longer, and this one was chosen to make room.
    GaveWay(WhyGiveWay),
}

impl Stop {
    fn verdict(self) -> (Outcome, String) {
        match self {
            Self::Cancelled => (Outcome::Cancelled, "was cancelled".into()),
            Self::CallerGone => (Outcome::Cancelled, "was cancelled, as its caller is gone".into()),
            Self::TimedOut(limit) => {
                (Outcome::TimedOut, format!("ran past its timeout of {}", duration::human(limit)))
            }
            Self::Leaving => (Outcome::Lost, "was ended, as its node's agent shut down".into()),
            Self::Replaced => (Outcome::Lost, "was replaced by a later attempt".into()),
            Self::WithPipe => (Outcome::Cancelled, "was ended, as another step failed".into()),
            Self::ScratchFull(size) => {
                (Outcome::Failed, format!("took its run's scratch over its size of {size}. Raise `scratch`"))
            }
            Self::OutOfMemory => (Outcome::OutOfMemory, "ran out of memory".into()),
            Self::GaveWay(why) => (Outcome::GaveWay, format!("gave way, as {why}")),
        }
    }
}

/// Why an attempt that was admitted never ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotStarted {
    pub outcome: Outcome,
    pub reason: String,
    /// The status that a shell would exit with.
    pub exit_code: Option<i32>,
}

impl NotStarted {
    /// Something is wrong with the task.
    pub fn because(cause: impl Display) -> Self {
        Self { outcome: Outcome::Failed, reason: format!("could not start: {cause}"), exit_code: None }
    }

    /// Something is wrong with the node, which is not held against the task.
    pub fn node_trouble(cause: impl Display) -> Self {
        Self {
            outcome: Outcome::Lost,
            reason: format!("{}: {cause}", AttemptResult::NODE_TROUBLE),
            exit_code: None,
        }
    }

    /// An earlier attempt has done the work, and only its result was lost.
    pub fn nothing_to_do() -> Self {
        Self {
            outcome: Outcome::Succeeded,
            reason: "had been done by an earlier attempt".into(),
            exit_code: None,
        }
    }

    pub fn into_result(self) -> AttemptResult {
        AttemptResult { exit_code: self.exit_code, ..AttemptResult::unmeasured(self.outcome, self.reason) }
    }
}

/// Returns a phrase such as `its input a.csv is missing`.
pub fn describe_file_error(role: &str, name: impl Display, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => format!("its {role} {name} is missing"),
        _ => format!("its {role} {name} cannot be used: {error}"),
    }
}

pub fn unusable_workdir(workdir: &Path, error: &io::Error) -> NotStarted {
    let cause = describe_file_error("working directory", workdir.display(), error);
    match error.kind() {
        io::ErrorKind::NotFound => NotStarted::because(format!("{cause}. {UNSHARED_FOLDER_HINT}")),
        _ => NotStarted::because(cause),
    }
}

impl From<Stop> for NotStarted {
    fn from(stop: Stop) -> Self {
        let (outcome, reason) = stop.verdict();
        Self { outcome, reason, exit_code: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub status: ExitStatus,
    pub stop: Option<Stop>,
    pub cap: Bytes,
    pub peak: Option<Bytes>,
    /// The most that counted against the step's cap.
    pub highest: Option<Bytes>,
    pub shared: bool,
    /// The kernel killed the step while other attempts used its scratch.
    pub crowded: bool,
}

pub fn judge(evidence: Evidence) -> AttemptResult {
    let Evidence { status, stop, mut cap, peak, highest, shared, crowded } = evidence;
    let is_within_cap = highest.is_some_and(|highest| highest < cap.times(0.9));
    let (outcome, reason) = match (stop, status.signal()) {
        (Some(Stop::OutOfMemory), _) if crowded && is_within_cap => {
            (Outcome::Lost, "was killed inside its cap, when other users of its scratch overran".into())
        }
        (Some(Stop::OutOfMemory), _) => {
            let reason = match peak.filter(|_| is_within_cap) {
                None => format!("went over its cap of {cap}"),
                Some(peak) => {
                    // The step never reached its cap, so its need is known only to be above its peak.
                    cap = peak;
                    let what =
                        if shared { "its stage's shared cap was reached" } else { "no more could be had" };
                    format!("was killed for memory at {peak}, when {what}")
                }
            };
            (Outcome::OutOfMemory, reason)
        }
        (Some(stop), _) => stop.verdict(),
        (None, Some(signal)) => {
            let name = Signal::try_from(signal).map(|name| format!(" ({name})")).unwrap_or_default();
            (Outcome::Failed, format!("was killed by signal {signal}{name}"))
        }
        (None, None) if status.success() => (Outcome::Succeeded, String::new()),
        (None, None) => {
            (Outcome::Failed, format!("exited with status {}", status.code().unwrap_or_default()))
        }
    };
    AttemptResult {
        exit_code: status.code(),
        signal: status.signal(),
        reason: (outcome != Outcome::Succeeded).then_some(reason),
        peak,
        cap: Some(cap),
        ..AttemptResult::unmeasured(outcome, "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(wait_status: i32, stop: Option<Stop>) -> Evidence {
        let (cap, peak) = (Bytes::mib(64), Some(Bytes::mib(62)));
        Evidence {
            status: ExitStatus::from_raw(wait_status),
            stop,
            cap,
            peak,
            highest: Some(cap),
            shared: false,
            crowded: false,
        }
    }

    #[test]
    fn an_oom_kill_fails_the_attempt_though_its_leader_exits_zero() {
        let result = judge(evidence(0, Some(Stop::OutOfMemory)));
        assert_eq!((result.outcome, result.exit_code), (Outcome::OutOfMemory, Some(0)));
        assert_eq!(result.reason.unwrap(), "went over its cap of 64 MiB");
    }

    #[test]
    fn status_137_and_sigkill_are_ordinary_failures_even_at_the_cap() {
        let (exited, killed) = (judge(evidence(137 << 8, None)), judge(evidence(9, None)));
        assert_eq!((exited.outcome, exited.exit_code, exited.signal), (Outcome::Failed, Some(137), None));
        assert_eq!((killed.outcome, killed.exit_code, killed.signal), (Outcome::Failed, None, Some(9)));
    }

    #[test]
    fn a_kill_far_below_the_cap_does_not_claim_that_the_need_is_above_it() {
        let result =
            judge(Evidence { cap: Bytes::gib(8), shared: true, ..evidence(9, Some(Stop::OutOfMemory)) });
        assert_eq!(result.cap, Some(Bytes::mib(62)));
    }

    #[test]
    fn a_kill_among_the_users_of_a_scratch_is_held_only_against_one_that_reached_its_cap() {
        let killed = Evidence { crowded: true, ..evidence(9, Some(Stop::OutOfMemory)) };
        assert_eq!(judge(killed).outcome, Outcome::OutOfMemory);
        assert_eq!(judge(Evidence { cap: Bytes::mib(100), ..killed }).outcome, Outcome::Lost);
    }

    #[test]
    fn a_clean_exit_after_the_timeout_is_still_a_timeout() {
        assert_eq!(
            judge(evidence(0, Some(Stop::TimedOut(Duration::from_secs(2))))).outcome,
            Outcome::TimedOut
        );
    }
}
