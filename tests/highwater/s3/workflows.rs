//! Workflows whose files are in S3, on one machine.

use super::server::Server;
use crate::harness::*;

const CHAIN: &str = r#"tasks:
  count:
    workdir: sub
    run: [sh, -c, 'wc -l <"$0" >"$1"', "{{ inputs.sorted }}", "{{ outputs.n }}"]
    inputs: { sorted: s3://lab/chain/sorted.txt }
    outputs: { n: s3://lab/chain/n.txt }
  sort:
    run: sort "${inputs[0]}" >"${outputs[0]}"
    inputs: ["s3://lab/chain/raw é+%.txt"]
    outputs: [s3://lab/chain/sorted.txt]"#;

pub fn resuming_follows_the_objects_and_not_their_copies(machine: &mut Machine, server: &Server) {
    let raw = "lab/chain/raw%20%C3%A9%2B%25.txt";
    server.put(raw, "b\na\n");
    machine.write("sub/.keep", "");
    let run = machine.run(CHAIN, &[]);
    assert_eq!(started(&run), ["count", "sort"]);
    assert_eq!([server.text("lab/chain/sorted.txt"), server.text("lab/chain/n.txt")], ["a\nb\n", "2\n"]);
    assert_state(&machine.run(CHAIN, &[]), "succeeded");
    assert_eq!(server.count("GET /lab/chain/"), 1, "an object was downloaded again");

    assert_eq!(machine.json(&["clean"])["s3_copies"]["removed"], true);
    assert!(!machine.has(".highwater/s3/lab") && !machine.has("sub/.highwater/s3/lab"));
    assert!(checked_run(machine, CHAIN, &["--resume"]).is_empty());
    server.delete("lab/chain/n.txt");
    assert_eq!(checked_run(machine, CHAIN, &["--resume"]), ["count"]);

    server.put(raw, "b\nc\n");
    let why = machine.json(&["why", "s3://lab/chain/n.txt"]);
    assert_eq!(
        (text(&why["files"][0]["state"]), text(&why["tasks"][1]["task"])),
        ("unchanged", "sort"),
        "{why:#}"
    );
    let read = &why["tasks"][1]["inputs"][0];
    assert_eq!((text(&read["path"]), text(&read["state"])), ("s3://lab/chain/raw é+%.txt", "changed"));
    let preview = machine.run(CHAIN, &["--resume", "-n"]);
    assert_eq!(preview["tasks"]["sort"]["runs_because"], "its input s3://lab/chain/raw é+%.txt changed");
    assert_eq!(checked_run(machine, CHAIN, &["--resume", "s3://lab/chain/sorted.txt"]), ["sort"]);
    assert_eq!(server.text("lab/chain/sorted.txt"), "b\nc\n");
}

const PATTERNS: &str = r#"tasks:
  folder:
    run: cd "${inputs[0]}"; find . -type f | sort | xargs >"$OLDPWD/folder.txt"
    inputs: [s3://lab/in/]
  globs:
    run: echo "${inputs[@]#*/in/}" >globs.txt
    inputs: ["s3://lab/in/*.txt", "s3://lab/in/**/c.*", "s3://lab/in/d*/"]
  each:
    foreach: { glob: "s3://lab/in/?.txt" }
    inputs: ["{{ item }}"]
    outputs: ["s3://lab/each/{{ item }}"]
    run: tr a-z A-Z <"${inputs[0]}" >"${outputs[0]}"
  rows:
    foreach: { csv: s3://lab/sheet.csv }
    inputs: { file: "{{ item.url }}" }
    outputs: ["s3://lab/rows/{{ item.id }}/"]
    run: mkdir -p "${outputs[0]}/x"; if [ "$item" = one ]; then cp "$input_file" "${outputs[0]}/x"; fi
  gather:
    inputs: [{ from: each }, { from: rows }]
    run: find "${inputs[@]}" -type f -exec cat {} + >gather.txt
  split:
    split: { input: s3://lab/sheet.csv, output: s3://lab/upper.csv, parts: 2 }
    run: tr a-z A-Z"#;

pub fn prefixes_globs_sheets_and_splits_work_as_with_files(machine: &mut Machine, server: &Server) {
    let sheet = "id,url\none,s3://lab/in/deep/c.txt\ntwo,s3://lab/in/a.txt\n";
    let objects =
        [("in/a.txt", "a"), ("in/b.txt", "b"), ("in/deep/c.txt", "c"), ("in/empty", ""), ("in/marker/", "")];
    for (key, content) in objects.into_iter().chain([("input", "x"), ("sheet.csv", sheet)]) {
        server.put(&format!("lab/{key}"), content);
    }
    machine.write("flow.yaml", PATTERNS);
    let checked = machine.highwater(&["check", "flow.yaml"]);
    assert!(checked.stdout.contains("that makes 8."), "{checked:?}");
    machine.highwater(&["plan", "flow.yaml"]).succeeded();
    assert!(server.count("GET /lab/in/") == 0 && !machine.has(".highwater"));

    assert_state(&machine.run(PATTERNS, &[]), "succeeded");
    assert_eq!(machine.read("folder.txt"), "./a.txt ./b.txt ./deep/c.txt ./empty\n");
    assert_eq!(machine.read("globs.txt"), "a.txt b.txt deep/c.txt deep/\n");
    assert_eq!([machine.read("gather.txt"), server.text("lab/each/lab/in/b.txt")], ["ABc", "B"]);
    assert_eq!(server.text("lab/upper.csv"), sheet.to_uppercase());
    assert_eq!(server.count("GET /lab/in/a.txt"), 1);
    assert!(checked_run(machine, PATTERNS, &["--resume"]).is_empty());

    server.delete("lab/in/b.txt");
    assert_eq!(checked_run(machine, PATTERNS, &["--resume"]), ["folder", "gather", "globs"]);
    assert_eq!(
        [machine.read("folder.txt"), machine.read("gather.txt")],
        ["./a.txt ./deep/c.txt ./empty\n", "Ac"]
    );
}

pub fn what_an_earlier_run_left_in_s3_is_not_gathered(machine: &mut Machine, server: &Server) {
    let workflow = |items: &str| {
        format!(
            r#"tasks:
  make: {{ foreach: [{items}], outputs: ["s3://lab/left/{{{{ item }}}}"], run: 'echo $item >"${{outputs[0]}}"' }}
  folder: {{ outputs: [s3://lab/left/in/], run: 'mkdir -p $outputs; for i in {spaced}; do echo $i >$outputs/$i; done' }}
  gather: {{ workdir: sub, inputs: [s3://lab/left/], run: 'find $inputs -type f | sort | xargs cat | xargs >all' }}"#,
            spaced = items.replace(',', " ")
        )
    };
    server.put("lab/left/own", "own\n");
    machine.write("sub/.keep", "");
    assert_state(&machine.run(&workflow("a,b"), &[]), "succeeded");
    assert_eq!(machine.read("sub/all"), "a b a b own\n");
    let run = machine.run(&workflow("a"), &["--resume"]);
    assert_eq!(started(&run), ["folder", "gather"]);
    assert_eq!(machine.read("sub/all"), "a a own\n");
    assert!(run["notices"].to_string().contains("not given s3://lab/left/b and 1 more"), "{run:#}");
    assert_eq!(server.text("lab/left/b"), "b\n");
    assert!(checked_run(machine, &workflow("a"), &["--resume"]).is_empty());
}

pub fn an_object_is_updated_in_place_and_a_failure_leaves_it_alone(machine: &mut Machine, server: &Server) {
    for (script, state, content) in
        [("", "succeeded", "x\n"), ("; false", "failed", "x\n"), ("", "succeeded", "x\nx\n")]
    {
        let task =
            machine.run_task(&format!("echo x >>$outputs{script}"), "outputs: [s3://lab/log], update: true");
        assert_state(&task, state);
        assert_eq!(server.text("lab/log"), content);
    }
    assert_state(&machine.run_task("echo spoilt >$inputs", "inputs: [s3://lab/log]"), "succeeded");
    assert_state(&machine.run_task("cp $inputs seen", "inputs: [s3://lab/log]"), "succeeded");
    assert_eq!(machine.read("seen"), "x\nx\n");
}
