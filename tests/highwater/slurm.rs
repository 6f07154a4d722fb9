//! What can be seen of Slurm's allocations without Slurm. `tests/system/slurm/run` has the rest.

use std::time::{Duration, SystemTime};

use highwater_common::units::Time;
use nix::sys::signal::Signal;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_agent_takes_its_size_and_end_from_its_job,
        a_task_that_gets_the_end_of_its_job_before_the_launcher_does_is_lost_whatever_its_status,
        settings_that_cannot_work_are_refused_at_the_start,
    ],
}

fn an_agent_takes_its_size_and_end_from_its_job(machine: &mut Machine) {
    let end = SystemTime::now() + Duration::from_secs(3600);
    let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    machine.set("SLURM_JOB_ID", "42").set("SLURM_CPUS_ON_NODE", "3").set("SLURM_MEM_PER_CPU", "100");
    machine.set("SLURM_JOB_GPUS", "4,5").set("SLURM_JOB_END_TIME", seconds.to_string());
    machine.unset("HIGHWATER_NODE_MEMORY").unset("HIGHWATER_NODE_CPUS");
    let (mut cluster, _) = Cluster::start(machine, 0, &[]);
    cluster.add_agent(&["--slurm"]);
    let node = cluster.node("n1");
    assert_eq!((mebibytes(&node["memory_bytes"]), node["cpus"].as_f64()), (300.0 - 128.0, Some(3.0)));
    assert_eq!(node["resources"]["gpu"], 2);
    let (told, end) = (time(&node["ends_at"]), Time::from(end));
    assert!((told - end).max(end - told) < Duration::from_secs(60), "{told} is not {end}");
}

fn a_task_that_gets_the_end_of_its_job_before_the_launcher_does_is_lost_whatever_its_status(
    machine: &mut Machine,
) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    let script = r#"[ ! -e task ] || exit 0; trap "exit 0" TERM; echo $PPID >launcher; echo $$ >task; helper await never & wait"#;
    machine.write("flow.yaml", format!("tasks: {{ cut: {{ run: '{script}' }} }}"));
    let id = machine.json(&["submit", "flow.yaml"])["id"].clone();
    let (task, launcher) = (machine.await_pid("task"), machine.await_pid("launcher"));
    signal(launcher, Signal::SIGCONT);
    signal(task, Signal::SIGTERM);
    eventually("the task has exited", || !is_alive(task));
    signal(launcher, Signal::SIGTERM);
    assert_eq!(outcomes(&machine.await_run(text(&id))["tasks"]["cut"]), ["lost", "succeeded"]);
}

fn settings_that_cannot_work_are_refused_at_the_start(machine: &mut Machine) {
    let own_programs = machine.path("bin");
    machine.set("PATH", own_programs);
    let sized = ["--slurm-max-cpus", "4", "--slurm-max-memory"];
    for (flags, words) in [
        (vec![], "--slurm needs --slurm-max-memory and --slurm-max-cpus"),
        ([&sized[..], &["100MiB"]].concat(), "must be at least 256 MiB"),
        ([&sized[..], &["8G", "--slurm-max-time", "30s"]].concat(), "--slurm-max-time must be at least 2m"),
        ([&sized[..], &["8G", "--slurm-arg", "--wait"]].concat(), "--wait is for the coordinator to decide"),
        ([&sized[..], &["8G", "--slurm-url", "head:7420"]].concat(), "is not a coordinator's URL"),
        ([&sized[..], &["8G"]].concat(), "--slurm needs sbatch, which is not on the PATH"),
    ] {
        machine.highwater(&[&["coordinator", "--check", "--slurm"], &flags[..]].concat()).refused(2, words);
    }
}
