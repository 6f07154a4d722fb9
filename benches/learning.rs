//! How well real programs' memory is learned, and how a wrong estimate is survived.
//!
//! Name some of `programs`, `growth` and `heap` to run only those. It needs sort, xz and a JDK.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use bench::{Bench, mebibytes};
use serde_json::Value;

fn attempts<'a>(run: &'a Value, task: &str) -> &'a [Value] {
    run["tasks"][task]["attempts"].as_array().unwrap()
}

fn with_java() -> Bench {
    let bench = Bench::new();
    bench.write("Churn.java", include_str!("../tests/highwater/Churn.java"));
    bench.time("javac", &["Churn.java"]);
    bench
}

/// Three runs over inputs of varied size. Each run's inputs are new, and up to a tenth off the last run's.
fn programs() {
    const THOUSANDS_OF_LINES: [u32; 5] = [250, 1400, 500, 2000, 900];
    let bench = with_java();
    let programs = [
        ("sort", r#"LC_ALL=C sort --parallel=1 -o /dev/null "${inputs[0]}""#),
        ("xz", r#"xz -T1 --lzma2=preset=1,dict=64MiB <"${inputs[0]}" >/dev/null"#),
        ("java", r#"java Churn $(($(stat -c %s "${inputs[0]}") / 100000)) 5"#),
    ];
    let mut workflow = String::from("tasks:\n");
    for ((kind, command), size) in
        programs.iter().flat_map(|program| THOUSANDS_OF_LINES.map(|size| (program, size)))
    {
        workflow += &format!("  {kind}-{size}: {{ kind: {kind}, inputs: [in{size}], run: '{command}' }}\n");
    }
    bench.write("flow.yaml", workflow);
    println!("\nReserved against peak, in all and for the worst task");
    for (round, scale) in [(1, 1000), (2, 930), (3, 1030)] {
        for size in THOUSANDS_OF_LINES {
            bench.time("shuf", &["-i", &format!("1-{}", size * scale), "-o", &format!("in{size}")]);
        }
        let run = bench.json(&["run", "flow.yaml", "--memory", "4GiB"]);
        assert_eq!(run["state"], "succeeded");
        for (kind, _) in programs {
            let tries = THOUSANDS_OF_LINES.map(|size| attempts(&run, &format!("{kind}-{size}")));
            let pairs = tries.map(|all| {
                (mebibytes(&all[0]["reserved_bytes"]), mebibytes(&all[all.len() - 1]["peak_bytes"]))
            });
            let (reserved, peak) =
                pairs.iter().fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
            let worst = pairs.iter().map(|(reserved, peak)| reserved / peak).fold(0.0, f64::max);
            let reruns: usize = tries.iter().map(|all| all.len() - 1).sum();
            println!(
                "run {round}  {kind:<5}{reserved:>6.0} MiB for {peak:>5.0} MiB  {:>5.2}  worst {worst:>6.2}  {reruns} reruns",
                reserved / peak
            );
        }
    }
}

/// A task that has always needed 50 MiB takes 450 as fast as the kernel gives pages, beside a fixed neighbour.
fn growth() {
    const TRIALS: usize = 100;
    let bench = Bench::new();
    bench.write(
        "flow.yaml",
        "params: { name: , size: }\ntasks:\n  neighbour: { run: sleep 0.3, memory: 512MiB }\n  task:\n    \
         kind: '{{ params.name }}'\n    run: dd if=/dev/zero of=/dev/null bs=$param_size count=1 iflag=fullblock\n",
    );
    let trial = |number: usize| {
        let name = format!("name=k{number}");
        let run = |size| bench.json(&["run", "flow.yaml", "--set", &name, "--set", size]);
        for _ in 0..2 {
            run("size=50M");
        }
        let grown = run("size=450M");
        let tries = attempts(&grown, "task");
        assert!(grown["state"] == "succeeded" && mebibytes(&tries[0]["reserved_bytes"]) < 75.0, "{grown:#}");
        tries.len() == 1
    };
    let saved = (0..TRIALS).filter(|number| trial(*number)).count();
    println!("\nNine times the estimate, under {}: {saved} of {TRIALS} needed no rerun", bench.enforcement());
}

/// Ten runs of a Java program with 100 MiB live, from a first guess that is far too large, and far too small.
fn heap() {
    let bench = with_java();
    println!("\nMiB reserved in ten runs with 100 MiB live. A + joins the attempts of one run");
    for start in ["4GiB", "32MiB"] {
        bench.write("flow.yaml", format!("name: from-{start}\ntasks: {{ t: {{ run: java Churn 100 30, memory: {{ start: {start} }} }} }}"));
        let sizes = (0..10).map(|_| {
            let run = bench.json(&["run", "flow.yaml"]);
            assert_eq!(run["state"], "succeeded");
            let sizes = attempts(&run, "t")
                .iter()
                .map(|attempt| format!("{:.0}", mebibytes(&attempt["reserved_bytes"])));
            sizes.collect::<Vec<_>>().join("+")
        });
        println!("from {start:<6} {}", sizes.collect::<Vec<_>>().join("  "));
    }
}

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, part) in [("programs", programs as fn()), ("growth", growth), ("heap", heap)] {
        if named.is_empty() || named.iter().any(|word| word == name) {
            part();
        }
    }
}
