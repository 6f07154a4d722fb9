use std::time::Duration;

use highwater_common::link::{Cap, Feed, Sandbox, Wrap};

use super::*;
use crate::fixtures::pipe;

fn ended(outcome: Outcome, exit_code: Option<i32>, signal: Option<i32>) -> AttemptResult {
    let reason = (outcome != Outcome::Succeeded).then(|| "went wrong".into());
    let peak = Some(Bytes::mib(10));
    AttemptResult { exit_code, signal, reason, peak, ..AttemptResult::unmeasured(outcome, "") }
}

fn exited(status: i32) -> (AttemptResult, Option<Stop>) {
    (ended(if status == 0 { Outcome::Succeeded } else { Outcome::Failed }, Some(status), None), None)
}

fn killed(outcome: Outcome, signal: i32, stop: Option<Stop>) -> (AttemptResult, Option<Stop>) {
    (ended(outcome, None, Some(signal)), stop)
}

/// Of a pipe whose steps end in this order.
fn whole<const N: usize>(order: [(usize, (AttemptResult, Option<Stop>)); N]) -> AttemptResult {
    let launch = pipe(1, &[(Bytes::mib(20), Cap::Fixed); N]);
    let mut ends = Ends::of(&launch);
    for (position, (result, stop)) in order {
        assert!(!ends.are_all_in());
        ends.add(position, result, stop);
    }
    ends.into_result(&launch)
}

fn outcomes(whole: &AttemptResult) -> Vec<Outcome> {
    whole.steps.iter().map(|step| step.outcome).collect()
}

#[test]
fn writers_that_lose_their_readers_succeed_and_the_peaks_add_up() {
    let result = whole([(2, exited(0)), (1, exited(141)), (0, killed(Outcome::Failed, libc::SIGPIPE, None))]);
    assert_eq!(outcomes(&result), [Outcome::Succeeded; 3]);
    assert_eq!((result.exit_code, result.reason, result.peak), (Some(0), None, Some(Bytes::mib(30))));
}

#[test]
fn a_broken_pipe_is_a_failure_in_the_last_step_or_while_the_reader_lives() {
    assert_eq!(whole([(0, exited(0)), (1, exited(141))]).reason.unwrap(), "step 2 went wrong");
    assert_eq!(whole([(0, exited(141)), (1, exited(0))]).reason.unwrap(), "step 1 went wrong");
}

#[test]
fn the_first_failure_is_the_culprit_unless_another_step_ran_out_of_memory() {
    let with_it = killed(Outcome::Cancelled, libc::SIGTERM, Some(Stop::WithPipe));
    let result = whole([(1, exited(3)), (0, exited(1)), (2, with_it)]);
    assert_eq!((result.exit_code, result.reason.as_deref()), (Some(3), Some("step 2 went wrong")));
    assert_eq!(outcomes(&result), [Outcome::Failed, Outcome::Failed, Outcome::Cancelled]);

    let result = whole([(0, exited(1)), (1, killed(Outcome::OutOfMemory, 9, Some(Stop::OutOfMemory)))]);
    assert_eq!((result.outcome, result.reason.unwrap()), (Outcome::OutOfMemory, "step 2 went wrong".into()));
}

#[test]
fn a_timeout_is_blamed_on_no_step() {
    let late = killed(Outcome::TimedOut, libc::SIGTERM, Some(Stop::TimedOut(Duration::from_secs(1))));
    let result = whole([(0, exited(0)), (1, late)]);
    assert_eq!((result.outcome, result.reason.unwrap()), (Outcome::TimedOut, "went wrong".into()));
}

#[test]
fn only_the_first_step_is_fed_and_only_the_last_has_the_outputs() {
    let stdin = Some(Feed::Parts { folder: "parts".into(), parts: 2 });
    let sandbox = Some(Sandbox { checks_outputs: true, ..Sandbox::default() });
    let wrap = Wrap { stdin, sandbox, stdout: Some("out".into()), ..Wrap::default() };
    let launch = Arc::new(Launch { wrap, ..pipe(1, &[(Bytes::mib(20), Cap::Fixed); 3]) });
    let wraps = [0, 1, 2].map(|position| launch_of(&launch, position).wrap.clone());
    let ends =
        wraps.map(|wrap| (wrap.stdin.is_some(), wrap.stdout.is_some(), wrap.sandbox.unwrap().checks_outputs));
    assert_eq!(ends, [(true, false, false), (false, false, false), (false, true, true)]);
}
