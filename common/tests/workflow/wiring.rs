//! `from`, named inputs and outputs, sheets with several keys or grouped rows, and `if`.

use highwater_common::workflow::{ExpansionInput, Input, Listing, Source};

use super::*;

const SHEET: [[&str; 3]; 4] = [["b", "1", "p"], ["a", "1", "p"], ["b", "2", "p"], ["c", "1", "q"]];

/// Lists a sheet with the columns `sample`, `lane` and `patient` as a node does, and a glob as three chromosomes.
fn list(source: &Source) -> Listing {
    let texts = |texts: &[&str]| texts.iter().map(ToString::to_string).collect::<Vec<_>>();
    let (mut columns, mut rows) =
        (texts(&["sample", "lane", "patient"]), SHEET.map(|row| texts(&row)).to_vec());
    match source.keys().collect::<Vec<_>>()[..] {
        [] => (columns, rows) = (Vec::new(), ["chr1", "chr10", "chr2"].map(|name| texts(&[name])).into()),
        ["patient"] => rows.iter_mut().chain([&mut columns]).for_each(|row| row.rotate_right(1)),
        ["sample", "lane"] => {
            columns.insert(0, String::new());
            rows.iter_mut().for_each(|row| row.insert(0, row[..2].join(",")));
        }
        _ => {}
    }
    Listing { columns, rows, notices: Vec::new() }
}

fn try_to_expand(mut workflow: Workflow) -> Result<Workflow, String> {
    workflow.expand_all(|_, sources| Some(sources.iter().map(list).collect())).map(|_| workflow)
}

#[track_caller]
fn expand(tasks: &[&str]) -> Workflow {
    try_to_expand(read(&with_tasks(tasks))).unwrap_or_else(|cause| panic!("{cause}"))
}

#[track_caller]
fn inputs(workflow: &Workflow, task: &str) -> String {
    named(workflow, task).inputs().iter().map(Input::text).collect::<Vec<_>>().join(" ")
}

fn names(workflow: &Workflow, ids: Vec<TaskId>) -> Vec<&str> {
    ids.into_iter().map(|id| workflow.task(id).name()).collect()
}

const ALIGN: &str = "align: { foreach: { axes: { r: { csv: f, key: [sample, lane] } } }, outputs: '{{ r.sample }}{{ r.lane }}' }";

#[test]
fn each_item_reads_and_waits_for_only_the_members_that_share_its_axes_in_any_order_of_the_file() {
    let mut tasks = [
        ALIGN,
        "merge: { foreach: { axes: { s: { csv: f, group_by: sample } } }, inputs: { from: align }, outputs: 'm{{ s }}' }",
        "call: { foreach: { each: merge, axes: { c: [9, 10] } }, inputs: { from: merge }, outputs: 'c{{ s }}{{ c }}' }",
        "by_sample: { foreach: { each: merge }, inputs: { from: call }, outputs: 'g{{ s }}' }",
        "by_region: { foreach: { axes: { c: [10] } }, inputs: { from: call } }",
        "cohort: { inputs: [first, { from: by_sample }, last] }",
    ];
    for _ in 0..2 {
        let workflow = expand(&tasks);
        assert_eq!(inputs(&workflow, "merge[b]"), "b1 b2");
        assert_eq!(inputs(&workflow, "call[a,10]"), "ma");
        assert_eq!(inputs(&workflow, "by_sample[a]"), "ca9 ca10");
        assert_eq!(inputs(&workflow, "by_region[10]"), "cb10 ca10 cc10");
        assert_eq!(inputs(&workflow, "cohort"), "first gb ga gc last");
        let item = named(&workflow, "by_sample[a]");
        assert_eq!(names(&workflow, item.item_parents()), ["merge[a]", "call[a,9]", "call[a,10]"]);
        assert_eq!((item.parents().len(), item.whole_parents().count()), (3, 0));
        assert_eq!(named(&workflow, "by_sample").leaders().len(), 2);
        tasks.reverse();
    }
}

