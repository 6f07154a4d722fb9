//! Nodes that are allocated on demand: what counts as waiting for one, and how they go.

use highwater_common::api::{NodeSpec, RunState, TaskState};
use highwater_common::link::{Allocation, Report};
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::Policy;
use highwater_scheduler::records::Amount;
use highwater_scheduler::{Supply, Want};

use crate::rig::*;

/// Allocations of up to 1000 MiB, 4 cpus and 1 gpu, for an hour.
fn with_supply(nodes: impl IntoIterator<Item = NodeSpec>) -> Rig {
    let mut rig = Rig::new(nodes);
    let largest =
        Amount { memory: Bytes::mib(1000), cpus: Cpus::whole(4), resources: [("gpu".into(), 1)].into() };
    rig.scheduler.set_supply(Supply { largest, longest: seconds(3600) });
    rig
}

fn with_allocation(node: NodeSpec, seconds_left: u64) -> Rig {
    let (name, mut rig) = (node.name.clone(), with_supply([node]));
    let allocation = Some(Allocation { job: "1".into(), left: Some(seconds(seconds_left)) });
    let report = Report { allocation, ..rig.next_report(&name, Vec::new()) };
    rig.scheduler.on_report(rig.now, report).unwrap();
    rig
}

fn wants(rig: &mut Rig) -> Vec<Want> {
    rig.scheduler.waiting_work(rig.now).unwrap()
}

fn mebibytes(rig: &mut Rig) -> Vec<u64> {
    let mut sizes: Vec<u64> = wants(rig).iter().map(|want| want.amount.memory.0 >> 20).collect();
    sizes.sort_unstable();
    sizes
}

#[test]
fn with_no_node_the_first_tasks_are_wanted_under_every_policy() {
    for policy in [Policy::Flow, Policy::CIdm, Policy::Idm, Policy::FullParallel] {
        let mut rig = with_supply([]);
        let lines = "a: { memory: 100MiB }\n b: { inputs: [big] }\n c: { memory: 700MiB, after: [a] }";
        let run = rig.submit_with(tasks(lines), |record| record.policy = policy);
        assert_eq!(mebibytes(&mut rig), [100, 250], "{policy}");
        rig.scheduler.set_supply_notice(Some("Job 7 is pending.".into()));
        assert_eq!(rig.reason(run, "a"), "waits for a Slurm allocation. Job 7 is pending.");
        assert_eq!(rig.notices(run), "Tasks wait for a Slurm allocation. Job 7 is pending.");

        rig.join(node("small", 350, 2));
        rig.review();
        rig.run_out();
        assert_eq!(mebibytes(&mut rig), [700], "{policy}");
        rig.join(node("large", 700, 1));
        rig.run_out();
        assert_eq!(rig.state(run), RunState::Succeeded, "{policy}");
    }
}

#[test]
fn a_task_that_outgrows_its_node_wants_larger_ones_and_fails_only_at_the_largest() {
    let mut rig = with_supply([node("n0", 100, 1)]);
    let run = rig.submit("a: { memory: { start: 100MiB } }");
    let mut sizes = vec![100];
    while rig.task(run, "a").state == TaskState::Running {
        rig.end_needing("a", Bytes::gib(2));
        if let [want] = &wants(&mut rig)[..] {
            sizes.push(want.amount.memory.0 >> 20);
            rig.join(NodeSpec {
                memory_bytes: want.amount.memory,
                ..node(&format!("n{}", sizes.len()), 0, 1)
            });
        }
    }
    assert!(sizes.len() > 2 && sizes.is_sorted() && sizes.ends_with(&[1000]), "{sizes:?}");
    assert_says(&rig.task(run, "a").reason.unwrap(), "needs more than the largest node has (1000 MiB)");
}

#[test]
fn a_task_gets_all_its_cpus_from_an_allocation_rather_than_fewer_now() {
    let mut rig = with_supply([node("small", 500, 1)]);
    rig.submit("a: { memory: 100MiB, cpus: 16 }");
    assert_eq!((wants(&mut rig)[0].amount.cpus, rig.running().len()), (Cpus::whole(4), 0));
}

