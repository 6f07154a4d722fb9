//! A success means that this attempt made every output, and nothing is lost on the way.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        an_old_output_is_neither_appended_to_nor_taken_for_a_new_one,
        a_failed_rerun_puts_the_good_result_back_and_keeps_what_it_wrote,
        a_file_that_no_task_made_is_kept_and_only_clean_all_removes_it,
        a_folder_loses_its_old_chunks_but_not_its_users_files,
        a_folder_with_only_unknown_files_was_not_made,
        files_that_were_moved_in_or_written_by_a_neighbour_outlast_retries,
        an_attempt_that_changed_its_inputs_is_not_retried,
        an_output_stays_in_place_if_it_is_updated_or_is_an_input,
        a_task_that_goes_on_from_a_checkpoint_has_its_half_written_output,
        a_checkpoint_is_dropped_when_its_half_written_output_is_gone,
        what_is_made_from_a_file_that_was_used_up_is_never_deleted,
        files_that_come_with_old_times_are_replaced_like_any_others,
        a_folder_that_ends_up_inside_itself_fails_its_task,
        an_output_on_another_file_system_is_set_aside_there,
        the_good_result_comes_back_after_a_cancel_and_after_a_lost_launcher,
        a_damaged_record_loses_nothing,
        runs_that_write_the_same_output_take_turns_and_others_do_not,
        attempts_of_two_servers_take_turns_at_an_output,
        a_retry_does_not_mix_its_results_with_those_of_a_later_run,
        any_shell_with_arrays_has_all_the_paths_and_another_is_refused,
        a_child_waits_for_an_input_that_its_parent_made_on_another_node,
    ],
}

/// How many files under `.highwater/aside` have this line.
fn set_aside(machine: &Machine, line: &str) -> usize {
    machine.shell(&format!("grep -rlxF '{line}' .highwater/aside")).stdout.lines().count()
}

#[track_caller]
fn succeed(machine: &Machine, script: &str, keys: &str) -> Value {
    let task = machine.run_task(script, keys);
    assert_state(&task, "succeeded");
    task
}

fn an_old_output_is_neither_appended_to_nor_taken_for_a_new_one(machine: &mut Machine) {
    for _ in 0..2 {
        let task = succeed(
            machine,
            "echo 1 >>a; set -C; echo 2 >b; ln -s a c; gzip -k b",
            "outputs: [a, b, c, b.gz]",
        );
        assert!(last(&task)["notices"].is_null() && !machine.has(".highwater/aside"), "{task:#}");
    }
    assert_eq!(machine.read("a"), "1\n");
    let task = machine.run_task("echo new >typo", "outputs: a");
    assert_eq!(task["reason"], "exited with status 0, but its output a is missing");
}

fn a_failed_rerun_puts_the_good_result_back_and_keeps_what_it_wrote(machine: &mut Machine) {
    let (good, keys) = ("echo good >out; mkdir dir; echo good >dir/a", "outputs: [out, dir/], retries: 2");
    succeed(machine, good, keys);
    let half = "mkdir dir; echo half $HIGHWATER_TASK_ATTEMPT | tee out >dir/a; false";
    let workflow = format!("tasks: {{ task: {{ run: '{half}', {keys} }} }}");
    assert!(text(&machine.run(&workflow, &[])["notices"][0]).contains("/failed"));
    assert_eq!([machine.read("out"), machine.read("dir/a")], ["good\n"; 2]);
    assert_eq!(["half 2", "half 3"].map(|line| set_aside(machine, line)), [0, 2]);

    assert_state(
        &machine.run(&format!("tasks: {{ task: {{ run: [no-such-program], {keys} }} }}"), &[]),
        "failed",
    );
    let resumed = machine.run(&format!("tasks: {{ task: {{ run: '{good}', {keys} }} }}"), &["--resume"]);
    assert!(resumed["tasks"]["task"]["reused_from"].is_string(), "{resumed:#}");
    machine.highwater(&["clean"]).succeeded();
    assert_eq!(set_aside(machine, "half 3"), 1, "somebody else may have written a file in a folder");
    machine.highwater(&["clean", "--all"]).succeeded();
    assert!(!machine.has(".highwater/aside") && machine.has("out"));
}

fn a_file_that_no_task_made_is_kept_and_only_clean_all_removes_it(machine: &mut Machine) {
    for line in ["by hand", "edited later"] {
        machine.write("out", format!("{line}\n"));
        let task = succeed(machine, "echo made >out", "outputs: out");
        assert!(text(&last(&task)["notices"][0]).contains("are kept in .highwater/aside/"), "{task:#}");
    }
    succeed(machine, "echo made >out", "outputs: out");
    for flags in [&["clean"][..], &["clean", "flow.yaml", "--all", "-n"]] {
        assert!(machine.highwater(flags).stdout.contains("may be the only copy"));
        assert_eq!(["by hand", "edited later", "made"].map(|line| set_aside(machine, line)), [1, 1, 0]);
    }
    machine.highwater(&["clean", "--all"]).succeeded();
    assert!(!machine.has(".highwater/aside"));
}

