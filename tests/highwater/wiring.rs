//! `from`, named inputs and outputs, grouped rows, `if` and a `split` with a header in real runs, and the columns that
//! `check` looks for.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_sample_is_gathered_while_another_is_still_aligned_and_the_run_survives_its_server,
        a_gather_goes_on_without_the_items_that_are_switched_off,
        a_gather_leaves_out_an_allowed_failure_until_a_retry_mends_it,
        a_failure_skips_only_the_gathers_that_need_it,
        an_optional_reader_does_not_see_the_old_output_of_a_skipped_task,
        names_give_their_paths_as_text_to_shells_arguments_and_programs,
        a_name_with_several_paths_never_gives_just_the_first,
        the_rows_of_a_sample_are_arrays,
        groups_that_are_read_late_split_or_used_are_gathered_from_another_workdir,
        gathers_without_a_workdir_find_their_files,
        a_task_that_gathers_can_be_tuned,
        every_part_gets_the_header_and_the_output_has_it_once,
        check_names_the_line_of_a_column_that_the_sheet_lacks,
        check_leaves_alone_the_variables_that_need_no_column,
    ],
}

const SAMPLES: &str = "Reads,Lane,Sample,Use\nb2.fq,2,b,yes\na1.fq,1,a,yes\nb1.fq,1,b,Y\nc1.fq,1,c,\n";

/// `FIRST` stands for a command that runs before each alignment, and `KEYS` for further keys of that task.
const PIPELINE: &str = r#"defaults: { cpus: 0.1, memory: 32MiB }
tasks:
  cohort: { run: 'cat "${inputs[@]}" >cohort', inputs: [{ from: gather }], outputs: [cohort] }
  gather:
    foreach: { each: merge }
    run: cat $input_calls >"$output_all"
    inputs: { calls: { from: call, output: vcf } }
    outputs: { all: "samples/{{ s }}" }
  call:
    foreach: { each: merge, axes: { chr: { range: [9, 10] } } }
    run: echo "$chr:$(cat "$input_bam")" | tee "$output_stats" >"$output_vcf"
    inputs: { bam: { from: merge } }
    outputs: { stats: "stats/{{ s }}.{{ chr }}", vcf: "calls/{{ s }}.{{ chr }}" }
  merge:
    foreach: { axes: { s: { csv: samples.csv, group_by: sample } } }
    run: cat "${input_lanes[@]}" >"$output_bam"
    inputs: { lanes: { from: align } }
    outputs: { bam: "bam/{{ s }}" }
  align:
    foreach: { axes: { s: { csv: samples.csv, key: [sample, lane] } } }
    run: FIRST; cp "$input_reads" "$output_bam"
    inputs: { reads: "{{ s.reads }}" }
    outputs: { bam: "lanes/{{ s.sample }}.{{ s.lane }}" }
    KEYS
"#;

const WHOLE_COHORT: &str = "9:b2b1\n10:b2b1\n9:a1\n10:a1\n9:c1\n10:c1\n";

/// Writes the sheet and the reads, and returns the workflow.
fn pipeline(machine: &Machine, first: &str, keys: &str) -> String {
    machine.write("samples.csv", SAMPLES);
    for name in ["a1", "b1", "b2", "c1"] {
        machine.write(&format!("{name}.fq"), name);
    }
    PIPELINE.replace("FIRST", first).replace("KEYS", keys)
}

fn with_state<'a>(run: &'a Value, state: &str) -> Vec<&'a str> {
    let mut names: Vec<_> =
        tasks(run).filter(|(_, task)| task["state"] == state).map(|it| it.0.as_str()).collect();
    names.sort_unstable();
    names
}

fn a_sample_is_gathered_while_another_is_still_aligned_and_the_run_survives_its_server(
    machine: &mut Machine,
) {
    let id = machine.start(&pipeline(machine, "test $s != b,1 || helper await go", ""));
    eventually("sample a is gathered", || {
        machine.json(&["status", &id])["tasks"]["gather[a]"]["state"] == "succeeded"
    });
    assert!(!machine.has("bam/b"));
    signal(machine.server().unwrap(), Signal::SIGKILL);
    machine.write("go", "");
    assert_state(&machine.await_run(&id), "succeeded");
    assert_eq!(machine.read("cohort"), WHOLE_COHORT);
}

