//! Which kind a row goes to.

use highwater_common::units::Bytes;
use highwater_formats::{Benchmark, ReadError, rules_in_snakefile, rules_of};

use crate::*;

fn first_kind(file: &str, naming: Naming) -> Result<(String, bool), ReadError> {
    let kind = highwater_formats::read(file.as_bytes(), &naming)?.rows.remove(0).kind;
    Ok((kind.name.to_string(), kind.shared))
}

#[test]
fn a_plain_benchmark_takes_its_rule_from_the_path() {
    let paths = [
        "/work/benchmarks/align.tsv",
        "/work/benchmarks/align/liver.tsv",
        "/work/benchmarks/align/liver/chr1.tsv",
        "/work/benchmarks/liver.align.benchmark.txt",
        "/work/logs/align/benchmark.tsv",
        "align.benchmark",
    ];
    for path in paths {
        assert_eq!(first_kind(snakemake::PLAIN, Naming::of_file(path)), Ok(("align".into(), true)), "{path}");
    }
    assert!(first_kind(snakemake::PLAIN, Naming::default()).unwrap_err().cause.contains("--kind"));
}

/// The rules of files under `/work`, each given as `PATH:MIB`, with `?` for one that stays open.
fn rules(files: &str, snakefile: &str) -> String {
    let rules = rules_in_snakefile(snakefile).map(String::from).collect();
    let files: Vec<_> = files.split(' ').map(|file| format!("/work/{file}")).collect();
    let benchmarks = files.iter().map(|file| file.split_once(':').unwrap());
    let benchmarks = benchmarks.map(|(path, peak)| Benchmark {
        path,
        peak: Bytes::mib(peak.parse().unwrap()),
        rules: &rules,
    });
    rules_of(&benchmarks.collect::<Vec<_>>())
        .iter()
        .map(|rule| rule.unwrap_or("?"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_rule_is_the_folder_or_the_file_whichever_is_not_the_sample() {
    for (files, expected) in [
        ("benchmarks/SRR12/align.tsv:9", "align"),
        ("benchmarks/wt1/bowtie2.tsv:9 benchmarks/wt2/bowtie2.tsv:900", "bowtie2 bowtie2"),
        ("benchmarks/bowtie2/wt1.tsv:9 benchmarks/bowtie2/wt2.tsv:900", "bowtie2 bowtie2"),
        ("benchmarks/s1/chr1/call.benchmark.txt:9 benchmarks/s2/chr1/call.benchmark.txt:9", "call call"),
        ("times/align/s1.tsv:9 times/sort/s1.tsv:9", "align sort"),
        (
            "benchmarks/ear/big.tsv:900 benchmarks/ear/wee.tsv:9 benchmarks/eye/big.tsv:700 benchmarks/eye/wee.tsv:8",
            "big wee big wee",
        ),
        (
            "benchmarks/big/ear.tsv:900 benchmarks/wee/ear.tsv:9 benchmarks/big/eye.tsv:700 benchmarks/wee/eye.tsv:8",
            "big wee big wee",
        ),
        ("benchmarks/ear/bwa_mem.tsv:9 benchmarks/eye/bwa_mem.tsv:9", "bwa_mem bwa_mem"),
        ("benchmarks/step1/ear.tsv:9 benchmarks/step2/ear.tsv:9 benchmarks/align.tsv:9", "? ? ?"),
    ] {
        assert_eq!(rules(files, ""), expected, "{files}");
    }
}

#[test]
fn a_snakefile_settles_the_rule() {
    let snakefile =
        "rule all:\n  input: 'x'\nrule map:\ncheckpoint map_again: # rule ear:\nuse rule map as qc with:\n";
    let files = "benchmarks/ear/map.tsv:9 benchmarks/qc/ear.tsv:9 benchmarks/ear_map_again.tsv:9 benchmarks/ball.tsv:9";
    assert_eq!(rules(files, snakefile), "map qc map_again ?");
}

#[test]
fn a_given_kind_replaces_the_files_and_a_workflow_makes_it_a_default_kind() {
    let of = |kind: Option<&str>, workflow: Option<&str>| {
        let naming = Naming { file: None, kind: kind.map(Into::into), workflow: workflow.map(Into::into) };
        first_kind(native::CSV, naming)
    };
    assert_eq!(of(Some("big"), None), Ok(("big".into(), true)));
    assert_eq!(of(None, Some("etl")), Ok(("etl/sort".into(), false)));
    assert_eq!(of(Some("big"), Some("etl")), Ok(("etl/big".into(), false)));
    assert_eq!(of(Some("etl/big"), Some("etl")), Ok(("etl/big".into(), false)));
    assert!(of(Some(" "), None).is_err());
}

#[test]
fn a_name_that_is_too_long_is_skipped_and_one_that_is_not_utf8_is_refused() {
    assert!(read(native::CSV.replace("sort", &"s".repeat(256))).skipped.contains_key(&Skip::NameTooLong));
    assert_refused(b"kind,peak_bytes\ncaf\xe9,1\n", "Save the file as UTF-8");
}
