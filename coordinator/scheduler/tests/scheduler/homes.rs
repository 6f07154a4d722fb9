//! Runs without a `workdir`, in which tasks that share files must share a node.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use highwater_common::api::{NodeSpec, RunState, TaskState, WorkflowText};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::Report;
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Policy};
use uuid::Uuid;

use crate::generate::{one_in, seeds};
use crate::properties::{act_on, exchange_reviews, waiting};
use crate::rig::{Rig, Started, assert_says, node, seconds, tasks};

const CHAIN: &str = "make: { outputs: [a], memory: 8MiB }\nread: { inputs: [a], memory: 8MiB }";

fn two_nodes() -> Rig {
    Rig::with_lease(seconds(30), [node("n1", 1024, 2), node("n2", 1024, 2)])
}

fn with_gpu(mut spec: NodeSpec) -> NodeSpec {
    spec.resources.insert("gpu".into(), 1);
    spec
}

fn submit_under(rig: &mut Rig, policy: Policy, lines: &str) -> RunId {
    rig.submit_with(tasks(lines), |record| (record.workdir, record.policy) = (None, policy))
}

fn submit(rig: &mut Rig, lines: &str) -> RunId {
    submit_under(rig, Policy::Flow, lines)
}

/// The nodes on which tasks have started whose names have this in them.
fn nodes_of<'a>(rig: &'a Rig, part: &str) -> BTreeSet<&'a str> {
    rig.started.iter().filter(|it| it.launch.task_name.contains(part)).map(|it| it.node.as_str()).collect()
}

fn failure(rig: &Rig, run: RunId, task: &str) -> String {
    assert_eq!(rig.task(run, task).state, TaskState::Failed);
    rig.task(run, task).reason.unwrap()
}

#[test]
fn a_gather_and_its_items_share_a_node_under_every_policy_and_other_tasks_spread() {
    for policy in Policy::ALL {
        let mut rig = two_nodes();
        let run = submit_under(
            &mut rig,
            policy,
            "tied-item: { foreach: [1, 2, 3, 4], outputs: ['out/{{ item }}'], memory: 8MiB }
             tied-gather: { inputs: ['out/*'], outputs: [all], memory: 8MiB }
             tied-report: { after: tied-gather, memory: 8MiB }",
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
        "a: { foreach: [w, x, y, z], outputs: ['{{ item }}.a'], memory: 8MiB }
         b: { foreach: { each: a }, inputs: ['{{ item }}.a'], memory: 8MiB }",
    );
    rig.run_out();
    assert_eq!(["[w]", "[x]", "[y]", "[z]", "["].map(|item| nodes_of(&rig, item).len()), [1, 1, 1, 1, 2]);
}

#[test]
fn the_tasks_of_a_used_file_are_joined_among_themselves_and_to_those_that_read_their_files() {
    let inner = "params: { name: x }\ndefaults: { run: x, memory: 8MiB }\ntasks:
        make: { outputs: ['{{ params.name }}.a'] }
        read: { inputs: ['{{ params.name }}.a'], outputs: ['{{ params.name }}.b'] }";
    let outer = "name: outer\ntasks:\n  u: { foreach: [w, x, y, z], use: inner.yaml, params: { name: '{{ item }}' } }";
    for (gather, nodes) in [("", 2), ("\n  all: { run: x, inputs: ['*.b'] }", 1)] {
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
    submit(
        &mut rig,
        "a: { foreach: [1, 2, 3, 4], outputs: ['/data/{{ item }}'], memory: 8MiB }\nb: { inputs: ['/data/*'] }",
    );
    assert_eq!(nodes_of(&rig, "a[").len(), 2);
}

#[test]
fn listings_and_splits_are_made_on_the_node_that_has_the_files() {
    for home in ["n1", "n2"] {
        let mut rig = two_nodes();
        let run = submit(
            &mut rig,
            &format!(
                "make: {{ outputs: [list, big], nodes: [{home}] }}
                 each: {{ foreach: {{ lines: list }}, memory: 8MiB }}
                 cut: {{ split: {{ input: big, output: joined, parts: 4 }}, memory: 8MiB }}"
            ),
        );
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "")), (RunState::Succeeded, [home].into()));
        assert!(rig.probes.len() >= 2 && rig.probes.iter().all(|(node, _)| node.as_str() == home));
    }
}

