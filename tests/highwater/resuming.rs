//! `run --resume`.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        after_a_kill_in_mid_write_only_that_task_and_its_dependants_run,
        each_task_that_runs_says_why,
        only_new_items_run_and_a_split_is_reused_whole,
        it_waits_for_an_earlier_run_that_is_still_going,
    ],
}

/// The tasks that had an attempt, each with why.
fn ran(run: &Value) -> Vec<String> {
    assert_state(run, "succeeded");
    let started = tasks(run).filter(|(_, task)| !attempts(task).is_empty());
    started.map(|(name, task)| format!("{name}: {}", text(&task["runs_because"]))).collect()
}

fn after_a_kill_in_mid_write_only_that_task_and_its_dependants_run(machine: &mut Machine) {
    let workflow = "tasks:
  a: { run: echo a > a, outputs: a }
  aside: { run: 'true' }
  b: { run: 'echo half >> b; echo $$ > pid; helper await go; echo whole >> b', inputs: a, outputs: b, after: aside }
  c: { run: cp b c, inputs: b, outputs: c }
  d: { run: 'true', after: c }";
    let first = machine.start(workflow);
    signal(machine.await_pid("pid"), Signal::SIGKILL);
    assert_state(&machine.await_run(&first), "failed");
    machine.write("go", "");
    let run = machine.run(workflow, &["--resume"]);
    assert_eq!(
        ran(&run),
        ["b: it failed last time", "c: it has not succeeded before", "d: it has not succeeded before"]
    );
    assert_eq!(machine.read("c"), "half\nwhole\n");
    assert_eq!(run["tasks"]["a"]["reused_from"], first);
    assert!(ran(&machine.run(workflow, &["--resume"])).is_empty());
}

fn each_task_that_runs_says_why(machine: &mut Machine) {
    let workflow = r#"params: { n: 1 }
tasks:
  command: { run: echo one }
  env: { run: 'true', env: { A: one } }
  param: { run: echo "$param_n" }
  input: { run: 'true', inputs: in/ }
  edited: { run: echo x > edited, outputs: edited }
  removed: { run: echo x > removed, outputs: removed }
  child: { run: 'true', after: command }
  resized: { run: 'true', memory: 30MiB }"#;
    machine.write("in/deep/file", "1");
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("in/deep/file", "22");
    machine.write("edited", "other");
    std::fs::remove_file(machine.path("removed")).unwrap();
    let changed = workflow.replace("one", "two").replace("30MiB", "40MiB");
    let expected = [
        "child: command has run since",
        "command: its command changed",
        "edited: its output edited changed",
        "env: its variables changed",
        "input: its input in/ changed",
        "param: its params changed",
        "removed: its output removed is missing",
    ];
    assert_eq!(ran(&machine.run(&changed, &["--resume", "--set", "n=2"])), expected);
    let printed = machine.highwater(&["run", "flow.yaml", "--resume"]);
    assert!(printed.stderr.contains("reserved: its params changed"), "{printed:?}");
    assert!(printed.stdout.contains("unchanged since run"), "{printed:?}");
}

fn only_new_items_run_and_a_split_is_reused_whole(machine: &mut Machine) {
    let workflow = r#"tasks:
  each:
    foreach: { glob: "*.txt" }
    split: { input: "{{ item }}", output: "{{ item }}.gz", parts: 2 }
    run: gzip
  all: { inputs: ["*.gz"], run: 'zcat "${inputs[@]}" > all', outputs: all }"#;
    machine.write("a.txt", "1\n2\n");
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("b.txt", "3\n4\n");
    let new = ["1", "2", "join"].map(|part| format!("each[b.txt][{part}]: it has not succeeded before"));
    assert_eq!(
        ran(&machine.run(workflow, &["--resume"])),
        [&["all: each has run since".to_owned()], &new[..]].concat()
    );
    assert_eq!(machine.read("all"), "1\n2\n3\n4\n");
    assert!(ran(&machine.run(workflow, &["--resume"])).is_empty());
}

fn it_waits_for_an_earlier_run_that_is_still_going(machine: &mut Machine) {
    machine.start("tasks:\n  a: { run: helper await go }");
    let mut second = machine.command(&["run", "flow.yaml", "--resume", "--json"]).spawn().unwrap();
    let mut said = std::io::BufReader::new(second.stderr.take().unwrap());
    let mut line = String::new();
    std::io::BufRead::read_line(&mut said, &mut line).unwrap();
    assert!(line.starts_with("Waiting for run"), "{line}");
    machine.write("go", "");
    assert!(ran(&Printed::from(second.wait_with_output().unwrap()).json()).is_empty());
}
