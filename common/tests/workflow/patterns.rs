//! `foreach`, `split`, `pipe`, `use`, `tune` and `sample`: how they are read, linked and expanded.

use highwater_common::api::WorkflowText;
use highwater_common::workflow::{self, Input, Listing, TaskView, Workflow};

use crate::{argv, assert_refused, assert_says, edges, read, source, with_keys, with_tasks};

fn listing(columns: &[&str], rows: &[&[&str]]) -> Listing {
    let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
    Listing {
        columns: owned(columns),
        rows: rows.iter().map(|row| owned(row)).collect(),
        notices: Vec::new(),
    }
}

fn expanded(mut workflow: Workflow, listing: &Listing) -> Result<Workflow, String> {
    workflow.expand_all(|_, _| Some(vec![listing.clone()])).map(|_| workflow)
}

fn members(text: &str) -> Vec<String> {
    let workflow = expanded(read(text), &Listing::default()).expect("it expands");
    workflow.tasks.iter().filter(|task| task.member.is_some()).map(|task| task.name.clone()).collect()
}

fn named<'a>(workflow: &'a Workflow, name: &str) -> TaskView<'a> {
    workflow.task_ids().map(|id| workflow.task(id)).find(|task| task.name() == name).expect("it has the task")
}

fn with_files(text: &str, files: &[(&str, &str)]) -> Result<Workflow, String> {
    let files = files.iter().map(|(name, text)| ((*name).into(), (*text).into())).collect();
    workflow::read(&WorkflowText { files, ..source(text) }, None).map_err(|error| error.to_string())
}

