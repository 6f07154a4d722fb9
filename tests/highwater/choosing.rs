//! Choosing what runs: targets, `--force`, `resume: true` and `--dry-run`.

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        a_target_is_a_task_a_member_or_a_path,
        a_path_may_be_given_from_the_current_folder,
        a_target_among_items_that_a_task_lists_is_found_later,
        an_unknown_target_is_refused_with_a_hint,
        force_reruns_a_task_and_what_follows_it,
        the_file_can_make_resuming_the_default,
        a_dry_run_changes_nothing_and_says_what_would_run,
        a_dry_run_says_which_groups_it_cannot_expand,
        a_dry_run_expands_a_group_whose_list_only_looks_like_an_output,
        a_task_runs_again_if_its_names_or_grouped_rows_stand_for_other_values,
        many_reused_tasks_get_one_notice,
        a_dry_run_names_what_would_certainly_fail,
        targets_and_dry_runs_work_over_rest,
    ],
}

const SAMPLES: &str = r#"tasks:
  index: { run: echo index > index, outputs: index }
  align:
    foreach: { axes: { s: [s1, s2] } }
    run: cat index > "${outputs[0]}"
    inputs: index
    outputs: "bam/{{ s }}.bam"
  call:
    foreach: { each: align, axes: { chr: [1, 2] } }
    run: cat "${inputs[0]}" > "${outputs[0]}"
    inputs: "bam/{{ s }}.bam"
    outputs: "vcf/{{ s }}.{{ chr }}.vcf"
  all: { run: 'cat "${inputs[@]}" > all', inputs: "vcf/*.vcf", outputs: all }
  other: { run: 'true' }"#;

fn a_target_is_a_task_a_member_or_a_path(machine: &mut Machine) {
    let run = |flags: &[&str]| checked_run(machine, SAMPLES, flags);
    assert_eq!(run(&["align[s2]"]), ["align[s2]", "index"]);
    assert!(!machine.has("bam/s1.bam"));
    assert_eq!(run(&["vcf/s1.2.vcf", "--resume"]), ["align[s1]", "call[s1,2]"]);
    assert_eq!(run(&["call[s2]", "other", "--resume"]), ["call[s2,1]", "call[s2,2]", "other"]);
    assert_eq!(
        machine.json(&["status", "last"])["tasks"]["call[s1,1]"]["reason"],
        "the targets do not need it"
    );
    assert_eq!(run(&["vcf/", "--resume"]), ["call[s1,1]"]);
    assert_eq!(run(&["--resume"]), ["all"]);
    assert_eq!(machine.read("all"), "index\n".repeat(4));
    assert_eq!(run(&["index", "--force", "other"]), ["other"]);
    assert_eq!(run(&["align"]), ["align[s1]", "align[s2]", "index"]);
    assert_eq!(machine.json(&["status", "last"])["tasks"]["all"]["reason"], "the targets do not need it");
}

fn a_path_may_be_given_from_the_current_folder(machine: &mut Machine) {
    machine.write("project/flow.yaml", SAMPLES);
    for target in ["project/bam/s1.bam", "bam/s1.bam", machine.path("project/bam/s1.bam").to_str().unwrap()] {
        assert_eq!(
            would_run(&machine.json(&["run", "project/flow.yaml", target, "-n"])),
            ["align[s1]", "index"]
        );
    }
}

fn a_task_runs_again_if_its_names_or_grouped_rows_stand_for_other_values(machine: &mut Machine) {
    let straight = r#"tasks:
  copy: { run: [cp, "{{ inputs.x }}", copy], inputs: { x: a, y: b }, outputs: copy }
  lanes:
    foreach: { axes: { s: { csv: sheet.csv, group_by: sample } } }
    run: echo "${s_lane[@]}" > "$s"
    outputs: "{{ s }}""#;
    let swapped = straight.replace("x: a, y: b", "y: a, x: b");
    machine.shell("echo a > a; echo b > b; printf 'sample,lane\ns1,L1\ns1,L2\n' > sheet.csv").succeeded();
    assert_eq!(checked_run(machine, straight, &["--resume"]), ["copy", "lanes[s1]"]);
    assert_eq!(checked_run(machine, &swapped, &["--resume"]), ["copy"]);
    assert_eq!(machine.read("copy"), "b\n");
    machine.write("sheet.csv", "sample,lane\ns1,L1\ns1,L3\n");
    assert_eq!(checked_run(machine, &swapped, &["--resume"]), ["lanes[s1]"]);
    assert_eq!(machine.read("s1"), "L1 L3\n");
}

