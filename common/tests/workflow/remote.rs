//! `s3://` and `mem://` among inputs and outputs.

use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::with_urls;
use highwater_common::workflow::{ExpansionInput, Input};

use super::*;

fn inputs(task: TaskView<'_>) -> Vec<&str> {
    task.inputs().iter().map(Input::text).collect()
}

#[test]
fn a_url_becomes_a_local_path_that_keeps_its_name() {
    let workflow = read(&with_keys(
        "inputs: [s3://lab/in/a b.fq.gz, plain, mem://ref], outputs: { o: 's3://lab/{{ params.x }}/' }",
    ));
    let task = first(&workflow);
    assert_eq!(inputs(task), [".highwater/s3/lab/in/a b.fq.gz", "plain", ".highwater/mem/ref"]);
    assert_eq!(task.dataset_inputs().collect::<Vec<_>>(), [(".highwater/mem/ref", "ref")]);
    assert_eq!(task.remote_outputs().collect::<Vec<_>>(), [".highwater/s3/lab/7/"]);
    assert!(task.has_remote_inputs());
    assert!(!first(&read(&with_keys("inputs: [a], outputs: [s3://lab/b]"))).has_remote_inputs());
    assert!(first(&read(&with_keys("outputs: [s3://lab/b], update: true"))).has_remote_inputs());
}

#[test]
fn a_faulty_url_is_refused_at_its_line() {
    for (keys, expected) in [
        ("inputs: [gs://lab/a]", "w.yaml:4:17"),
        ("inputs: [https://host/a]", "`https://` is not supported"),
        ("inputs: [S3://lab/a]", "exactly `s3://`"),
        ("inputs: ['mem:/a']", "exactly `mem://`"),
        ("inputs: [s3://lab]", "has no key"),
        ("inputs: ['s3:///a']", "names no bucket"),
        ("inputs: [s3://../a]", "a bucket's name"),
        ("inputs: ['s3://*/a']", "a bucket's name"),
        ("inputs: ['s3://id:word@lab/a']", "no port or credentials"),
        ("outputs: [s3://lab/a/../../../../b]", "the part `..`"),
        ("outputs: [.highwater/s3/lab/../../b]", "the part `..`"),
        ("outputs: [s3://lab/a//b]", "an empty part"),
        ("outputs: [s3://lab//]", "an empty part"),
        ("outputs: [{ path: s3://lab/a, temp: true }]", "cannot be `temp`"),
        ("outputs: [mem://a/b]", "and not `/`"),
        ("outputs: [mem://..]", "cannot start with"),
        ("foreach: { lines: mem://a }", "cannot be read from a dataset"),
        ("log: s3://lab/a.log", "can be URLs"),
        ("split: { input: s3://lab/./a, output: b }", "the part `.`"),
    ] {
        assert_refused(&with_keys(keys), expected);
    }
}

#[test]
fn a_reader_waits_for_the_writer_of_its_url_in_whatever_folder_they_work() {
    let workflow = read(&with_tasks(&[
        "exact: { workdir: x, inputs: [s3://lab/a] }",
        "prefix: { inputs: [s3://lab/each/] }",
        "glob: { workdir: /y, inputs: ['s3://lab/each/*.txt'] }",
        "items: { workdir: z, foreach: { glob: 's3://lab/each/*' } }",
        "dataset: { inputs: [mem://a, s3://other/a, a] }",
        "one: { workdir: w, outputs: [s3://lab/a] }",
        "many: { workdir: w, foreach: [1, 2], outputs: ['s3://lab/each/{{ item }}.txt'] }",
        "put: { workdir: w, outputs: [mem://a] }",
    ]));
    assert_eq!(edges(&workflow), ["exact<one", "prefix<many", "glob<many", "items<many", "dataset<put"]);
    let twice = with_tasks(&["a: { workdir: x, outputs: [s3://lab/a] }", "b: { outputs: [s3://lab/a] }"]);
    assert_refused(&twice, "both have the output `s3://lab/a`");
}

#[test]
fn an_item_that_is_a_url_is_a_local_path_wherever_it_is_named_as_a_file() {
    let workflow = expanded(&with_tasks(&[
        "a: { foreach: [s3://lab/x.bam, y.bam], inputs: { bam: '{{ item }}' }, workdir: w,
              outputs: ['{{ inputs.bam }}.bai', 's3://out/{{ item }}.txt'],
              run: [index, '{{ inputs.bam }}', '{{ item }}'] }",
        "b: { inputs: [{ from: a }] }",
    ]));
    let remote = named(&workflow, "a[s3://lab/x.bam]");
    assert_eq!(remote.command(), Some(&argv(&["index", ".highwater/s3/lab/x.bam", "s3://lab/x.bam"])));
    assert_eq!(remote.named_paths()[0].values, [".highwater/s3/lab/x.bam".into()]);
    assert_eq!(
        inputs(named(&workflow, "b")),
        [
            ".highwater/s3/lab/x.bam.bai",
            ".highwater/s3/out/lab/x.bam.txt",
            "w/y.bam.bai",
            ".highwater/s3/out/y.bam.txt"
        ]
    );
}

#[test]
fn a_value_cannot_lead_out_of_a_bucket_or_bring_another_scheme() {
    for (item, path, expected) in [
        ("../../../x", "s3://lab/{{ item }}", "`s3://lab/../../../x` cannot be used"),
        ("s3://lab/../../../x", "{{ item }}", "the part `..`"),
        ("../x", "mem://{{ item }}", "a dataset's name"),
        ("gs://lab/x", "{{ item }}", "`gs://` is not supported"),
    ] {
        let mut workflow = read(&with_keys(&format!("foreach: ['{item}'], inputs: ['{path}']")));
        assert_says(&workflow.expand_all(|_, _| None).unwrap_err(), expected);
    }
}

#[test]
fn only_the_joined_output_of_a_split_is_remote() {
    let mut workflow = read(&with_keys("split: { input: s3://lab/in, output: s3://lab/out }"));
    let parts = ExpansionInput::Parts { size: Bytes(10), parts: 2 };
    workflow.grow(workflow.expand(TaskId(0), parts, &[]).unwrap());
    let (part, join) = (named(&workflow, "a[1]"), named(&workflow, "a[join]"));
    assert!(part.has_remote_inputs() && part.remote_outputs().next().is_none());
    assert!(!join.has_remote_inputs() && join.remote_outputs().eq([".highwater/s3/lab/out"]));
}

#[test]
fn a_message_shows_urls_but_keeps_the_places_of_files_that_were_set_aside() {
    let message = "`.highwater/mem/a` and .highwater/s3/b/c are in .highwater/aside/1/.highwater/s3/b/c";
    assert_eq!(
        with_urls(message.into()),
        "`mem://a` and s3://b/c are in .highwater/aside/1/.highwater/s3/b/c"
    );
}