fn a_folder_loses_its_old_chunks_but_not_its_users_files(machine: &mut Machine) {
    let chunks = |count: u32| {
        succeed(
            machine,
            &format!("mkdir -p out/deep; for n in $(seq {count}); do echo $n >>out/deep/$n; done"),
            "outputs: out/",
        )
    };
    chunks(3);
    machine.write("out/notes", "mine");
    machine.write("out/deep/2", "corrected\n");
    chunks(2);
    assert_eq!(machine.shell("cd out; grep -r . | sort").stdout, "deep/1:1\ndeep/2:2\nnotes:mine\n");
    assert_eq!(["1", "corrected", "3"].map(|line| set_aside(machine, line)), [0, 1, 1]);
}

fn a_folder_with_only_unknown_files_was_not_made(machine: &mut Machine) {
    machine.write("out/.gitkeep", "");
    succeed(machine, "true", "outputs: out/");
    machine.write("out/old", "");
    assert!(
        text(&machine.run_task("true", "outputs: out/")["reason"])
            .contains("wrote nothing into its output out/")
    );
    succeed(machine, "true", "outputs: out/, update: true");
}

fn files_that_were_moved_in_or_written_by_a_neighbour_outlast_retries(machine: &mut Machine) {
    machine.write("inbox/a", "only copy\n");
    let workflow = r#"defaults: { memory: 32MiB }
tasks:
  file:
    run: |
      mkdir -p archive; find inbox -type f -exec mv {} archive/ \;
      helper mark begun await noted
      [ "$HIGHWATER_TASK_ATTEMPT" -gt 2 ]
    outputs: archive/
    retries: 2
  note: { run: "helper await begun; [ -e noted ] || echo neighbour >archive/note; touch noted" }"#;
    for _ in 0..2 {
        assert_state(&machine.run(workflow, &[]), "succeeded");
        assert_eq!((machine.read("archive/a"), set_aside(machine, "neighbour")), ("only copy\n".into(), 1));
    }
}

fn an_attempt_that_changed_its_inputs_is_not_retried(machine: &mut Machine) {
    for (script, keys) in [
        ("tr a b <in/a >out; rm in/a; false", "inputs: in/, outputs: out, retries: 3"),
        ("echo more >>in/a; helper touch 400", "inputs: 'in/*', memory: 32MiB, retries: 3"),
    ] {
        machine.write("in/a", "a\n");
        let task = machine.run_task(script, keys);
        assert!(
            attempts(&task).len() == 1 && text(&task["reason"]).contains("its input in/a was changed"),
            "{task:#}"
        );
    }
    // The file that the task had written is the only remaining copy of that input.
    succeed(machine, "echo new >out", "outputs: out");
    assert_eq!(set_aside(machine, "b"), 1);
    succeed(machine, "touch in/index$HIGHWATER_TASK_ATTEMPT; [ -e in/index2 ]", "inputs: in/, retries: 1");
}

fn an_output_stays_in_place_if_it_is_updated_or_is_an_input(machine: &mut Machine) {
    machine.write("data", "0\n");
    let keys = "inputs: [./data], outputs: [data, { path: log, update: true }, fresh]";
    for _ in 0..2 {
        succeed(machine, "echo 1 | tee -a data log fresh", keys);
    }
    assert_eq!(["data", "log", "fresh"].map(|name| machine.read(name)), ["0\n1\n1\n", "1\n1\n", "1\n"]);
    succeed(machine, "echo gone >/dev/null", "outputs: /dev/null");
}

fn a_task_that_goes_on_from_a_checkpoint_has_its_half_written_output(machine: &mut Machine) {
    let keys = "outputs: out, checkpoint: true";
    succeed(machine, "echo old >out", keys);
    let script = "n=$HIGHWATER_TASK_ATTEMPT; echo $n >>out; touch $HIGHWATER_TASK_CHECKPOINT/n; [ $n = 3 ]";
    assert_state(&machine.run_task(script, &format!("{keys}, retries: 1")), "failed");
    assert_eq!(machine.read("out"), "old\n");
    assert_state(&machine.json(&["retry", "last"]), "succeeded");
    assert!(machine.read("out") == "1\n2\n3\n" && !machine.has(".highwater/aside"));
}

