//! What `split` makes of single-threaded gzip on 2 cores, beside a serial run and GNU `parallel --pipepart`.
//!
//! The three take turns, and each ratio is the median over the rounds. Highwater's time includes starting its
//! local server. Every output is unpacked once and compared with its input. It needs `parallel`, and 3 GiB of disk.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod bench;

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use bench::{Bench, HIGHWATER, median};

const ROUNDS: usize = 3;
const FILES: usize = 16;

struct Case {
    name: &'static str,
    serial: &'static str,
    parallel: &'static str,
    workflow: &'static str,
    check: &'static str,
}

const ONE_FILE: Case = Case {
    name: "gzip -1 on 1 GiB",
    serial: "gzip -1 <big.txt >out/big.gz",
    parallel: "parallel -j2 --keep-order --pipepart --block -1 -a big.txt gzip -1 >out/big.gz",
    workflow: "tasks:
      compress:
        split: { input: big.txt, output: out/big.gz, parts: 2, by: lines }
        run: [gzip, '-1']",
    check: "gunzip <out/big.gz | cmp - big.txt",
};

/// As in Kulla, where each file is compressed, and the result is divided among workers that encode it.
const MANY_FILES: Case = Case {
    name: "16 files of 16 MiB: gzip -1, then base64 in 2 parts",
    serial: "for file in *.log; do gzip -1 <$file >out/$file.gz; base64 <out/$file.gz >out/$file.b64; done",
    parallel: "parallel -j2 'gzip -1 <{} >out/{}.gz &&
        parallel -j2 --keep-order --pipepart --block -1 --recend \"\" -a out/{}.gz base64 >out/{}.b64' ::: *.log",
    workflow: r#"tasks:
      compress:
        foreach: { glob: "*.log" }
        run: gzip -1 <"$item" >"out/$item.gz"
        outputs: ["out/{{ item }}.gz"]
      encode:
        foreach: { each: compress }
        split: { input: "out/{{ item }}.gz", output: "out/{{ item }}.b64", parts: 2, by: bytes }
        run: [base64]"#,
    check: "for file in *.log; do base64 -d <out/$file.b64 | gunzip | cmp - $file; done",
};

/// Writes lines of made-up words, of which a few are common.
fn write_text(bench: &Bench, name: &str, bytes: usize, random: &mut fastrand::Rng) {
    let word = |_| (0..random.usize(2..10)).map(|_| random.lowercase()).collect();
    let words: Vec<String> = (0..2000).map(word).collect();
    let (mut file, mut left) = (BufWriter::new(File::create(bench.path(name)).unwrap()), bytes);
    while left > 0 {
        let line: [&str; 12] = std::array::from_fn(|_| {
            let rarest = 2000 >> random.usize(..10);
            &*words[random.usize(..rarest)]
        });
        let line = line.join(" ") + "\n";
        let length = line.len().min(left);
        file.write_all(&line.as_bytes()[..length]).unwrap();
        left -= length;
    }
    file.flush().unwrap();
}

/// Returns the peak resident MiB of the local server, which includes the agent, and of its launcher.
fn daemon_peaks(bench: &Bench) -> [f64; 2] {
    let note: serde_json::Value =
        serde_json::from_slice(&fs::read(bench.path("state/server.json")).unwrap()).unwrap();
    let figure = |pid: &str, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.to_owned())
    };
    let server = note["pid"].to_string();
    let mut pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().into_string().ok());
    let launcher = pids.find(|pid| figure(pid, "PPid:").as_ref() == Some(&server)).unwrap();
    [server, launcher].map(|pid| figure(&pid, "VmHWM:").unwrap().parse::<f64>().unwrap() / 1024.0)
}

fn compare(bench: &Bench, case: &Case) {
    bench.write("flow.yaml", case.workflow);
    // `parallel` keeps its buffers and notes on the same disk as Highwater's parts.
    let shell = |script: &str| {
        bench.time("bash", &["-euo", "pipefail", "-c", &format!("export TMPDIR=$PWD HOME=$PWD; {script}")])
    };
    let mut peaks = [0.0f64; 2];
    let round = |round| {
        let turn = |work: &mut dyn FnMut() -> f64| {
            bench.settle();
            shell("rm -rf out; mkdir out; sync --file-system .");
            let seconds = work();
            if round == 0 {
                shell(case.check);
            }
            seconds
        };
        let mut own = || {
            let seconds = bench.time(&HIGHWATER, &["run", "flow.yaml", "--cpus", "2"]);
            for (peak, latest) in peaks.iter_mut().zip(daemon_peaks(bench)) {
                *peak = peak.max(latest);
            }
            seconds
        };
        [turn(&mut || shell(case.serial)), turn(&mut || shell(case.parallel)), turn(&mut own)]
    };
    let rounds: Vec<[f64; 3]> = (0..ROUNDS).map(round).collect();
    println!("\n{}", case.name);
    for (way, name) in ["serial", "parallel", "highwater"].into_iter().enumerate() {
        let seconds = median(rounds.iter().map(|times| times[way]));
        let speed = |other: usize| median(rounds.iter().map(|times| times[other] / times[way]));
        println!("  {name:<10}{seconds:>7.2} s{:>7.2} x serial{:>7.2} x parallel", speed(0), speed(1));
    }
    println!(
        "  peak: {:.1} MiB for agent and coordinator together, {:.1} MiB for the launcher",
        peaks[0], peaks[1]
    );
}

fn main() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(1));
    println!("Enforcement: {}", bench.enforcement());
    write_text(&bench, "big.txt", 1 << 30, &mut random);
    compare(&bench, &ONE_FILE);
    for file in 0..FILES {
        write_text(&bench, &format!("{file}.log"), 16 << 20, &mut random);
    }
    compare(&bench, &MANY_FILES);
}
