//! No task reads what an earlier run left for an item that is gone or has failed.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        no_kind_of_gather_reads_a_dropped_item_unless_it_asks_to,
        no_gather_reads_the_half_or_the_old_output_of_a_failed_item,
        an_item_that_comes_back_is_reused,
        a_workflow_goes_on_by_name_from_a_task_that_was_taken_out,
        no_run_succeeds_on_an_old_output_that_it_goes_on_to_make,
        a_task_does_not_start_on_an_output_that_is_being_made,
        a_file_that_is_updated_from_run_to_run_is_never_moved,
        what_a_lost_launcher_had_hidden_comes_back,
    ],
}

const EACH: &str = r#"defaults: { memory: 32MiB }
tasks:
  each:
    foreach: { lines: items }
    run: echo "$item" | tee "out/$item/file" >"flat/$item.txt"; test ! -e "bad-$item"
    outputs: ["out/{{ item }}/file", "flat/{{ item }}.txt"]
    allow_failure: true
"#;

const GATHERS: &str = r#"
  array: { run: 'cat "${inputs[@]}" >array', inputs: "flat/*.txt", outputs: array }
  shell: { run: cat flat/*.txt >shell, inputs: "flat/*.txt", outputs: shell }
  folder: { run: cat flat/* >folder, inputs: flat/, after: each, outputs: folder }
  folders: { run: ls out >folders, inputs: "out/*/", after: each, outputs: folders }
  after: { run: cat flat/*.txt >after, after: each, outputs: after }
  later: { run: cat flat/*.txt >later, after: after, inputs: "item*", outputs: later }
  items: { foreach: { glob: "flat/*.txt" }, run: 'true' }
  all: { run: cat flat/*.txt >all, inputs: "flat/*.txt", outputs: all, leftovers: true }
"#;

#[track_caller]
fn assert_gathers(machine: &Machine, flags: &[&str], expected: &str) -> serde_json::Value {
    let run = machine.run(&format!("{EACH}{GATHERS}"), flags);
    assert_state(&run, "succeeded");
    assert_eq!(["array", "shell", "folder", "after", "later"].map(|name| machine.read(name)), [expected; 5]);
    assert_eq!(run["tasks"]["items"]["members"], expected.lines().count());
    run
}

fn no_kind_of_gather_reads_a_dropped_item_unless_it_asks_to(machine: &mut Machine) {
    machine.write("items", "a\nb\nc\n");
    assert_gathers(machine, &[], "a\nb\nc\n");
    machine.shell("printf 'a\nc\n' >items; touch flat/b.txt").succeeded();
    for flags in [&["--resume"][..], &[]] {
        let run = assert_gathers(machine, flags, "a\nc\n");
        assert!(run["notices"].to_string().contains("such as each[b]"), "{run:#}");
        assert_eq!(
            ["folders", "all", "out/b/file"].map(|name| machine.read(name)),
            ["a\nc\n", "a\nb\nc\n", "b\n"]
        );
    }
    let unchanged = assert_gathers(machine, &["--resume"], "a\nc\n");
    assert!(tasks(&unchanged).all(|(_, task)| attempts(task).is_empty()), "{unchanged:#}");
    // A file that the user has written does not count as a leftover.
    machine.write("flat/b.txt", "mine\n");
    assert_gathers(machine, &[], "a\nmine\nc\n");
}

fn no_gather_reads_the_half_or_the_old_output_of_a_failed_item(machine: &mut Machine) {
    machine.write("items", "a\nb\n");
    assert_gathers(machine, &[], "a\nb\n");
    machine.write("bad-b", "");
    assert_gathers(machine, &[], "a\n");
    std::fs::remove_file(machine.path("bad-b")).unwrap();
    machine.highwater(&["retry", "last"]).refused(2, "items found its items or parts while each");
    assert_gathers(machine, &["--resume"], "a\nb\n");
    assert!(!machine.has(".highwater/aside"));
}

fn an_item_that_comes_back_is_reused(machine: &mut Machine) {
    for items in ["a\nb\n", "a\n"] {
        machine.write("items", items);
        assert_gathers(machine, &["--resume"], items);
    }
    machine.write("items", "a\nb\n");
    let item = &assert_gathers(machine, &["--resume"], "a\nb\n")["tasks"]["each[b]"];
    assert!(item["reused_from"].is_string(), "{item:#}");
}

fn a_workflow_goes_on_by_name_from_a_task_that_was_taken_out(machine: &mut Machine) {
    let reader = "  read: { run: cp flat/b.txt copy, inputs: flat/b.txt, outputs: copy }";
    machine.write("items", "a\nb\n");
    assert_state(&machine.run(&format!("{EACH}{reader}"), &[]), "succeeded");
    assert_state(&machine.run(&format!("tasks:\n{reader}"), &[]), "succeeded");
    // The group still exists, so the missing item counts as dropped.
    machine.write("items", "a\n");
    let run = machine.run(&format!("{EACH}{reader}"), &[]);
    assert_eq!(run["tasks"]["read"]["reason"], "could not start: its input flat/b.txt is missing");
    assert!(machine.has("flat/b.txt"));
}

/// Pairs of a declared output and another spelling of its path, from which no dependency between tasks is inferred.
const UNSEEN_SPELLINGS: [(&str, &str); 5] = [
    ("real/a", "link/a"),
    ("link/a", "real/a"),
    ("real/a", "shortcut"),
    ("real/", "link/a"),
    ("real/a", "{{ item.file }}"),
];

fn no_run_succeeds_on_an_old_output_that_it_goes_on_to_make(machine: &mut Machine) {
    machine.shell("mkdir real; ln -s real link; ln -s real/a shortcut").succeeded();
    machine.write("sheet.csv", "id,file\nx,real/a\n");
    for (index, (output, input)) in UNSEEN_SPELLINGS.into_iter().enumerate() {
        let workflow = |version: u32, maker_keys: &str, reader_keys: &str| {
            format!(
                "name: w{index}
tasks:
  make: {{ run: echo {version} >real/a, outputs: {output}, {maker_keys} }}
  read: {{ foreach: {{ csv: sheet.csv }}, run: cp real/a copy, inputs: '{input}', {reader_keys} }}"
            )
        };
        assert_state(&machine.run(&workflow(1, "", "after: make"), &[]), "succeeded");
        for flags in [&[][..], &["--resume"]] {
            let run = machine.run(&workflow(2, "after: read", ""), flags);
            let reason = run["tasks"]["make"]["reason"].to_string();
            assert!(reason.contains("read[x] has already read its output"), "{input}: {run:#}");
            assert_eq!(machine.read("real/a"), "1\n");
        }
        assert_state(&machine.run(&workflow(2, "after: read", "leftovers: true"), &[]), "succeeded");
        assert_state(&machine.run(&workflow(3, "", "after: make"), &["--resume"]), "succeeded");
        assert_eq!(machine.read("copy"), "3\n");
        machine.shell("rm real/a").succeeded();
    }
}

fn a_task_does_not_start_on_an_output_that_is_being_made(machine: &mut Machine) {
    machine.shell("mkdir real; ln -s real link").succeeded();
    let workflow = "defaults: { memory: 32MiB, cpus: 0.1 }
tasks:
  make: { run: echo half >real/a; helper mark began await over, outputs: real/a }
  wait: { run: helper await began }
  read: { run: cp link/a copy, inputs: link/a, after: wait }
  end: { run: touch over, after: read, when: always }";
    let reason = machine.run(workflow, &[])["tasks"]["read"]["reason"].to_string();
    assert!(reason.contains("its input link/a is being made by make"), "{reason}");
}

fn what_a_lost_launcher_had_hidden_comes_back(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write("items", "a\nb\n");
    assert_state(&machine.run(EACH, &[]), "succeeded");
    machine.write("items", "a\n");
    let reader = "  read: { run: helper mark began await never, inputs: 'flat/*', rerun: false }";
    let id = machine.start(&format!("{EACH}{reader}"));
    machine.await_file("began");
    assert!(!machine.has("flat/b.txt"));
    cluster.kill_launcher("n1");
    machine.await_run(&id);
    assert_eq!(machine.read("flat/b.txt"), "b\n");
}

fn a_file_that_is_updated_from_run_to_run_is_never_moved(machine: &mut Machine) {
    let workflow = r#"defaults: { memory: 32MiB }
tasks:
  each: { foreach: [a], run: echo a >"$item.csv", outputs: "{{ item }}.csv" }
  read: { run: helper mark reading await logged; rm reading logged, after: each }
  wait: { run: helper await reading }
  log: { run: echo day >>history.csv; touch logged, after: wait, outputs: history.csv, update: true }"#;
    (0..2).for_each(|_| assert_state(&machine.run(workflow, &[]), "succeeded"));
    assert_eq!(machine.read("history.csv"), "day\nday\n");
}
