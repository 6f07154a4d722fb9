//! Which files `submit --upload` sends, as its dry run lists them.

use crate::harness::*;

crate::trials! {
    [Nothing] => [
        all_that_tasks_need_is_sent_and_no_secret_or_old_output,
        what_cannot_be_sent_or_resumed_is_refused_with_the_way_out,
        the_cohort_example_sends_its_sheets_scripts_and_environment,
    ],
}

fn dry_run(machine: &Machine, file: &str, flags: &[&str]) -> Printed {
    machine.highwater(&[&["submit", file, "--upload", "-n", "--json"], flags].concat())
}

#[track_caller]
fn paths(printed: &Printed) -> String {
    printed.succeeded();
    let listed = printed.json();
    listed["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect::<Vec<_>>().join(" ")
}

fn all_that_tasks_need_is_sent_and_no_secret_or_old_output(machine: &mut Machine) {
    machine.write(
        "p/flow.yaml",
        r#"
on_end: { run: sh notify.sh }
tasks:
  sheet: { run: python3 tools/plan.py images >plan.csv, outputs: [plan.csv], environment: { venv: needs.txt } }
  each:
    foreach: { csv: plan.csv }
    run: "true"
    cpus: "{{ item.cpus }}"
    inputs: ["raw/{{ item.file }}.fq", "{{ item.anything }}"]
    outputs: ["out/{{ item }}.txt"]
  gather: { run: "true", inputs: ["out/*.txt", data/], outputs: [data/index], secrets: { KEY: { file: data/key } } }
  grow: { run: "true", outputs: [{ path: db, update: true }], container: root/ }
  deep: { run: sh ../../deep.sh, workdir: not/yet }
  off: { run: "true", inputs: [unused], if: false }
"#,
    );
    let files = "cd p; mkdir -p tools/kit/__pycache__ images raw out data/.highwater root/bin
        echo 'import kit' >tools/plan.py; echo '-r more.txt' >needs.txt; ln -s /bin/sh root/sh; echo 1 >data/key
        touch tools/{other.py,kit/{__init__,late}.py,kit/__pycache__/x.pyc} more.txt images/1 raw/{a.fq,a.fq.idx,b.txt}
        touch plan.csv out/old.txt data/{a,index,large,.highwater/x} db root/bin/sh deep.sh notify.sh unused
        ln -s key data/alias";
    machine.shell(files).succeeded();
    let printed = dry_run(machine, "p/flow.yaml", &["--include", "raw/*.idx", "--exclude", "p/data/large"]);
    assert_eq!(
        paths(&printed),
        "data/a db deep.sh more.txt needs.txt notify.sh raw/a.fq raw/a.fq.idx root/bin/sh tools/kit/__init__.py \
         tools/kit/late.py tools/plan.py"
    );
    for left_out in ["images", "out/old.txt", "data/alias, data/key", "the inputs of each"] {
        assert!(printed.stderr.contains(&format!("Not sent: {left_out}\n")), "{printed:?}");
    }
}

fn what_cannot_be_sent_or_resumed_is_refused_with_the_way_out(machine: &mut Machine) {
    machine
        .shell("mkdir -p p/loop far/sub; touch x.sh far/y p/y; ln -s . p/loop/back; ln -s ../far/sub p/link")
        .succeeded();
    let cases: [(&str, &[&str], &str); 8] = [
        ("run: 'true', inputs: [../x.sh]", &[], "Make a link to it"),
        ("run: sh ../x.sh", &[], "--exclude ../x.sh"),
        ("run: 'true', outputs: [../out]", &[], "outside the project's folder"),
        ("run: 'true', inputs: [link/../y]", &[], "goes through a link"),
        ("run: 'true', inputs: [loop/]", &[], "leads back to a folder"),
        ("run: 'true', inputs: [absent]", &[], "which no task makes"),
        ("run: 'true'", &["--include", "absent"], "no such file"),
        ("run: 'true'", &["--resume"], "nothing to resume from"),
    ];
    for (task, flags, cause) in cases {
        machine.write("p/flow.yaml", format!("tasks: {{ t: {{ {task} }} }}"));
        dry_run(machine, "p/flow.yaml", flags).refused(2, cause);
    }
}

fn the_cohort_example_sends_its_sheets_scripts_and_environment(machine: &mut Machine) {
    let copy = format!("cp -r {}/examples/cohort p; cd p; mkdir -p data results", env!("CARGO_MANIFEST_DIR"));
    machine.shell(&format!("{copy}; touch data/genome.tsv results/cohort.tsv")).succeeded();
    assert_eq!(
        paths(&dry_run(machine, "p/cohort.yaml", &[])),
        "chromosomes.txt envs/tools.yaml samples.csv scripts/align.py scripts/call.py scripts/simulate.py \
         scripts/tabulate.py"
    );
}
