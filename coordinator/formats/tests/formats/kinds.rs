//! Which kind a row goes to.

use highwater_formats::ReadError;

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
