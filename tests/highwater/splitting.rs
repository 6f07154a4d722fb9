//! `split` gives each part its segment, and joins what they write.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [EachEnforcement] => [
        a_part_ends_with_the_status_or_signal_of_its_command,
        a_part_has_all_of_its_grace_when_it_is_cancelled,
    ],
    [Root] => [items_are_read_and_parts_are_made_as_the_tasks_user],
    [Nothing] => [
        parts_of_whole_lines_are_joined_in_order_and_leave_nothing_behind,
        bytes_that_do_not_divide_evenly_come_back_whole,
        a_record_of_four_lines_is_never_cut,
        every_part_of_an_empty_file_runs_its_command,
        a_join_command_gets_the_parts_on_stdin_and_by_name,
        a_failed_join_keeps_its_parts_for_a_retry,
        a_failed_part_leaves_the_old_output_alone,
        a_command_may_stop_reading_early,
        an_input_that_changes_size_fails_the_part,
        a_missing_program_is_named,
        auto_chooses_several_parts_for_a_large_file,
        each_part_may_be_a_pipe,
        each_item_of_a_foreach_may_be_split,
    ],
}

fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// Returns a workflow whose task `t` splits `in` into `out`. `how` goes inside `split`, and `keys` beside it.
fn workflow(how: &str, keys: &str) -> String {
    format!("tasks:\n  t: {{ split: {{ input: in, output: out, {how} }}, {keys} }}")
}

#[track_caller]
fn split(machine: &Machine, how: &str, keys: &str) -> String {
    assert_state(&machine.run(&workflow(how, keys), &[]), "succeeded");
    machine.read("out")
}

fn log(machine: &Machine, task: &str) -> String {
    machine.highwater(&["logs", "last", task]).stdout
}

fn parts_of_whole_lines_are_joined_in_order_and_leave_nothing_behind(machine: &mut Machine) {
    let input = numbers(200_000) + "no final newline";
    machine.write("data/in", &input);
    let keys = "workdir: data, run: 'echo \"$HIGHWATER_TASK_NAME\" >&2; echo -; cat'";
    assert_state(&machine.run(&workflow("parts: 12, by: lines", keys), &[]), "succeeded");
    let output = machine.read("data/out");
    let segments: Vec<_> = output.split("-\n").skip(1).collect();
    assert!(segments.len() == 12 && segments.concat() == input);
    assert!(segments[..11].iter().all(|it| it.ends_with('\n') && it.len().abs_diff(input.len() / 12) < 8));
    assert_eq!(log(machine, "t[10]"), "t[10]\n");
    assert_eq!(machine.shell("ls -A data").stdout, "in\nout\n");
}

fn bytes_that_do_not_divide_evenly_come_back_whole(machine: &mut Machine) {
    let mut random = fastrand::Rng::with_seed(1);
    machine.write("in", (0..1_000_003).map(|_| random.u8(..)).collect::<Vec<_>>());
    assert_state(&machine.run(&workflow("parts: 7, by: bytes", "run: [gzip]"), &[]), "succeeded");
    machine.shell("gunzip <out | cmp - in").succeeded();
}

fn a_record_of_four_lines_is_never_cut(machine: &mut Machine) {
    machine.write("in", "@read\nACGT\n+\n@@@@\n".repeat(10));
    assert_eq!(split(machine, "parts: 3, by: lines, record: 4", "run: wc -l"), "16\n12\n12\n");
}

fn every_part_of_an_empty_file_runs_its_command(machine: &mut Machine) {
    machine.write("in", "");
    assert_eq!(split(machine, "parts: 3", "run: wc -c"), "0\n0\n0\n");
    machine.write("in", "one line\n");
    assert_eq!(split(machine, "parts: 3", "run: cat"), "one line\n");
}

