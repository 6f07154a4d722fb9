//! Outputs with `temp: true`.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_temporary_file_goes_after_its_last_reader_and_comes_back_only_when_needed,
        it_stays_for_a_reader_that_has_failed_or_was_left_out,
        each_items_file_goes_as_soon_as_its_own_readers_are_done,
        a_temporary_folder_can_give_a_group_its_items,
        a_file_that_cannot_be_made_again_stays,
        a_file_that_an_output_links_to_stays,
        it_stays_for_a_reader_that_a_retry_would_run_again,
    ],
}

const FORK: &str = "tasks:
  make: { run: cp raw big; echo log >log, inputs: raw, outputs: [{ path: big, temp: true }, log] }
  left: { run: cp big left, inputs: big, outputs: left }
  right: { run: test ! -e broken; cp big right, inputs: big, outputs: right }
  summary: { run: cp log summary, inputs: log, outputs: summary }
  last: { run: cat left right > last, inputs: [left, right], outputs: last }";

fn a_temporary_file_goes_after_its_last_reader_and_comes_back_only_when_needed(machine: &mut Machine) {
    machine.write("raw", "1");
    assert_eq!(checked_run(machine, FORK, &[]).len(), 5);
    assert!(!machine.has("big") && machine.has("log"));
    assert_eq!(checked_run(machine, FORK, &["--resume"]), [""; 0]);
    assert_eq!(checked_run(machine, FORK, &["--force", "last", "--force", "summary"]), ["last", "summary"]);
    assert_eq!(
        checked_run(machine, FORK, &["--force", "left"]),
        ["last", "left", "make", "right", "summary"]
    );
    let run = machine.json(&["status", "last"]);
    assert_eq!(run["tasks"]["make"]["runs_because"], "left needs its temporary output big");
    assert!(!machine.has("big"));
    assert_eq!(machine.read("last"), "11");
}

fn it_stays_for_a_reader_that_has_failed_or_was_left_out(machine: &mut Machine) {
    machine.write("raw", "1");
    assert_eq!(checked_run(machine, FORK, &["left"]), ["left", "make"]);
    assert!(machine.has("big"));
    machine.write("broken", "");
    assert_state(&machine.run(FORK, &["--resume"]), "failed");
    assert!(machine.has("big"));
    machine.shell("rm broken").succeeded();
    assert_state(&machine.json(&["retry", "last"]), "succeeded");
    assert!(!machine.has("big"));
    // A file that is asked for by name is made, and kept.
    assert_eq!(checked_run(machine, FORK, &["big", "--resume"]), ["make"]);
    assert!(machine.has("big"));
}

fn each_items_file_goes_as_soon_as_its_own_readers_are_done(machine: &mut Machine) {
    let workflow = r#"tasks:
  make: { foreach: [a, b], run: 'echo "$item" > "$item.tmp"', outputs: [{ path: "{{ item }}.tmp", temp: true }] }
  check: { foreach: { each: make }, run: 'true' }
  read:
    foreach: { each: check }
    run: '[ "$item" = a ] || helper await go; cp "$item.tmp" "$item.out"'
    inputs: "{{ item }}.tmp"
    outputs: "{{ item }}.out""#;
    let run = machine.run(workflow, &["--detach", "--cpus", "4"]);
    eventually("the first item's file is gone", || machine.has("a.out") && !machine.has("a.tmp"));
    machine.await_file("b.tmp");
    machine.write("go", "");
    assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    assert!(!machine.has("b.tmp"));
    assert_eq!(checked_run(machine, workflow, &["--force", "read[b]"]), ["check[b]", "make[b]", "read[b]"]);
}

fn a_temporary_folder_can_give_a_group_its_items(machine: &mut Machine) {
    let workflow = r#"tasks:
  cut: { run: mkdir chunks; echo 1 >chunks/a; echo 2 >chunks/b, outputs: [{ path: chunks/, temp: true }] }
  each: { foreach: { glob: "chunks/*" }, run: 'cp "$item" "out/$item"', inputs: "{{ item }}", outputs: "out/{{ item }}" }
  all: { run: 'cat "${inputs[@]}" > all', inputs: "out/chunks/*", outputs: all }"#;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    assert!(!machine.has("chunks"));
    assert_eq!(checked_run(machine, workflow, &["--resume"]), [""; 0]);
    assert_eq!(checked_run(machine, workflow, &["--force", "all"]), ["all"]);
    assert_eq!(machine.read("all"), "1\n2\n");
}

fn a_file_that_cannot_be_made_again_stays(machine: &mut Machine) {
    let workflow = "tasks:
  take: { run: mv raw taken, inputs: raw, outputs: [{ path: taken, temp: true }] }
  count: { run: wc -c <taken >count, inputs: taken, outputs: count }";
    machine.write("raw", "the only copy");
    let run = machine.run(workflow, &[]);
    assert_state(&run, "succeeded");
    assert_eq!(machine.read("taken"), "the only copy");
    assert!(run["notices"].to_string().contains("taken"), "{run:#}");
}

fn it_stays_for_a_reader_that_a_retry_would_run_again(machine: &mut Machine) {
    let workflow = "tasks:
  make: { run: echo 1 >big, outputs: [{ path: big, temp: true }] }
  shaky: { run: test -e mended, allow_failure: true }
  between: { run: 'true', after: shaky }
  read: { run: cp big out, inputs: big, outputs: out, after: between }";
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("mended", "");
    let retried = machine.json(&["retry", "last"]);
    assert_state(&retried, "succeeded");
    assert_eq!(outcomes(&retried["tasks"]["read"]), ["succeeded"; 2]);
    assert!(!machine.has("big"));
}

fn a_file_that_an_output_links_to_stays(machine: &mut Machine) {
    let workflow = "tasks:
  make: { run: echo a > a; echo b > b, outputs: [{ path: a, temp: true }, { path: b, temp: true }] }
  link: { run: mkdir -p out; ln -s ../a out/a, inputs: [a, b], outputs: out/ }";
    assert_state(&machine.run(workflow, &[]), "succeeded");
    assert_eq!((machine.read("out/a"), machine.has("b")), ("a\n".into(), false));
}
