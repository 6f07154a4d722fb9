//! What it costs to find that there is nothing to do, beside make and Snakemake on the same files.
//!
//! Each task copies one small file. The outputs are written directly and adopted, since running the tasks would take
//! far longer than all that is measured.

use crate::bench::{Bench, HIGHWATER, median, ratios};
use crate::daemons::Process;
use crate::overhead::install_rivals;

const ROUNDS: usize = 5;
const TASKS: usize = 100_000;
const FLOWS: [(&str, &str); 2] =
    [("group.yaml", "highwater, one foreach"), ("written.yaml", "highwater, each task written")];

fn write(bench: &Bench, tasks: usize) {
    for folder in ["in", "out"] {
        std::fs::create_dir(bench.path(folder)).unwrap();
        (0..tasks).for_each(|n| bench.write(&format!("{folder}/{n}"), format!("{n}\n")));
    }
    let each = |text: fn(usize) -> String| (0..tasks).map(text).collect::<String>();
    bench.write("Makefile", format!("all:{}\nout/%: in/%\n\tcp $< $@\n", each(|n| format!(" out/{n}"))));
    let group =
        r#"run: 'cp "${inputs[0]}" "${outputs[0]}"', inputs: "in/{{ item }}", outputs: "out/{{ item }}""#;
    bench.write(
        "group.yaml",
        format!("tasks:\n  copy: {{ foreach: {{ range: [0, {}] }}, {group} }}", tasks - 1),
    );
    let written =
        each(|n| format!("  t{n}: {{ run: cp in/{n} out/{n}, inputs: in/{n}, outputs: out/{n} }}\n"));
    bench.write("written.yaml", format!("tasks:\n{written}"));
    let rule = "rule copy:\n  input: 'in/{n}'\n  output: 'out/{n}'\n  shell: 'cp {input} {output}'\n";
    bench.write("Snakefile", format!("rule all:\n  input: expand('out/{{n}}', n=range({tasks}))\n{rule}"));
    for (file, _) in FLOWS {
        bench.time(&HIGHWATER, &["adopt", file]);
    }
}

/// Returns the seconds of a `--resume` that starts its own server, and the peak memory of that server.
fn resume(bench: &Bench, file: &str) -> [f64; 2] {
    bench.settle();
    let seconds = bench.time(&HIGHWATER, &["run", file, "--resume"]);
    let server: serde_json::Value =
        serde_json::from_slice(&std::fs::read(bench.path("state/server.json")).unwrap()).unwrap();
    let peak = Process(server["pid"].as_u64().unwrap().try_into().unwrap()).peak_mib();
    let run = &bench.json(&["status"])["runs"][0];
    assert!(run["state"] == "succeeded" && run["started_at"].is_null(), "a task has run: {run}");
    [seconds, peak]
}

pub fn measure() {
    let (small, bench) = (Bench::new(), Bench::new());
    write(&small, TASKS / 10);
    write(&bench, TASKS);
    let round = |_| {
        bench.settle();
        (bench.time("make", &["-r"]), FLOWS.map(|(file, _)| [resume(&small, file), resume(&bench, file)]))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let make = median(rounds.iter().map(|(make, _)| *make));
    println!("{:<34}{:>10}{:>10}{:>12}", "100,000 finished tasks", "seconds", "× make", "peak");
    println!("  {:<32}{make:>10.2}", "make -r");
    for (at, (_, name)) in FLOWS.into_iter().enumerate() {
        let of =
            |size: usize| [0, 1].map(|figure| median(rounds.iter().map(|(_, own)| own[at][size][figure])));
        let ([seconds, peak], ratio) = (of(1), median(rounds.iter().map(|(make, own)| own[at][1][0] / make)));
        println!("  {name:<32}{seconds:>10.2}{ratio:>10.2}{peak:>8.0} MiB");
        println!("    against a tenth of the tasks: {}", ratios(of(0), of(1)));
    }
    bench.settle();
    match install_rivals().map(|folder| folder.join("snakemake")) {
        Some(snakemake) => {
            let seconds = bench.time(snakemake.to_str().unwrap(), &["--cores", "2", "--quiet"]);
            println!("  {:<32}{seconds:>10.2}{:>10.2}", "Snakemake", seconds / make);
        }
        None => println!("  Snakemake could not be run"),
    }
}