#[test]
fn a_gather_does_not_wait_for_all_of_a_group_whose_outputs_look_like_their_common_sheet() {
    let workflow = expand(&[
        "align: { foreach: { axes: { r: { csv: f.csv, key: [sample, lane] } } }, outputs: '{{ r.sample }}{{ r.lane }}.csv' }",
        "merge: { foreach: { axes: { s: { csv: f.csv, group_by: sample } } }, inputs: { from: align } }",
    ]);
    assert_eq!(named(&workflow, "merge[a]").whole_parents().count(), 0);
}

#[test]
fn axes_are_matched_by_their_names_and_columns() {
    for (foreach, from, item, expected) in [
        ("{ axes: { sample: [b] } }", "", "b", "b1 b2"),
        ("{ axes: { lane: [1] } }", "", "1", "b1 a1 c1"),
        ("{ axes: { r: [b] } }", "", "b", "b1 b2"),
        ("{ axes: { r: [b], lane: [2] } }", "", "b,2", "b2"),
        ("[{ lane: 2, sample: b }]", "", "2,b", "b2"),
        ("{ csv: f, group_by: patient }", "", "p", "b1 a1 b2"),
        ("{ axes: { other: [b] } }", "", "b", "b1 a1 b2 c1"),
        ("{ axes: { sample: [b] } }", "all: true", "b", "b1 a1 b2 c1"),
        ("{ axes: { sample: [z] } }", "optional: true", "z", ""),
    ] {
        let workflow =
            expand(&[ALIGN, &format!("g: {{ foreach: {foreach}, inputs: {{ from: align, {from} }} }}")]);
        assert_eq!(inputs(&workflow, &format!("g[{item}]")), expected, "{foreach} {from}");
    }
}

#[test]
fn axes_that_read_the_same_items_or_key_are_matched_whatever_their_names() {
    for (writer, axes, item) in [
        ("{ csv: f, key: patient }", "s: { csv: other, key: patient }", "q"),
        ("{ csv: f, key: patient }", "patient: [q]", "q"),
        ("{ glob: '*.fa' }", "c: { glob: '*.fa' }", "chr2"),
        ("{ lines: l }", "c: { lines: l }", "chr2"),
    ] {
        let mut workflow = read(&with_tasks(&[
            &format!("w: {{ foreach: {writer}, outputs: 'o{{{{ item }}}}' }}"),
            &format!("r: {{ foreach: {{ axes: {{ {axes} }} }}, inputs: {{ from: w }} }}"),
        ]));
        let distinct = |source: &Source| {
            let mut listing = list(source);
            listing.rows.dedup_by(|one, other| one[0] == other[0]);
            listing
        };
        workflow.expand_all(|_, sources| Some(sources.iter().map(distinct).collect())).unwrap();
        assert_eq!(inputs(&workflow, &format!("r[{item}]")), format!("o{item}"), "{axes}");
    }
}

#[test]
fn grouped_items_are_matched_in_both_directions() {
    let workflow = expand(&[
        "s: { foreach: { csv: f, group_by: sample }, outputs: 's{{ item }}' }",
        "p: { foreach: { csv: f, group_by: patient }, inputs: { from: s }, outputs: 'p{{ item }}' }",
        "back: { foreach: { csv: f, key: [sample, lane] }, inputs: [{ from: p }, { from: s }] }",
    ]);
    assert_eq!([inputs(&workflow, "p[p]"), inputs(&workflow, "back[b,2]")], ["sb sa", "pp sb"]);
}

#[test]
fn a_list_keeps_its_order_and_a_glob_counts() {
    for (foreach, expected) in
        [("[chr10, chr2]", "o/chr10 o/chr2"), ("{ glob: 'chr*' }", "o/chr1 o/chr2 o/chr10")]
    {
        let call = format!("call: {{ foreach: {foreach}, outputs: 'o/{{{{ item }}}}' }}");
        assert_eq!(inputs(&expand(&[&call, "g: { inputs: { from: call } }"]), "g"), expected);
    }
}

#[test]
fn an_item_that_matches_no_member_is_an_error_unless_it_is_switched_off_or_not_known_yet() {
    let reader =
        |keys| format!("g: {{ foreach: {{ axes: {{ sample: [z] }} }}, inputs: {{ from: align }}, {keys} }}");
    let workflow = read(&with_tasks(&[ALIGN, &reader("")]));
    assert_says(
        &try_to_expand(workflow.clone()).unwrap_err(),
        "g[z] reads from `align`, which has no member whose `r.sample` is `z`",
    );
    assert_eq!(workflow.clone().expand_all(|_, _| None).unwrap(), ["align"]);
    assert!(named(&expand(&[ALIGN, &reader("if: sample != z")]), "g[z]").is_switched_off());
}

