//! Placing tasks whose inputs have to travel. Plans drive the same placer as live runs, so most of these ask for one.

use std::sync::Arc;

use highwater_common::api::{NodeSpec, Plan};
use highwater_common::units::Bytes;
use highwater_scheduler::dry_run::{DryRun, plan};

use crate::rig::*;

/// Plans for nodes of one cpu that share no folder, and whose links carry 10 MiB a second. `files` has sizes in MiB.
fn plan_apart(nodes: usize, lines: &str, files: &[(&str, u64)]) -> Plan {
    let spec = |number| NodeSpec {
        bandwidth_bytes_per_s: Some(Bytes::mib(10)),
        ..node(&format!("n{number}"), 1024, 1)
    };
    let nodes: Vec<NodeSpec> = (0..nodes).map(spec).collect();
    let sizes = files.iter().map(|(path, mebibytes)| (path.to_string(), Bytes::mib(*mebibytes))).collect();
    let workflow = Arc::new(tasks(&lines.replace("{ ", "{ memory: 64MiB, ")));
    let plan =
        plan(DryRun { travelling_files: Some(sizes), ..DryRun::new(workflow.clone(), &nodes) }).unwrap();
    assert_eq!(plan.tasks.len(), workflow.tasks.len());
    plan
}

fn one_writer_and_readers(readers: usize, duration: &str) -> String {
    format!(
        "make: {{ duration: 1s, outputs: [ref] }}\n{}",
        many("read", readers, &format!("duration: {duration}, inputs: [ref]"))
    )
}

#[test]
fn each_chain_stays_beside_its_files() {
    let chain = |name: &str, seconds: u32| {
        format!(
            "{name}0: {{ duration: {seconds}s, outputs: [{name}.0] }}
             {name}1: {{ duration: 3s, inputs: [{name}.0], outputs: [{name}.1] }}
             {name}2: {{ duration: 2s, inputs: [{name}.1] }}\n"
        )
    };
    let lines: String =
        ["a", "b", "c", "d", "e"].into_iter().zip(1..).map(|(name, at)| chain(name, at)).collect();
    let paths = ["a.0", "a.1", "b.0", "b.1", "c.0", "c.1", "d.0", "d.1", "e.0", "e.1"];
    let plan = plan_apart(3, &lines, &paths.map(|path| (path, 500)));
    assert_eq!(plan.moved_bytes, Some(Bytes::ZERO));
    assert!(plan.makespan_s <= 16.0, "{plan:#?}");
}

#[test]
fn a_file_moves_once_to_each_node_if_that_saves_time() {
    let plan = plan_apart(3, &one_writer_and_readers(9, "100s"), &[("ref", 100)]);
    assert_eq!(plan.moved_bytes, Some(Bytes::mib(200)));
    assert_eq!(plan.makespan_s, 311.0);
}

#[test]
fn brief_tasks_wait_for_the_node_that_has_their_large_input() {
    let plan = plan_apart(3, &one_writer_and_readers(9, "1s"), &[("ref", 1000)]);
    assert_eq!((plan.moved_bytes, plan.makespan_s), (Some(Bytes::ZERO), 10.0));
}

#[test]
fn a_long_queue_of_brief_tasks_is_worth_a_long_transfer() {
    let plan = plan_apart(2, &one_writer_and_readers(400, "1s"), &[("ref", 1000)]);
    assert_eq!(plan.moved_bytes, Some(Bytes::mib(1000)));
    assert!(plan.makespan_s < 255.0, "{}", plan.makespan_s);
}

#[test]
fn a_node_fetches_for_the_next_task_while_one_runs() {
    let lines: String = (0..6).map(|at| format!("t{at}: {{ duration: 10s, inputs: [in{at}] }}\n")).collect();
    let plan = plan_apart(1, &lines, &["in0", "in1", "in2", "in3", "in4", "in5"].map(|path| (path, 50)));
    assert_eq!((plan.moved_bytes, plan.makespan_s), (Some(Bytes::mib(300)), 65.0));
}

#[test]
fn a_task_that_is_fetching_holds_no_room() {
    let plan =
        plan_apart(1, "first: { duration: 50s, inputs: [in] }\nother: { duration: 20s }", &[("in", 300)]);
    assert_eq!((plan.tasks["other"].start_s, plan.tasks["first"].start_s), (0.0, 30.0));
}

#[test]
fn a_task_goes_to_its_larger_input() {
    let lines = "small: { duration: 1s, outputs: [s] }
        large: { duration: 1s, outputs: [l] }
        both: { duration: 1s, inputs: [s, l] }";
    let plan = plan_apart(3, lines, &[("s", 10), ("l", 900)]);
    assert_eq!(
        (&plan.tasks["both"].node, plan.moved_bytes),
        (&plan.tasks["large"].node, Some(Bytes::mib(10)))
    );
}

#[test]
fn a_large_cluster_is_used_whole() {
    let plan = plan_apart(100, &one_writer_and_readers(300, "100s"), &[("ref", 10)]);
    assert!(plan.makespan_s < 310.0, "{}", plan.makespan_s);
}