fn a_gather_goes_on_without_the_items_that_are_switched_off(machine: &mut Machine) {
    let workflow = pipeline(machine, "true", "if: s.use and s.reads != params.bad")
        + "  report: { run: exit 1, if: params.report, outputs: report }
  publish: { run: exit 1, foreach: [1], after: report }
  notify: { run: 'echo ${#inputs[@]} >count', inputs: [{ from: report, optional: true }, { from: cohort }] }
params: { bad: b2.fq, report: no }";
    let run = machine.run(&workflow, &[]);
    assert_state(&run, "succeeded");
    assert_eq!([machine.read("cohort"), machine.read("count")], ["9:b1\n10:b1\n9:a1\n10:a1\n", "1\n"]);
    assert_eq!(
        with_state(&run, "skipped"),
        ["align[b,2]", "align[c,1]", "call[c,10]", "call[c,9]", "gather[c]", "merge[c]", "publish", "report"]
    );
    assert_eq!(run["tasks"]["report"]["reason"], "its `if` is false: params.report");
    machine.write("planned.yaml", workflow);
    machine.highwater(&["plan", "planned.yaml"]).succeeded();
}

fn a_gather_leaves_out_an_allowed_failure_until_a_retry_mends_it(machine: &mut Machine) {
    let run = machine.run(
        &pipeline(machine, "test $s_lane = 2 -o $s_sample = a -o -e mended", "allow_failure: true"),
        &[],
    );
    assert_state(&run, "succeeded");
    assert_eq!(machine.read("cohort"), "9:b2\n10:b2\n9:a1\n10:a1\n");
    machine.write("mended", "");
    let run = machine.json(&["retry", text(&run["id"])]);
    assert_eq!(machine.read("cohort"), WHOLE_COHORT);
    assert_eq!(["gather[a]", "gather[b]"].map(|task| attempts(&run["tasks"][task]).len()), [1, 2]);
}

fn a_failure_skips_only_the_gathers_that_need_it(machine: &mut Machine) {
    let run = machine.run(&pipeline(machine, "test $s != b,1 -o -e mended", ""), &[]);
    assert_state(&run, "failed");
    assert!(machine.has("samples/a") && !machine.has("bam/b") && !machine.has("cohort"));
    machine.write("mended", "");
    assert_state(&machine.json(&["retry", text(&run["id"])]), "succeeded");
    assert_eq!(machine.read("cohort"), WHOLE_COHORT);
}

fn names_give_their_paths_as_text_to_shells_arguments_and_programs(machine: &mut Machine) {
    for name in ["it's $(touch owned).in", "z.in", "one"] {
        machine.write(name, "");
    }
    let run = machine.run(
        r#"defaults: { inputs: { one: one, many: ["*.in", one], none: [] } }
tasks:
  shell:
    run: printf '%s|' "$input_one" "${input_many[@]}" "${#input_none[@]}" "${#inputs[@]}" >"$output_to"
    outputs: { to: shell }
  list: { run: [sh, -c, 'printf "%s|" "$@" >list', sh, "{{ inputs.many }}", "{{ inputs.none }}", "-{{ inputs.one }}"] }
  program:
    run: [sh, -c, 'echo "$input_made $MADE $1" >program', sh, "--in={{ inputs.made }}"]
    inputs: { made: { from: shell } }
    env: { MADE: "{{ inputs.made }}" }
  steps: { pipe: [[printf, '%s|', "{{ inputs.many }}"], '{ cat; echo "${input_many[1]}"; } >steps'] }"#,
        &[],
    );
    assert_state(&run, "succeeded");
    let many = "it's $(touch owned).in|z.in|one|";
    assert_eq!(machine.read("shell"), format!("one|{many}0|4|"));
    assert_eq!(machine.read("list"), format!("{many}-one|"));
    assert_eq!(machine.read("program"), "shell shell --in=shell\n");
    assert_eq!(machine.read("steps"), format!("{many}z.in\n"));
    assert!(!machine.has("owned"));
}

