//! Open runs: adding jobs, their conditions and throttles, their sizes, and how such a run ends.

use std::path::Path;
use std::sync::Arc;

use highwater_common::api::TaskState::{Cancelled, Queued, Running, Skipped, Succeeded, Waiting};
use highwater_common::api::{After, Basis, Job, Milestone, Open, RunState, Throttle, Verdict};
use highwater_common::attempt::Outcome;
use highwater_common::ids::RunId;
use highwater_common::jobs::{check_job, open_workflow};
use highwater_common::jvm::JvmUsage;
use highwater_common::link::AttemptResult;
use highwater_common::sizing::OwnHeap;
use highwater_common::units::Bytes;
use highwater_scheduler::JobError;

use crate::rig::{Rig, assert_says, node, result, seconds};

fn open_with(rig: &mut Rig, open: Open) -> RunId {
    let open = Open { name: "pipeline".into(), ..open };
    rig.submit_with(open_workflow(&open).unwrap(), |record| record.open = Some((&open).into()))
}

/// Returns an open run on one node of 1 GiB.
fn opened(cpus: u32) -> (Rig, RunId) {
    let mut rig = Rig::new([node("n1", 1024, cpus)]);
    let run = open_with(&mut rig, Open::default());
    (rig, run)
}

fn asking(name: &str, mebibytes: u64) -> Job {
    let request_bytes = Some(Bytes::mib(mebibytes));
    Job {
        name: Some(name.into()),
        rule: "rule".into(),
        argv: vec!["x".into()],
        request_bytes,
        ..Job::default()
    }
}

fn job(name: &str) -> Job {
    asking(name, 32)
}

fn after(name: &str, parent: &str, when: Milestone) -> Job {
    Job { after: vec![After { job: parent.into(), when }], ..job(name) }
}

fn try_add(rig: &mut Rig, run: RunId, jobs: impl IntoIterator<Item = Job>) -> Result<Vec<u32>, JobError> {
    let check = |job| check_job(job, Path::new("/shared"), |job| format!("{job:?}")).unwrap();
    let added = rig.scheduler.on_jobs(rig.now, run, jobs.into_iter().map(check).collect(), None);
    rig.step();
    Ok(added?.iter().map(|job| job.number).collect())
}

fn add(rig: &mut Rig, run: RunId, jobs: impl IntoIterator<Item = Job>) -> Vec<u32> {
    try_add(rig, run, jobs).unwrap()
}

fn close(rig: &mut Rig, run: RunId, verdict: Option<Verdict>) {
    rig.scheduler.on_close(run, verdict);
    rig.step();
}

fn cancel(rig: &mut Rig, run: RunId, names: &[&str]) -> Result<(), JobError> {
    let done = rig.scheduler.on_cancel_of_jobs(run, &Vec::from_iter(names.iter().map(|name| (*name).into())));
    rig.step();
    done
}

#[test]
fn a_run_stays_open_without_work_and_ends_once_it_is_closed_and_its_jobs_have_ended() {
    let (mut rig, run) = opened(1);
    add(&mut rig, run, [job("a")]);
    rig.end("a", Outcome::Failed);
    rig.pass(seconds(1000));
    assert_eq!(add(&mut rig, run, [job("b"), job("c")]), [2, 3]);
    close(&mut rig, run, None);
    assert!(matches!(try_add(&mut rig, run, [job("d")]), Err(JobError::Conflict(_))));
    assert_eq!((rig.running(), rig.state(run)), (vec!["b"], RunState::Running));
    rig.run_out();
    assert_eq!((rig.state(run), rig.disk.runs[&run].reason.as_deref()), (RunState::Failed, Some("a failed")));
}

#[test]
fn the_clients_verdict_decides_how_the_run_ends() {
    for (outcome, verdict, state) in [
        (Outcome::Failed, Verdict::Succeeded, RunState::Succeeded),
        (Outcome::Succeeded, Verdict::Failed, RunState::Failed),
    ] {
        let (mut rig, run) = opened(1);
        add(&mut rig, run, [job("a")]);
        rig.end("a", outcome);
        close(&mut rig, run, Some(verdict));
        assert_eq!(rig.state(run), state);
    }
}

