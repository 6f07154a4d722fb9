//! Reads small files of each format, as their tools write them and as people save them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod curves;
mod kinds;
mod mutation;
mod native;
mod nextflow;
mod sacct;
mod saved;
mod snakemake;
mod spark;
mod wfformat;

use highwater_common::api::Skip;
use highwater_common::history::Observation;
use highwater_formats::{Fingerprint, Naming, Reading};

const MIB: u64 = 1 << 20;

#[track_caller]
fn read(file: impl AsRef<[u8]>) -> Reading {
    highwater_formats::read(file.as_ref(), &Naming::of_file("sample.txt")).unwrap()
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, message: &str) {
    let error =
        highwater_formats::read(file.as_ref(), &Naming::of_file("sample.txt")).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

/// Each row's kind and peak.
fn peaks(reading: &Reading) -> Vec<(&str, u64)> {
    reading.rows.iter().map(|row| (&*row.kind.name, row.observation.peak_bytes.unwrap().0)).collect()
}

fn skipped(reading: &Reading) -> Vec<(Skip, u64)> {
    reading.skipped.clone().into_iter().collect()
}

fn fingerprints(reading: &Reading) -> Vec<Fingerprint> {
    reading.rows.iter().map(|row| row.fingerprint).collect()
}

/// Input, request, duration, cpu time and time of ending.
fn details(seen: &Observation) -> String {
    let sizes = [seen.input_bytes, seen.requested_bytes].map(|size| size.map(|size| size.to_string()));
    let times =
        [seen.duration, seen.cpu_time].map(|time| time.map(|time| format!("{:.1}s", time.as_secs_f64())));
    let all = sizes.into_iter().chain(times).chain([seen.ended_at.map(|end| format!("{end:.0}"))]);
    all.map(|figure| figure.unwrap_or("-".into())).collect::<Vec<_>>().join(", ")
}
