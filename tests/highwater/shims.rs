//! Users' own scripts under the Slurm shims. `tests/system/slurm/run --shims` compares more with a real Slurm.

pub mod engines;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        the_shims_replace_only_their_own_files,
        a_script_runs_as_it_was_submitted_with_its_arguments_variables_and_files,
        arrays_and_dependencies_make_one_run,
        a_job_waits_for_jobs_of_other_runs,
        ids_are_unique_and_stay_known_after_their_run,
        what_would_change_the_result_is_refused_by_name,
        a_refused_step_fails_its_job_also_under_a_login_shell,
        a_script_that_appends_keeps_its_request,
        a_job_submits_further_jobs_to_its_own_run,
        a_wrapped_command_has_one_run_which_fails_with_its_jobs_or_ends_with_it,
        jobs_on_a_cluster_outlast_a_restart_of_the_coordinator,
        the_allocation_driver_does_not_take_the_shims_for_slurm,
    ],
}

fn install(machine: &mut Machine) {
    machine.highwater(&["shims", "slurm", "bin"]).succeeded();
    machine.set("XDG_STATE_HOME", machine.path("home"));
}

/// Runs shell text in which every command must succeed, and returns its stdout.
#[track_caller]
fn shell(machine: &Machine, script: &str) -> String {
    let printed = machine.shell(&format!("set -e; {script}"));
    printed.succeeded();
    printed.stdout
}

fn last_run(machine: &Machine) -> Value {
    machine.json(&["status", "last"])
}

fn await_empty_queue(machine: &Machine) {
    eventually("the queue is empty", || shell(machine, "squeue -h").is_empty());
}

fn count_runs(machine: &Machine) -> usize {
    machine.json(&["status"])["runs"].as_array().unwrap().len()
}

fn the_shims_replace_only_their_own_files(machine: &mut Machine) {
    machine.write("taken/sacct", "#!/bin/sh\n");
    machine.highwater(&["shims", "slurm", "taken"]).refused(2, "sacct exists, and is not one of Highwater's");
    assert!(!machine.has("taken/sbatch"));
    let script = r#"for _ in 1 2; do eval "$(highwater shims slurm "it's new")"; done; sbatch -W --wrap 'srun echo hi'"#;
    assert_eq!(shell(machine, script), "Submitted batch job 1\n");
    assert_eq!(machine.read("slurm-1.out"), "hi\n");
}

fn a_script_runs_as_it_was_submitted_with_its_arguments_variables_and_files(machine: &mut Machine) {
    install(machine);
    machine.set("HIGHWATER_NODE_NAME", "here");
    let script = "#!/bin/sh\n#SBATCH -J 'my job' -o %x-%j.out # note\n#SBATCH -c 2 --mem=30M -e err -i in\n\
                  echo \"$1|$2|$A|${B-unset}|$SLURM_CPUS_PER_TASK|$SLURM_MEM_PER_NODE|$(cat)\"; echo said >&2; exit 3\n";
    machine.write("job.sh", script);
    machine.write("long.sh", format!("#!/bin/sh\n{}echo long\n", "# padding\n".repeat(20_000)));
    machine.write("in", "input");
    let submit = "B=first sbatch -Q -o %N.out long.sh; A=1 sbatch --parsable --hold -c 3 job.sh 'a b' -x
        rm job.sh; squeue -h -j 2 -o '%t %r'; scontrol release 2";
    assert_eq!(shell(machine, submit), "2\nPD JobHeldUser\n");
    await_empty_queue(machine);
    assert_eq!(
        ["my job-2.out", "err", "here.out"].map(|name| machine.read(name)),
        ["a b|-x|1|unset|3|30|input\n", "said\n", "long\n"]
    );
    assert_eq!(
        shell(machine, "sacct -nP -j 2 -o jobid,jobname,state,exitcode"),
        "2|my job|FAILED|3:0\n2.batch|batch|FAILED|3:0\n"
    );
    let with_function = "leave() { exit 4; }; export -f leave; printf '#!/bin/bash\\nleave' | sbatch --wait";
    assert_eq!(machine.shell(with_function).code, Some(4));
}

