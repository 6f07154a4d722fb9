//! The jobs of Nextflow and Cromwell, as `engines.sh` writes and submits them.

use std::process::Child;

use serde_json::{Value, json};

use super::{install, last_run, shell};
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_engines_job_that_is_restarted_finds_a_clean_folder_and_leaves_no_marker_meanwhile,
        a_job_that_fails_for_good_gets_its_marker,
        the_elements_of_a_nextflow_array_run_their_own_tasks,
        an_engines_run_ends_with_the_engine_and_says_what_it_used,
        a_killed_engines_jobs_end,
        markers_are_written_after_the_keeper_has_been_killed,
        the_keeper_starts_a_killed_local_server_again,
    ],
}

const SHARDS: &str = "runs/cohort/0b8f2a1c-3d4e-4f50-8a6b-7c8d9e0f1a2b/call-align";

fn prepare(machine: &mut Machine) {
    install(machine);
    machine.write("engines.sh", include_str!("engines.sh"));
    machine.write("reads.txt", "ACGT\n");
}

fn submit(machine: &Machine, script: &str) -> String {
    shell(machine, &format!(". ./engines.sh; {script}"))
}

/// Runs the script in a process that looks like Nextflow's JVM.
fn start_nextflow(machine: &Machine, script: &str) -> Child {
    machine.write("engine.sh", format!("set -e; . ./engines.sh; {script}"));
    let command = "exec -a java bash engine.sh -jar nextflow.jar run -profile test lab/calling";
    machine.program("bash", &["-c", command]).spawn().unwrap()
}

fn has_run_out_of_memory(machine: &Machine, run: &Value) -> bool {
    let run = machine.json(&["status", text(&run["id"])]);
    tasks(&run).any(|(_, task)| outcomes(task).contains(&"out_of_memory"))
}

fn an_engines_job_that_is_restarted_finds_a_clean_folder_and_leaves_no_marker_meanwhile(
    machine: &mut Machine,
) {
    // The watchdog kills a task that outgrows a full node, where a cgroup would pause it.
    machine.set("HIGHWATER_ENFORCEMENT", "watchdog");
    prepare(machine);
    // The neighbour leaves nothing to borrow for as long as it runs.
    machine.start("tasks: { full: { run: helper mark full await go, memory: 920MiB } }");
    machine.await_file("full");
    let work = "mkdir out; cat reads.txt >>list; helper touch 150 sleep 0.3";
    submit(machine, &format!("submit_nextflow_task 01 'QC:COUNT (s 1)' '{work}'"));
    let nextflow = last_run(machine);
    submit(machine, &format!("submit_cromwell_shard 4 'mv ../inputs/7/reads.txt .; {work}'"));
    let cromwell = last_run(machine);
    eventually("both have run out", || {
        [&nextflow, &cromwell].iter().all(|run| has_run_out_of_memory(machine, run))
    });
    let (task, shard) = ("work/ab/01", format!("{SHARDS}/shard-4"));
    assert_eq!(shell(machine, "squeue --noheader -o '%i %t' -t all -u $(id -un)"), "1 R\n2 R\n");
    assert!(!machine.has(&format!("{task}/.exitcode")) && !machine.has(&format!("{shard}/execution/rc")));

    machine.write("go", "");
    for (folder, marker, code) in
        [(task.into(), ".exitcode", "0"), (format!("{shard}/execution"), "rc", "0\n")]
    {
        machine.await_file(&format!("{folder}/{marker}"));
        assert_eq!([marker, "list"].map(|name| machine.read(&format!("{folder}/{name}"))), [code, "ACGT\n"]);
    }
    eventually("the script's copy has gone", || !machine.has(&format!("{shard}/highwater")));
    let names = |run: &Value| tasks(run).map(|(name, _)| name.clone()).collect::<Vec<_>>();
    assert_eq!([names(&nextflow), names(&cromwell)], [["QC:COUNT[1:s 1]"], ["align[2:shard 4]"]]);
    assert!(text(&cromwell["tasks"]["align[2:shard 4]"]["kind"]).ends_with("cohort/align"));
    let history = machine.highwater(&["history", "export"]).stdout;
    assert!(history.contains("\ncohort/align,5,") && history.contains("/QC:COUNT,5,"), "{history}");
}