fn a_name_with_several_paths_never_gives_just_the_first(machine: &mut Machine) {
    for name in ["a.in", "b.in", "c d"] {
        machine.write(name, "");
    }
    let run = machine.run(
        r#"defaults: { inputs: { plain: "*.in", spaced: [a.in, c d] } }
tasks:
  joined: { run: 'echo "$input_plain" >joined' }
  spaces: { run: 'cat $input_spaced' }
  whole: { run: 'cat $inputs' }
  both: { run: 'cat "$input_plain" "${input_plain[@]}"' }
  inside: { run: [cat, "./{{ inputs.plain }}"] }"#,
        &[],
    );
    assert_eq!(machine.read("joined"), "a.in b.in\n");
    for (task, cause) in [
        ("spaces", "have spaces"),
        ("both", "only the first"),
        ("whole", "only the first"),
        ("inside", "which has 2"),
    ] {
        assert!(text(&run["tasks"][task]["reason"]).contains(cause), "{run:#}");
    }
}

fn the_rows_of_a_sample_are_arrays(machine: &mut Machine) {
    pipeline(machine, "", "");
    let workflow = r#"tasks:
  t:
    foreach: { csv: samples.csv, group_by: Sample }
    inputs: { reads: "{{ item.reads }}" }
    run: echo "$item_sample ${item_Lane[*]} $(cat "${input_reads[@]}")" >"$item""#;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    assert_eq!([machine.read("a"), machine.read("b")], ["a 1 a1\n", "b 2 1 b2b1\n"]);
}

fn groups_that_are_read_late_split_or_used_are_gathered_from_another_workdir(machine: &mut Machine) {
    machine.write(
        "count.yaml",
        r#"params: { file: , name: }
tasks:
  count:
    foreach: [l, c]
    run: wc -$item <"$param_file" >"${outputs[0]}"
    inputs: "{{ params.file }}"
    outputs: "counts/{{ params.name }}.{{ item }}""#,
    );
    machine.write("deep/down/keep", "");
    let workflow = r#"name: nested
defaults: { memory: 64MiB }
tasks:
  list: { run: printf '3\n2\n' >items, outputs: items }
  make: { foreach: { lines: items }, run: 'seq "$item" >"${outputs[0]}"', outputs: "made/{{ item }}" }
  double:
    foreach: { lines: items }
    split: { input: { from: make }, output: "doubled/{{ item }}", parts: 2 }
    run: sed p
  counts:
    foreach: { each: make }
    use: count.yaml
    inputs: { file: { from: double } }
    params: { file: "{{ inputs.file }}", name: "{{ item }}" }
  all: { workdir: deep/down, run: 'echo $(cat "${inputs[@]}") >all', inputs: { from: counts }, outputs: all }"#;
    machine.write("nested.yaml", workflow);
    for command in ["check", "plan", "run"] {
        machine.highwater(&[command, "nested.yaml"]).succeeded();
    }
    assert_eq!(machine.read("deep/down/all"), "6 12 4 8\n");
}

fn gathers_without_a_workdir_find_their_files(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let workflow = r#"name: fresh
defaults: { memory: 300MiB }
tasks:
  call: { foreach: { axes: { s: [a, b], c: [1, 2, 3] } }, run: 'echo $s$c >$s$c', outputs: "{{ s }}{{ c }}" }
  gather:
    foreach: { axes: { s: [a, b] } }
    run: test "$(cat "${inputs[@]}" | xargs)" = "${s}1 ${s}2 ${s}3"
    inputs: { from: call }"#;
    for policy in ["flow", "idm", "c-idm", "full-parallel"] {
        let (status, run) = cluster.request("POST", &format!("/api/v1/runs?policy={policy}"), &[], workflow);
        assert_eq!(status, 201, "{run}");
        assert_state(&machine.await_run(text(&run["id"])), "succeeded");
    }
}

fn a_task_that_gathers_can_be_tuned(machine: &mut Machine) {
    let workflow = r#"tasks:
  tuned: { run: 'cat "${input_all[@]}" >"$output_to"', inputs: { all: { from: make } }, outputs: { to: t }, tune: { n: [1, 2] } }
  filler: { run: 'true' }
  make: { foreach: [a, b], run: 'echo $item >$item', outputs: "{{ item }}" }"#;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    machine.highwater(&["tune", "flow.yaml", "tuned"]).succeeded();
    assert_eq!(machine.read("t"), "a\nb\n");
}