fn a_checkpoint_is_dropped_when_its_half_written_output_is_gone(machine: &mut Machine) {
    let script =
        "c=$HIGHWATER_TASK_CHECKPOINT; [ -e $c/1 ] || echo 1 >>out; touch $c/1; [ -e go ]; echo 2 >>out";
    assert_state(&machine.run_task(script, "outputs: out, checkpoint: true"), "failed");
    machine.shell("highwater clean; touch go").succeeded();
    assert!(machine.json(&["retry", "last"])["notices"].to_string().contains("starts afresh"));
    assert_eq!(machine.read("out"), "1\n2\n");
}

fn what_is_made_from_a_file_that_was_used_up_is_never_deleted(machine: &mut Machine) {
    let workflow = r#"tasks:
  take: { run: mv raw staged, inputs: raw, outputs: staged }
  pack: { run: sort staged >packed; rm staged, inputs: staged, outputs: packed }
  ingest:
    run: find inbox -type f -exec cat {} \; -delete >>batch; [ $HIGHWATER_TASK_ATTEMPT = 2 ]
    outputs: batch
    retries: 1"#;
    for day in 1..=2 {
        machine.write("raw", format!("day {day}\n"));
        machine.write("inbox/order", format!("order {day}\n"));
        assert_state(&machine.run(workflow, &[]), "succeeded");
    }
    machine.highwater(&["clean"]).succeeded();
    assert_eq!(["day 1", "order 1", "order 2"].map(|line| set_aside(machine, line)), [1; 3]);
}

fn files_that_come_with_old_times_are_replaced_like_any_others(machine: &mut Machine) {
    let workflow = r#"tasks:
  unpack: { run: 'mkdir -p tmp; tar xf "$(echo *.tar)" -C tmp', outputs: tmp/ }
  copy: { run: 'mkdir -p staged; for f in tmp/*; do cat $f >staged/${f#tmp/}; done', inputs: tmp/, outputs: staged/ }
  publish: { run: 'mkdir -p final; mv staged/* final/', inputs: staged/, outputs: final/ }
  fetch: { run: 'cp -p "$(echo source)/a" got; grep good got', outputs: got }"#;
    for (content, names, state) in [("good", "a b", "succeeded"), ("bad", "a", "failed")] {
        let pack = format!("mkdir -p source; cd source; echo {content} | tee a b; touch -d 2020-01-01 a b");
        machine.shell(&format!("{pack}; tar cf ../in.tar {names}")).succeeded();
        assert_state(&machine.run(workflow, &[]), state);
    }
    assert_eq!(machine.shell("ls final; cat final/a got").stdout, "a\nbad\ngood\n");
}

fn a_folder_that_ends_up_inside_itself_fails_its_task(machine: &mut Machine) {
    let script = "mkdir draft; echo page >draft/index; mv draft site";
    succeed(machine, script, "outputs: site/");
    machine.write("site/.DS_Store", "");
    assert!(text(&machine.run_task(script, "outputs: site/")["reason"]).contains("inside itself, as draft"));
    assert_eq!(machine.shell("ls site").stdout, "index\n");
}

fn an_output_on_another_file_system_is_set_aside_there(machine: &mut Machine) {
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), machine.path("far")).unwrap();
    for keys in ["outputs: far/out", "outputs: far/"] {
        for _ in 0..2 {
            succeed(machine, "echo good >>far/out", keys);
        }
        assert_eq!(machine.shell("ls -A far/").stdout, "out\n");
        assert_state(&machine.run_task("echo half >far/out; false", keys), "failed");
        assert_eq!(machine.read("far/out"), "good\n");
        machine.highwater(&["clean", "--all"]).succeeded();
        assert_eq!(machine.shell("ls -A far/; rm far/out").stdout, "out\n");
    }
}

fn the_good_result_comes_back_after_a_cancel_and_after_a_lost_launcher(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    succeed(machine, "echo good >out", "outputs: out");
    for is_cancelled in [true, false] {
        let id = machine.start("tasks: { t: { run: echo half >>out; helper mark began await never, outputs: out, rerun: false } }");
        machine.await_file("began");
        if is_cancelled {
            _ = machine.json(&["cancel", &id])
        } else {
            cluster.kill_launcher("n1")
        }
        machine.await_run(&id);
        assert_eq!(machine.shell("cat out; rm began").stdout, "good\n");
    }
}

fn a_damaged_record_loses_nothing(machine: &mut Machine) {
    for (damage, count) in
        ["truncate -s 20 .highwater/records/*/*", "rm -r .highwater/records"].into_iter().zip(1..)
    {
        succeed(machine, "echo first >>out", "outputs: out");
        machine.shell(damage).succeeded();
        succeed(machine, "echo second >>out", "outputs: out");
        assert_eq!((machine.read("out"), set_aside(machine, "first")), ("second\n".into(), count));
    }
}

