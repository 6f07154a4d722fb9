//! Which files travel to a task, in a run without a `workdir`.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_common::api::{RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::content::{Content, Digest, Form, Placed, Upload};
use highwater_common::ids::RunId;
use highwater_common::link::AttemptResult;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Policy, Workflow};
use highwater_scheduler::RunSource;
use highwater_scheduler::records::RunRecord;

use crate::folders::Folders;
use crate::rig::{Rig, assert_says, node, read, result, seconds, tasks};

/// Nodes `n1`, `n2` and so on, which share no folder and have a lease of 30 s.
pub fn separate_nodes(count: usize) -> Rig {
    let mut rig =
        Rig::with_lease(seconds(30), (1..=count).map(|number| node(&format!("n{number}"), 1024, 2)));
    // The checker knows nothing of tasks that run again.
    (rig.folders, rig.checker) = (Some(Folders::default()), None);
    rig.report_all();
    rig
}

pub fn submit_under(rig: &mut Rig, policy: Policy, lines: &str) -> RunId {
    let mut workflow = tasks(lines);
    workflow.defaults.memory = tasks("a: { memory: 8MiB }").tasks[0].settings.memory;
    rig.submit_with(workflow, |record| (record.workdir, record.policy) = (None, policy))
}

pub fn submit(rig: &mut Rig, lines: &str) -> RunId {
    submit_under(rig, Policy::Flow, lines)
}

/// The nodes on which tasks have started whose names have this in them.
pub fn nodes_of<'a>(rig: &'a Rig, part: &str) -> BTreeSet<&'a str> {
    rig.started.iter().filter(|it| it.launch.task_name.contains(part)).map(|it| it.node.as_str()).collect()
}

pub fn failure(rig: &Rig, run: RunId, task: &str) -> String {
    assert_eq!(rig.task(run, task).state, TaskState::Failed);
    rig.task(run, task).reason.unwrap()
}

pub fn folders(rig: &Rig) -> &Folders {
    rig.folders.as_ref().unwrap()
}

/// The paths that have been copied to a node, sorted and with any repeats.
fn copied_to<'a>(rig: &'a Rig, node: &str) -> Vec<&'a str> {
    let copies = folders(rig).copies.iter().filter(|(to, ..)| to.as_str() == node);
    let mut paths: Vec<&str> = copies.map(|(_, path, _)| path.as_str()).collect();
    paths.sort_unstable();
    paths
}

/// Returns what travels to n2 in a run that succeeds.
fn travels(lines: &str) -> Vec<String> {
    let mut rig = separate_nodes(2);
    let run = submit(&mut rig, lines);
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded, "{lines}");
    copied_to(&rig, "n2").into_iter().map(String::from).collect()
}

fn submit_with_uploads(rig: &mut Rig, workflow: Workflow, uploads: &[(&str, bool)]) -> RunId {
    let upload = |&(path, only_if_declared): &(&str, bool)| {
        let content =
            Content { digest: Digest::of(path.as_bytes()), size: Bytes(1), form: Form::File, modified_ns: 0 };
        Upload { placed: Placed { path: path.into(), content }, only_if_declared }
    };
    let (id, workflow) = (RunId(uuid::Uuid::max()), Arc::new(workflow));
    rig.disk.workflows.insert(id, workflow.clone());
    let source = RunSource::new(RunRecord::new(id, &workflow, "user", rig.now), workflow);
    rig.scheduler.on_run(RunSource { uploads: uploads.iter().map(upload).collect(), ..source }.prepare());
    rig.step();
    id
}

#[test]
fn items_spread_and_their_gather_gets_all_outputs_under_every_policy() {
    for policy in Policy::ALL {
        let mut rig = separate_nodes(2);
        let run = submit_under(
            &mut rig,
            policy,
            "item: { foreach: [1, 2, 3, 4], outputs: ['out/{{ item }}'] }
             gather: { inputs: ['out/*'], outputs: [all] }",
        );
        rig.run_out();
        assert_eq!((rig.state(run), nodes_of(&rig, "item").len()), (RunState::Succeeded, 2), "{policy}");
        assert!(rig.probes.is_empty(), "the catalogue has the size of the gather's inputs");
    }
}

