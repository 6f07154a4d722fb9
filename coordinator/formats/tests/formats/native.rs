//! Highwater's own CSV.

use std::collections::HashSet;
use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::shape::Shape;
use highwater_common::sizing::Habits;
use highwater_common::units::{Bytes, Time};
use highwater_formats::{CsvWriter, KindName, Row};

use crate::*;

pub const CSV: &str = "\
kind,input_bytes,peak_bytes,duration_s,requested_bytes
sort,1200000000,5000,12.5,8000
sort,1200000000,5000,12.5,8000
zip,,7000,141.595,
zip,10,0,1,
";

fn written(rows: &[Row]) -> String {
    let mut csv = CsvWriter::default();
    rows.iter().for_each(|row| csv.write(row));
    String::from_utf8(csv.finish()).unwrap()
}

fn row(name: &str, shared: bool, observation: Observation) -> Row {
    Row { kind: KindName { name: name.into(), shared }, fingerprint: Fingerprint::of(name), observation }
}

#[test]
fn identical_rows_all_count_and_keep_their_fingerprints_as_the_file_grows() {
    let (before, after) = (read(CSV), read(format!("{CSV}sort,1200000000,5000,12.5,8000\n")));
    assert_eq!(fingerprints(&after)[..3], fingerprints(&before));
    assert_eq!(HashSet::<_>::from_iter(fingerprints(&after)).len(), 4);
}

#[test]
fn every_row_can_be_had_with_unmeasured_memory_unknown() {
    let all = highwater_formats::read_every_row(CSV.as_bytes(), &Naming::default()).unwrap().rows;
    let peaks: Vec<_> = all.iter().map(|row| row.observation.peak_bytes.map(|peak| peak.0)).collect();
    assert_eq!(peaks, [Some(5000), Some(5000), Some(7000), None]);
}

#[test]
fn all_that_is_written_reads_back() {
    let full = Observation {
        outcome: Outcome::OutOfMemory,
        input_bytes: Some(Bytes(0)),
        features: [("a,\"b".into(), 0.1), ("rows".into(), -1e30)].into(),
        peak_bytes: Some(Bytes(2)),
        need_bytes: Some(Bytes(3)),
        was_short: true,
        habits: Habits { jvms_at_once: Some(2), rereads_files: true, ..Habits::default() },
        shape: Shape::of(&[Bytes(1), Bytes(4), Bytes(2)]),
        duration: Some(Duration::from_millis(1234)),
        cpu_time: Some(Duration::new(86_400, 123_456_789)),
        cpu_wait: Some(Duration::from_millis(250)),
        requested_bytes: Some(Bytes(4)),
        reserved_bytes: Some(Bytes(5)),
        node: Some("+n1".into()),
        co_running: Some(1.125),
        ended_at: Some(Time::EPOCH + Duration::from_micros(1_741_946_400_123_456)),
    };
    let rows = [row("flow/train", false, full), row("lost", true, Observation::of(Outcome::Lost))];
    assert!(written(&rows).starts_with(CSV.lines().next().unwrap()));
    assert_eq!(read(written(&rows)).rows, rows);
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_come_back_the_same() {
    let guarded = ["=1+1", "+a", "-", "@a", "'=a", "007", "1-2", " a", "a "];
    for name in guarded.into_iter().chain(["'tis", "a,\"b\"", "NA", "total", "#1", "größe"]) {
        let rows = [row(name, true, Observation::of(Outcome::Failed))];
        assert_eq!(read(written(&rows)).rows, rows);
        assert_eq!(written(&rows).contains(&format!("\n'{name}")), guarded.contains(&name), "{name}");
    }
}

#[test]
fn a_row_of_totals_is_not_a_kind() {
    assert_eq!(read(format!("{CSV}Total,,17000,,\n")).rows, read(CSV).rows);
}

#[test]
fn a_shape_that_cannot_be_read_costs_only_the_shape() {
    for shape in ["round".to_owned(), "[50]".into(), format!("{:?}", [200; 16]), format!("{:?}", [0; 16])] {
        let reading = read(format!("kind,peak_bytes,shape\nsort,5000,\"{shape}\"\n"));
        assert_eq!((peaks(&reading), reading.rows[0].observation.shape), (vec![("sort", 5000)], None));
        assert!(reading.notices[0].contains("16 whole percentages"), "{:?}", reading.notices);
    }
}
