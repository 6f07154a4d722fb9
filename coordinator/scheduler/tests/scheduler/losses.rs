//! Files that are lost with their nodes, in a run without a `workdir`.

use fastrand::Rng;
use highwater_common::api::{NodeSpec, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::Feed;
use highwater_common::units::Bytes;
use highwater_common::workflow::Policy;
use highwater_scheduler::Supply;
use highwater_scheduler::records::Amount;
use uuid::Uuid;

use crate::generate::{lines_with_files, one_in, seeds};
use crate::properties::{act_on, exchange_reviews, waiting};
use crate::rig::{Rig, Started, assert_says, at, node, seconds};
use crate::travel::{failure, folders, separate_nodes, submit, submit_under};

/// Has a node go away, and its lease run out.
fn lose(rig: &mut Rig, node: &NodeName) {
    rig.leave(node);
    rig.pass(seconds(31));
}

fn lose_node_of(rig: &mut Rig, task: &str) {
    lose(rig, &rig.last(task).node);
}

/// Submits the lines while only n1 is there, has these tasks succeed, and then adds n2.
fn after_a_start_on_n1(lines: &str, succeeding: &[&str]) -> (Rig, RunId) {
    let mut rig = separate_nodes(1);
    let run = submit(&mut rig, lines);
    succeeding.iter().for_each(|task| rig.succeed(task));
    rig.join(node("n2", 1024, 2));
    (rig, run)
}

fn finish(rig: &mut Rig, run: RunId) {
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded, "{:#?}", waiting(rig, run));
    folders(rig).check_end(&rig.disk, run);
}

fn starts<const N: usize>(rig: &Rig, tasks: [&str; N]) -> [usize; N] {
    tasks.map(|task| rig.starts_of(task))
}

#[test]
fn a_lost_output_is_made_again_with_its_lost_and_removed_inputs_and_a_notice() {
    let (mut rig, run) = after_a_start_on_n1(
        "a: { outputs: [{ path: a, temp: true }] }\nb: { inputs: [a], outputs: [b] }\nc: { inputs: [b] }",
        &["a", "b"],
    );
    lose_node_of(&mut rig, "b");
    assert_eq!(rig.running(), ["a"]);
    assert_says(&rig.notices(run), "The outputs of b were lost with n1, so they are made again.");
    assert_says(&rig.reason(run, "c"), "waits for b to run again");
    rig.restart();
    finish(&mut rig, run);
    assert_eq!((starts(&rig, ["a", "b"]), folders(&rig).paths_on("n2", run)), ([2, 2], vec!["b"]));
}

#[test]
fn a_temporary_output_that_is_done_with_is_not_made_again() {
    let (mut rig, run) = after_a_start_on_n1(
        "a: { outputs: [{ path: a, temp: true }] }\nb: { inputs: [a] }\nc: { after: b }",
        &["a", "b"],
    );
    lose_node_of(&mut rig, "a");
    finish(&mut rig, run);
    assert_eq!(starts(&rig, ["a", "b"]), [1, 1]);
}

#[test]
fn a_run_does_not_succeed_while_the_only_holder_of_an_output_is_down() {
    for comes_back in [true, false] {
        let (mut rig, run) = after_a_start_on_n1("a: { outputs: [a] }\nb: { nodes: n2 }", &["a"]);
        let spec = rig.leave(&"n1".into());
        rig.succeed("b");
        assert_says(&rig.notices(run), "Only n1 has a, and it is down");
        if comes_back {
            rig.join(spec)
        } else {
            rig.pass(seconds(31))
        }
        finish(&mut rig, run);
        assert_eq!(rig.starts_of("a"), if comes_back { 1 } else { 2 });
    }
}