fn a_dry_run_expands_a_group_whose_list_only_looks_like_an_output(machine: &mut Machine) {
    let workflow = r#"tasks:
  make: { foreach: { lines: samples.txt }, run: 'echo > "$item.txt"', outputs: "{{ item }}.txt" }
  other: { foreach: { lines: others.txt }, run: 'true' }"#;
    machine.shell("echo a > samples.txt; echo b > others.txt").succeeded();
    assert_eq!(checked_run(machine, workflow, &[]), ["make[a]", "other[b]"]);
}

const LATE: &str = r#"tasks:
  list: { run: printf 'a\nb\n' > items, outputs: items }
  first: { foreach: { lines: items }, run: 'touch "$item.1"', outputs: "{{ item }}.1" }
  second: { foreach: { each: first }, run: 'touch "$item.2"', outputs: "{{ item }}.2" }
  other: { run: 'true' }"#;

fn a_target_among_items_that_a_task_lists_is_found_later(machine: &mut Machine) {
    assert_eq!(started(&machine.run(LATE, &["b.2"])), ["first[b]", "list", "second[b]"]);
    let with_new_item = LATE.replace(r"b\n", r"c\n");
    assert_eq!(
        started(&machine.run(&with_new_item, &["second[c]", "--resume"])),
        ["first[c]", "list", "second[c]"]
    );
    let missed = machine.run(LATE, &["second[c]", "--resume"]);
    assert_state(&missed, "failed");
    assert!(text(&missed["reason"]).contains("no task or output `second[c]`"), "{missed:#}");
    machine.highwater(&["run", "flow.yaml", "second[z]", "--resume", "-n"]).refused(2, "`second[z]`");
}

fn an_unknown_target_is_refused_with_a_hint(machine: &mut Machine) {
    machine.write("flow.yaml", SAMPLES);
    machine.highwater(&["run", "flow.yaml", "algin"]).refused(2, "`align`");
    machine.highwater(&["run", "flow.yaml", "align[s3]"]).refused(2, "no task or output `align[s3]`");
    machine.highwater(&["run", "flow.yaml", "bam/s3.bam", "-n"]).refused(2, "no task or output `bam/s3.bam`");
    machine.highwater(&["run", "flow.yaml", "--force", "nothing"]).refused(2, "no task or output `nothing`");
    assert_eq!(machine.json(&["status"])["runs"], serde_json::json!([]));
}

fn force_reruns_a_task_and_what_follows_it(machine: &mut Machine) {
    checked_run(machine, SAMPLES, &[]);
    let forced = checked_run(machine, SAMPLES, &["--force", "align[s1]"]);
    assert_eq!(forced, ["align[s1]", "all", "call[s1,1]", "call[s1,2]"]);
    assert_eq!(machine.json(&["status", "last"])["tasks"]["align[s1]"]["runs_because"], "it was forced");
    // What the targets leave out is out of date afterwards.
    assert_eq!(
        checked_run(machine, SAMPLES, &["call[s2,1]", "--force", "align"]),
        ["align[s2]", "call[s2,1]"]
    );
    assert_eq!(checked_run(machine, SAMPLES, &["--resume"]), ["all", "call[s2,2]"]);
}

fn the_file_can_make_resuming_the_default(machine: &mut Machine) {
    let workflow = "resume: true\ntasks:\n  a: { run: 'true' }";
    assert_eq!(checked_run(machine, workflow, &[]), ["a"]);
    assert_eq!(checked_run(machine, workflow, &[]), [""; 0]);
    assert_eq!(checked_run(machine, workflow, &["--no-resume"]), ["a"]);
}