const WRITER: &str = "defaults: { memory: 32MiB }
tasks: { t: { run: echo 1 >>out; helper mark began await go; echo 2 >>out, outputs: out } }";

fn runs_that_write_the_same_output_take_turns_and_others_do_not(machine: &mut Machine) {
    let first = machine.start(WRITER);
    machine.await_file("began");
    let by_item = "name: other\ntasks: { t: { foreach: [ut], run: echo 3 >out, outputs: 'o{{ item }}' } }";
    let second = machine.run(by_item, &["--detach"]);
    assert!(text(&second["notices"][0]).contains("may write the same outputs"), "{second:#}");
    succeed(machine, "touch elsewhere", "outputs: elsewhere");
    machine.write("go", "");
    assert_state(&machine.await_run(&first), "succeeded");
    assert_state(&machine.await_run(text(&second["id"])), "succeeded");
    assert_eq!((machine.read("out"), set_aside(machine, "2")), ("3\n".into(), 1));
}

fn attempts_of_two_servers_take_turns_at_an_output(machine: &mut Machine) {
    let (first, other) = (machine.start(WRITER), Machine::new("auto"));
    machine.await_file("began");
    let second = other.json(&["run", machine.path("flow.yaml").to_str().unwrap(), "--detach"]);
    eventually("the second has been started", || other.json(&["status", "last"])["counts"]["running"] == 1);
    machine.write("go", "");
    assert_state(&machine.await_run(&first), "succeeded");
    assert_state(&other.await_run(text(&second["id"])), "succeeded");
    assert!(machine.read("out") == "1\n2\n" && !machine.has(".highwater/aside"));
}

fn a_retry_does_not_mix_its_results_with_those_of_a_later_run(machine: &mut Machine) {
    let workflow = r#"params: { n: 1 }
tasks:
  a: { run: echo "$param_n" >a, outputs: a }
  b: { run: test -e mended; cp a b, inputs: a, outputs: b }"#;
    let first = machine.run(workflow, &[]);
    machine.run(workflow, &["--set", "n=2"]);
    machine.write("mended", "");
    let again = machine.json(&["retry", text(&first["id"])]);
    assert!(text(&again["tasks"]["b"]["reason"]).contains("another run has replaced a"), "{again:#}");
}

fn any_shell_with_arrays_has_all_the_paths_and_another_is_refused(machine: &mut Machine) {
    machine
        .shell("mkdir in; cd in; seq -f \"it's a rather long name %g\" 30000 | xargs -d '\\n' touch")
        .succeeded();
    machine.write("count.sh", r#"echo "${#inputs[@]} $# ${inputs[0]}" >"${outputs[0]}""#);
    for (shell, inputs, count) in [("bash", "in/* 1", 1), ("[env, bash, -e, -c]", "in/*", 30_000)] {
        succeed(machine, ". count.sh", &format!("shell: {shell}, inputs: '{inputs}', outputs: out"));
        assert_eq!(machine.read("out"), format!("{count} 0 in/it's a rather long name 1\n"));
    }
    // A task with no paths has empty arrays, though its own text does not name them.
    machine.write("empty.sh", r#"echo "${#inputs[@]} ${#outputs[@]}" >out"#);
    succeed(machine, ". empty.sh", "");
    assert_eq!(machine.read("out"), "0 0\n");
    machine.write("flow.yaml", r#"tasks: { t: { shell: sh, run: 'cat "${inputs[@]}"', inputs: out } }"#);
    machine.highwater(&["check", "flow.yaml"]).refused(2, "`sh -c` has no arrays");
}

/// The test imitates a network file system: it hides the parent's output, and puts it back a little later.
fn a_child_waits_for_an_input_that_its_parent_made_on_another_node(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    let id = machine.start(
        "defaults: { memory: 32MiB }\ntasks:
           parent: { run: echo made >file, outputs: file, nodes: n1 }
           hide: { run: mv file hidden, after: parent }
           items: { foreach: { lines: file }, run: 'true', after: hide, nodes: n2 }
           child: { run: cp file copy, inputs: file, after: hide, nodes: n2 }",
    );
    machine.await_file("hidden");
    eventually("the child has been sent to its node", || {
        machine.json(&["status", &id])["tasks"]["child"]["state"] == "running"
    });
    machine.shell("sleep 0.3; mv hidden file").succeeded();
    let run = machine.await_run(&id);
    assert_eq!(["child", "items[made]"].map(|task| outcomes(&run["tasks"][task])), [["succeeded"]; 2]);
    let missing = machine.run_task("true", "inputs: never");
    assert_eq!(missing["reason"], "could not start: its input never is missing");
}