#[test]
fn a_request_adds_all_its_jobs_or_none_and_can_be_repeated_even_after_a_restart() {
    let (mut rig, run) = opened(4);
    let with_key = |value: &str| Job { env: [("KEY".into(), value.into())].into(), ..job("a") };
    add(&mut rig, run, [with_key("1")]);
    rig.restart();
    for other in [with_key("2"), asking("a", 64)] {
        assert!(matches!(try_add(&mut rig, run, [job("b"), other]), Err(JobError::Conflict(_))));
    }
    let orphan = after("c", "nobody", Milestone::End);
    assert!(matches!(try_add(&mut rig, run, [job("b"), orphan]), Err(JobError::Invalid(_))));
    let unnamed = Job { name: None, ..job("") };
    assert_eq!(add(&mut rig, run, [with_key("1"), unnamed, job("b"), job("b")]), [1, 2, 3, 3]);
    assert_eq!((rig.running(), rig.started.len()), (vec!["a", "b", "rule[2]"], 3));
    assert_eq!(rig.disk.job_variables[&run].len(), 1);
}

#[test]
fn no_job_starts_before_it_is_on_disk() {
    let (mut rig, run) = opened(1);
    rig.is_disk_stalled = true;
    add(&mut rig, run, [job("a")]);
    assert!(rig.running().is_empty());
    rig.is_disk_stalled = false;
    rig.step();
    assert_eq!(rig.running(), ["a"]);
}

#[test]
fn each_condition_holds_or_skips_whether_the_job_comes_before_or_after_the_end_or_a_restart() {
    let milestones = [Milestone::Success, Milestone::Failure, Milestone::End, Milestone::Start];
    let names = ["success", "failure", "end", "start"];
    for (outcome, expected) in [
        (Outcome::Succeeded, [Running, Skipped, Running, Running]),
        (Outcome::Failed, [Skipped, Running, Running, Running]),
    ] {
        for (comes_late, restarts) in [(false, false), (false, true), (true, false), (true, true)] {
            let (mut rig, run) = opened(8);
            let followers = || names.iter().zip(milestones).map(|(name, when)| after(name, "a", when));
            add(&mut rig, run, [job("a")].into_iter().chain(followers().filter(|_| !comes_late)));
            if restarts {
                rig.restart();
            }
            if !comes_late {
                assert_eq!(rig.states(run, names), [Waiting, Waiting, Waiting, Running]);
            }
            rig.end("a", outcome);
            add(&mut rig, run, followers());
            assert_eq!(rig.states(run, names), expected);
            close(&mut rig, run, None);
            rig.run_out();
            let mut ended = rig.disk.job_ends[&run].clone();
            ended.sort_unstable();
            assert_eq!(ended, Vec::from_iter(rig.disk.workflows[&run].task_ids()));
        }
    }
}

#[test]
fn a_queued_job_that_follows_a_start_still_runs_after_a_restart() {
    let (mut rig, run) = opened(2);
    add(&mut rig, run, [job("a"), job("b"), after("c", "a", Milestone::Start)]);
    rig.restart();
    rig.succeed("b");
    assert_eq!(rig.running(), ["a", "c"]);
}

#[test]
fn a_throttle_holds_across_cancels_and_a_restart_and_leaves_other_jobs_alone() {
    let (mut rig, run) = opened(8);
    let throttled = |name| Job { throttle: Some(Throttle { group: "array".into(), most: 2 }), ..job(name) };
    add(&mut rig, run, ["a", "b", "c", "d", "e", "f"].map(throttled).into_iter().chain([job("free")]));
    assert_eq!(rig.running(), ["a", "b", "free"]);
    assert_says(&rig.reason(run, "c"), "throttle");
    cancel(&mut rig, run, &["c"]).unwrap();
    rig.end("a", Outcome::Failed);
    assert_eq!(rig.running(), ["b", "d", "free"]);
    rig.restart();
    rig.succeed("b");
    assert_eq!(rig.running(), ["d", "e", "free"]);
    rig.cancel(run);
    rig.obey();
    assert_eq!((rig.state(run), rig.starts_of("f")), (RunState::Cancelled, 0));
}