#[test]
fn files_that_turn_up_before_they_are_made_again_are_used() {
    let mut rig = separate_nodes(1);
    let run = submit(&mut rig, "a: { foreach: [1, 2], outputs: ['a/{{ item }}'] }\nb: { inputs: ['a/*'] }");
    ["a[1]", "a[2]"].into_iter().for_each(|task| rig.succeed(task));
    lose_node_of(&mut rig, "b");
    assert_eq!(rig.task(run, "a[1]").state, TaskState::Queued);
    rig.join(node("n1", 1024, 2));
    finish(&mut rig, run);
    assert_eq!(starts(&rig, ["a[1]", "a[2]", "b"]), [1, 1, 2]);
}

#[test]
fn a_node_that_comes_back_without_its_state_has_lost_its_files_at_once() {
    let (mut rig, run) = after_a_start_on_n1("a: { outputs: [a] }\nb: { nodes: n2 }", &["a"]);
    let spec = rig.leave(&"n1".into());
    rig.folders.as_mut().unwrap().wipe(&spec.name);
    rig.join_as(spec, Uuid::max());
    assert_eq!(rig.running(), ["a", "b"]);
    finish(&mut rig, run);
}

#[test]
fn a_drained_node_still_serves_its_files() {
    let mut rig = separate_nodes(2);
    let run = submit(&mut rig, "a: { outputs: [a] }\nb: { inputs: [a] }");
    rig.scheduler.drain(&rig.last("a").node).unwrap();
    finish(&mut rig, run);
    assert!(rig.starts_of("a") == 1 && rig.last("b").node != rig.last("a").node);
}

#[test]
fn what_read_an_older_version_runs_again_only_if_the_new_one_differs() {
    for (keys, expected) in [("", [2, 1, 1, 1]), (", env: { VARIES: 1 }", [2, 2, 2, 1])] {
        let (mut rig, run) = after_a_start_on_n1(
            &format!(
                "a: {{ outputs: [a, unread]{keys} }}\nb: {{ inputs: [a], outputs: [b], nodes: n2 }}
                 c: {{ inputs: [b], nodes: n2 }}\nother: {{ nodes: n2 }}"
            ),
            &["a"],
        );
        rig.succeed("b");
        lose_node_of(&mut rig, "a");
        rig.succeed("other");
        rig.succeed("a");
        assert_eq!(rig.attempts().any(|it| it.is_stopping), !keys.is_empty());
        rig.obey();
        finish(&mut rig, run);
        assert_eq!(starts(&rig, ["a", "b", "c", "other"]), expected);
    }
}

#[test]
fn the_parts_of_two_versions_of_a_file_are_never_joined() {
    let (mut rig, run) = after_a_start_on_n1(
        "a: { outputs: [a, unread], env: { VARIES: 1 } }
         cut: { split: { input: a, output: b, parts: 3 }, nodes: n2, max_parallel: 1 }",
        &["a"],
    );
    rig.succeed("cut[1]");
    lose_node_of(&mut rig, "a");
    finish(&mut rig, run);
    assert_eq!(starts(&rig, ["cut[1]", "cut[2]", "cut[3]", "cut[join]"]), [2, 2, 1, 1]);
    let Some(Feed::Segment { size, .. }) = rig.last("cut[3]").launch.wrap.stdin else {
        panic!("it is no part")
    };
    assert_eq!(size, Bytes::kib(3));
}

#[test]
fn a_group_goes_on_if_its_list_is_made_again_with_the_same_items_and_fails_the_run_if_not() {
    for (list, state) in [("steady", RunState::Succeeded), ("shifting", RunState::Failed)] {
        let (mut rig, run) = after_a_start_on_n1(
            &format!(
                "a: {{ outputs: [{list}], env: {{ VARIES: 1 }} }}\nb: {{ foreach: {{ lines: {list} }} }}"
            ),
            &["a"],
        );
        lose_node_of(&mut rig, "a");
        rig.run_out();
        assert_eq!(rig.state(run), state);
        let reason = rig.disk.runs[&run].reason.clone();
        assert!(
            reason.is_none_or(|reason| reason.contains("b had its items were lost, and give other items"))
        );
    }
}