fn a_job_that_fails_for_good_gets_its_marker(machine: &mut Machine) {
    prepare(machine);
    machine.set("HIGHWATER_NODE_MEMORY", "100MiB");
    submit(
        machine,
        "submit_nextflow_task 01 A 'exit 7'; submit_nextflow_task 02 B 'helper touch 200 sleep 5'
        submit_nextflow_task 03 C 'sleep 900'; scancel 3
        submit_cromwell_shard 0 'exit 7' true; submit_cromwell_shard 1 'helper touch 200 sleep 5'",
    );
    let markers = ["01", "02", "03"].map(|task| format!("work/ab/{task}/.exitcode"));
    let markers =
        markers.into_iter().chain([0, 1].map(|shard| format!("{SHARDS}/shard-{shard}/execution/rc")));
    let codes = markers.map(|marker| {
        machine.await_file(&marker);
        machine.read(&marker)
    });
    assert_eq!(codes.collect::<Vec<_>>(), ["7", "137", "143", "7\n", "137\n"]);
    assert!(machine.read("work/ab/02/.command.log").contains("RAN OUT OF MEMORY"));
}

fn the_elements_of_a_nextflow_array_run_their_own_tasks(machine: &mut Machine) {
    prepare(machine);
    submit(
        machine,
        "write_nextflow_task 'a b' 'COUNT (1)' 'echo one'; write_nextflow_task c 'COUNT (2)' 'echo two; exit 2'
        submit_nextflow_array 'a b' c; await 'work/ab/a b/.exitcode'; await work/ab/c/.exitcode",
    );
    let files = ["a b/.command.out", "a b/.exitcode", "c/.command.out", "c/.exitcode"];
    assert_eq!(files.map(|name| machine.read(&format!("work/ab/{name}"))), ["one\n", "0", "two\n", "2"]);
}

fn an_engines_run_ends_with_the_engine_and_says_what_it_used(machine: &mut Machine) {
    prepare(machine);
    let script =
        "for n in 1 2; do submit_nextflow_task $n \"COUNT ($n)\" true; await work/ab/$n/.exitcode; done";
    let printed = Printed::from(start_nextflow(machine, script).wait_with_output().unwrap());
    assert_eq!(printed.stdout, "Submitted batch job 1\nSubmitted batch job 2\n");
    assert!(printed.stderr.to_lowercase().contains("requested"), "{printed:?}");
    let run = last_run(machine);
    assert_eq!(
        [&run["name"], &run["state"], &run["counts"]["total"]],
        [&json!("lab/calling"), &json!("succeeded"), &json!(2)]
    );
    assert!(tasks(&run).all(|(_, task)| text(&task["kind"]).ends_with("lab/calling/COUNT")), "{run:#}");
}

fn a_killed_engines_jobs_end(machine: &mut Machine) {
    prepare(machine);
    let script = "submit_nextflow_task 01 A 'echo $$ >../../../pid; sleep 900'; await never";
    let mut engine = start_nextflow(machine, script);
    let job = machine.await_pid("pid");
    engine.kill().unwrap();
    engine.wait().unwrap();
    eventually("the job has ended", || !is_alive(job));
    assert_state(&machine.await_run("last"), "cancelled");
}

fn markers_are_written_after_the_keeper_has_been_killed(machine: &mut Machine) {
    prepare(machine);
    submit(machine, "submit_nextflow_task 01 A 'helper await ../../../go'");
    let run = last_run(machine);
    let is_keeper = |pid: &u32| {
        let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.ends_with(&format!("\0keep\0{}\0", text(&run["id"])))
    };
    let mut pids =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let keeper = pids.find(is_keeper).unwrap();
    signal(keeper, nix::sys::signal::Signal::SIGKILL);
    eventually("the keeper has gone", || !is_alive(keeper));
    shell(machine, "squeue");
    machine.write("go", "");
    machine.await_file("work/ab/01/.exitcode");
}

fn the_keeper_starts_a_killed_local_server_again(machine: &mut Machine) {
    prepare(machine);
    submit(machine, "submit_nextflow_task 01 A 'helper mark ../../../begun await ../../../go'");
    machine.await_file("begun");
    signal(machine.server().unwrap(), nix::sys::signal::Signal::SIGKILL);
    machine.write("go", "");
    machine.await_file("work/ab/01/.exitcode");
    assert_eq!(machine.read("work/ab/01/.exitcode"), "0");
}