fn arrays_and_dependencies_make_one_run(machine: &mut Machine) {
    install(machine);
    let submit = r#"
        array=$(sbatch --parsable -a 1-7:3%1 -J part --wrap 'i=$SLURM_ARRAY_TASK_ID; helper await go; echo $i >>order; [ $i != 4 ]')
        mkdir elsewhere; cd elsewhere
        sbatch -Q -d afterok:$array --wrap 'touch all-good'
        sbatch -Q -d afternotok:$array --wrap 'cp ../order one-bad'
        sbatch -Q -d aftercorr:$array -a 1,4 --wrap 'touch pair-$SLURM_ARRAY_TASK_ID'
        sbatch -Q -d singleton -J part --wrap 'cp ../order last'"#;
    shell(machine, submit);
    let listing = || shell(machine, "squeue -h -j 1 -o '%i %t %r'");
    eventually("one element runs", || listing() == "1_[4,7%1] PD JobArrayTaskLimit\n1_1 R None\n");
    machine.write("go", "");
    await_empty_queue(machine);
    assert_eq!(
        shell(machine, "cd elsewhere; rm slurm-*; ls; cat one-bad last"),
        "last\none-bad\npair-1\n1\n4\n7\n1\n4\n7\n"
    );
    assert_eq!(shell(machine, "sacct -nPX -j 4,1_4 -o jobid,state"), "1_4|FAILED\n4|CANCELLED\n");
    assert_eq!(count_runs(machine), 1);
}

fn a_job_waits_for_jobs_of_other_runs(machine: &mut Machine) {
    install(machine);
    let submit = "for name in a b; do mkdir $name; (cd $name; sbatch -Q --wrap \"helper await ../go-$name; echo $name >out\"); done
        sbatch -Q -d afterok:1:2 --wrap 'cat a/out b/out >both'; sbatch -Q -d afterok:3 --wrap 'cp both copy'
        sbatch -Q -d afterok:3 --wrap 'touch cancelled'; scancel 5; touch go-a";
    shell(machine, submit);
    eventually("the first has ended", || shell(machine, "squeue -h -o '%i %t'") == "3 PD\n4 PD\n2 R\n");
    machine.write("go-b", "");
    await_empty_queue(machine);
    assert_eq!(machine.read("copy"), "a\nb\n");
    assert!(!machine.has("cancelled"));
}

fn ids_are_unique_and_stay_known_after_their_run(machine: &mut Machine) {
    install(machine);
    let ids = shell(machine, "for _ in $(seq 12); do sbatch --parsable --wrap true & done | sort -n | xargs");
    assert_eq!(ids, "1 2 3 4 5 6 7 8 9 10 11 12\n");
    let run = machine.await_run("last");
    assert_eq!((&run["counts"]["succeeded"], count_runs(machine)), (&json!(12), 1));
    assert_eq!(
        shell(machine, "sbatch --parsable -W -d afterok:12 --wrap true; sacct -nPX -j 3 -o state"),
        "13\nCOMPLETED\n"
    );
    assert_eq!(count_runs(machine), 2);
}

fn what_would_change_the_result_is_refused_by_name(machine: &mut Machine) {
    install(machine);
    for (command, message) in [
        ("sbatch -N 2 --wrap true", "--nodes=2 is not supported"),
        ("printf '#!/bin/sh\\n#SBATCH --container=x\\n' | sbatch", "--container is not supported"),
        ("sbatch -d afterok:77 --wrap true", "Job dependency problem"),
        ("sbatch --gres gpu:1 --wrap true", "gpu"),
        ("scancel -s USR1 1", "--signal=USR1 is not supported"),
        ("srun true", "srun outside a job is not supported"),
        (
            "sbatch -W -p long -A lab --mail-type END -n 2 -o /dev/null -e err --wrap 'srun true' || cat err >&2; false",
            "--ntasks=2",
        ),
    ] {
        machine.shell(command).refused(1, message);
    }
    assert_eq!(shell(machine, "squeue -h"), "");
}