#[test]
fn paths_are_spelt_from_the_readers_own_workdir() {
    for (theirs, ours, expected) in [
        ("a", "a", "o d/ /x"),
        ("a", "b/c", "../../a/o ../../a/d/ /x"),
        ("a/b", "a", "b/o b/d/ /x"),
        ("/abs", "b", "/abs/o /abs/d/ /x"),
        ("a", "/abs", "/run/a/o /run/a/d/ /x"),
        ("a", "../up", "/run/a/o /run/a/d/ /x"),
    ] {
        let text = with_tasks(&[
            &format!("w: {{ workdir: {theirs}, outputs: [o, d/, /x] }}"),
            &format!("r: {{ workdir: {ours}, inputs: {{ from: w }} }}"),
        ]);
        assert_eq!(inputs(&workflow::read(&source(&text), Some("/run".as_ref())).unwrap(), "r"), expected);
    }
}

#[test]
fn a_used_file_gives_the_outputs_of_its_tasks_and_takes_a_named_input() {
    let inner = "params: { s: , bam: }\ndefaults: { run: x }\ntasks:
  part: { foreach: [1, 2], inputs: '{{ params.bam }}', outputs: { piece: '{{ params.s }}.{{ item }}' } }
  all: { inputs: { from: part }, outputs: { whole: '{{ params.s }}.all' } }";
    let text = "tasks:
  g: { run: x, inputs: { from: sub } }
  h: { run: x, foreach: [b], inputs: { from: sub, output: whole } }
  sub: { foreach: [a, b], use: in.yaml, inputs: { bam: { from: w } }, params: { s: '{{ item }}', bam: '{{ inputs.bam }}' } }
  w: { run: x, foreach: [b, a], outputs: '{{ item }}.bam' }";
    let source = WorkflowText { files: [("in.yaml".into(), inner.into())].into(), ..source(text) };
    let workflow = try_to_expand(workflow::read(&source, None).unwrap()).unwrap();
    assert_eq!(inputs(&workflow, "g"), "a.1 a.2 a.all b.1 b.2 b.all");
    assert_eq!(inputs(&workflow, "h[b]"), "b.all");
    assert_eq!(inputs(&workflow, "sub[a]/all"), "a.1 a.2");
    assert_eq!(inputs(&workflow, "sub[a]/part[2]"), "a.bam");
    assert_eq!(names(&workflow, named(&workflow, "sub[a]").item_parents()), ["w[a]"]);
}

#[test]
fn a_stored_workflow_and_its_stored_expansions_give_the_same_tasks() {
    let mut workflow = read(&with_tasks(&[
        "w: { foreach: [a, b], if: item == a, outputs: 'w{{ item }}' }",
        "r: { foreach: [a, b], inputs: { from: w }, outputs: 'r{{ item }}' }",
        "g: { inputs: { from: r } }",
    ]));
    let mut restored: Workflow = serde_json::from_str(&serde_json::to_string(&workflow).unwrap()).unwrap();
    for id in [TaskId(0), TaskId(1)] {
        let expansion = workflow.expand(id, ExpansionInput::Listings(&[]), &[]).unwrap();
        restored.grow(serde_json::from_str(&serde_json::to_string(&expansion).unwrap()).unwrap());
        workflow.grow(expansion);
    }
    assert_eq!(restored, workflow);
    assert_eq!(inputs(&restored, "g"), "ra");
    assert!(named(&restored, "r[b]").is_switched_off() && !named(&restored, "r[a]").is_switched_off());
}

/// A scan of all members for each item would take five billion steps, and so would not end.
#[test]
fn a_hundred_thousand_members_are_matched_through_an_index() {
    let workflow = expand(&[
        "w: { foreach: { axes: { s: { range: [1, 50000] }, c: [x, y] } }, outputs: 'w{{ s }}{{ c }}' }",
        "r: { foreach: { axes: { s: { range: [1, 50000] } } }, inputs: { from: w }, outputs: 'r{{ s }}' }",
        "g: { inputs: { from: r } }",
    ]);
    assert_eq!(inputs(&workflow, "r[777]"), "w777x w777y");
    assert_eq!(named(&workflow, "g").inputs().len(), 50_000);
}

