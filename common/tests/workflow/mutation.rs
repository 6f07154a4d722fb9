//! Damaged workflows, cluster files and units, from a fixed seed.

use highwater_common::units::{Bytes, Cpus, Time, duration};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::keys::EVERY_KEY;
use super::*;

const CLUSTER: &str = r#"x-small: &small { memory: 16GiB, cpus: 0.5 }
nodes:
  - { <<: *small, name: n1, resources: { gpu: 2 } }
  - {"name": "n2", "memory": "1.5 TB", "cpus": 64}
"#;

const UNITS: [&str; 9] =
    ["1.5GiB", "4 GB", "100B", "0.5", "1h30m", "1.5d", "01:30:00", "PT2H", "2026-01-01T08:00:00.5Z"];

const FIGURES: [&str; 20] = [
    "",
    "0",
    "-",
    ".",
    ":",
    "e",
    "µ",
    "İ",
    "٣",
    "d",
    "EiB",
    "NaN",
    "inf",
    "1e308",
    "1e-400",
    "e2147483648",
    "4294967296",
    "9223372036854775807",
    "18446744073709551616",
    "0.000000000000000000000000000001",
];

const PIECES: [&str; 24] = [
    "", "\n", "\r", "\t", "  ", ": ", "- ", "? ", "{", "}", "[", "]", "{{", "\"", "'", "\\", "#", "é",
    "\u{feff}", "*small", "&small ", "<<: ", "!!str ", "../",
];

/// Whatever the text, reading ends in a workflow that can run or in a message that names the file.
fn check_outcome(text: &str) {
    match workflow::read(&source(text), None) {
        Ok(workflow) => assert!(workflow.task_ids().all(|id| workflow.task(id).command().is_some())),
        Err(error) => assert!(error.to_string().starts_with("flows/w.yaml:"), "{error}"),
    }
    if let Err(error) = workflow::read_cluster(text, "c.json") {
        assert!(error.to_string().starts_with("c.json:"), "{error}");
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 300,
        ..ProptestConfig::default()
    }
}

/// One of the samples, with up to three pieces put in the place of a few characters each.
fn mutated(samples: &'static [&'static str], pieces: Vec<&'static str>) -> impl Strategy<Value = String> {
    (select(samples), vec((any::<Index>(), 0..6usize, select(pieces)), 1..4)).prop_map(|(sample, edits)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (place, removed, piece) in edits {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + removed), piece.chars());
        }
        String::from_iter(text)
    })
}

/// What is read must be in range, and printable.
fn check_units(text: &str) {
    if let Ok(size) = text.parse::<Bytes>() {
        assert!(size.to_string().ends_with('B'));
    }
    if let Ok(cpus) = text.parse::<Cpus>() {
        assert!(Cpus::ZERO < cpus && cpus <= Cpus::MAX);
    }
    if let Ok(length) = duration::parse(text) {
        assert!(length <= duration::LONGEST && duration::parse(&duration::human(length)).is_ok());
    }
    if let Ok(time) = Time::try_from(text.to_owned()) {
        assert_eq!(Time::try_from(time.to_string()).ok(), Some(time));
    }
}

#[test]
fn no_extreme_figure_in_the_place_of_a_number_panics() {
    for sample in [EVERY_KEY, CLUSTER] {
        let digits = sample.char_indices().filter(|(_, character)| character.is_ascii_digit());
        for (at, _) in digits.filter(|(at, _)| sample[..*at].ends_with(' ')) {
            for figure in FIGURES {
                check_outcome(&[&sample[..at], figure, &sample[at + 1..]].concat());
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_mutated_workflow_never_panics(text in mutated(&[EVERY_KEY], [&PIECES[..], &FIGURES].concat())) {
        check_outcome(&text);
    }

    #[test]
    fn a_mutated_cluster_never_panics(text in mutated(&[CLUSTER], [&PIECES[..], &FIGURES].concat())) {
        check_outcome(&text);
    }

    #[test]
    fn mutated_units_never_panic(texts in vec(mutated(&UNITS, FIGURES.into()), 20)) {
        texts.iter().for_each(|text| check_units(text));
    }

    #[test]
    fn arbitrary_text_never_panics(text in any::<String>(), pieces in vec(select(&PIECES), 0..20)) {
        check_outcome(&text);
        check_units(&text);
        check_outcome(&pieces.concat());
    }
}