#[test]
fn items_stay_as_written_and_axes_multiply() {
    for (foreach, expected) in [
        ("[010, no, 1.10, '{{ params.x }}']", "010 no 1.10 7"),
        ("{ range: [08, 11] }", "08 09 10 11"),
        ("{ range: ['{{ params.x }}', 0, -3] }", "7 4 1"),
        ("{ axes: { s: [a, b], n: { range: [1, 2] } } }", "a,1 a,2 b,1 b,2"),
        ("[{ rate: 0.1, depth: 3 }, { depth: 5, rate: 0.1 }]", "0.1,3 0.1,5"),
    ] {
        let expected: Vec<String> = expected.split(' ').map(|label| format!("a[{label}]")).collect();
        assert_eq!(members(&with_keys(&format!("foreach: {foreach}"))), expected);
    }
    let alike = members(&with_keys(r#"foreach: { axes: { p: ["a,b", a], q: ["b,c", c, "\n"] } }"#));
    assert_eq!(alike, ["a[a,b,b,c]", "a[a,b,c]", r"a[a,b,\n]", "a[a,b,c #4]", "a[a,c]", r"a[a,\n]"]);
}

#[test]
fn a_value_is_filled_in_once_and_is_no_wildcard() {
    let keys = "foreach: { csv: s.csv }, run: [go, '{{ item.Bam File }}', '{{ item.Bam-File }}'], kind: 'k-{{ item }}', \
                inputs: ['{{ item.bam_file }}', '{{ item.bam_file }}.*', '{{ item.mate }}'], features: { n: '{{ item.n }}' }";
    let value = "{{ item }} *[1]";
    let sheet = listing(&["id", "bam_file", "mate", "n"], &[&["s1", value, "", "12"]]);
    let workflow = expanded(read(&with_keys(keys)), &sheet).unwrap();
    let task = named(&workflow, "a[s1]");
    assert_eq!(task.command(), Some(&argv(&["go", "{{ item.Bam File }}", value])));
    assert_eq!(task.inputs(), [value.into(), Input::Glob { glob: "{{ item }} [*][[]1].*".into() }]);
    assert_eq!((task.kind("me").name.as_str(), task.features()["n"]), ("k-s1", 12.0));
    assert!(task.variables().contains(&("item_bam_file".into(), value.into())));
}

#[test]
fn an_expansion_that_cannot_be_says_why() {
    let sheet = listing(&["id", "n"], &[&["a", "many"], &["b", "many"]]);
    for (keys, listing, expected) in [
        (
            "foreach: { glob: '*.txt' }",
            &Listing::default(),
            "`*.txt` matches nothing. Set `allow_empty: true`",
        ),
        ("foreach: { lines: l }", &listing(&[], &[&["x"], &["x"]]), "`l` has the item `x` twice"),
        ("foreach: { csv: s }, inputs: '{{ item.bam }}'", &sheet, "no column `bam`"),
        (
            "foreach: { csv: s }, features: { n: '{{ item.n }}' }",
            &sheet,
            "for `a`, its feature `n`: expected a finite number",
        ),
        (
            "foreach: { csv: s }, outputs: 'o/{{ item.n }}'",
            &sheet,
            "a[a] and a[b] both have the output `o/many`",
        ),
        (
            "foreach: { axes: { p: { range: [1, 2000] }, q: { range: [1, 2000] } } }",
            &sheet,
            "more than 1000000 items",
        ),
    ] {
        assert_says(&expanded(read(&with_keys(keys)), listing).unwrap_err(), expected);
    }
}

#[test]
fn a_pattern_that_cannot_work_is_refused_where_it_is_written() {
    for (keys, expected) in [
        ("foreach: [x], run: 'go {{ item }}'", "Write \"$item\""),
        ("foreach: { axes: { s: { csv: f } } }, run: 'go {{ s.bam }}'", "Write \"$s_bam\""),
        ("foreach: { axes: { s: [x] } }, inputs: '{{ item }}'", "This task has `{{ s }}`"),
        ("inputs: '{{ item }}'", "Only a task with `foreach` has items"),
        ("foreach: [x, y], outputs: out", "every item would write `out`"),
        ("foreach: [x, x]", "given twice"),
        ("foreach: []", "no items"),
        ("foreach: '*.txt'", "expected a list, or one of"),
        ("foreach: { tsv: f }", "Did you mean `csv`?"),
        ("foreach: { range: [1, 99999999999] }", "more than 1000000 items"),
        ("foreach: { each: a }", "`each` must lead to items"),
        ("foreach: { axes: { inputs: [x] } }", "reserved"),
        ("max_parallel: 2", "goes with `foreach`"),
        ("split: { input: f, output: ./f }", "not the input"),
        ("split: { input: f, output: g, parts: 0 }", "`auto`, or a number from 1"),
        ("split: { input: f, output: g }, outputs: g", "`outputs` cannot go with `split`"),
        ("pipe: [{ run: x, retries: 1 }]", "step 1: `retries` is a key of the whole task"),
        ("pipe: [x], run: y", "either `run`, `pipe` or `spark`"),
        ("tune: { level: [1] }, run: [go, '{{ tune.levl }}']", "This task has `{{ tune.level }}`"),
        ("sample: true", "only files can be sampled"),
        ("sample: true, inputs: f, outputs: /data/out", "not inside its working directory"),
        ("container: { image: a, root: b }", "either `image`"),
        ("use: other.yaml", "did not come with the workflow"),
    ] {
        assert_refused(&with_keys(keys), expected);
    }
}

#[test]
fn a_task_waits_for_those_whose_outputs_could_be_its_inputs() {
    for (writer, reader, waits) in [
        ("foreach: [x], outputs: 'calls/{{ item }}.vcf'", "inputs: 'calls/*.vcf'", true),
        ("foreach: [x], outputs: 'calls/{{ item }}.vcf'", "inputs: calls/x.vcf", true),
        ("foreach: [x], outputs: 'calls/{{ item }}.vcf'", "inputs: calls/", true),
        ("foreach: [x], outputs: 'calls/{{ item }}.vcf'", "inputs: '**/*.vcf'", true),
        ("foreach: [x], outputs: 'calls/{{ item }}.vcf'", "inputs: ['calls/*.bam', '*.vcf']", false),
        ("foreach: { glob: 'logs/*.txt' }, outputs: '{{ item }}.xz'", "inputs: 'logs/*.xz'", true),
        ("outputs: logs/", "foreach: { glob: 'logs/*.txt' }", true),
        ("outputs: s.csv", "foreach: { csv: ./s.csv }", true),
        ("outputs: s.bam", "foreach: { csv: s.csv }, inputs: '{{ item.bam }}'", false),
        ("outputs: big", "split: { input: big, output: big.gz }", true),
        ("split: { input: big, output: big.gz }", "inputs: big.gz", true),
    ] {
        let text = with_tasks(&[&format!("r: {{ {reader} }}"), &format!("w: {{ {writer} }}")]);
        assert_eq!(edges(&read(&text)) == ["r<w"], waits, "{text}");
    }
    let both_ways = [
        "pack: { foreach: { glob: '*.txt' }, outputs: '{{ item }}.xz' }",
        "sum: { inputs: '*.xz', outputs: sum.txt }",
    ];
    assert_eq!(edges(&read(&with_tasks(&both_ways))), ["sum<pack"]);
}

#[test]
fn a_follower_waits_for_the_whole_group_only_if_it_names_or_reads_all_of_it() {
    for (keys, only_follows) in
        [("inputs: 'o/{{ item }}'", true), ("after: a", false), ("inputs: 'o/*'", false)]
    {
        let follower = format!("b: {{ foreach: {{ each: a }}, {keys} }}");
        let workflow = read(&with_tasks(&["a: { foreach: [x], outputs: 'o/{{ item }}' }", &follower]));
        assert_eq!(named(&workflow, "b").only_follows(named(&workflow, "a").id()), only_follows, "{keys}");
    }
}

#[test]
fn an_item_is_passed_down_through_used_files_that_have_items_of_their_own() {
    let top = "defaults: { shell: python3, timeout: 1h }
tasks:
  per: { foreach: [s1], use: lib/middle.yaml, params: { name: '{{ item }}' }, workdir: out }
  sum: { run: x, inputs: out/deep/s1-a.txt }";
    let middle =
        "params: { name: }\ntasks:\n  inner: { use: leaf.yaml, params: { stem: '{{ params.name }}-' } }";
    let leaf = "params: { stem: }\ndefaults: { workdir: deep }\ntasks:
  write: { foreach: [a], run: go, outputs: '{{ params.stem }}{{ item }}.txt' }";
    let workflow = with_files(top, &[("lib/middle.yaml", middle), ("lib/leaf.yaml", leaf)]).unwrap();
    assert_eq!(edges(&workflow), ["sum<per"]);
    let workflow = expanded(workflow, &Listing::default()).unwrap();
    let task = named(&workflow, "per[s1]/inner/write[a]");
    assert_eq!((task.workdir(), task.outputs()), ("out/deep", &["s1-a.txt".to_owned()][..]));
    assert_eq!(
        (task.variables(), &task.env()["param_stem"]),
        (vec![("item".into(), "a".into())], &"s1-".to_owned())
    );
    assert_eq!(task.kind("me").name, "w/per/inner/write");
    assert!(task.shell().is_none() && task.timeout().is_some());
}

#[test]
fn a_fault_in_a_used_file_names_both_places_and_endless_use_is_refused() {
    let top = "tasks:\n  a: { use: b.yaml }";
    let message = with_files(top, &[("b.yaml", "tasks:\n  b: { run: x, memroy: 1G }")]).unwrap_err();
    assert_says(&message, "flows/w.yaml:2:13: task `a`: b.yaml cannot be used");
    assert_says(&message, "flows/b.yaml:2:16: task `b`: unknown key `memroy`");
    assert_says(
        &with_files(top, &[("b.yaml", "tasks: { b: { use: ./w.yaml } }")]).unwrap_err(),
        "w.yaml -> b.yaml -> w.yaml",
    );

    let level =
        |number: usize| (0..9).map(|it| format!("  t{it}: {{ use: {number}.yaml }}\n")).collect::<String>();
    let files: Vec<_> =
        (0..9).map(|it| (format!("{it}.yaml"), format!("tasks:\n{}", level(it + 1)))).collect();
    let mut files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    files.push(("9.yaml", "tasks: { leaf: { run: x } }"));
    let message = with_files("tasks: { a: { use: 0.yaml } }", &files).unwrap_err();
    assert!(message.contains("10000 times") && message.len() < 100_000, "{}", message.len());
}

#[test]
fn trials_keep_the_tasks_kind_and_item_and_nothing_else_of_its_workflow() {
    let task = "b: { foreach: [x, y], tune: { n: [1, 2] }, cpus: '{{ tune.n }}', outputs: '{{ item }}.xz', after: a }";
    let workflow = expanded(read(&with_tasks(&["a: {}", task])), &Listing::default()).unwrap();
    let id = workflow.tuned("b").unwrap();
    assert!(workflow.clone().trials(id, &[vec!["3".into()]]).is_err());
    let trials = workflow.trials(id, &[vec!["2".into()]]).unwrap();
    let trial = named(&trials, "b[n=2]");
    assert_eq!(
        (trials.tasks.len(), trial.kind("me").name.as_str(), trial.cpus().millis()),
        (2, "w/b[n=2]", 2000)
    );
    assert_eq!(
        (trial.wrap().sandbox.unwrap().outputs, &trial.env()["item"]),
        (vec!["x.xz".to_owned()], &"x".to_owned())
    );
}

#[test]
fn an_expansion_in_store_format_1_gives_the_same_member() {
    let workflow = read(&with_keys("foreach: [p], run: [go, '{{ item }}']"));
    let stored = r#"{"group":0,"first":1,"members":[{"name":"a[p]","settings":{"run":{"argv":["go","p"]}},
                     "member":{"group":0,"role":"item","values":[["item","p"]]}}]}"#;
    let mut restored = workflow.clone();
    restored.grow(serde_json::from_str(stored).unwrap());
    assert_eq!(restored, expanded(workflow, &Listing::default()).unwrap());
}
