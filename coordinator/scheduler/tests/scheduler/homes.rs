//! Runs without a `workdir`, in which tasks that share undeclared files must share a node.

use highwater_common::api::{NodeSpec, RunState, WorkflowText};
use highwater_common::attempt::Outcome;
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Policy};
use uuid::Uuid;

use crate::folders::Folders;
use crate::rig::{Rig, assert_says, node, seconds, tasks};
use crate::travel::{failure, nodes_of, separate_nodes, submit, submit_under};

/// `make` writes the file `a`, but does not declare that.
const CHAIN: &str = "make: {}\nread: { inputs: [a], after: make }";

fn two_nodes() -> Rig {
    separate_nodes(2)
}

fn rig_of<const N: usize>(nodes: [NodeSpec; N]) -> Rig {
    let mut rig = Rig::new(nodes);
    (rig.folders, rig.checker) = (Some(Folders::default()), None);
    rig
}

fn with_gpu(mut spec: NodeSpec) -> NodeSpec {
    spec.resources.insert("gpu".into(), 1);
    spec
}

#[test]
fn a_gather_of_undeclared_files_and_its_items_share_a_node_under_every_policy_and_other_tasks_spread() {
    for policy in Policy::ALL {
        let mut rig = two_nodes();
        let run = submit_under(
            &mut rig,
            policy,
            "tied-item: { foreach: [1, 2, 3, 4] }
             tied-gather: { inputs: ['out/*'], outputs: [all], after: tied-item }",
        );
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "tied").len()), (RunState::Succeeded, 1), "{policy}");
        submit_under(
            &mut rig,
            policy,
            "free: { foreach: [1, 2, 3, 4], outputs: ['{{ item }}'], memory: 8MiB }",
        );
        rig.run_out();
        assert_eq!(nodes_of(&rig, "free").len(), 2, "{policy}");
    }
}

#[test]
fn items_that_follow_each_other_stay_together_and_different_items_spread() {
    let mut rig = two_nodes();
    submit(
        &mut rig,
        "a: { foreach: [w, x, y, z] }
         b: { foreach: { each: a }, inputs: ['{{ item }}.a'], memory: 8MiB }",
    );
    rig.run_out();
    assert_eq!(["[w]", "[x]", "[y]", "[z]", "["].map(|item| nodes_of(&rig, item).len()), [1, 1, 1, 1, 2]);
}

#[test]
fn the_tasks_of_a_used_file_are_joined_among_themselves_and_to_those_that_read_their_files() {
    let inner = "params: { name: x }\ndefaults: { run: x, memory: 8MiB }\ntasks:
        make: {}
        read: { inputs: ['{{ params.name }}.a'], after: make }";
    let outer = "name: outer\ntasks:\n  u: { foreach: [w, x, y, z], use: inner.yaml, params: { name: '{{ item }}' } }";
    for (gather, nodes) in [("", 2), ("\n  all: { run: x, inputs: ['*.b'], after: u }", 1)] {
        let files = [("inner.yaml".into(), inner.into())].into();
        let source = WorkflowText { text: format!("{outer}{gather}"), files, ..WorkflowText::default() };
        let mut rig = two_nodes();
        let run = rig.submit_with(workflow::read(&source, None).unwrap(), |record| record.workdir = None);
        rig.run_out();
        assert_eq!(rig.state(run), RunState::Succeeded);
        assert_eq!(["[w]", "[x]", "[y]", "[z]", ""].map(|it| nodes_of(&rig, it).len()), [1, 1, 1, 1, nodes]);
    }
}

#[test]
fn files_with_absolute_paths_tie_nothing() {
    let mut rig = two_nodes();
    submit(&mut rig, "a: { foreach: [1, 2, 3, 4], memory: 8MiB }\nb: { inputs: ['/data/*'], after: a }");
    assert_eq!(nodes_of(&rig, "a[").len(), 2);
}

#[test]
fn undeclared_files_are_listed_and_split_on_the_node_that_has_them() {
    for home in ["n1", "n2"] {
        let mut rig = two_nodes();
        let run = submit(
            &mut rig,
            &format!(
                "make: {{ nodes: [{home}] }}
                 each: {{ foreach: {{ lines: list }}, after: make }}
                 cut: {{ split: {{ input: big, output: joined, parts: 4 }}, after: make }}"
            ),
        );
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "")), (RunState::Succeeded, [home].into()));
        assert!(rig.probes.len() >= 2 && rig.probes.iter().all(|(node, _)| node.as_str() == home));
    }
}

#[test]
fn an_undeclared_input_may_come_from_any_ancestor() {
    let mut rig = two_nodes();
    submit(
        &mut rig,
        "a: { foreach: [1, 2, 3, 4], outputs: ['a/{{ item }}'] }
         b: { inputs: ['a/*'], outputs: [b] }\nc: { inputs: [b, a-index] }",
    );
    rig.run_out();
    assert_eq!(nodes_of(&rig, "").len(), 1);
}

#[test]
fn the_first_task_goes_where_the_later_ones_can_run_too() {
    for later in ["resources: { gpu: 1 }", "nodes: [small]", "memory: 200MiB, nodes: [small, tiny]"] {
        let mut rig = rig_of([node("large", 4096, 8), with_gpu(node("small", 256, 1)), node("tiny", 64, 8)]);
        let run = submit(&mut rig, &format!("make: {{}}\nread: {{ inputs: [a], after: make, {later} }}"));
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "")), (RunState::Succeeded, ["small"].into()));
    }
}