#[test]
fn a_task_that_may_not_start_twice_fails_for_a_lost_output_and_a_retry_finds_that_again() {
    let (mut rig, run) = after_a_start_on_n1("a: { outputs: [a], rerun: false }\nb: { inputs: [a] }", &["a"]);
    lose_node_of(&mut rig, "a");
    assert_says(&failure(&rig, run, "a"), "its output a was lost with n1, but it has `rerun: false`");
    assert_eq!((rig.state(run), rig.task(run, "b").state), (RunState::Failed, TaskState::Skipped));
    rig.join(node("n1", 1024, 2));
    rig.retry(run);
    finish(&mut rig, run);
    assert_eq!(rig.starts_of("a"), 1);
}

#[test]
fn a_file_that_is_destroyed_again_and_again_fails_its_maker_in_the_end() {
    let mut rig = separate_nodes(2);
    let run = submit(
        &mut rig,
        "a: { outputs: [a], nodes: n1 }\ngate: { nodes: n2 }\nb: { inputs: [a], after: gate, nodes: n2 }",
    );
    rig.succeed("a");
    rig.folders.as_mut().unwrap().destroy(&"n1".into(), run, "a");
    rig.succeed("gate");
    while rig.running() == ["a"] {
        rig.alter("n2", |agent| agent.is_silent = true);
        rig.succeed("a");
        rig.folders.as_mut().unwrap().destroy(&"n1".into(), run, "a");
        rig.alter("n2", |agent| agent.is_silent = false);
        rig.deliver(&"n2".into());
        rig.step();
    }
    assert_says(&failure(&rig, run, "a"), "was changed or removed, and it has run again 10 times");
    assert_eq!((rig.state(run), rig.starts_of("b")), (RunState::Failed, 0));
}

#[test]
fn an_input_that_has_gone_from_the_readers_own_node_is_made_again_without_using_a_retry() {
    let mut rig = separate_nodes(1);
    let run = submit(&mut rig, "a: { outputs: [a] }\ngate: {}\nb: { inputs: [a], after: gate }");
    rig.succeed("a");
    rig.folders.as_mut().unwrap().destroy(&"n1".into(), run, "a");
    finish(&mut rig, run);
    assert_eq!((rig.starts_of("a"), rig.task(run, "b").attempts), (2, 2));
}

#[test]
fn a_retry_of_a_run_that_succeeded_makes_only_what_is_lost() {
    let mut rig = separate_nodes(2);
    let run = submit(&mut rig, "a: { outputs: [a], nodes: n1 }\nb: { inputs: [a], outputs: [b] }");
    rig.succeed("a");
    rig.scheduler.drain(&"n1".into()).unwrap();
    rig.end("b", Outcome::Lost);
    finish(&mut rig, run);
    let has_lost_outputs = |rig: &Rig| rig.disk.source(run).has_lost_outputs(&rig.scheduler.view().hosts());
    assert!(!has_lost_outputs(&rig));
    rig.scheduler.resume(&"n1".into()).unwrap();
    lose_node_of(&mut rig, "b");
    assert!(has_lost_outputs(&rig));
    rig.retry(run);
    assert_eq!(rig.running(), ["b"]);
    finish(&mut rig, run);
}

#[test]
fn a_lost_scratch_is_filled_again() {
    let (mut rig, run) = after_a_start_on_n1(
        "a: { scratch: 1MiB }\nbetween: { after: a }\nb: { after: between, scratch: 1MiB }",
        &["a", "between"],
    );
    rig.leave(&"n1".into());
    assert_eq!(rig.running(), ["a"]);
    finish(&mut rig, run);
    assert_eq!(starts(&rig, ["a", "between", "b"]), [2, 1, 2]);
}