#[test]
fn what_no_allocation_could_take_is_not_wanted_and_says_so() {
    let mut rig = with_supply([]);
    let run = rig.submit(
        "large: { memory: 2GiB }
         long: { duration: 2h }
         saving: { duration: 2h, memory: 7MiB, checkpoint: USR1 }
         gpus: { resources: { gpu: 2 } }
         named: { nodes: [n1] }",
    );
    assert_eq!(mebibytes(&mut rig), [7]);
    for (task, words) in
        [("large", "--slurm-max-memory"), ("long", "--slurm-max-time"), ("gpus", "--slurm-max-gpus")]
    {
        assert_says(&rig.reason(run, task), words);
    }
}

#[test]
fn a_run_wants_no_more_than_its_bounds_allow() {
    let mut rig = with_supply([]);
    rig.submit_with(tasks(&many("t", 10, "memory: 100MiB")), |record| {
        record.bounds.cpus = Some(Cpus::whole(3))
    });
    assert_eq!(mebibytes(&mut rig), [100; 3]);
}

#[test]
fn tasks_that_wait_for_room_are_wanted_unless_their_stage_ties_them_to_a_node() {
    for (policy, wanted) in [(Policy::Flow, 1), (Policy::CIdm, 0)] {
        let mut rig = with_supply([node("n", 500, 1)]);
        rig.submit("first: { memory: 100MiB }");
        rig.submit_with(tasks("next: { memory: 100MiB }"), |record| record.policy = policy);
        assert_eq!(wants(&mut rig).len(), wanted, "{policy}");
    }
}

#[test]
fn a_group_that_no_node_has_looked_at_counts_as_all_that_could_run_at_once() {
    for (keys, wanted) in [("cpus: 1", 4), ("cpus: 2", 2), ("max_parallel: 3", 3)] {
        let mut rig = with_supply([]);
        rig.submit(&format!("each: {{ foreach: {{ lines: items }}, {keys} }}"));
        assert_eq!(wants(&mut rig).len(), wanted, "{keys}");
    }
}

#[test]
fn a_task_with_no_history_is_not_squeezed_into_an_allocation_that_was_cut_for_another() {
    let mut rig = with_allocation(node("n", 20, 1), 3600);
    rig.submit("a: {}");
    assert_eq!(mebibytes(&mut rig), [250]);
}

#[test]
fn a_long_queue_is_sampled() {
    let mut rig = with_supply([]);
    rig.submit(&many("t", 7000, "memory: 1MiB"));
    let wants = wants(&mut rig);
    assert_eq!((wants.len(), wants[0].stands_for), (2048, 3));
}

#[test]
fn a_task_that_would_outlast_the_only_node_is_wanted_with_the_time_that_its_run_has_left() {
    let mut rig = with_allocation(node("n", 500, 1), 60);
    rig.submit("a: { memory: 100MiB, duration: 10m }\n b: { after: [a], duration: 5m }");
    let [want] = &wants(&mut rig)[..] else { panic!("one task waits") };
    assert!(want.least_time > seconds(600));
    assert_eq!((want.work_left, want.waited), (Some(seconds(900)), Some(seconds(0))));
}

#[test]
fn only_an_idle_node_is_drained_for_its_release() {
    let (mut rig, name) = (with_supply([node("n", 500, 1)]), "n".into());
    rig.submit("a: { memory: 100MiB }");
    assert!(!rig.scheduler.drain_if_idle(&name));
    rig.pass(seconds(9));
    rig.succeed("a");
    assert_eq!(rig.scheduler.view().node_use(&name).unwrap().used_at, Some(at(9)));
    assert!(rig.scheduler.drain_if_idle(&name));
    rig.submit("b: { memory: 100MiB }");
    assert_eq!(mebibytes(&mut rig), [100]);
}

#[test]
fn a_retired_node_leaves_no_record_and_its_task_goes_on_at_no_cost() {
    let (mut rig, name) = (with_supply([node("n1", 500, 1)]), "n1".into());
    let run = rig.submit("a: { memory: 100MiB }");
    rig.agents.remove(&name);
    rig.scheduler.retire(rig.now, &name);
    rig.step();
    assert!(rig.scheduler.view().nodes().is_empty() && rig.disk.nodes.is_empty());
    rig.join(node("n2", 200, 1));
    assert_eq!(rig.last("a").node.as_str(), "n2");
    rig.succeed("a");
    assert_eq!((rig.state(run), rig.task(run, "a").failures), (RunState::Succeeded, 0));
}