#[test]
fn tasks_that_share_an_undeclared_file_and_no_node_fail_before_any_starts() {
    for reader in ["nodes: [n2]", "resources: { gpu: 1 }"] {
        let mut rig = rig_of([node("n1", 1024, 2), with_gpu(node("n2", 1024, 2))]);
        let run = submit(
            &mut rig,
            &format!("make: {{ nodes: [n1] }}\nread: {{ inputs: [a], after: make, {reader} }}"),
        );
        assert_eq!((rig.state(run), rig.started.len()), (RunState::Failed, 0));
        assert_says(&failure(&rig, run, "make"), "give the run a `workdir`");
    }
}

#[test]
fn tasks_that_only_come_after_each_other_may_name_different_nodes() {
    let mut rig = two_nodes();
    let run = submit(
        &mut rig,
        "a: { outputs: [a], nodes: [n1] }\nb: { outputs: [b], nodes: [n2] }\nc: { after: [a, b] }",
    );
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded);
}

#[test]
fn a_group_waits_for_a_node_that_one_of_its_tasks_needs() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, "make: {}\nread: { inputs: [a], after: make, resources: { gpu: 1 } }");
    assert_says(&rig.notices(run), "make shares files with other tasks");
    rig.join(with_gpu(node("n3", 64, 1)));
    rig.run_out();
    assert_eq!((rig.state(run), nodes_of(&rig, "")), (RunState::Succeeded, ["n3"].into()));
}

#[test]
fn a_drained_home_is_waited_for_across_a_restart() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    let home = rig.last("make").node;
    rig.scheduler.drain(&home).unwrap();
    rig.succeed("make");
    rig.restart();
    assert_says(&rig.reason(run, "read"), &format!("read must run on {home}, which has the files"));
    rig.scheduler.resume(&home).unwrap();
    rig.step();
    assert_eq!(rig.last("read").node, home);
}

#[test]
fn a_home_whose_agent_comes_back_within_a_lease_keeps_its_tasks() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    rig.succeed("make");
    let spec = rig.leave(&rig.last("make").node);
    rig.restart();
    rig.pass(seconds(20));
    rig.join(spec);
    rig.run_out();
    assert_eq!((rig.state(run), nodes_of(&rig, "").len()), (RunState::Succeeded, 1));
}

#[test]
fn a_group_whose_home_is_lost_starts_again_elsewhere_and_makes_its_files_before_they_are_read() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, "make: {}\neach: { foreach: { lines: list }, after: make }");
    ["make", "each[x]"].into_iter().for_each(|task| rig.succeed(task));
    let home = rig.last("make").node;
    rig.leave(&home);
    rig.pass(seconds(31));
    assert_says(&rig.notices(run), "undeclared files of make and 1 more are gone");
    rig.restart();
    assert_eq!(rig.running(), ["make"]);
    rig.run_out();
    assert_eq!((rig.state(run), rig.starts_of("each[x]")), (RunState::Succeeded, 2));
}

#[test]
fn another_agent_under_the_same_name_does_not_have_the_files() {
    let mut rig = two_nodes();
    submit(&mut rig, CHAIN);
    rig.succeed("make");
    let spec = rig.leave(&rig.last("make").node);
    rig.join_as(spec, Uuid::max());
    assert_eq!(rig.running(), ["make"]);
}

#[test]
fn a_retry_repeats_nothing_whose_files_are_still_there() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    rig.succeed("make");
    rig.end("read", Outcome::Failed);
    rig.retry(run);
    assert_eq!((rig.running(), nodes_of(&rig, "").len()), (vec!["read"], 1));
}

#[test]
fn a_group_that_has_made_nothing_moves_off_a_node_that_is_lost() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    rig.leave(&rig.last("make").node);
    rig.run_out();
    assert_eq!((rig.state(run), rig.last("make").node), (RunState::Succeeded, rig.last("read").node));
}

#[test]
fn a_task_that_outgrows_its_home_says_so_and_a_retry_moves_to_a_larger_node() {
    let mut rig = rig_of([node("small", 256, 1)]);
    let run = rig.submit_with(tasks(CHAIN), |record| record.workdir = None);
    rig.join(node("large", 4096, 1));
    rig.succeed("make");
    while rig.state(run) == RunState::Running {
        assert_eq!(rig.last("read").node.as_str(), "small");
        rig.end_needing("read", Bytes::mib(1024));
    }
    assert_says(&failure(&rig, run, "read"), "are on small, which has only 256 MiB");
    rig.retry(run);
    assert_eq!((rig.running(), rig.last("make").node.as_str()), (vec!["make"], "large"));
}

#[test]
fn a_run_that_was_stored_without_hashes_keeps_all_that_shares_files_on_one_node() {
    let mut rig = two_nodes();
    let workflow = tasks(
        "tied-make: { outputs: [a], memory: 8MiB }
         tied-cut: { split: { input: a, output: b, parts: 4 }, memory: 8MiB }
         tied-item: { foreach: [1, 2, 3, 4], after: tied-cut, memory: 8MiB }",
    );
    rig.files.insert("a", Bytes::mib(64));
    let run = rig.submit_with(workflow, |record| (record.workdir, record.hashes_outputs) = (None, false));
    rig.succeed("tied-make");
    rig.restart();
    rig.end("tied-cut[1]", Outcome::Failed);
    rig.run_out();
    rig.retry(run);
    rig.run_out();
    assert_eq!((rig.state(run), nodes_of(&rig, "tied").len()), (RunState::Succeeded, 1));
    assert!(rig.starts_of("tied-make") == 1 && rig.started.iter().all(|it| it.launch.publishing.is_none()));
}
