//! What follows a failure, a cancel or a timeout, and what `retry` runs again.

use highwater_common::api::RunState;
use highwater_common::api::TaskState::{Cancelled, Failed, Running, Skipped, Succeeded};
use highwater_common::attempt::Outcome;
use highwater_common::workflow::Workflow;

use crate::rig::{Rig, assert_says, node, seconds, tasks};

const BRANCHES: &str = "a: {}
    child: { after: [a] }
    grandchild: { after: [child] }
    other: {}
    alert: { after: [grandchild], when: failure }
    tidy: { after: [a, other], when: always }";

fn rig() -> Rig {
    Rig::new([node("a", 1024, 8)])
}

#[test]
fn a_failure_skips_its_dependants_while_other_branches_go_on() {
    let mut rig = rig();
    let run = rig.submit(BRANCHES);
    rig.end("a", Outcome::Failed);
    assert_eq!(rig.running(), ["alert", "other"]);
    assert_eq!(rig.task(run, "child").reason.unwrap(), "a failed");
    rig.run_out();
    assert_eq!(rig.states(run, ["grandchild", "other", "tidy"]), [Skipped, Succeeded, Succeeded]);
    assert_eq!(rig.disk.runs[&run].reason.as_deref(), Some("a failed"));
}

#[test]
fn a_failure_handler_is_skipped_when_nothing_fails() {
    let mut rig = rig();
    let run = rig.submit(BRANCHES);
    rig.run_out();
    assert_eq!(
        (rig.states(run, ["alert", "tidy"]), rig.state(run)),
        ([Skipped, Succeeded], RunState::Succeeded)
    );
}

#[test]
fn fail_fast_cancels_other_branches_but_runs_the_handlers() {
    let mut rig = rig();
    let run = rig.submit_with(tasks(BRANCHES), |record| record.fail_fast = true);
    rig.end("a", Outcome::Failed);
    let stopping: Vec<_> =
        rig.attempts().filter(|it| it.is_stopping).map(|it| &it.launch.task_name).collect();
    assert_eq!(stopping, ["other"]);
    rig.end("other", Outcome::Cancelled);
    rig.run_out();
    assert_eq!(rig.states(run, ["other", "alert", "tidy"]), [Cancelled, Succeeded, Succeeded]);
    assert_eq!(rig.state(run), RunState::Failed);
}

#[test]
fn a_cancelled_task_keeps_its_memory_until_its_node_reports_its_end() {
    let mut rig = rig();
    let run = rig.submit("t: { memory: 1GiB }\ntidy: { after: [t], when: always }");
    rig.submit("next: {}");
    rig.cancel(run);
    assert_eq!((rig.running(), rig.states(run, ["t", "tidy"])), (vec!["t"], [Running, Cancelled]));
    rig.end("t", Outcome::Cancelled);
    assert_eq!((rig.running(), rig.state(run)), (vec!["next"], RunState::Cancelled));
}

#[test]
fn retry_runs_only_what_did_not_succeed() {
    let mut rig = rig();
    let run = rig.submit(BRANCHES);
    rig.succeed("a");
    rig.end("child", Outcome::Failed);
    rig.run_out();
    let before = rig.started.len();
    rig.retry(run);
    rig.run_out();
    let again =
        rig.started[before..].iter().map(|it| (it.launch.task_name.as_str(), it.launch.attempt.number));
    assert_eq!(again.collect::<Vec<_>>(), [("child", 2), ("grandchild", 1)]);
    assert_eq!(rig.state(run), RunState::Succeeded);
}

#[test]
fn a_timed_out_attempt_uses_a_retry_after_its_delay() {
    let mut rig = rig();
    let run = rig.submit("t: { timeout: 5s, retries: 1, retry_delay: 10s }");
    assert_eq!(rig.last("t").launch.timeout, Some(seconds(5)));
    rig.end("t", Outcome::TimedOut);
    rig.pass(seconds(9));
    rig.restart();
    assert_eq!(rig.starts_of("t"), 1);
    rig.pass(seconds(1));
    rig.end("t", Outcome::TimedOut);
    assert_eq!((rig.starts_of("t"), rig.state(run)), (2, RunState::Failed));
}

#[test]
fn a_task_that_may_not_be_rerun_fails_whatever_ends_it() {
    for outcome in [Outcome::Failed, Outcome::OutOfMemory, Outcome::Lost, Outcome::TimedOut] {
        let mut rig = rig();
        let mut workflow = tasks("t: { rerun: false }");
        workflow.defaults.retries = Some(3);
        let run = rig.submit_with(workflow, |_| {});
        rig.end("t", outcome);
        assert_eq!((rig.starts_of("t"), rig.states(run, ["t"])), (1, [Failed]), "{outcome}");
    }
}

#[test]
fn a_run_past_its_timeout_is_stopped_and_fails() {
    let mut rig = rig();
    let run =
        rig.submit_with(Workflow { timeout: Some(seconds(60)), ..tasks("t: {}\nu: { after: [t] }") }, |_| {});
    rig.pass(seconds(59));
    assert!(rig.attempts().all(|it| !it.is_stopping));
    rig.pass(seconds(1));
    assert!(rig.attempts().all(|it| it.is_stopping));
    rig.end("t", Outcome::Cancelled);
    assert_eq!((rig.states(run, ["t", "u"]), rig.state(run)), ([Cancelled; 2], RunState::Failed));
    assert_says(rig.disk.runs[&run].reason.as_ref().unwrap(), "within its timeout of 1m");
}

#[test]
fn a_jump_of_the_clock_does_not_count_against_a_runs_timeout() {
    let mut rig = Rig::new([node("a", 256, 1)]);
    let mut workflow = tasks("t: { memory: 10MiB }");
    workflow.timeout = Some(seconds(100));
    rig.submit_with(workflow, |_| {});
    rig.scheduler.on_clock_jump(seconds(3600));
    rig.now = rig.now + seconds(3600);
    rig.pass(seconds(50));
    rig.restart();
    rig.pass(seconds(49));
    assert!(rig.attempts().all(|attempt| !attempt.is_stopping));
    rig.pass(seconds(1));
    assert!(rig.attempts().any(|attempt| attempt.is_stopping));
}
