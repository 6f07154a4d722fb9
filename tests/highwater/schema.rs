//! A real validator, given the schema, agrees with the parser.

use crate::example;
use crate::harness::*;

crate::trials! {
    [Python("jsonschema"), Python("yaml")] => [
        every_example_is_valid,
        the_loose_spellings_that_the_parser_takes_are_valid,
        files_that_the_parser_refuses_are_not_valid,
    ],
}

/// Prints a line for each file: its first fault, or nothing.
const VALIDATE: &str = r#"
import json, sys, jsonschema, yaml
schema = json.load(open("schema.json"))
validator = jsonschema.validators.validator_for(schema, default=None)
validator.check_schema(schema)
for path in sys.argv[1:]:
    workflow = json.loads(json.dumps(yaml.safe_load(open(path)), default=str))
    print(next((error.message for error in validator(schema).iter_errors(workflow)), ""))
"#;

fn assert_verdicts(machine: &Machine, workflows: &[String], are_sound: bool) {
    machine.write("schema.json", machine.highwater(&["schema"]).stdout);
    example::copy_all(machine);
    let files: Vec<String> = (0..workflows.len()).map(|index| format!("{index}.yaml")).collect();
    files.iter().zip(workflows).for_each(|(file, workflow)| machine.write(file, workflow));
    let printed = Printed::from(machine.program(PYTHON, &["-c", VALIDATE]).args(&files).output().unwrap());
    assert_eq!(printed.stdout.lines().count(), files.len(), "{printed:?}");
    let mut disagreements = Vec::new();
    for ((file, workflow), fault) in files.iter().zip(workflows).zip(printed.stdout.lines()) {
        let checked = machine.highwater(&["check", file]);
        if [fault.is_empty(), checked.code == Some(0)] != [are_sound; 2] {
            disagreements.push(format!("{workflow}\n  schema: {fault}\n  parser: {}", checked.stderr));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// Returns the workflows in `whole`, followed by a one-task workflow for each entry of `keys`.
fn workflows(whole: &[&str], keys: &[&str]) -> Vec<String> {
    let with_keys =
        |keys| format!("params: {{ x: 7 }}\ntasks:\n  b: {{ run: work }}\n  a: {{ run: work, {keys} }}");
    whole.iter().map(ToString::to_string).chain(keys.iter().map(with_keys)).collect()
}

fn every_example_is_valid(machine: &mut Machine) {
    assert_verdicts(machine, &Vec::from_iter(example::all().into_values()), true);
}

fn the_loose_spellings_that_the_parser_takes_are_valid(machine: &mut Machine) {
    let whole = [
        r#"{"$schema": "schema.json", "name": 2026, "tasks": {"a": {"run": ["sleep", 1], "retries": 2.0}}}"#,
        "x-base: &base { run: true }\ntasks: { a: { <<: *base, cpus: 0.5 }, b: *base }",
        "defaults: { run: work }\ntasks: { a: , b: {} }",
        "defaults: { run: x }\ntasks: { a: { outputs: { o: f } }, b: { inputs: { from: a } }, c: { inputs: { i: [{ from: a, output: o }] } } }",
        "defaults: { spark: { master: 'local[2]' } }\ntasks: { a: { spark: a.py }, b: { spark: { app: b.jar } } }",
        "tasks: { a: { spark: { app: a, args: 1, executors: 2, executor_memory: 1G, conf: { spark.a: true } } } }",
        "{ policy: C_IDM, priority: -3, overlap: 'No', timeout: 1.5d, defaults: , tasks: { a: { run: x } } }",
        "params: { day: 2026-01-01, n: 010 }\ntasks: { a: { use: primes.yaml, params: { limit: 5 } } }",
        "tasks: { a: { pipe: [{ run: [yes] }, { run: x, shell: sh, memory: 1G, cpus: 2, kind: k, env: { A: 1 } }] } }",
    ];
    let keys = [
        "after: b, inputs: in, outputs: 7, nodes: n1, shell: [perl, -e], workdir: sub, kind: 7",
        "after: , memory: , cpus: '', env: , when: , timeout: '', foreach: , split: , tune: , sample: ",
        "after: [b], when: Always, memory: AUTO, rerun: 'off', jvm: false, retries: '3'",
        "memory: 4 GB, duration: 1h 30m, timeout: '01:30:00', grace: 250ms, retry_delay: 2 minutes",
        "memory: { start: 1.5g, max: auto }, scratch: 256MiB, resources: { gpu: 1 }",
        "env: { A: 1, B: true, C: '', D: }, secrets: { E: { file: /e } }, features: { n: '{{ params.x }}', m: 1.5 }",
        "foreach: [1, two, true], max_parallel: 2, allow_failure: true, allow_empty: yes",
        "foreach: { range: [1, '{{ params.x }}'] }",
        "foreach: { axes: { a: { lines: f }, b: { glob: '*' }, c: { csv: f }, d: [{ k: 1 }, { k: 2 }] } }",
        "split: { input: a, output: b }",
        "split: { input: a, output: b, parts: Auto, by: LINES, record: 4, join: [cat] }",
        "outputs: [a, { path: b, update: true }], update: false, leftovers: true",
        "outputs: [{ path: b, temp: true }], memory: { min: 1G }, log: a.log, environment: { modules: gcc }",
        "environment: false, log: false",
        "inputs: { a: x, b: [y, '*.z'], c: }, outputs: { d: o, e: [{ path: p, temp: true }] }, if: params.x == 7",
        "foreach: { axes: { a: { csv: f, key: [s, l] }, b: { csv: f, group_by: s } } }, if: false",
        "split: { input: a, output: { path: b, temp: true }, header: true, output_header: { starts_with: '#' } }",
        "container: tools.sif",
        "container: false, scratch: false, sample: false",
        "container: { root: root, binds: /data }",
        "inputs: [a, b], sample: { inputs: a, by: bytes }",
        "tune: { level: [1, 2], threads: { range: [2, 8, 2] } }, cpus: '{{ tune.threads }}'",
    ];
    assert_verdicts(machine, &workflows(&whole, &keys), true);
}

fn files_that_the_parser_refuses_are_not_valid(machine: &mut Machine) {
    let whole = [
        "name: none",
        "tasks: {}",
        "tasks: [{ run: work }]",
        "tasks: { a: { cpus: 1 } }",
        "tasks: { a: }",
        "tasks: { a: { spark: { app: a, master: yarn } } }",
        "tasks: { a: { spark: { app: a, executors: 0 } } }",
        "tasks: { a: { spark: { app: a, conf: { ui.port: 1 } } } }",
        "{ defaults: { foreach: [1] }, tasks: { a: { run: work } } }",
        "tasks: { a/b: { run: work } }",
        "{ memory: 1G, tasks: { a: { run: work } } }",
        "{ policy: fastest, tasks: { a: { run: work } } }",
        "{ priority: 11, tasks: { a: { run: work } } }",
        "tasks: { a: { pipe: [{ run: x }, { cpus: 1 }] } }",
        "tasks: { a: { pipe: [{ run: x }, { run: y, retries: 1 }] } }",
    ];
    let keys = [
        "needs: b",
        "outputs: [{ update: true }]",
        "inputs: [{ output: o }]",
        "inputs: { a-b: x }",
        "if: [a]",
        "foreach: { lines: f, group_by: k }",
        "split: { input: a, output: b, header: some }",
        "after: { b: 1 }",
        "memory: 512",
        "memory: lots",
        "memory: { least: 1G }",
        "environment: env.yaml",
        "environment: { conda: a, venv: b }",
        "timeout: 30",
        "timeout: '1:30'",
        "cpus: 0",
        "cpus: many",
        "retries: -1",
        "rerun: maybe",
        "when: never",
        "env: [A=1]",
        "env: { 1A: x }",
        "secrets: { A: hunter2 }",
        "features: { rows: -1 }",
        "foreach: one",
        "foreach: { range: [1] }",
        "foreach: { glob: '*', lines: f }",
        "foreach: { lines: f, key: k }",
        "foreach: { axes: { a: { each: b } } }",
        "foreach: [a], max_parallel: 0",
        "split: { input: a }",
        "split: { input: a, output: b, parts: 0 }",
        "split: { input: a, output: b, by: words }",
        "scratch: true",
        "container: { image: a, root: b }",
        "container: { binds: [/data] }",
        "inputs: a, sample: { share: 1 }",
        "tune: [1, 2]",
        "tune: { a: [] }",
        "tune: { a-b: [1, 2] }",
    ];
    assert_verdicts(machine, &workflows(&whole, &keys), false);
}