#[test]
fn a_task_gets_what_it_declares_and_names_and_all_of_a_parent_of_which_it_declares_nothing() {
    let makers = "a: { outputs: [a1, a1.idx, a2, sub/a3], log: a.log, nodes: n1 }
                  b: { inputs: [a2], outputs: [b1, b2], nodes: n1 }";
    for (reader, expected) in [
        ("inputs: [a2]", &["a2"][..]),
        ("inputs: [a1]", &["a1", "a1.idx"]),
        ("inputs: [a.log]", &["a.log"]),
        ("inputs: ['b*']", &["b1", "b2"]),
        ("inputs: [sub/]", &["sub/a3"]),
        ("inputs: [a3], workdir: sub", &["sub/a3"]),
        ("inputs: [{ from: b }], workdir: sub", &["b1", "b2"]),
        ("after: b", &["b1", "b2"]),
        ("inputs: [a2], after: b", &["a2", "b1", "b2"]),
        ("inputs: [b1], run: 'mkdir -p sub; cat a2 | wc'", &["a2", "b1"]),
        ("inputs: [b1], run: 'cd sub; cat ./*3'", &["b1", "sub/a3"]),
        ("inputs: [b1], container: a2", &["a2", "b1"]),
        ("inputs: [b1], environment: { conda: a2 }", &["a2", "b1"]),
        ("after: b, workdir: /elsewhere", &[]),
    ] {
        assert_eq!(travels(&format!("{makers}\nreader: {{ {reader}, nodes: n2 }}")), expected, "{reader}");
    }
}

#[test]
fn a_file_of_a_task_that_the_reader_does_not_wait_for_stays_where_it_is() {
    let lines =
        "a: { outputs: [a], nodes: n1 }\nslow: { duration: 9s }\nb: { run: cat a, after: slow, nodes: n2 }";
    assert_eq!(travels(lines), [""; 0]);
}

#[test]
fn a_file_that_many_items_read_crosses_once() {
    let lines =
        "ref: { outputs: [ref], nodes: n1 }\nuse: { foreach: { range: [1, 9] }, inputs: [ref], nodes: n2 }";
    assert_eq!(travels(lines), ["ref"]);
}

#[test]
fn an_item_gets_its_own_part_of_a_folder_but_the_whole_of_one_that_all_items_read() {
    let mut rig = separate_nodes(2);
    submit(
        &mut rig,
        "make: { outputs: [chunks/, ref/], nodes: n1 }
         item: { foreach: [x], run: 'tool chunks/$item', inputs: ['chunks/{{ item }}', ref/a.fa], nodes: n2 }",
    );
    let asked = folders(&rig).copies.len();
    rig.run_out();
    let copies = folders(&rig).copies[asked..].iter();
    let parts: Vec<Vec<&str>> =
        copies.map(|(.., parts)| parts.iter().map(|it| it.text()).collect()).collect();
    assert_eq!((copied_to(&rig, "n2"), parts), (vec!["chunks", "ref"], vec![vec!["x.*", "x"], vec![]]));
}

#[test]
fn the_parts_of_a_split_spread_and_are_removed_from_every_node_after_the_join() {
    let mut rig = separate_nodes(2);
    let run = submit(
        &mut rig,
        "make: { outputs: [all] }\ncut: { split: { input: all, output: joined, parts: 4 }, duration: 400s }",
    );
    rig.run_out();
    assert_eq!((rig.state(run), nodes_of(&rig, "cut").len()), (RunState::Succeeded, 2));
    let left: BTreeSet<&str> =
        ["n1", "n2"].iter().flat_map(|node| folders(&rig).paths_on(node, run)).collect();
    assert_eq!(left, ["all", "joined"].into());
}