#[test]
fn an_allocation_is_kept_for_a_file_that_is_still_needed_and_its_results_outlast_it() {
    let mut rig = separate_nodes(2);
    rig.scheduler.set_supply(Supply { largest: Amount::memory(Bytes::mib(1024)), longest: seconds(9000) });
    rig.alter("n1", |agent| agent.ends_at = Some(at(9000)));
    let run = submit(
        &mut rig,
        "a: { outputs: [a, result], nodes: n1 }\ngate: { nodes: n2 }\nb: { inputs: [a], after: gate, nodes: n2 }",
    );
    rig.succeed("a");
    let is_needed = |rig: &Rig| rig.scheduler.view().node_use(&"n1".into()).unwrap().has_only_copies;
    assert!(is_needed(&rig));
    rig.succeed("gate");
    assert!(!is_needed(&rig));
    rig.leave(&"n1".into());
    rig.scheduler.retire(rig.now, &"n1".into());
    finish(&mut rig, run);
    assert!(rig.starts_of("a") == 1 && !rig.disk.source(run).has_lost_outputs(&rig.scheduler.view().hosts()));
}

/// Goes on until a random run has succeeded, or has ended after three retries.
fn play_random_run(rng: &mut Rng) -> (Rig, RunId) {
    let mut rig = separate_nodes(3);
    let lines = lines_with_files(rng, true);
    println!("{lines}");
    let run = submit_under(&mut rig, *rng.choice(&Policy::ALL).unwrap(), &lines);
    let mut absent: Vec<(NodeSpec, Uuid)> = Vec::new();
    let (mut under_way, mut retries, mut idle_rounds) = (Vec::new(), 3, 0);
    loop {
        exchange_reviews(&mut rig, &mut under_way, rng);
        let attempts: Vec<Started> = rig.attempts().cloned().collect();
        idle_rounds = if attempts.is_empty() && absent.is_empty() { idle_rounds + 1 } else { 0 };
        assert!(idle_rounds < 9 && rig.started.len() < 2000, "it does not end: {:#?}", waiting(&rig, run));
        if rig.state(run).has_ended() {
            folders(&rig).check_end(&rig.disk, run);
            let can_be_retried = rig.disk.source(run).reopen(rig.now, &rig.scheduler.view().hosts()).is_ok();
            if rig.state(run) == RunState::Succeeded || retries == 0 || !can_be_retried {
                return (rig, run);
            }
            retries -= 1;
            under_way.clear();
            rig.retry(run);
        } else if let Some((spec, agent)) = absent.pop_if(|_| one_in(rng, 8)) {
            let is_wiped = rng.bool();
            if is_wiped {
                rig.folders.as_mut().unwrap().wipe(&spec.name);
            }
            rig.join_as(spec, if is_wiped { Uuid::from_u128(rng.u128(..)) } else { agent });
        } else if attempts.is_empty() || one_in(rng, 10) {
            let back = rig.scheduler.view().nodes().iter().filter_map(|it| it.health.until).max();
            rig.pass(seconds(31) + (back.unwrap_or(rig.now) - rig.now));
        } else if one_in(rng, 12) {
            under_way.clear();
            rig.restart();
        } else if one_in(rng, 7) {
            let name = rng.choice(rig.agents.keys()).unwrap().clone();
            let agent = rig.agents[&name].id;
            absent.push((rig.leave(&name), agent));
        } else if one_in(rng, 100) {
            rig.cancel(run);
        } else {
            act_on(&mut rig, &attempts[rng.usize(..attempts.len())], rng);
        }
    }
}

#[test]
fn whatever_is_lost_a_task_starts_only_with_the_right_inputs_and_the_run_ends() {
    let (mut remade, mut outdated) = (0, 0);
    for seed in seeds(300) {
        let (rig, run) = play_random_run(&mut Rng::with_seed(seed.0));
        let histories = || rig.disk.tasks.values().map(|record| &record.setbacks().files);
        if rig.state(run) == RunState::Succeeded {
            remade += histories().filter(|history| history.remakes > 0).count();
            outdated += histories().filter(|history| history.void_attempts > 0).count();
        }
    }
    assert!(seeds(300).count() < 100 || (remade > 100 && outdated > 20), "{remade} and {outdated}");
}
