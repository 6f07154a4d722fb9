//! Open runs with real processes: a job's files and variables, its memory, and what its run says at the end.

mod client;
pub mod lifetime;
pub mod routes;

use serde_json::json;

use self::client::{OpenRun, job, mib};
use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_shell_script_can_be_the_engine,
        a_job_has_its_own_streams_and_variables_and_its_text_stays_as_it_is,
        a_programs_own_memory_error_is_found_in_the_file_of_its_stderr,
        the_second_run_reserves_what_the_first_has_used_and_says_what_that_saved,
    ],
    [EachEnforcement] => [a_job_that_asks_for_too_little_is_restarted_without_what_it_had_written],
    [Program("javac")] => [a_jvm_with_its_heap_from_its_request_succeeds_whether_that_is_too_small_or_too_large],
    [Root] => [a_jobs_files_are_opened_and_removed_only_as_its_user],
}

fn a_shell_script_can_be_the_engine(machine: &mut Machine) {
    let script = "set -e; run=$(highwater jobs open words)
        highwater jobs add $run --name make --stdout words -- printf 'b\\na\\n'
        highwater jobs add $run --after make --input words --stdin words --stdout sorted --request 1GiB -- sort
        highwater jobs wait $run >/dev/null
        highwater jobs close $run --wait >closed";
    let printed = machine.shell(script);
    printed.succeeded();
    assert_eq!((printed.stdout.as_str(), machine.read("sorted").as_str()), ("make\nsort[2]\n", "a\nb\n"));
    assert!(machine.read("closed").contains("Memory of 2 jobs"));
    assert_eq!(machine.json(&["status", "last"])["tasks"]["sort[2]"]["kind"], "words/sort");
    assert!(!machine.has(".highwater"));
    machine.highwater(&["retry", "last"]).refused(2, "Start that again");
    machine.highwater(&["jobs", "add", "last", "--", "true"]).refused(2, "has ended");
}

fn a_job_has_its_own_streams_and_variables_and_its_text_stays_as_it_is(machine: &mut Machine) {
    machine.set("INHERITED", "yes").write("sub/both", "from an earlier run, and longer than this one\n");
    let run = OpenRun::new(machine, &[]);
    let script = "echo $INHERITED $OWN '{{ item }}'; echo err >&2; echo out";
    let keys =
        json!({ "workdir": "sub", "stdout": "both", "stderr": "./both", "env": { "OWN": "{{ params.x }}" } });
    assert_state(&run.run("one file", script, keys), "succeeded");
    assert_eq!(machine.read("sub/both"), "yes {{ params.x }} {{ item }}\nerr\nout\n");

    let env = json!({ "PATH": "/usr/bin:/bin", "TMPDIR": "/var/tmp", "RAW": [255] });
    let keys = json!({ "stdout": "sub/both", "append": true, "clear_env": true, "env": env });
    let script = r#"echo "[$INHERITED]" $TMPDIR $HIGHWATER_TASK_NAME $(printf %s "$RAW" | od -An -tu1); echo logged >&2"#;
    run.run("a/b[c=1]", script, keys);
    assert!(machine.read("sub/both").ends_with("out\n[] /var/tmp a/b[c=1] 255\n"));
    assert_eq!(machine.highwater(&["logs", &run.id, "a/b[c=1]"]).stdout, "logged\n");

    let failed =
        run.run("fails", "echo cause >&2; exit 3", json!({ "stderr": "err", "labels": { "k": "v" } }));
    let attempt = &failed["last_attempt"];
    assert_eq!(
        json!([attempt["exit_code"], attempt["log_tail"], failed["labels"]]),
        json!([3, "cause\n", { "k": "v" }])
    );
    let unopened = run.run("unopened", "touch ran", json!({ "stdout": "absent/out" }));
    assert!(
        text(&unopened["reason"]).contains("its stdout absent/out cannot be opened") && !machine.has("ran")
    );
    run.try_add(&[job("gpu", "true", json!({ "resources": { "licence": 1 } }))])
        .refused(2, "needs 1 licence");
    run.command("wait", &[]).refused(1, "");
    assert_state(&run.close(), "failed");
}

fn a_job_that_asks_for_too_little_is_restarted_without_what_it_had_written(machine: &mut Machine) {
    let run = OpenRun::new(machine, &[]);
    // The neighbour leaves nothing to borrow for as long as it runs.
    machine.start("tasks: { full: { run: helper mark full await again, memory: 960MiB, duration: 1h } }");
    machine.await_file("full");
    let script =
        "set -e; mkdir out; echo line >>list; echo said; [ $HIGHWATER_TASK_ATTEMPT = 1 ] || touch again
        helper touch 150 sleep 0.3";
    let keys = json!({ "request_bytes": mib(20), "remove_before_restart": ["out", "list"], "stdout": "log" });
    run.add(&[job("small", script, keys)]);
    eventually("it has run out of memory, or given way", || {
        let status = machine.json(&["status", &run.id]);
        matches!(outcomes(&status["tasks"]["small"])[..], ["out_of_memory" | "gave_way", ..])
    });
    machine.write("again", "");
    assert_state(&run.wait("small"), "succeeded");
    assert_eq!([machine.read("list"), machine.read("log")], ["line\n", "said\n"]);
    assert_state(&run.close(), "succeeded");
}