#[test]
fn a_cancel_ends_only_the_named_jobs_and_survives_a_restart() {
    let (mut rig, run) = opened(1);
    add(&mut rig, run, [job("a"), job("b"), after("c", "a", Milestone::Success), job("d")]);
    assert!(matches!(cancel(&mut rig, run, &["d", "typo"]), Err(JobError::Unknown(_))));
    cancel(&mut rig, run, &["a", "b"]).unwrap();
    assert_eq!(rig.states(run, ["a", "b", "c", "d"]), [Running, Cancelled, Waiting, Queued]);
    rig.restart();
    rig.obey();
    assert_eq!(rig.states(run, ["a", "b", "c", "d"]), [Cancelled, Cancelled, Skipped, Running]);
    assert_eq!(rig.starts_of("a"), 1);
}

#[test]
fn a_lease_is_renewed_by_the_client_and_by_a_restart_and_its_end_cancels_the_run() {
    let mut rig = Rig::new([node("n1", 1024, 1)]);
    let run = open_with(&mut rig, Open { lease_s: Some(60.0), ..Open::default() });
    add(&mut rig, run, [job("a")]);
    rig.pass(seconds(50));
    rig.scheduler.on_client_heard(rig.now, run);
    rig.pass(seconds(50));
    rig.restart();
    rig.pass(seconds(59));
    rig.obey();
    assert_eq!(rig.running(), ["a"]);
    rig.pass(seconds(1));
    rig.obey();
    assert_eq!(rig.state(run), RunState::Cancelled);
    assert_says(rig.disk.runs[&run].reason.as_ref().unwrap(), "silent");
}

#[test]
fn a_lease_does_not_end_while_the_coordinator_is_paused_or_once_the_run_is_closed() {
    let mut rig = Rig::new([node("n1", 1024, 1)]);
    let run = open_with(&mut rig, Open { lease_s: Some(60.0), ..Open::default() });
    add(&mut rig, run, [job("a")]);
    rig.now = rig.now + seconds(600);
    rig.report_all();
    close(&mut rig, run, None);
    rig.pass(seconds(600));
    rig.obey();
    assert_eq!(rig.running(), ["a"]);
}

#[test]
fn an_idle_run_closes_itself_but_not_while_it_has_a_job() {
    let mut rig = Rig::new([node("n1", 1024, 1)]);
    let run = open_with(&mut rig, Open { idle_s: Some(10.0), ..Open::default() });
    rig.pass(seconds(9));
    add(&mut rig, run, [job("a")]);
    rig.pass(seconds(100));
    rig.succeed("a");
    rig.pass(seconds(9));
    assert_eq!(rig.state(run), RunState::Running);
    rig.pass(seconds(1));
    assert_eq!(rig.state(run), RunState::Succeeded);
}

#[test]
fn a_new_rule_borrows_from_earlier_ones_unless_its_job_counts_on_its_request() {
    let (mut rig, run) = opened(8);
    let of_own_rule = |name: &str| Job { rule: name.into(), ..asking(name, 200) };
    for name in ["a", "b", "c"] {
        add(&mut rig, run, [of_own_rule(name)]);
        rig.end_needing(name, Bytes::mib(10));
    }
    let jobs = [
        of_own_rule("plain"),
        Job { restart: false, ..of_own_rule("once") },
        Job { reserves_request: true, ..of_own_rule("reserves") },
        Job { knows_request: true, ..of_own_rule("knows") },
    ];
    add(&mut rig, run, jobs);
    let reserved = ["plain", "once", "reserves", "knows"].map(|name| rig.last(name).reserved);
    assert_eq!(reserved, [50, 200, 200, 200].map(Bytes::mib));
}

#[test]
fn a_request_is_a_first_guess_that_is_cut_to_the_node_and_that_the_first_results_replace() {
    let (mut rig, run) = opened(8);
    add(&mut rig, run, (0..9).map(|number| asking(&format!("j{number}"), 8000)));
    assert_eq!((rig.running(), rig.last("j0").reserved), (vec!["j0"], Bytes::gib(1)));
    assert_eq!(rig.disk.attempts.values().next().unwrap().shown.basis, Basis::Request);
    rig.pass(seconds(5));
    rig.end_needing("j0", Bytes::mib(100));
    assert!(rig.running().len() >= 4, "{:?}", rig.running());
}