#[test]
fn a_temporary_output_is_removed_from_every_holder_also_from_one_that_was_down() {
    let mut rig = separate_nodes(3);
    let run = submit(
        &mut rig,
        "make: { outputs: [{ path: raw, temp: true }], nodes: n1 }
         one: { inputs: [raw], nodes: n2 }\nother: { inputs: [raw], nodes: n3 }\nlast: { after: other, nodes: n3 }",
    );
    ["make", "one"].into_iter().for_each(|task| rig.succeed(task));
    let spec = rig.leave(&"n2".into());
    rig.succeed("other");
    let has_it = |rig: &Rig| ["n1", "n2", "n3"].map(|node| !folders(rig).paths_on(node, run).is_empty());
    assert_eq!(has_it(&rig), [false, true, false]);
    rig.join(spec);
    assert_eq!(has_it(&rig), [false; 3]);
}

#[test]
fn a_drained_task_goes_on_from_its_checkpoint_on_another_node() {
    let mut rig = separate_nodes(2);
    submit(&mut rig, "long: { checkpoint: USR1 }");
    let first = rig.last("long").node;
    rig.scheduler.drain(&first).unwrap();
    rig.report_all();
    rig.obey();
    let second = rig.last("long").node;
    assert!(second != first && copied_to(&rig, second.as_str())[0].starts_with(".highwater-checkpoints/"));
}

#[test]
fn a_checkpoint_that_its_node_could_not_hash_keeps_the_task_there() {
    let mut rig = separate_nodes(2);
    submit(&mut rig, "long: { checkpoint: true }");
    (0..3).for_each(|_| rig.end("long", Outcome::Lost));
    assert_eq!((rig.starts_of("long"), nodes_of(&rig, "long").len()), (4, 1));
}

#[test]
fn a_handler_gets_the_log_of_a_task_that_failed_elsewhere() {
    let mut rig = separate_nodes(2);
    submit(
        &mut rig,
        "a: { outputs: [a], log: a.log, nodes: n1 }\ntell: { inputs: [a.log], when: failure, nodes: n2 }",
    );
    rig.end("a", Outcome::Failed);
    assert_eq!((rig.running(), copied_to(&rig, "n2")), (vec!["tell"], vec!["a.log"]));
}

#[test]
fn scripts_go_to_every_task_and_other_uploads_to_those_that_declare_or_update_them() {
    let mut rig = separate_nodes(2);
    let workflow = tasks(
        "a: { inputs: ['in/*'], nodes: n1 }\nb: { after: a, outputs: [db], update: true, nodes: n2 }
         c: { inputs: [db], nodes: n1 }",
    );
    let uploads = [("run.sh", false), ("in/1", true), ("db", true), ("unused", true)];
    let run = submit_with_uploads(&mut rig, workflow, &uploads);
    rig.run_out();
    assert_eq!(rig.state(run), RunState::Succeeded);
    assert_eq!(
        (copied_to(&rig, "n1"), copied_to(&rig, "n2")),
        (vec!["db", "in/1", "run.sh"], vec!["db", "run.sh"])
    );
}

#[test]
fn on_end_gets_the_uploads_and_the_outputs_that_it_names_even_after_a_restart() {
    let mut rig = separate_nodes(2);
    let workflow = read(
        "on_end: ./tell.sh report\ndefaults: { run: x }\ntasks:
           a: { outputs: [report, large], nodes: n1 }
           b: { nodes: n2, duration: 5s }",
    );
    let run = submit_with_uploads(&mut rig, workflow, &[("tell.sh", false)]);
    rig.succeed("a");
    rig.restart();
    rig.succeed("b");
    assert_eq!(
        (rig.running(), folders(&rig).paths_on("n2", run)),
        (vec!["on_end"], vec!["report", "tell.sh"])
    );
}

#[test]
fn a_task_that_may_have_missed_a_file_on_another_node_says_so() {
    for (said, hint) in [
        ("cat: notes.txt: No such file or directory", "may have missed a file that a left on n1"),
        ("cannot open 'other'", "other is an output of a on another node"),
        ("division by zero", ""),
    ] {
        let mut rig = separate_nodes(2);
        let run = submit(&mut rig, "a: { outputs: [a, other], nodes: n1 }\nb: { inputs: [a], nodes: n2 }");
        rig.succeed("a");
        rig.end_with("b", AttemptResult { log_tail: Some(said.into()), ..result(Outcome::Failed) });
        assert_says(&failure(&rig, run, "b"), hint);
        assert_eq!(failure(&rig, run, "b") == "failed", hint.is_empty());
    }
}
