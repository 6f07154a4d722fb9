//! `foreach` and `use` in real runs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        items_stay_text_wherever_they_go,
        invisible_characters_in_names_and_items_are_printed_as_escapes,
        a_group_sees_its_parents_files_and_a_gather_those_of_the_group,
        an_empty_group_fails_unless_that_is_allowed,
        a_used_file_runs_for_each_item_with_its_params,
        a_group_goes_on_after_its_server_is_killed,
        a_plan_has_the_items_that_can_be_read_and_says_which_cannot,
    ],
}

const HOSTILE: [&str; 9] = [
    "two words",
    "it's",
    "\"q\"",
    "$(touch owned)",
    "`touch owned`",
    "new\nline",
    "-n",
    "*",
    "{{ item }}[1]",
];

fn invisible_characters_in_names_and_items_are_printed_as_escapes(machine: &mut Machine) {
    machine.write("w.yaml", "tasks: { \"a\u{202e}b\": { foreach: [\"c\u{2066}d\"], run: 'false' } }");
    for command in
        [&["run", "w.yaml"][..], &["status", "last"], &["status", "last", "--json"], &["plan", "w.yaml"]]
    {
        let output = machine.highwater(command);
        let printed = output.stdout + &output.stderr;
        assert!(
            printed.contains(r"a\u202eb[c\u2066d]") && !printed.contains(['\u{202e}', '\u{2066}']),
            "{printed}"
        );
    }
}

fn items_stay_text_wherever_they_go(machine: &mut Machine) {
    HOSTILE.iter().for_each(|name| machine.write(&format!("{name}.in"), name));
    let run = machine.run(
        r#"tasks:
  shell:
    foreach: { glob: "*.in" }
    inputs: ["{{ item }}"]
    outputs: ["a/{{ item }}"]
    env: { COPY: "{{ item }}" }
    run: test "${#inputs[@]}$item" = "1$COPY" && cat -- "${inputs[0]}" > "${outputs[0]}"
  list:
    foreach: { each: shell }
    outputs: ["b/{{ item }}"]
    run: [cp, "a/{{ item }}", "b/{{ item }}"]
  gather:
    inputs: ["b/*"]
    run: printf '%s\0' "${inputs[@]}" > all"#,
        &[],
    );
    assert_state(&run, "succeeded");
    HOSTILE.iter().for_each(|name| assert_eq!(machine.read(&format!("b/{name}.in")), *name));
    assert_eq!(machine.read("all").split_terminator('\0').count(), HOSTILE.len());
    assert!(!machine.has("owned"));
    for name in tasks(&run).filter(|(_, task)| task["group"] == "list").map(|(name, _)| name) {
        assert_eq!(machine.highwater(&["logs", "last", name]).code, Some(0), "{name}");
    }
    machine.highwater(&["logs", "last", "list"]).refused(2, "list is a group. Name one of its members");
}

fn a_group_sees_its_parents_files_and_a_gather_those_of_the_group(machine: &mut Machine) {
    let run = machine.run(
        r#"tasks:
  make: { run: 'mkdir logs; for n in 1 2 3; do seq $n > logs/$n.txt; done', outputs: logs/ }
  count:
    foreach: { glob: logs/*.txt }
    run: wc -l < "$item" > "${outputs[0]}"
    outputs: ["counts/{{ item }}"]
  sum: { inputs: [counts/logs/*], run: 'cat "${inputs[@]}" > sum' }"#,
        &[],
    );
    assert_eq!(machine.read("sum"), "1\n2\n3\n");
    assert_eq!((&run["counts"]["total"], &run["tasks"]["count"]["members"]), (&json!(5), &json!(3)));
    assert_eq!(run["tasks"]["count[logs/2.txt]"]["kind"], "flow/count");
}

fn an_empty_group_fails_unless_that_is_allowed(machine: &mut Machine) {
    let workflow = |keys: &str| {
        format!(
            "tasks:\n  a: {{ foreach: {{ glob: '*.none' }}, run: exit 1, {keys} }}\n  b: {{ run: 'true', after: a }}"
        )
    };
    let run = machine.run(&workflow(""), &[]);
    assert!(text(&run["tasks"]["a"]["reason"]).contains("`*.none` matches nothing"), "{run:#}");
    assert_state(&run["tasks"]["b"], "skipped");
    assert_state(&machine.run(&workflow("allow_empty: true"), &[])["tasks"]["b"], "succeeded");
}

fn a_used_file_runs_for_each_item_with_its_params(machine: &mut Machine) {
    machine.write(
        "lib/shout.yaml",
        r#"params: { word: , end: "!" }
tasks:
  write: { run: 'echo "$param_word$param_end" > "${outputs[0]}"', outputs: ["{{ params.word }}.txt"] }
  shout: { pipe: ['cat "${inputs[0]}"', 'tr a-z A-Z > "${outputs[0]}"'], inputs: ["{{ params.word }}.txt"], outputs: ["{{ params.word }}.loud"] }"#,
    );
    let run = machine.run(
        r#"tasks:
  per: { foreach: [hey, ho], use: lib/shout.yaml, params: { word: "{{ item }}" }, max_parallel: 1 }
  all: { inputs: ["*.loud"], run: 'cat "${inputs[@]}" > all' }"#,
        &[],
    );
    assert_eq!(machine.read("all"), "HEY!\nHO!\n");
    let (first, second) = (last(&run["tasks"]["per[hey]/shout"]), last(&run["tasks"]["per[ho]/write"]));
    assert!(time(&first["ended_at"]) <= time(&second["started_at"]));
}

fn a_group_goes_on_after_its_server_is_killed(machine: &mut Machine) {
    machine.write("items", "a\nb\nc\n");
    let id = machine.start(
        r#"tasks:
  work: { foreach: { lines: items }, max_parallel: 1, run: 'echo "$item" >> starts; helper await go' }"#,
    );
    machine.await_file("starts");
    machine.write("items", "other\n");
    let server = machine.server().unwrap();
    signal(server, Signal::SIGKILL);
    eventually("the server is dead", || !is_alive(server));
    machine.write("go", "");
    assert_state(&machine.await_run(&id), "succeeded");
    assert_eq!(machine.read("starts"), "a\nb\nc\n");
}

fn a_plan_has_the_items_that_can_be_read_and_says_which_cannot(machine: &mut Machine) {
    machine.write("items", "a\nb\nc\n");
    machine.write("cluster.json", r#"{"nodes": [{"name": "n", "memory": "1GiB", "cpus": 4}]}"#);
    machine.write(
        "flow.yaml",
        "defaults: { run: 'true', duration: 10s, memory: 10MiB }
tasks:
  known: { foreach: { lines: items }, max_parallel: 2 }
  later: { foreach: { lines: made }, after: known }
  parts: { split: { input: big, output: out, parts: 2 }, after: later }",
    );
    let plan = machine.json(&["plan", "flow.yaml", "--cluster", "cluster.json"]);
    assert_eq!((&plan["makespan_s"], tasks(&plan).count()), (&json!(35.1), 7), "{plan:#}");
    assert!(text(&plan["notices"][0]).contains("items of later are not known"));
}