fn a_dry_run_changes_nothing_and_says_what_would_run(machine: &mut Machine) {
    let workflow = "tasks:
  a: { run: sh a.sh > a, inputs: raw, outputs: a }
  b: { run: [cp, a, b c], inputs: a, outputs: b c, memory: 40MiB }
  alert: { run: 'true', after: b, when: failure }
  aside: { run: 'true', inputs: raw }";
    machine.write("project/flow.yaml", workflow);
    machine.write("project/a.sh", "cat raw");
    machine.write("project/raw", "1");
    let preview = || {
        let files = || machine.shell("find project -printf '%p %s %T@ %C@\n'").stdout;
        let (before, preview) = (files(), machine.json(&["run", "project/flow.yaml", "--resume", "-n"]));
        assert_eq!(files(), before);
        preview["tasks"].clone()
    };
    let first = preview();
    assert_eq!(first["a"]["runs_because"], "it has not succeeded before");
    assert_eq!(
        [&first["a"]["memory_bytes"], &first["b"]["memory_bytes"]],
        [&Value::Null, &(40 << 20).into()]
    );
    assert_eq!(first["b"]["command"], "cp a 'b c'");
    assert_eq!(first["alert"]["would_run"], false);

    machine.highwater(&["run", "project/flow.yaml"]).succeeded();
    machine.shell("touch project/raw; echo 'cat raw raw' >project/a.sh").succeeded();
    let second = preview();
    assert_eq!(second["a"]["runs_because"], "its script a.sh changed");
    assert_eq!(second["b"]["runs_because"], "a would run before it");
    assert_eq!(
        [&second["aside"]["would_run"], &second["aside"]["runs_because"]],
        [&false.into(), &Value::Null]
    );
    assert!(
        second["a"]["memory_bytes"].is_u64() && second["a"]["expected_duration_s"].is_f64(),
        "{second:#}"
    );
    let printed = machine.highwater(&["run", "project/flow.yaml", "--resume", "--dry-run"]).stdout;
    for expected in ["a: its script a.sh changed", "sh a.sh > a", "40 MiB", "2 of 4 tasks would run"] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(machine.json(&["status"])["runs"].as_array().unwrap().len(), 1);
}

fn a_dry_run_says_which_groups_it_cannot_expand(machine: &mut Machine) {
    let reasons = |workflow: &str| {
        let preview = machine.run(workflow, &["--resume", "-n"]);
        let unexpanded = tasks(&preview).filter(|(_, task)| task["is_unexpanded"] == true);
        unexpanded.map(|(name, task)| format!("{name}: {}", text(&task["runs_because"]))).collect::<Vec<_>>()
    };
    let expected = [
        "first: it cannot be expanded yet: its items are known once list has run",
        "second: it cannot be expanded yet: the items of first are not known",
    ];
    assert_eq!(reasons(LATE), expected);
    assert_state(&machine.run(LATE, &[]), "succeeded");
    assert_eq!(reasons(LATE), [""; 0]);
    assert_eq!(reasons(&LATE.replace(r"b\n", r"c\n")), expected);
}

fn many_reused_tasks_get_one_notice(machine: &mut Machine) {
    assert_state(&machine.run("tasks:\n  a: { foreach: { range: [1, 60] }, run: 'true' }", &[]), "succeeded");
    let printed = machine.highwater(&["run", "flow.yaml", "--force", "a[7]"]);
    assert!(printed.stdout.contains("Unchanged and reused: 59 of its tasks."), "{printed:?}");
    assert!(printed.stderr.contains("a[7] on") && !printed.stderr.contains("a[8]"), "{printed:?}");
    let run = machine.json(&["status", "last"]);
    assert_eq!(
        tasks(&run)
            .filter(|(_, task)| task["state"] == "succeeded" && task["reused_from"].is_string())
            .count(),
        59
    );
}

fn targets_and_dry_runs_work_over_rest(machine: &mut Machine) {
    let (cluster, machine) = Cluster::start(machine, 2, &[]);
    let workflow = format!("name: samples\n{SAMPLES}");
    let post = |query: &str| cluster.request("POST", &format!("/api/v1/runs?{query}"), &[], &workflow);
    let workdir = format!("workdir={}", machine.root().display());
    let (status, preview) = post(&format!("{workdir}&target=bam/s1.bam&dry_run=true"));
    assert_eq!((status, would_run(&preview)), (200, vec!["align[s1]".into(), "index".into()]));
    for query in [format!("{workdir}&target=align%5Bs1%5D"), "target=align%5Bs1%5D".into()] {
        assert_eq!(started(&machine.await_run(text(&post(&query).1["id"]))), ["align[s1]", "index"]);
    }
    let (_, preview) = post(&format!("{workdir}&target=align&force=align%5Bs1%5D&dry_run=true"));
    assert_eq!(would_run(&preview), ["align[s1]", "align[s2]"]);
    assert_eq!(post(&format!("{workdir}&target=nothing")).0, 400);
    assert_eq!(post("force=index").0, 400);
}

fn a_dry_run_names_what_would_certainly_fail(machine: &mut Machine) {
    let preview = machine.run("tasks: { a: { run: cat raw, inputs: raw } }", &["-n"]);
    assert_eq!(preview["notices"][0], "a would fail, as its input raw is missing.");
    machine.write("flow.yaml", "tasks: { a: { run: 'true', foreach: { lines: list } } }");
    machine.highwater(&["run", "flow.yaml", "-n"]).refused(2, "list is missing");
}
