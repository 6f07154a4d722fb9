//! Edges from `after` and from files.

use std::path::Path;

use highwater_common::workflow::{self, resolve};

use super::*;

#[test]
fn paths_resolve_lexically() {
    for (workdir, path, expected) in [
        ("", "./a//b/", "a/b"),
        ("sub", "../a", "a"),
        ("sub", "..", "."),
        ("..", "../a/../b", "../../b"),
        ("a..", "..", "."),
        ("sub", "/a/./b", "/a/b"),
        ("/w", "../../a", "/a"),
        ("/w", "..", "/"),
    ] {
        assert_eq!(resolve(workdir, path).to_str(), Some(expected), "{workdir} {path}");
    }
}

#[test]
fn reader_of_an_output_runs_after_its_writer() {
    for (writer, reader) in [
        ("outputs: a.txt", "inputs: ./x/../a.txt"),
        ("outputs: a.txt, workdir: one", "inputs: ../one/a.txt, workdir: two"),
        ("outputs: out/", "inputs: out/deep/a.txt"),
        ("outputs: [out/a, out/, out/z]", "inputs: out/m"),
        ("outputs: out/deep/a.txt", "inputs: out/"),
        ("outputs: [out/a, out/b]", "inputs: [out, out/a], after: w"),
        ("outputs: a.txt", "inputs: .."),
    ] {
        let text = with_tasks(&[&format!("r: {{ {reader} }}"), &format!("w: {{ {writer} }}")]);
        assert_eq!(edges(&read(&text)), ["r<w"], "{text}");
    }
}

#[test]
fn input_folder_waits_for_every_writer_in_it_but_not_for_itself_or_lookalikes() {
    let text = with_tasks(&[
        "a: { outputs: [out/1, out/2, out/4] }",
        "b: { outputs: out/3 }",
        "c: { outputs: [out.txt, out2/1, ou, ../out/1, /out/1] }",
        "d: { inputs: out/, outputs: out/0 }",
        "e: { inputs: out/1, workdir: elsewhere }",
    ]);
    assert_eq!(edges(&read(&text)), ["d<a", "d<b"]);
}

#[test]
fn absolute_and_relative_spellings_match_once_the_directory_is_known() {
    let text = with_tasks(&["w: { outputs: a }", "r: { inputs: /data/run/a }", "s: { inputs: ../run/a }"]);
    let placed = workflow::read(&source(&text), Some(Path::new("/data/run"))).unwrap();
    assert_eq!(edges(&placed), ["r<w", "s<w"]);
    assert!(edges(&read(&text)).is_empty());
}

#[test]
fn output_belongs_to_one_task() {
    let same = with_tasks(&["a: { outputs: x }", "b: { outputs: [y, ./x] }"]);
    assert_refused(&same, "4:21: tasks `a` and `b` both have the output `./x`, on lines 3 and 4");
    let nested = with_tasks(&["a: { outputs: out/x }", "b: { outputs: out/ }"]);
    assert_refused(&nested, "`out/x` of task `a` is inside the output `out/` of task `b`, on lines 3 and 4");
}

#[test]
fn default_paths_are_relative_to_each_tasks_workdir() {
    let text = "defaults: { run: x, inputs: ../a/log, outputs: log }\n\
                tasks: { a: { workdir: a }, b: { workdir: b } }";
    assert_eq!(edges(&read(text)), ["b<a"]);
}

#[test]
fn default_after_spares_the_tasks_it_names_and_those_with_their_own() {
    let text =
        "defaults: { run: x, after: [b, a] }\ntasks: { a: , b: , c: , d: { after: c }, e: { after: [] } }";
    assert_eq!(edges(&read(text)), ["c<a", "c<b", "d<c"]);
}

#[test]
fn task_named_null_can_be_a_parent() {
    assert_eq!(edges(&read(&with_tasks(&["null:", "b: { after: [null] }"]))), ["b<null"]);
}

#[test]
fn task_cannot_be_its_own_parent() {
    assert_refused(&with_keys("after: a"), "cannot run after itself");
}

#[test]
fn several_parents_in_one_string_get_a_hint() {
    assert_refused(&with_tasks(&["a:", "b:", "c: { after: 'a, b' }"]), "as a list");
}

#[test]
fn cycle_is_shown_with_its_path_and_files() {
    let text = with_tasks(&[
        "outside: { after: a }",
        "a: { after: b, outputs: a.txt }",
        "b: { after: c }",
        "c: { inputs: a.txt }",
    ]);
    assert_refused(&text, "4:15: tasks form a cycle");
    assert_refused(&text, ": `a` -> `b` -> `c` -> `a` (for `a.txt`).");
}

#[test]
fn failure_handler_needs_a_parent_of_either_sort() {
    assert_refused(&with_keys("when: failure"), "has `when: failure` but no parents");
    let by_file =
        with_tasks(&["a: { outputs: x }", "b: { inputs: x, when: failure }", "c: { when: always }"]);
    assert_eq!(edges(&read(&by_file)), ["b<a"]);
}
