//! The workflow that `exec` makes of one command.

use highwater_common::api::SingleCommand;
use highwater_common::text::OsText;
use highwater_common::units::{Bytes, Cpus};
use highwater_common::workflow::{Command, MAX_NAME_BYTES, Memory, single_command};

use super::{assert_says, first};

fn command() -> SingleCommand {
    SingleCommand {
        jvm: None,
        thread_variables: None,
        name: "/home/ann/project".into(),
        task: "sort".into(),
        argv: vec!["sort".into(), "{{ params.x }}".into(), OsText::Raw(vec![0xff])],
        kind: Some("sorting".into()),
        inputs: vec!["{{ in }}".into()],
        memory_bytes: Some(Bytes::gib(1)),
        cpus: Some(Cpus::whole(2)),
    }
}

#[test]
fn command_is_taken_as_it_is_and_never_rerun() {
    let workflow = single_command(&command()).unwrap();
    let task = first(&workflow);
    assert_eq!(task.command(), Some(&Command::Argv(command().argv)));
    assert_eq!(task.inputs(), ["{{ in }}".into()]);
    assert_eq!((task.memory(), task.cpus()), (Memory::Fixed(Bytes::gib(1)), Cpus::whole(2)));
    assert_eq!((task.kind("ann").name.as_str(), task.rerun()), ("sorting", false));
}

#[test]
fn odd_names_are_made_acceptable() {
    let name = format!("/start/{}/end", "é".repeat(300));
    for (task, expected) in [("./run [1]\tx", "._run _1__x"), ("", "_"), ("..", "__")] {
        let workflow =
            single_command(&SingleCommand { name: name.clone(), task: task.into(), ..command() }).unwrap();
        assert_eq!(first(&workflow).name(), expected);
        assert!(workflow.name.len() <= MAX_NAME_BYTES);
        assert!(workflow.name.starts_with("/start/") && workflow.name.ends_with("/end"));
    }
}

#[test]
fn command_that_cannot_run_is_refused() {
    for (command, expected) in [
        (SingleCommand { argv: vec![], ..command() }, "the command is empty"),
        (SingleCommand { argv: vec!["a\0".into()], ..command() }, "NUL byte"),
        (SingleCommand { inputs: vec![String::new()], ..command() }, "the path is empty"),
        (SingleCommand { kind: Some("k".repeat(256)), ..command() }, "the limit is 255"),
        (SingleCommand { memory_bytes: Some(Bytes::ZERO), ..command() }, "zero memory"),
        (SingleCommand { cpus: Some(Cpus::ZERO), ..command() }, "zero cpus"),
    ] {
        assert_says(&single_command(&command).unwrap_err().to_string(), expected);
    }
}