#[test]
fn names_are_filled_in_wherever_their_paths_are_known() {
    let workflow = expand(&[
        "w: { outputs: [o1, o2] }",
        "r: { run: [go, '-i={{ inputs.a }}', '{{ inputs.b }}', '{{ inputs.c }}', '{{ outputs.i }}'], env: { A: '{{ inputs.a }}' },
              outputs: { i: '{{ inputs.a }}.idx' }, inputs: { a: x, b: [y, z], c: { from: w }, none: [] } }",
    ]);
    let task = named(&workflow, "r");
    assert_eq!(task.command_texts(), ["go", "-i=x", "y", "z", "o1", "o2", "x.idx"]);
    assert_eq!((inputs(&workflow, "r").as_str(), task.env()["A"].as_str()), ("x y z o1 o2", "x"));
    let counts: Vec<_> =
        task.named_values().iter().map(|it| format!("{}={}", it.name, it.values.len())).collect();
    assert_eq!(counts, ["inputs.a=1", "inputs.b=2", "inputs.c=2", "inputs.none=0", "outputs.i=1"]);
}

#[test]
fn a_variable_that_only_looks_like_a_named_path_is_left_alone() {
    read(&with_keys("inputs: { reads: x }, run: 'input_read=(a); cat ${input_read[@]} $input_folder'"));
}

#[test]
fn a_column_whose_rows_differ_gives_a_path_or_an_argument_for_each_row() {
    let task = |keys| format!("m: {{ foreach: {{ csv: f, group_by: sample }}, {keys} }}");
    let workflow = expand(&[&task(
        "run: [go, '{{ item.patient }}', '{{ item.lane }}'], inputs: 'fq/{{ item }}_{{ item.lane }}'",
    )]);
    assert_eq!(named(&workflow, "m[b]").command(), Some(&argv(&["go", "p", "1", "2"])));
    assert_eq!([inputs(&workflow, "m[b]"), inputs(&workflow, "m[a]")], ["fq/b_1 fq/b_2", "fq/a_1"]);
    let misspelt = try_to_expand(read(&with_tasks(&[&task("run: 'echo ${item_Lane[@]} ${item_lanes[@]}'")])));
    assert_says(&misspelt.unwrap_err(), "no column `lanes`, for the array `item_lanes`");
    for keys in ["env: { L: '{{ item.lane }}' }", "if: item.lane == 1", "log: '{{ item.lane }}.log'"] {
        let refusal = try_to_expand(read(&with_tasks(&[&task(keys)]))).unwrap_err();
        assert_says(&refusal, "the rows of m[b] differ in the column `lane`");
    }
}

#[track_caller]
fn holds(condition: &str, value: &str) -> bool {
    let text = format!("params: {{ v: , on: yes }}\ntasks:\n  a:\n    run: x\n    if: >-\n      {condition}");
    let source = WorkflowText { set: [("v".into(), value.into())].into(), ..source(&text) };
    !first(&workflow::read(&source, None).unwrap_or_else(|error| panic!("{error}"))).is_switched_off()
}

#[test]
fn a_condition_reads_values_as_people_type_them_and_never_as_code() {
    for value in ["", " ", "0", "0.0", "FALSE", "No", "n", "off", "NA", "n/a", "None", "-"] {
        assert!(!holds("params.v", value) && holds("params.v == false", value), "{value}");
    }
    for value in ["1", "10", "TRUE", "yes", "x", "a.fq", "not true", "1 == 2"] {
        assert!(holds("{{ params.v }}", value) && holds("params.v == true", value), "{value}");
    }
    assert!(holds("params.v == 'cell line'", "cell line") && holds("'{{ params.v }}' != a", "a' or 'b"));
    assert!(!holds("params.v == 1", "01") && !holds("params.v == tumor", "Tumor"));
    assert!(
        holds("params.on or params.on and params.v", "no")
            && !holds("(params.on || params.on) && params.v", "no")
    );
    assert!(holds("not params.v == a", "b") && !holds("!params.on", "") && !holds("false", ""));
}