#[test]
fn a_job_that_asked_for_too_little_is_restarted_without_its_earlier_outputs() {
    let (mut rig, run) = opened(1);
    add(&mut rig, run, [Job { remove_before_restart: vec!["out".into()], ..asking("a", 20) }]);
    while !rig.running().is_empty() {
        rig.end_needing("a", Bytes::mib(300));
    }
    assert_eq!(rig.states(run, ["a"]), [Succeeded]);
    let removed: Vec<_> =
        rig.started.iter().map(|it| it.launch.job.as_ref().unwrap().remove_before_restart.len()).collect();
    assert!(removed.len() > 1 && removed[0] == 0 && removed[1..].iter().all(|count| *count == 1));
}

#[test]
fn whatever_was_learned_a_request_counts_for_a_job_that_knows_it_or_may_not_restart() {
    let (mut rig, run) = opened(1);
    add(&mut rig, run, [asking("teacher", 600)]);
    rig.end_needing("teacher", Bytes::mib(30));
    add(&mut rig, run, [Job { restart: false, ..asking("once", 600) }]);
    assert_eq!(rig.last("once").reserved, Bytes::mib(600));
    rig.end("once", Outcome::Lost);
    add(&mut rig, run, [Job { knows_request: true, ..asking("knows", 600) }]);
    assert!(rig.last("knows").reserved < Bytes::mib(100));
    rig.end_needing("knows", Bytes::mib(650));
    rig.end_needing("knows", Bytes::mib(650));
    assert_eq!((rig.starts_of("once"), rig.states(run, ["knows"])), (1, [Succeeded]));
}

#[test]
fn a_requested_heap_that_the_node_cannot_hold_is_overridden_once() {
    let (mut rig, run) = opened(1);
    add(&mut rig, run, [Job { knows_request: true, ..asking("a", 8000) }]);
    let jvm = Some(JvmUsage { heap_max_bytes: Bytes::mib(8000), ..JvmUsage::default() });
    for own_heap in [OwnHeap::Guessed, OwnHeap::Overridden] {
        assert_eq!(rig.last("a").launch.sizing.own_heap, own_heap);
        rig.end_with("a", AttemptResult { jvm, ..result(Outcome::OutOfMemory) });
    }
    assert_says(&rig.task(run, "a").reason.unwrap(), "needs more than the largest node");
}

#[test]
fn the_size_of_inputs_is_learned_with_and_without_a_probe_and_no_file_is_filed() {
    let (mut rig, run) = opened(2);
    let measured = Job { inputs: vec!["big".into(), "missing".into()], ..job("a") };
    add(
        &mut rig,
        run,
        [measured, Job { input_bytes: Some(Bytes(7)), inputs: vec!["big".into()], ..job("b") }],
    );
    let launch = rig.last("a").launch;
    assert!(!launch.inputs_required && launch.filing.is_none() && launch.provenance.is_none());
    rig.succeed("b");
    assert_eq!((rig.probes.len(), rig.disk.observations[0].1.input_bytes), (1, Some(Bytes(7))));
}

#[test]
fn a_reader_of_the_workflow_keeps_its_state_and_does_not_cost_a_copy_of_all_jobs_each_time() {
    let (mut rig, run) = opened(1);
    let mut first_names = Vec::new();
    for number in 0..6 {
        let read: Arc<_> = rig.scheduler.view().workflow(run).unwrap();
        add(&mut rig, run, [job(&format!("j{number}"))]);
        assert_eq!(read.tasks.len(), number);
        first_names.extend(read.tasks.first().map(|task| task.name.as_ptr()));
    }
    assert_eq!(rig.scheduler.view().workflow(run).unwrap().tasks, rig.disk.workflows[&run].tasks);
    assert!(first_names.iter().zip(&first_names[2..]).all(|(earlier, later)| earlier == later));
}

#[test]
fn a_job_that_a_second_start_could_harm_never_gives_way() {
    let (mut rig, run) = opened(4);
    add(&mut rig, run, [job("plain"), Job { reserves_request: true, ..job("appends") }]);
    assert_eq!(["plain", "appends"].map(|name| rig.last(name).launch.filling.is_protected), [false, true]);
}
