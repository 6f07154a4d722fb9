//! Importing, merging and forgetting, on a real store.

use std::time::Duration;

use highwater_common::api::{ImportReport, Skip};
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::shape::Shape;
use highwater_common::sizing::Habits;
use highwater_common::units::{Bytes, Time};
use highwater_formats::{Fingerprint, KindName, Row};
use highwater_scheduler::records::Record;

use crate::store::{Store, Write};

fn at(seconds: u64) -> Time {
    Time::EPOCH + Duration::from_secs(seconds)
}

fn shared(name: &str) -> Kind {
    Kind { owner: None, name: name.into() }
}

fn seen(peak: u64, end: Option<u64>) -> Observation {
    Observation {
        peak_bytes: Some(Bytes(peak)),
        ended_at: end.map(at),
        ..Observation::of(Outcome::Succeeded)
    }
}

fn import(store: &Store, kind: &Kind, all: impl IntoIterator<Item = Observation>) -> ImportReport {
    let row = |observation: Observation| Row {
        kind: KindName::from(kind),
        fingerprint: Fingerprint::of(format!("{:?}", observation.peak_bytes)),
        observation,
    };
    let mut report = ImportReport::default();
    store.import("ann", all.into_iter().map(row).collect(), at(5000), &mut report).unwrap();
    report
}

fn measure(store: &Store, kind: &Kind, observation: Observation) {
    store.commit(&[Write::Record(Record::Observation(kind.clone(), Box::new(observation)))]).unwrap();
}

/// Read forwards, and checked against reading backwards.
fn peaks(store: &Store, kind: &Kind) -> Vec<u64> {
    let mut all = Vec::new();
    store.for_each_observation(kind, |_, observation| all.push(observation)).unwrap();
    assert_eq!(store.latest_observations(kind, usize::MAX).unwrap(), all);
    all.iter().map(|observation| observation.peak_bytes.unwrap().0).collect()
}

fn with_store(test: impl FnOnce(&Store, &Kind)) {
    let directory = tempfile::tempdir().unwrap();
    test(&Store::open(directory.path()).unwrap(), &shared("sort"));
}

#[test]
fn a_second_import_adds_only_the_new_rows() {
    with_store(|store, kind| {
        import(store, kind, [seen(1, None), seen(9, None)]);
        let report = import(store, kind, [seen(1, None), seen(9, None), seen(3, None)]);
        assert_eq!((report.imported, report.largest_peak_bytes), (1, Some(Bytes(3))));
        assert_eq!(report.skipped_by_reason, [(Skip::AlreadyImported, 2)].into());
        assert_eq!(import(store, &shared("other"), [seen(1, None)]).imported, 1);
        assert_eq!(peaks(store, kind), [1, 9, 3]);
    });
}

#[test]
fn old_imports_go_before_newer_measurements_and_undated_ones_count_as_new() {
    with_store(|store, kind| {
        measure(store, kind, seen(3, Some(300)));
        import(store, kind, [seen(4, Some(400)), seen(1, Some(100)), seen(2, None)]);
        import(store, kind, [seen(5, None)]);
        import(store, kind, [seen(6, Some(9000))]);
        measure(store, kind, seen(7, Some(6000)));
        assert_eq!(peaks(store, kind), [1, 2, 3, 4, 5, 6, 7]);
    });
}

#[test]
fn imports_that_overlap_in_time_are_interleaved_across_chunks() {
    with_store(|store, kind| {
        import(store, kind, (1..=900).filter(|n| n % 2 == 0 || *n < 400).map(|n| seen(n, Some(n))));
        import(store, kind, (1..=900).map(|n| seen(n, Some(n))));
        assert_eq!(peaks(store, kind), Vec::from_iter(1..=900));
    });
}

#[test]
fn what_was_measured_here_is_not_imported_again_from_an_export() {
    with_store(|store, kind| {
        measure(store, kind, seen(1, Some(100)));
        let (mut rows, mut report) = (Vec::new(), ImportReport::default());
        let keep = |fingerprint, observation| rows.push(Row { kind: kind.into(), fingerprint, observation });
        store.for_each_observation(kind, keep).unwrap();
        assert_eq!(store.import("ann", rows, at(5000), &mut report).unwrap(), []);
        assert_eq!(report.skipped, 1);
    });
}

#[test]
fn a_forgotten_kind_can_be_imported_again_and_its_neighbours_stay() {
    with_store(|store, kind| {
        measure(store, kind, seen(1, Some(100)));
        measure(store, &shared("sort2"), seen(1, Some(100)));
        for name in ["sor", "sort", "sort2"] {
            import(store, &shared(name), [seen(2, None)]);
        }
        assert_eq!(store.forget(kind).unwrap(), 2);
        assert_eq!(
            store.kinds(None, "").map(|kind| kind.unwrap().name).collect::<Vec<_>>(),
            ["sor", "sort2"]
        );
        assert_eq!(import(store, kind, [seen(2, None)]).imported, 1);
    });
}

#[test]
fn every_figure_of_a_default_kind_survives_a_restart() {
    let observation = Observation {
        outcome: Outcome::OutOfMemory,
        input_bytes: Some(Bytes(1)),
        features: [("rows".into(), 0.1)].into(),
        need_bytes: Some(Bytes(3)),
        was_short: true,
        shape: Shape::of(&[Bytes(1), Bytes(2)]),
        habits: Habits { jvms_at_once: Some(2), rereads_files: true, ..Habits::default() },
        duration: Some(Duration::new(4, 5)),
        cpu_time: Some(Duration::new(6, 7)),
        cpu_wait: Some(Duration::new(8, 9)),
        requested_bytes: Some(Bytes(8)),
        reserved_bytes: Some(Bytes(9)),
        node: Some("n1".into()),
        co_running: Some(1.5),
        ..seen(2, Some(10))
    };
    let (directory, kind) =
        (tempfile::tempdir().unwrap(), Kind { owner: Some("ann".into()), name: "w/t".into() });
    import(&Store::open(directory.path()).unwrap(), &kind, [observation.clone()]);
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(store.latest_observations(&kind, 2).unwrap(), [observation]);
    assert_eq!(store.kinds(None, "").count(), 0);
}
