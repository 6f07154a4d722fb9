//! The stage policies, in plans and in live runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_common::api::{NodeSpec, Plan, RunState};
use highwater_common::attempt::Outcome;
use highwater_common::link::Cap;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Policy, Workflow, read_cluster};
use highwater_scheduler::dry_run::{self, DryRun};
use highwater_scheduler::fit::Misfit;

use crate::rig::{Rig, many, node, read, tasks};

type Table = Vec<BTreeSet<String>>;

pub fn plan(workflow: &Workflow, policy: Policy, nodes: &[NodeSpec]) -> Result<Plan, Misfit> {
    dry_run::plan(DryRun { policy, ..DryRun::new(Arc::new(workflow.clone()), nodes) })
}

fn planned(workflow: &Workflow, policy: Policy, nodes: &[NodeSpec]) -> Table {
    plan(workflow, policy, nodes).unwrap().stages.unwrap().into_iter().map(BTreeSet::from_iter).collect()
}

/// The tasks that really started together.
fn live(workflow: &Workflow, policy: Policy, nodes: &[NodeSpec]) -> Table {
    let mut rig = Rig::new(nodes.to_vec());
    let run = rig.submit_with(workflow.clone(), |record| record.policy = policy);
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded);
    let mut by_time: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    rig.started.into_iter().for_each(|it| _ = by_time.entry(it.at).or_default().insert(it.launch.task_name));
    by_time.into_values().collect()
}

/// Each of the ASPIDE report's examples, with its cluster and its table for each policy.
fn examples() -> Vec<(Workflow, Vec<NodeSpec>, BTreeMap<String, Table>)> {
    let file = |name: &str| {
        std::fs::read_to_string(format!("{}/tests/data/stages/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let expected: BTreeMap<String, BTreeMap<String, Table>> =
        serde_json::from_str(&file("expected.json")).unwrap();
    assert_eq!(expected.values().flatten().count(), 9);
    let example = |(name, tables)| {
        let nodes = read_cluster(&file(&format!("{name}.cluster.json")), "cluster").unwrap();
        (read(&file(&format!("{name}.yaml"))), nodes, tables)
    };
    expected.into_iter().map(example).collect()
}

#[test]
fn plans_and_live_runs_give_the_nine_tables_of_the_report() {
    for (workflow, nodes, tables) in examples() {
        for (policy, table) in tables {
            assert_eq!(
                planned(&workflow, policy.parse().unwrap(), &nodes),
                table,
                "{} {policy}",
                workflow.name
            );
            assert_eq!(live(&workflow, policy.parse().unwrap(), &nodes), table, "{} {policy}", workflow.name);
        }
    }
}

#[test]
fn with_256_gib_every_policy_gives_the_full_parallel_stages() {
    for (workflow, _, tables) in examples() {
        for policy in [Policy::FullParallel, Policy::Idm, Policy::CIdm] {
            assert_eq!(planned(&workflow, policy, &[node("n1", 256 << 10, 64)]), tables["full-parallel"]);
        }
    }
}

#[test]
fn live_runs_over_several_nodes_follow_the_plan() {
    let nodes = [node("a", 15 << 10, 4), node("b", 11 << 10, 4)];
    for (workflow, _, tables) in examples() {
        for policy in [Policy::FullParallel, Policy::Idm, Policy::CIdm] {
            assert_eq!(live(&workflow, policy, &nodes), planned(&workflow, policy, &nodes));
        }
        assert!(planned(&workflow, Policy::Idm, &nodes).len() < tables["idm"].len());
    }
}

#[test]
fn a_stage_waits_for_the_last_task_of_the_one_before() {
    let mut rig = Rig::new([node("a", 100, 4), node("b", 100, 4)]);
    rig.submit_with(tasks(&many("t", 3, "memory: 80MiB")), |record| record.policy = Policy::Idm);
    rig.succeed("t0");
    assert_eq!(rig.running(), ["t1"]);
    rig.succeed("t1");
    assert_eq!(rig.last("t2").launch.group.stage, Some(2));
}

#[test]
fn a_task_killed_under_a_shared_cap_runs_again_under_its_own() {
    let mut rig = Rig::new([node("a", 100, 4)]);
    let run = rig.submit_with(tasks(&many("t", 2, "memory: 80MiB")), |it| it.policy = Policy::FullParallel);
    assert_eq!(rig.last("t1").launch.group.cap, Some(Bytes::mib(100)));
    rig.end("t1", Outcome::OutOfMemory);
    rig.run_out();
    assert_eq!((rig.last("t1").launch.cap, rig.state(run)), (Cap::Fixed, RunState::Succeeded));
}

#[test]
fn a_stage_that_is_planned_anew_after_a_restart_does_not_join_the_claim_of_a_running_one() {
    let mut rig = Rig::new([node("a", 1000, 8), node("b", 1000, 8)]);
    let lines = "slow: { memory: 100MiB, nodes: [a] }
        quick: { memory: 300MiB, nodes: [b] }
        next: { memory: 100MiB, nodes: [a], after: [quick] }
        other: { memory: 200MiB, nodes: [b], after: [quick] }";
    rig.submit_with(tasks(lines), |record| {
        (record.policy, record.bounds.memory_bytes) = (Policy::FullParallel, Some(Bytes::mib(400)));
    });
    rig.succeed("quick");
    rig.restart();
    let caps = ["slow", "next"].map(|task| rig.last(task).launch.group.cap.unwrap());
    assert_eq!(caps, [Bytes::mib(100), Bytes::mib(200)]);
    assert_eq!(rig.scheduler.view().nodes()[0].reserved_bytes, Bytes::mib(300));
}

#[test]
fn full_parallel_puts_no_task_on_a_node_too_small_for_it_alone() {
    let mut rig = Rig::new([node("large", 100, 4), node("small", 50, 4)]);
    rig.submit_with(tasks(&many("t", 4, "memory: 80MiB")), |record| record.policy = Policy::FullParallel);
    assert_eq!(rig.agents[&"large".into()].running.len(), 4);
}

#[test]
fn under_full_parallel_a_task_that_max_parallel_kept_out_of_its_stage_still_runs() {
    let split = "split: { input: big, output: '{{ item }}', parts: 2 }";
    let workflow = tasks(&format!("a: {{ foreach: [x, y], {split}, max_parallel: 1, memory: 8MiB }}"));
    let planned = plan(&workflow, Policy::FullParallel, &[node("n", 1024, 8)]).unwrap();
    assert_eq!(planned.tasks.len(), 6);
}