fn a_job_submits_further_jobs_to_its_own_run(machine: &mut Machine) {
    install(machine);
    machine.unset("HIGHWATER_STATE_DIR");
    let script = "#!/bin/sh\necho $1 >>$HOME/rounds; touch $TMPDIR/file || exit\nmkdir next; cd next
        [ $1 = 3 ] || sbatch --export=NONE -d afterok:$SLURM_JOB_ID $0 $(($1 + 1))\n";
    machine.write("again.sh", script);
    shell(machine, "HOME=$PWD sbatch again.sh 1");
    eventually("the last has run", || machine.has("next/next/next"));
    await_empty_queue(machine);
    assert_eq!(machine.read("rounds"), "1\n2\n3\n");
    assert_eq!((&last_run(machine)["counts"]["succeeded"], count_runs(machine)), (&json!(3), 1));
}

fn a_wrapped_command_has_one_run_which_fails_with_its_jobs_or_ends_with_it(machine: &mut Machine) {
    let wrap =
        |script: &str| machine.command(&["shims", "run", "--name", "study", "--", "bash", "-c", script]);
    let printed = Printed::from(
        wrap("sbatch --mem 50 --wrap 'sleep 0.2; touch done'; cd /; sbatch -o none --wrap false")
            .output()
            .unwrap(),
    );
    assert!(printed.code == Some(1) && printed.stderr.to_lowercase().contains("requested"), "{printed:?}");
    let run = last_run(machine);
    assert_eq!(
        (&run["name"], &run["counts"]["total"], machine.has("done")),
        (&json!("study"), &json!(2), true)
    );

    let mut wrapper = wrap("sbatch --wrap 'echo $$ >pid; sleep 900'; exec sleep 900").spawn().unwrap();
    let job = machine.await_pid("pid");
    signal(wrapper.id(), Signal::SIGTERM);
    wrapper.wait().unwrap();
    assert!(!is_alive(job));
    assert_state(&last_run(machine), "cancelled");
}

fn jobs_on_a_cluster_outlast_a_restart_of_the_coordinator(machine: &mut Machine) {
    install(machine);
    let (mut cluster, machine) = Cluster::start(machine, 1, &["--tls"]);
    shell(machine, "sbatch --wrap 'helper mark begun await go; sbatch --wrap \"echo inner\"'");
    machine.await_file("begun");
    cluster.coordinator.stop(Signal::SIGKILL);
    let later = machine
        .program("sbatch", &["--wait", "-d", "afterok:1", "--wrap", "echo $SLURMD_NODENAME"])
        .spawn()
        .unwrap();
    machine.await_file(&format!(
        "home/highwater/shims/{}/jobs/2",
        cluster.coordinator.url["https://".len()..].replace(':', "-")
    ));
    cluster.coordinator.start_again();
    machine.write("go", "");
    Printed::from(later.wait_with_output().unwrap()).succeeded();
    await_empty_queue(machine);
    assert_eq!([machine.read("slurm-2.out"), machine.read("slurm-3.out")], ["n1\n", "inner\n"]);
}

fn the_allocation_driver_does_not_take_the_shims_for_slurm(machine: &mut Machine) {
    install(machine);
    machine.set("PATH", machine.path("bin"));
    let limits = ["--slurm-max-cpus", "1", "--slurm-max-memory", "1GiB", "--slurm-max-time", "1h"];
    let command = [&["coordinator", "--state-dir", "c", "--tls", "--slurm"][..], &limits].concat();
    machine.highwater(&command).refused(2, "--slurm needs sbatch");
}

fn a_refused_step_fails_its_job_also_under_a_login_shell(machine: &mut Machine) {
    install(machine);
    machine.write(
        "job",
        "#!/bin/bash -l\nPATH=/nowhere\nsrun -n1 /bin/echo one\nsrun -n2 true\necho finished\n",
    );
    assert_eq!(machine.shell("sbatch -W -o out job").code, Some(1));
    let output = machine.read("out");
    assert!(
        output.contains("one\n") && output.contains("--ntasks=2") && !output.contains("finished"),
        "{output}"
    );
}

fn a_script_that_appends_keeps_its_request(machine: &mut Machine) {
    install(machine);
    let reserved = |command: &str| {
        shell(machine, &format!("highwater shims run -- sbatch -J same --mem 64M --wrap '{command}'"));
        tasks(&last_run(machine)).next().unwrap().1["attempts"][0]["reserved_bytes"].as_u64().unwrap()
    };
    let sizes = ["echo > rows", "echo > rows", "echo >> rows"].map(reserved);
    assert!(sizes[1] < 64 << 20 && sizes[2] == 64 << 20, "{sizes:?}");
}
