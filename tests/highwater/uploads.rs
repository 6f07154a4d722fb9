//! `highwater submit --upload`, from the user's folder to the nodes and back.

pub mod routes;
pub mod selection;

use nix::sys::signal::Signal;

use crate::harness::*;
use crate::results::files_in;

crate::trials! {
    [Nothing] => [
        a_project_goes_to_two_nodes_and_its_outputs_come_back,
        waiting_sets_aside_what_the_user_has_changed_and_fetches_what_a_failed_run_made,
        waiting_has_outputs_made_again_that_were_lost_with_their_node,
        a_submission_for_a_folder_that_the_nodes_lack_points_to_upload,
    ],
}

const SUBMIT: [&str; 4] = ["submit", "project/flow.yaml", "--upload", "--wait"];

/// Lists the project's files without Highwater's own.
fn project_files(machine: &Machine) -> Vec<String> {
    files_in(machine, "project").into_iter().filter(|path| !path.starts_with(".highwater/")).collect()
}

fn a_project_goes_to_two_nodes_and_its_outputs_come_back(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 2, &[]);
    machine.write(
        "project/flow.yaml",
        r#"
defaults: { memory: 64MiB }
tasks:
  list: { run: 'printf "a\nb\n" >names', outputs: [names], nodes: [n1] }
  each:
    foreach: { lines: names }
    run: ./bin/shout.sh "${inputs[0]}" >"${outputs[0]}"
    inputs: ["raw/{{ item }}.txt"]
    outputs: ["out/{{ item }}.txt"]
    nodes: [n1]
  join:
    run: cat out/*.txt ref/small/1 >all; wc -c <ref/large >>all; echo undeclared >extra
    inputs: [{ from: each }, ref/]
    outputs: [all]
    nodes: [n2]
"#,
    );
    let files = r#"cd project; mkdir -p raw bin ref/small; echo a >raw/a.txt; echo b >../b; ln -s ../../b raw/b.txt
        echo 'shout() { tr a-z A-Z; }' >bin/lib.sh; head -c 3000000 /dev/urandom >ref/large
        printf '#!/bin/sh\n. "$(dirname "$0")/lib.sh"; shout <"$1"' >bin/shout.sh; chmod +x bin/shout.sh
        for n in $(seq 20); do echo $n >ref/small/$n; done"#;
    machine.shell(files).succeeded();
    let before = project_files(machine);
    let first = machine.highwater(&[&SUBMIT[..], &["--json"]].concat());
    first.succeeded();
    assert_state(&first.json(), "succeeded");
    assert!(
        first.stderr.contains("Uploading 25 files") && first.stderr.contains("Sent: raw/b.txt"),
        "{first:?}"
    );
    assert_eq!(machine.read("project/all"), "A\nB\n1\n3000000\n");
    let new: Vec<String> = project_files(machine).into_iter().filter(|path| !before.contains(path)).collect();
    assert_eq!(new, ["all", "names", "out/a.txt", "out/b.txt"]);
    machine.highwater(&["download", "last", "--to", "got"]).succeeded();
    assert_eq!(files_in(machine, "got"), ["all", "extra", "names", "out/a.txt", "out/b.txt"]);

    machine.write("project/raw/a.txt", "c\n");
    let second = machine.highwater(&SUBMIT);
    second.succeeded();
    assert!(second.stderr.contains("Uploading 1 file (2 B). The cluster has the other 24"), "{second:?}");
    assert!(machine.read("project/all").starts_with("C\nB\n") && !machine.has("project/.highwater/aside"));
    assert_eq!(machine.json(&["uploads", "--clear"])["pinned"], 0);
}

fn waiting_sets_aside_what_the_user_has_changed_and_fetches_what_a_failed_run_made(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    machine.write(
        "project/flow.yaml",
        r#"
params: { word: one }
tasks:
  file: { run: 'echo $param_word >file', outputs: [file] }
  folder: { run: 'mkdir -p folder/empty; echo >folder/$param_word', outputs: [folder/] }
  check: { run: 'test $param_word = one', after: [file, folder] }
"#,
    );
    machine.highwater(&SUBMIT).succeeded();
    machine.write("project/file", "mine\n");
    machine.write("project/folder/mine", "mine\n");
    machine.highwater(&[&SUBMIT[..], &["--set", "word=two"]].concat()).refused(1, "so it is kept as");
    assert_eq!(project_files(machine), ["file", "flow.yaml", "folder/mine", "folder/two"]);
    assert_eq!(machine.shell("cat project/file project/.highwater/aside/*/*/file").stdout, "two\nmine\n");
    assert!(machine.path("project/folder/empty").is_dir());
}

fn waiting_has_outputs_made_again_that_were_lost_with_their_node(machine: &mut Machine) {
    let (mut cluster, machine) = Cluster::start(machine, 1, &[]);
    let script = format!("touch {0}/started; helper await {0}/go; cat in >out", machine.root().display());
    machine.write("project/flow.yaml", format!("tasks: {{ t: {{ run: '{script}', outputs: [out] }} }}"));
    machine.write("project/in", "data");
    let submit = machine.command(&SUBMIT).spawn().unwrap();
    machine.await_file("started");
    signal(submit.id(), Signal::SIGSTOP);
    machine.write("go", "");
    assert_state(&machine.await_run("last"), "succeeded");
    cluster.agents[0].stop(Signal::SIGTERM);
    cluster.await_node("n1", "down");
    cluster.add_agent(&[]);
    machine.highwater(&["download", "last"]).refused(1, "highwater retry");

    signal(submit.id(), Signal::SIGCONT);
    let printed = Printed::from(submit.wait_with_output().unwrap());
    assert!(printed.code == Some(0) && !printed.stderr.contains("error"), "{printed:?}");
    assert_eq!(machine.read("project/out"), "data");
    let again = machine.highwater(&["download", "last"]);
    assert!(again.code == Some(0) && again.stderr.contains("has gone on without n1"), "{again:?}");
}

fn a_submission_for_a_folder_that_the_nodes_lack_points_to_upload(machine: &mut Machine) {
    let (_cluster, machine) = Cluster::start(machine, 1, &[]);
    for (resume, task) in
        [(false, "inputs: [a]"), (false, "foreach: { lines: a }"), (true, "foreach: { lines: a }")]
    {
        machine.write("flow.yaml", format!("resume: {resume}\ntasks: {{ t: {{ run: 'true', {task} }} }}"));
        let printed = machine.highwater(&["submit", "flow.yaml", "--workdir", "elsewhere", "--wait"]);
        assert!(printed.code == Some(1) && format!("{printed:?}").contains("--upload"), "{printed:?}");
    }
}