fn a_programs_own_memory_error_is_found_in_the_file_of_its_stderr(machine: &mut Machine) {
    let run = OpenRun::new(machine, &[]);
    let script = "[ $HIGHWATER_TASK_ATTEMPT = 2 ] || echo JavaScript heap out of memory >&2; exit 1";
    let status =
        run.run("node", script, json!({ "stderr": "err", "append": true, "request_bytes": mib(32) }));
    assert_state(&status, "failed");
    assert_eq!(outcomes(&run.close()["tasks"]["node"]), ["out_of_memory", "failed"]);
}

fn the_second_run_reserves_what_the_first_has_used_and_says_what_that_saved(machine: &mut Machine) {
    let keys = json!({ "rule": "align", "request_bytes": mib(800) });
    let jobs = ["a", "b", "c", "d"].map(|name| job(name, "helper touch 40 sleep 0.2", keys.clone()));
    let [first, second] = [(); 2].map(|()| {
        let run = OpenRun::new(machine, &[]);
        run.add(&jobs);
        run.close()
    });
    assert_eq!(mebibytes(&last(&first["tasks"]["a"])["reserved_bytes"]), 800.0);
    assert!(tasks(&second).all(|(_, task)| mebibytes(&last(task)["reserved_bytes"]) < 100.0), "{second:#}");
    let status = machine.highwater(&["status", "last"]).stdout;
    assert!(
        status.contains("That saved") && status.contains("align: 4 jobs requested up to 800 MiB"),
        "{status}"
    );
    machine.highwater(&["report", "last", "--output", "report.html"]).succeeded();
    let report = machine.read("report.html");
    assert!(report.contains("That saved") && report.contains("align: 4 of 4 done"));
}

fn a_jvm_with_its_heap_from_its_request_succeeds_whether_that_is_too_small_or_too_large(
    machine: &mut Machine,
) {
    machine.write("Churn.java", include_str!("Churn.java"));
    machine.shell("javac -J-XX:TieredStopAtLevel=1 Churn.java").succeeded();
    let run = OpenRun::new(machine, &["--memory", "400MiB"]);
    let attempts_with = |name: &str, rule: &str, request_mib: u64, options: &str| {
        let script = format!("java -Xmx{request_mib}m {options} Churn 80 10 linger");
        let keys = json!({ "rule": rule, "request_bytes": mib(request_mib), "knows_request": true, "stderr": "err" });
        let status = run.run(name, &script, keys);
        assert_state(&status, "succeeded");
        status["attempts"].as_u64().unwrap()
    };
    assert_eq!(attempts_with("first", "small", 48, ""), 2);
    assert_eq!(attempts_with("second", "small", 48, ""), 1);
    // These options make the heap grow towards its limit, as garbage does in a longer job.
    assert_eq!(
        attempts_with(
            "vast",
            "large",
            8000,
            "-XX:+UseSerialGC -XX:MinHeapFreeRatio=90 -XX:MaxHeapFreeRatio=100"
        ),
        2
    );
    run.close();
}

fn a_jobs_files_are_opened_and_removed_only_as_its_user(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .; mkdir -m 1777 open; mkdir -m 755 closed; echo kept >closed/file").succeeded();
    cluster.add_agent(&["--run-as", "nobody"]);
    let run = OpenRun::new(machine, &["--workdir", "open"]);
    for (stream, path) in [("stdin", "../coordinator/admin.token"), ("stderr", "../closed/file")] {
        let status = run.run(stream, "cat", json!({ stream: path }));
        assert!(text(&status["reason"]).contains("Permission denied"), "{status:#}");
    }
    let swapped = run.run("swap", "ln -sf ../coordinator/admin.token err; false", json!({ "stderr": "err" }));
    assert!(!swapped.to_string().contains("hw_"), "{swapped:#}");
    let keys =
        json!({ "remove_before_restart": ["../closed/file"], "stdout": "own", "request_bytes": mib(32) });
    let status = run.run("remove", "echo JavaScript heap out of memory >&2; false", keys);
    assert!(text(&status["reason"]).contains("cannot be removed"), "{status:#}");
    assert_eq!(
        [machine.read("closed/file"), machine.shell("stat -c %U open/own").stdout],
        ["kept\n", "nobody\n"]
    );
}