fn a_join_command_gets_the_parts_on_stdin_and_by_name(machine: &mut Machine) {
    machine.write("in", "d\nb\nc\na\n");
    assert_eq!(split(machine, "parts: 2, join: tac", "run: sort"), "c\na\nd\nb\n");
    assert_eq!(split(machine, r#"parts: 2, join: 'sort -m "${inputs[@]}"'"#, "run: sort"), "a\nb\nc\nd\n");
}

fn a_failed_join_keeps_its_parts_for_a_retry(machine: &mut Machine) {
    machine.write("in", numbers(10));
    let run = machine.run(&workflow("parts: 2, join: 'cat; test -e mended'", "run: 'echo >>ran; cat'"), &[]);
    assert_state(&run["tasks"]["t[join]"], "failed");
    machine.write("mended", "");
    let again = machine.json(&["retry", "last"]);
    assert_state(&machine.await_run(text(&again["id"])), "succeeded");
    assert_eq!((machine.read("out"), machine.read("ran")), (numbers(10), "\n\n".into()));
}

fn a_failed_part_leaves_the_old_output_alone(machine: &mut Machine) {
    machine.write("in", "a\nb\nc\n");
    machine.write("out", "old");
    let run = machine.run(&workflow("parts: 3", "run: grep -v b"), &[]);
    assert_state(&run, "failed");
    assert_state(&run["tasks"]["t[2]"], "failed");
    assert_state(&run["tasks"]["t[join]"], "skipped");
    assert_eq!(machine.read("out"), "old");
}

fn a_command_may_stop_reading_early(machine: &mut Machine) {
    machine.write("in", "line\n".repeat(1 << 20));
    assert_eq!(split(machine, "parts: 2", "run: head -n 1"), "line\nline\n");
    // The task leaves a process behind that holds the pipe open and never reads it.
    assert_eq!(
        split(machine, "parts: 2", "grace: 0s, run: 'helper await never <&0 >&2 & echo left'"),
        "left\nleft\n"
    );
}

fn an_input_that_changes_size_fails_the_part(machine: &mut Machine) {
    for (script, fault) in
        [("cat; echo >>in", "in has changed from"), ("read -r; : >in; cat", "in became shorter")]
    {
        machine.write("in", "line\n".repeat(1 << 20));
        let run = machine.run(&workflow("parts: 1", &format!("run: '{script}'")), &[]);
        assert_eq!(last(&run["tasks"]["t[1]"])["exit_code"], 125);
        assert!(log(machine, "t[1]").contains(fault), "{}", log(machine, "t[1]"));
    }
}

fn a_missing_program_is_named(machine: &mut Machine) {
    machine.write("in", "a\n");
    let run = machine.run(&workflow("parts: 1", "run: [no-such-program]"), &[]);
    assert_eq!(last(&run["tasks"]["t[1]"])["exit_code"], 127);
    assert!(log(machine, "t[1]").contains("`no-such-program` was not found"));
}

fn a_part_ends_with_the_status_or_signal_of_its_command(machine: &mut Machine) {
    machine.write("in", "exit 143\nkill -TERM $$\n");
    let run = machine.run(&workflow("parts: 3", "run: [sh]"), &[]);
    let end = |task: &str| ["exit_code", "signal"].map(|key| last(&run["tasks"][task])[key].clone());
    assert_eq!(end("t[1]"), [143.into(), Value::Null]);
    assert_eq!(end("t[2]"), [Value::Null, 15.into()]);
}

fn a_part_has_all_of_its_grace_when_it_is_cancelled(machine: &mut Machine) {
    machine.write("in", numbers(500_000));
    let script = r#"trap "wc -l >rest; exit 3" TERM; helper mark started await never & wait"#;
    let id = machine.start(&workflow("parts: 1", &format!("grace: 3m, run: '{script}'")));
    machine.await_file("started");
    machine.json(&["cancel", &id]);
    let run = machine.await_run(&id);
    assert_eq!(outcomes(&run["tasks"]["t[1]"]), ["cancelled"]);
    assert_eq!(last(&run["tasks"]["t[1]"])["exit_code"], 3);
    assert_eq!(machine.read("rest"), "500000\n");
}

fn auto_chooses_several_parts_for_a_large_file(machine: &mut Machine) {
    machine.write("in", "a line of text.\n".repeat(4 << 20));
    let counts = split(machine, "parts: auto", "run: wc -l");
    assert!(counts.lines().count() > 1, "{counts}");
    assert_eq!(counts.lines().map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 4 << 20);
}

fn each_part_may_be_a_pipe(machine: &mut Machine) {
    machine.write("in", "b\na\nd\nc\n");
    assert_eq!(split(machine, "parts: 2", "pipe: [{ run: sort }, { run: [tr, a-z, A-Z] }]"), "A\nB\nC\nD\n");
}

fn each_item_of_a_foreach_may_be_split(machine: &mut Machine) {
    let items = [("-a b.txt", 1000), ("$(c) '.txt", 3)];
    items.iter().for_each(|(name, count)| machine.write(name, numbers(*count)));
    let workflow = r#"tasks:
      t:
        foreach: { glob: "*.txt" }
        split: { input: "{{ item }}", output: "copies/{{ item }}", parts: 4 }
        run: cat"#;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    for (name, count) in items {
        assert_eq!(machine.read(&format!("copies/{name}")), numbers(count));
    }
}

fn items_are_read_and_parts_are_made_as_the_tasks_user(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 0, &[]);
    machine.shell("chmod 755 .; mkdir -m 1777 open; cd open; echo a | tee in >private; chmod 600 private");
    cluster.add_agent(&["--run-as", "nobody"]);
    let submit = |items: &str| {
        let keys = format!("foreach: {{ lines: {items} }}, run: cat /dev/stdin");
        machine.write(
            "open/flow.yaml",
            workflow("parts: 2", &keys).replace("output: out", "output: 'out{{ item }}'"),
        );
        machine.highwater(&["submit", "open/flow.yaml", "--wait"])
    };
    submit("private").refused(1, "private cannot be read: Permission denied");
    submit("in").succeeded();
    assert_eq!(machine.shell("cat open/outa; stat -c %U open/outa").stdout, "a\nnobody\n");
}
