//! Tests of an attempt's preparation.

use super::*;
use crate::fixtures::{launch, tree};

fn prepare(launch: Launch, root: &Path) -> Result<Box<Prepared>, Box<AttemptResult>> {
    Preparation {
        launch: Arc::new(Launch {
            workdir: Workdir::At(root.into()),
            env: vec![("TMPDIR".into(), root.display().to_string())],
            ..launch
        }),
        node: "n1".into(),
        activated: None,
        spares: Arc::default(),
        datasets: None,
        installers: None,
        state: Arc::new(StateDir::open(root).unwrap()),
        user: None,
        caller: Arc::default(),
        attach: None,
        is_stopped: Arc::default(),
    }
    .run()
}

#[test]
fn a_missing_input_stops_only_a_task_that_requires_it() {
    let root = tree(&[("here", "12345")]);
    let required = Launch { inputs: vec!["here".into(), "gone".into()], ..launch(1) };
    let failure = prepare(required.clone(), root.path()).err().unwrap();
    assert_eq!(failure.reason.unwrap(), "could not start: its input gone is missing");
    let prepared = prepare(Launch { inputs_required: false, ..required }, root.path()).unwrap();
    assert_eq!(prepared.files.input_size(), Some(Bytes(5)));
    assert_eq!(prepared.input_paths, ["here", "gone"]);
}

#[test]
fn a_glob_gives_its_matches_and_is_never_passed_as_it_is_written() {
    let root = tree(&[("b.txt", "12"), ("a b.txt", "345")]);
    let inputs = ["*.txt", "*.csv"].map(|glob| Input::Glob { glob: glob.into() });
    let required = Launch { inputs: inputs.into(), ..launch(1) };
    let failure = prepare(required.clone(), root.path()).err().unwrap();
    assert_eq!(
        failure.reason.unwrap(),
        "could not start: its input *.csv cannot be used: nothing matches it"
    );
    let prepared = prepare(Launch { inputs_required: false, ..required }, root.path()).unwrap();
    assert_eq!(prepared.input_paths, ["a b.txt", "b.txt"]);
    let sizes: Vec<_> = prepared.files.inputs.iter().map(|facts| facts.map(|it| it.size)).collect();
    assert_eq!(sizes, [Some(Bytes(5)), None]);
}

#[test]
fn a_secret_loses_one_final_newline_and_cannot_be_endless() {
    assert_eq!(read_secret(&tree(&[("key", "a\n\n")]).path().join("key")).unwrap(), b"a\n");
    assert!(read_secret(Path::new("/dev/zero")).is_err());
}