#[test]
fn what_needs_a_switched_off_task_is_switched_off_with_it() {
    let workflow = expand(&[
        "after: { after: off, outputs: a }",
        "off: { if: false, foreach: { csv: missing }, outputs: 'o{{ item }}' }",
        "needs: { inputs: { from: off } }",
        "can_do_without: { inputs: [x, { from: after, optional: true }] }",
        "always: { after: off, when: always }",
        "none_left: { foreach: [1], if: item == 2 }",
    ]);
    let off = workflow.task_ids().filter(|id| workflow.task(*id).is_switched_off());
    assert_eq!(names(&workflow, off.collect()), ["after", "off", "needs", "none_left", "none_left[1]"]);
    assert_eq!(inputs(&workflow, "can_do_without"), "x");
}

#[test]
fn bad_wiring_is_refused_with_its_cause_and_the_way_out() {
    for (keys, expected) in [
        ("inputs: [{ from: cal }]", "there is no task `cal`. Did you mean `call`?"),
        ("inputs: [{ from: a }]", "cannot read its own outputs"),
        ("inputs: [{ from: bare }]", "`bare` has no `outputs` to read"),
        ("inputs: [{ from: [call, bare] }]", "`from` takes one task"),
        ("inputs: [{ form: call }]", "Did you mean `from`?"),
        ("inputs: [{ from: call, output: vfc }]", "no output named `vfc`. Did you mean `vcf`?"),
        ("inputs: { from: loop }, outputs: o", "tasks form a cycle"),
        ("inputs: { from: call }, workdir: /abs", "Give the run a workdir"),
        ("inputs: { my-reads: x }", "cannot be part of a variable's name"),
        ("inputs: { r: x }, run: 'cat {{ inputs.r }}'", "Write \"$input_r\""),
        ("inputs: { r: '*' }, run: 'cat {{ inputs.r }}'", "Write \"${input_r[@]}\""),
        ("inputs: { r: x }, run: [cat, '{{ inputs.s }}']", "This task has `{{ inputs.r }}`"),
        ("inputs: [x], run: [cat, '{{ inputs.r }}']", "Write that key as a map"),
        ("inputs: { r: [x, y] }, run: [cat, '-i={{ inputs.r }}']", "must be an argument by itself"),
        ("inputs: { r: { from: call } }, outputs: '{{ inputs.r }}.idx'", "not known until the task starts"),
        ("inputs: { r: x }, shell: sh, run: 'cat ${input_r[@]}'", "uses the array `input_r`"),
        ("inputs: { reads: x }, run: 'cat $input_raeds'", "Did you mean `input_reads`?"),
        ("outputs: [x], run: 'touch ${output_all[@]}'", "has no output named `all`"),
        ("foreach: { csv: f, key: [a, A] }", "`a` is given twice"),
        ("foreach: { csv: f, group_by: [a, b] }", "grouped by one column"),
        ("foreach: { lines: f, group_by: a }", "only a sheet has columns"),
        ("split: { input: f, output: g, header: some }", "expected true, a number of lines"),
        ("split: { input: f, output: g, header: 1, by: bytes }", "`header` is made of lines"),
        ("if: qc", "Did you mean `params.qc`?"),
        ("if: params.qd", "Did you mean `{{ params.qc }}`?"),
        ("if: s.type == tumor", "`s.type` is neither a param nor an item"),
        ("if: params.qc = 1", "`=` means nothing here"),
        ("if: params.qc == cell line", "`line` is not expected here"),
        ("if: params.qc and", "a value is missing"),
        ("if: (params.qc", "never closed"),
        ("if: '{{ params.qc == 1 }}'", "braces take one name"),
        ("if: [params.qc]", "expected a condition in quotes"),
        ("if: (((((((((true)))))))))", "may be 8 deep"),
    ] {
        let tasks = [
            &format!("a: {{ {keys} }}"),
            "call: { outputs: { vcf: v } }",
            "bare:",
            "loop: { after: a, outputs: l }",
        ];
        assert_refused(&format!("params: {{ qc: 1 }}\n{}", with_tasks(&tasks)), expected);
    }
    assert_refused(
        "defaults: { inputs: { from: a } }\ntasks: { a: { run: x } }",
        "`from` cannot be a default",
    );
}