fn every_part_gets_the_header_and_the_output_has_it_once(machine: &mut Machine) {
    let table = "#v1\n#id\n1\n2\n3\n4\n";
    machine.write("table", table);
    let workflow = r##"tasks:
  same: { run: cat, split: { input: table, output: same, parts: 9, header: { starts_with: "#" } } }
  kept: { run: cat, split: { input: table, output: kept, parts: 2, header: 2, output_header: 0 } }
  own: { run: sed 's/$/!/', split: { input: table, output: own, parts: 2, header: 2, output_header: 2, join: cat } }
  changed: { run: tr a-z A-Z, split: { input: table, output: changed, parts: 2, header: 2 } }
  none: { run: wc -l, split: { input: table, output: none, parts: 2, header: 2 } }"##;
    assert_state(&machine.run(workflow, &[]), "succeeded");
    assert_eq!(machine.read("same"), table);
    assert_eq!(machine.read("kept"), "#v1\n#id\n1\n2\n#v1\n#id\n3\n4\n");
    assert_eq!(machine.read("own"), table.replace('\n', "!\n"));
    assert_eq!(machine.read("none"), "4\n4\n");
    assert_eq!(machine.read("changed"), table.to_uppercase());
    let unclear =
        "tasks: { a: { run: echo total; wc -l, split: { input: table, output: a, parts: 2, header: 1 } } }";
    assert!(machine.run(unclear, &[]).to_string().contains("Set `output_header`"));
}

/// Checks a workflow in which the task `b` follows the rows of the sheet, and has these keys from line 5 on.
fn check(machine: &Machine, keys: &str) -> Printed {
    machine.write("samples.csv", SAMPLES);
    let start = "tasks:\n  a: { run: x, foreach: { axes: { s: { csv: samples.csv }, s_n: [1] } } }\n  b:\n    foreach: { each: a }";
    machine.write("flow.yaml", format!("{start}\n    {keys}"));
    machine.highwater(&["check", "flow.yaml"])
}

fn check_names_the_line_of_a_column_that_the_sheet_lacks(machine: &mut Machine) {
    for keys in [
        "run: x\n    inputs: ['{{ s.raeds }}']",
        "run: x\n    if: s.raeds != x",
        "run: |\n      cat \"$s_raeds\"",
        "pipe:\n      - echo it\\'s ${s_raeds%.fq}",
    ] {
        let printed = check(machine, keys);
        printed.refused(2, "flow.yaml:6:");
        printed.refused(2, "samples.csv has no column `raeds`");
        printed.refused(2, "It has reads, lane, sample, use. Did you mean `reads`?");
    }
    machine.write(
        "flow.yaml",
        "tasks:\n  a:\n    run: x\n    foreach: { csv: samples.csv, key: [sample, lame] }",
    );
    machine.highwater(&["check", "flow.yaml"]).refused(2, "flow.yaml:4:");
    machine.write("outer.yaml", "tasks: { step: { use: flow.yaml } }");
    machine.highwater(&["check", "outer.yaml"]).refused(2, "Did you mean `lane`?");
}

fn check_leaves_alone_the_variables_that_need_no_column(machine: &mut Machine) {
    for script in [
        "echo $s_reads $s_Sample $s_n ${s}_sorted",
        "s_tmp=$(mktemp); echo $s_tmp",
        "for s_file in a; do echo $s_file; done; read -r s_line; echo $s_line",
        "echo ${s_extra:-none} ${s_more+set}",
        "echo '$s_quoted' \\$s_escaped # $s_remark",
        ". ./settings.sh; echo $s_set",
        "echo $s_own\n    env: { s_own: 1 }",
        "print $s_perl\n    shell: [perl, -e]",
    ] {
        check(machine, &format!("run: |\n      {script}")).succeeded();
    }
}

fn an_optional_reader_does_not_see_the_old_output_of_a_skipped_task(machine: &mut Machine) {
    let workflow = "params: { qc: true }
tasks:
  qc: { run: echo qc > qc, outputs: qc, if: params.qc }
  report: { run: cat qc > report || echo none > report, inputs: [{ from: qc, optional: true }], outputs: report }";
    for (setting, expected) in [("qc=true", "qc\n"), ("qc=false", "none\n")] {
        assert_state(&machine.run(workflow, &["--resume", "--set", setting]), "succeeded");
        assert_eq!(machine.read("report"), expected);
    }
    for misspelt in ["$param_qc", "param.qc", "itme.x"] {
        machine.write(
            "flow.yaml",
            format!(
                "params: {{ qc: a }}\ntasks: {{ a: {{ run: 'true', foreach: [a], if: item == {misspelt} }} }}"
            ),
        );
        machine.highwater(&["check", "flow.yaml"]).refused(2, "neither a param nor an item");
    }
}
