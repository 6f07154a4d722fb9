//! Which devices a task is told to use. No GPU is needed.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        tasks_get_different_gpus_of_their_agent_and_others_see_none,
        a_local_run_shares_out_the_gpus_of_its_caller,
        amd_gpus_are_given_by_the_variable_that_the_others_count_within,
    ],
}

/// `a` and `b` run at once, and `both` after them.
const WORKFLOW: &str = r#"
defaults: { memory: 32MiB, resources: { gpu: 1 } }
tasks:
  a: { run: 'echo "$CUDA_VISIBLE_DEVICES" >a; helper await b' }
  b: { run: 'echo "$CUDA_VISIBLE_DEVICES" >b; helper await a' }
  both: { run: 'echo "$CUDA_VISIBLE_DEVICES" >both', after: [a, b], resources: { gpu: 2 } }
  none: { run: 'echo "$CUDA_VISIBLE_DEVICES" >none', resources: { gpu: 0 } }"#;

#[track_caller]
fn assert_shares_out(machine: &Machine, ids: [&str; 2]) {
    assert_state(&machine.run(WORKFLOW, &[]), "succeeded");
    let mut seen = ["a", "b"].map(|task| machine.read(task).trim().to_owned());
    seen.sort();
    assert_eq!(seen, ids);
    assert_eq!(machine.read("both").trim(), ids.join(","));
}

fn tasks_get_different_gpus_of_their_agent_and_others_see_none(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine.set("CUDA_VISIBLE_DEVICES", "7"), 0, &[]);
    cluster.add_agent(&["--resource", "gpu=2,5"]);
    assert_shares_out(machine, ["2", "5"]);
    assert_eq!(machine.read("none"), "\n");
}

fn a_local_run_shares_out_the_gpus_of_its_caller(machine: &mut Machine) {
    assert_shares_out(machine.set("CUDA_VISIBLE_DEVICES", "3,GPU-ab"), ["3", "GPU-ab"]);
    assert_eq!(machine.read("none"), "3,GPU-ab\n");
}

fn amd_gpus_are_given_by_the_variable_that_the_others_count_within(machine: &mut Machine) {
    machine.set("ROCR_VISIBLE_DEVICES", "4,5,6").set("HIP_VISIBLE_DEVICES", "0,2");
    let all = "$ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES ${CUDA_VISIBLE_DEVICES-}";
    let workflow = WORKFLOW.replace("$CUDA_VISIBLE_DEVICES", all);
    assert_state(&machine.run(&workflow, &[]), "succeeded");
    let mut seen = ["a", "b", "both"].map(|task| machine.read(task));
    seen.sort();
    assert_eq!(seen, ["4 0 0\n", "4,6 0,1 0,1\n", "6 0 0\n"]);
}
