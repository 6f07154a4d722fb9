//! `run --resume`.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        after_a_kill_in_mid_write_only_that_task_and_its_dependants_run,
        each_task_that_runs_says_why,
        only_new_items_run_and_a_split_is_reused_whole,
        a_change_to_what_a_command_names_reruns_it_and_no_other,
        a_param_counts_for_the_scripts_that_mention_it,
        files_behind_links_count,
        a_gather_runs_again_when_its_group_loses_an_item,
        parts_that_were_cut_another_way_are_not_joined,
        it_waits_for_an_earlier_run_that_is_still_going,
    ],
}

/// Returns the tasks that had an attempt, each with the reason why it was not reused.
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

fn a_change_to_what_a_command_names_reruns_it_and_no_other(machine: &mut Machine) {
    let workflow = r#"tasks:
  callers: { run: echo "$CUTOFF" "$API_TOKEN" }
  data: { run: [cat, data.txt] }
  folder: { run: cd tools && sh inner.sh }
  glob: { run: cat tables/*.csv }
  in-script: { run: cat reader.py }
  ledger: { run: echo ran | tee -a ledger; echo ran >>other }
  nested: { run: sh outer.sh }
  path: { run: on-path }
  variable: { run: sh "$SCRIPT", env: { SCRIPT: by-variable.sh } }"#;
    let edited =
        ["config.json", "data.txt", "tools/inner.sh", "tools/lib.sh", "bin/on-path", "by-variable.sh"];
    edited.iter().chain(&["ledger", "other"]).for_each(|name| machine.write(name, ": 1\n"));
    machine.write("outer.sh", r#". "$(dirname "$0")/tools/lib.sh""#);
    machine.write("reader.py", "import sys\nsys.path.append('lib')\nimport util");
    machine.write("lib/util.py", "open('config.json')");
    machine.write("tables/a.csv", "");
    machine.shell("chmod +x bin/on-path").succeeded();
    assert_state(&machine.set("CUTOFF", "1").set("API_TOKEN", "a").run(workflow, &[]), "succeeded");
    machine.shell("touch outer.sh; echo >>ledger; echo >>other").succeeded();
    assert_eq!(ran(&machine.set("API_TOKEN", "b").run(workflow, &["--resume"])), [""; 0]);

    // The edits leave each file's size and time as they were.
    for name in edited {
        machine.shell(&format!("cp -p {name} time; echo ': 2' >{name}; touch -r time {name}")).succeeded();
    }
    machine.write("tables/b.csv", "");
    let expected = [
        "callers: a variable that it takes from its caller changed".into(),
        "data: its file data.txt changed".into(),
        "folder: its script tools/inner.sh changed".into(),
        "glob: its file tables/*.csv changed".into(),
        "in-script: its file config.json changed".into(),
        "nested: its script tools/lib.sh changed".into(),
        "path: its script bin/on-path changed".into(),
        "variable: its script by-variable.sh changed".to_owned(),
    ];
    assert_eq!(ran(&machine.set("CUTOFF", "2").run(workflow, &["--resume"])), expected);
}

fn a_param_counts_for_the_scripts_that_mention_it(machine: &mut Machine) {
    let workflow = r#"params: { cutoff: 5 }
tasks:
  any: { run: sh any.sh }
  argument: { run: [printenv, param_cutoff] }
  imported: { run: cat main.py }
  other: { run: sh other.sh }
  text: { run: echo "$param_cutoff" }"#;
    machine.write("any.sh", "env | grep ^param_");
    machine.write("main.py", "from lib import settings");
    machine.write("lib/settings.py", "cutoff = os.environ['param_cutoff']");
    machine.write("other.sh", "echo other");
    assert_state(&machine.run(workflow, &[]), "succeeded");
    let expected = ["any", "argument", "imported"].map(|task| format!("{task}: its param cutoff changed"));
    let again = ran(&machine.run(workflow, &["--resume", "--set", "cutoff=9"]));
    assert_eq!(again, [&expected[..], &["text: its params changed".into()]].concat());
}

fn files_behind_links_count(machine: &mut Machine) {
    let workflow = "tasks:
  behind: { run: 'true', inputs: data/ }
  file: { run: 'true', inputs: link }
  folder: { run: 'true', inputs: current/big }
  glob: { run: 'true', inputs: 'current/*' }";
    let set_up = "mkdir data batch v1 v2; ln -s ../batch data/batch; echo 1 >batch/a
        head -c 100K /dev/zero >v1/big; cp -p v1/big v2/big; ln -s v1 current; ln -s v1/big link";
    machine.shell(set_up).succeeded();
    assert_state(&machine.run(workflow, &[]), "succeeded");
    assert!(ran(&machine.run(workflow, &["--resume"])).is_empty());
    machine.shell("echo 22 >batch/a; ln -sfn v2 current; ln -sf v2/big link").succeeded();
    assert_eq!(ran(&machine.run(workflow, &["--resume"])).len(), 4);
}

fn a_gather_runs_again_when_its_group_loses_an_item(machine: &mut Machine) {
    let workflow = "tasks:
  each: { foreach: { lines: items }, run: 'test -s in/$item', inputs: 'in/{{ item }}', allow_failure: true }
  next: { foreach: { each: each }, run: 'true' }
  gather: { run: 'true', after: next }";
    ["in/a", "in/b", "in/c"].into_iter().for_each(|name| machine.write(name, "1"));
    machine.write("items", "a\nb\nc\n");
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.write("items", "a\nb\n");
    assert_eq!(ran(&machine.run(workflow, &["--resume"])), ["gather: its parents' items changed"]);
    machine.write("in/b", "");
    let again = ran(&machine.run(workflow, &["--resume"]));
    assert_eq!(again, ["each[b]: its input in/b changed", "gather: next has run since"]);
}

fn parts_that_were_cut_another_way_are_not_joined(machine: &mut Machine) {
    let workflow = r#"tasks:
  t:
    split: { input: in, output: out, parts: 2, record: 1 }
    run: cat; [ "$HIGHWATER_TASK_NAME" != 't[2]' ] || [ -e mended ]"#;
    let input = "1\n2\n3\n4\n5\n6\n";
    machine.write("in", input);
    assert_state(&machine.run(workflow, &[]), "failed");
    machine.write("mended", "");
    assert_state(&machine.run(&workflow.replace("record: 1", "record: 4"), &["--resume"]), "succeeded");
    assert_eq!(machine.read("out"), input);
}