#[test]
fn the_first_task_goes_where_the_later_ones_can_run_too() {
    for later in ["resources: { gpu: 1 }", "nodes: [small]", "memory: 200MiB, nodes: [small, tiny]"] {
        let mut rig =
            Rig::new([node("large", 4096, 8), with_gpu(node("small", 256, 1)), node("tiny", 64, 8)]);
        let run = submit(&mut rig, &format!("make: {{ outputs: [a] }}\nread: {{ inputs: [a], {later} }}"));
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "")), (RunState::Succeeded, ["small"].into()));
    }
}

#[test]
fn tasks_that_share_a_file_and_no_node_fail_before_any_starts() {
    for reader in ["nodes: [n2]", "resources: { gpu: 1 }"] {
        let mut rig = Rig::new([node("n1", 1024, 2), with_gpu(node("n2", 1024, 2))]);
        let run = submit(
            &mut rig,
            &format!("make: {{ outputs: [a], nodes: [n1] }}\nread: {{ inputs: [a], {reader} }}"),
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
fn a_circle_waits_for_a_node_that_one_of_its_tasks_needs() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, "make: { outputs: [a] }\nread: { inputs: [a], resources: { gpu: 1 } }");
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
fn a_lost_home_fails_what_is_left_and_a_retry_makes_the_files_again_before_they_are_read() {
    let mut rig = two_nodes();
    let run = submit(
        &mut rig,
        "make: { outputs: [list], memory: 8MiB }\neach: { foreach: { lines: list }, inputs: [list], memory: 8MiB }",
    );
    ["make", "each[x]"].into_iter().for_each(|task| rig.succeed(task));
    let home = rig.last("make").node;
    rig.leave(&home);
    rig.pass(seconds(31));
    assert_says(&failure(&rig, run, "each[y]"), &format!("were lost with {home}"));
    rig.retry(run);
    rig.restart();
    assert_eq!(rig.running(), ["make"]);
    rig.run_out();
    assert_eq!((rig.state(run), rig.starts_of("each[x]")), (RunState::Succeeded, 2));
}

#[test]
fn another_agent_under_the_same_name_does_not_have_the_files() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    rig.succeed("make");
    let home = rig.last("make").node;
    let stranger = Report { agent: Uuid::max(), running: Vec::new(), ..rig.next_report(&home, Vec::new()) };
    rig.leave(&home);
    rig.scheduler.on_report(rig.now, stranger).unwrap();
    rig.step();
    assert_says(&failure(&rig, run, "read"), "were lost");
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
fn a_circle_that_has_made_nothing_moves_off_a_node_that_is_lost() {
    let mut rig = two_nodes();
    let run = submit(&mut rig, CHAIN);
    rig.leave(&rig.last("make").node);
    rig.run_out();
    assert_eq!((rig.state(run), rig.last("make").node), (RunState::Succeeded, rig.last("read").node));
}

#[test]
fn a_task_that_outgrows_its_home_says_so_and_a_retry_moves_to_a_larger_node() {
    let mut rig = Rig::new([node("small", 256, 1)]);
    let run = submit(&mut rig, "make: { outputs: [a] }\nread: { inputs: [a] }");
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
fn a_task_goes_on_where_its_checkpoints_are_and_is_not_moved_by_a_drain() {
    let mut rig = two_nodes();
    submit(&mut rig, "long: { checkpoint: true, retries: 1 }");
    rig.end("long", Outcome::Failed);
    assert_eq!((rig.starts_of("long"), nodes_of(&rig, "").len()), (2, 1));
    rig.scheduler.drain(&rig.last("long").node).unwrap();
    rig.report_all();
    assert!(rig.attempts().all(|attempt| !attempt.is_stopping));
}

/// Tasks whose outputs have their own names, and which read some of those before them.
fn random_lines(rng: &mut Rng) -> (String, BTreeMap<String, Vec<String>>) {
    let (mut lines, mut reads, mut is_group) = (String::new(), BTreeMap::new(), Vec::new());
    for number in 0..rng.usize(2..10) {
        let sources: BTreeSet<usize> =
            (0..rng.usize(..=number.min(2))).map(|_| rng.usize(..number)).collect();
        let path = |it: &usize| if is_group[*it] { format!("'t{it}/*'") } else { format!("t{it}") };
        let inputs = sources.iter().map(path).collect::<Vec<_>>().join(", ");
        is_group.push(one_in(rng, 3));
        let outputs = match is_group[number] {
            true => format!("foreach: {{ lines: /items }}, outputs: ['t{number}/{{{{ item }}}}']"),
            false => format!("outputs: [t{number}]"),
        };
        let choices =
            ["memory: 8MiB", "memory: 200MiB", "nodes: [n0, n1]", "checkpoint: true", "scratch: 16MiB"];
        let keys = rng.choice(choices).unwrap();
        lines +=
            &format!("t{number}: {{ inputs: [{inputs}], {outputs}, retries: 2, duration: 1s, {keys} }}\n");
        reads.insert(format!("t{number}"), sources.iter().map(|it| format!("t{it}")).collect());
    }
    (lines, reads)
}

#[test]
fn whatever_happens_a_task_starts_only_where_all_that_it_reads_was_last_made() {
    let mut starts_that_read = 0;
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed.0);
        let nodes = (0..3).map(|number| node(&format!("n{number}"), rng.u64(256..1024), rng.u32(1..4)));
        let mut rig = Rig::with_lease(seconds(30), nodes);
        // The checker knows nothing of retries.
        rig.checker = None;
        let (lines, reads) = random_lines(rng);
        let run = submit_under(&mut rig, *rng.choice(&Policy::ALL).unwrap(), &lines);
        let (mut absent, mut under_way, mut checked, mut retries) = (Vec::new(), Vec::new(), 0, 3);
        let stem = |name: &str| name.split('[').next().unwrap().to_owned();
        while rig.state(run) != RunState::Succeeded {
            for started in &rig.started[std::mem::replace(&mut checked, rig.started.len())..] {
                let sources = &reads[&stem(&started.launch.task_name)];
                starts_that_read += usize::from(!sources.is_empty());
                let workflow = &rig.disk.workflows[&run];
                let makers = workflow.task_ids().map(|id| workflow.task(id));
                for maker in makers.filter(|it| !it.is_expanded() && sources.contains(&stem(it.name()))) {
                    let made_on: NodeName = rig.last(maker.name()).node;
                    assert_eq!(
                        made_on,
                        started.node,
                        "{} read {}:\n{lines}",
                        started.launch.task_name,
                        maker.name()
                    );
                    assert_eq!(rig.disk.task(run, maker.id()).state, TaskState::Succeeded, "{lines}");
                }
            }
            exchange_reviews(&mut rig, &mut under_way, rng);
            let attempts: Vec<Started> = rig.attempts().cloned().collect();
            if rig.state(run).has_ended() {
                if retries == 0 {
                    break;
                }
                retries -= 1;
                under_way.clear();
                rig.retry(run);
            } else if let Some(spec) = absent.pop_if(|_| one_in(rng, 4)) {
                rig.join(spec);
            } else if attempts.is_empty() {
                let back = rig.scheduler.view().nodes().iter().filter_map(|it| it.health.until).max();
                rig.pass(seconds(31) + (back.unwrap_or(rig.now) - rig.now));
                let goes_on = !absent.is_empty() || rig.started.len() > checked || rig.state(run).has_ended();
                assert!(goes_on, "idle with work to do: {:#?}\n{lines}", waiting(&rig, run));
            } else if one_in(rng, 12) {
                under_way.clear();
                rig.restart();
            } else if one_in(rng, 12) {
                let name = rng.choice(rig.agents.keys()).unwrap().clone();
                absent.push(rig.leave(&name));
            } else {
                act_on(&mut rig, &attempts[rng.usize(..attempts.len())], rng);
            }
        }
    }
    assert!(starts_that_read > 0);
}
