//! YAML and JSON as people write and save them.

use highwater_common::ids::TaskId;
use highwater_common::workflow::Command;

use super::keys::EVERY_KEY;
use super::*;

#[test]
fn scalars_stay_as_written() {
    let workflow = read(
        "tasks:\n  1: { run: true, env: { A: 010, B: no, C: 1.10 } }\n  \
         on: { run: [seq, 007, 1e3, null, ~], after: 1 }",
    );
    assert_eq!(first(&workflow).command(), Some(&Command::Shell("true".into())));
    assert_eq!(first(&workflow).env().into_values().collect::<Vec<_>>(), ["010", "no", "1.10"]);
    assert_eq!(workflow.task(TaskId(1)).command(), Some(&argv(&["seq", "007", "1e3", "null", "~"])));
    assert_eq!(edges(&workflow), ["on<1"]);
}

#[test]
fn missing_argument_is_refused_rather_than_dropped() {
    assert_refused("tasks:\n  a:\n    run:\n      - echo\n      -\n      - x", "an item is missing");
}

#[test]
fn ways_of_saving_a_file_give_the_same_workflow() {
    for saved in [
        format!("\u{feff}{EVERY_KEY}"),
        EVERY_KEY.replace('\n', "\r\n"),
        format!("# é\n\n---\n{EVERY_KEY}\n# end\n---\n"),
        format!("$schema: highwater.json\n{EVERY_KEY}..."),
    ] {
        assert_eq!(read(&saved), read(EVERY_KEY), "{saved}");
    }
}

#[test]
fn json_with_tabs_and_escapes_reads_like_yaml() {
    let json =
        "{\n\t\"tasks\":{\n\t\t\"a\":\t{\"run\":\"\\u00e9 \\ud83d\\ude00 \\/\\\"\",\"cpus\":2}\n\t}\n}";
    assert_eq!(read(json), read("tasks: { a: { run: é 😀 /\", cpus: 2 } }"));
}

#[test]
fn own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
    let merged = "x-a: &a { cpus: 1, retries: 1 }\nx-b: &b { <<: *a, retries: 2, run: b }\n\
                  tasks: { t: { <<: [*a, *b, *a], cpus: 3 } }";
    assert_eq!(read(merged), read("tasks: { t: { cpus: 3, retries: 1, run: b } }"));
}

#[test]
fn broken_text_is_refused_with_a_way_out() {
    for (text, expected) in [
        ("", "the file is empty"),
        ("# nothing\n---\n", "the file is empty"),
        ("{\n// note\n\"tasks\": {}}", "Start comments with #"),
        ("// note\n{\"tasks\": {}}", "Start comments with #"),
        ("name:\u{a0}a\ntasks: {}", "no-break space"),
        ("hello", "expected a workflow"),
        ("tasks:\n\ta: { run: x }", "Indent with spaces"),
        ("tasks:\n  a:\n    run: echo a: b", "holds `: ` in quotes"),
        ("tasks:\n  a:\n    run: ! grep x", "leading `!`"),
        ("tasks:\n  a:\n    kind: {{ params.x }}", "{{ … }} in quotes"),
        ("tasks:\n  a:\n    inputs: [in/{{ params.x }}.csv]", "{{ … }} in quotes"),
        ("tasks:\n  a:\n    inputs: *.csv", "starts with * in quotes"),
        ("tasks: { a: { run: x }", "not valid YAML or JSON"),
        ("// Nightly\n{\n  \"tasks\": {}\n}", "Start comments with #"),
        ("```yaml\ntasks: { a: { run: x } }\n```", "Remove the lines with ```"),
        ("tasks: &t { a: *t }", "inside the value that it stands for"),
        ("tasks: { a: { <<: 1 } }", "a map for `<<` to merge"),
        ("tasks: { a: { run: x } }\n---\ntasks: {}", "3:1: a second document"),
        ("tasks: { a: { run: x } }\n\0", "2:1: the file holds a NUL byte"),
    ] {
        assert_refused(text, expected);
    }
}
