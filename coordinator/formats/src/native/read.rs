//! Reads Highwater's CSV. Only the column `peak_bytes` is required.

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Features, Observation};
use highwater_common::shape::Shape;
use highwater_common::sizing::Habits;
use highwater_common::table::is_total_label;
use highwater_common::units::Bytes;

use super::{COLUMNS, OWN, SHARED, unguarded};
use crate::Fingerprint;
use crate::cell::{self, Cause, Locale};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::table::{Cell, Header, Table};

pub fn read(table: Table, rows: &mut Collector) -> Result<(), Fault> {
    let columns = |header: &Header, _: &mut Collector| {
        header.require(&["peak_bytes"], "Add one with each attempt's peak memory")?;
        Ok(COLUMNS.map(|column| header.find(&[column])))
    };
    let mut total = Bytes::ZERO;
    let read = table.read(rows, columns, |columns, line, rows| {
        row(columns.map(|column| line.cell(column)), &mut total, rows)
    });
    read.map(drop)
}

/// `total` is the sum of the peaks in the rows above, by which a row of totals is recognised.
fn row(cells: [Cell; COLUMNS.len()], total: &mut Bytes, rows: &mut Collector) -> Result<(), Fault> {
    let [kind, input, peak, duration, request, ending, rest @ ..] = cells;
    let [need, reservation, cpu_time, ended_at, node, co_running, rest @ ..] = rest;
    let [features, scope, fingerprint, habits, was_short, cpu_wait, shape] = rest;
    let observation = Observation {
        outcome: ending.parse(outcome)?.unwrap_or(Outcome::Succeeded),
        input_bytes: input.bytes()?,
        features: features.parse(feature_map)?.unwrap_or_default(),
        peak_bytes: peak.bytes()?,
        need_bytes: need.bytes()?,
        was_short: was_short.parse(truth)?.unwrap_or(false),
        habits: habits.parse(habit_map)?.unwrap_or_default(),
        shape: rows.or_unknown("shape", shape.parse(percentages)),
        duration: duration.parse(cell::seconds)?,
        cpu_time: cpu_time.parse(cell::seconds)?,
        cpu_wait: cpu_wait.parse(cell::seconds)?,
        requested_bytes: request.bytes()?,
        reserved_bytes: reservation.bytes()?,
        node: node.name().map(|node| unguarded(node).into()),
        co_running: co_running.parse(cell::number)?,
        ended_at: rows.or_unknown("time of ending", ended_at.parse(cell::date)),
    };
    let exported: Option<Fingerprint> = fingerprint.parse(|text, _| text.parse())?;
    if is_total_label(kind.text) && exported.is_none() && observation.peak_bytes == Some(*total) {
        return rows.skip(Skip::Totals);
    }
    *total += observation.peak_bytes.unwrap_or_default();

    let name = Some(unguarded(kind.text)).filter(|name| !name.is_empty());
    if name.is_none() && !kind.heading.is_empty() && rows.naming().kind.is_none() {
        return Err(Fault::new("the row's kind is empty. Fill it in, or give --kind"));
    }
    let shared = scope.parse(is_shared)?.unwrap_or(true);
    let origin = match exported {
        Some(_) => Origin::Export { shared },
        None if shared => Origin::Run,
        None => Origin::OwnRun,
    };
    let fingerprint = exported.unwrap_or_else(|| {
        let features = observation.features.iter().map(|(name, value)| format!(" {name}={value}"));
        Fingerprint::of_measurements(
            &format!("{}{}", observation.outcome, features.collect::<String>()),
            &observation,
        )
    });
    rows.add(name, origin, fingerprint, observation)
}

fn outcome(text: &str, _: Locale) -> Result<Outcome, Cause> {
    serde_json::from_value(text.to_ascii_lowercase().replace([' ', '-'], "_").into())
        .map_err(|_| "is not succeeded, failed, out_of_memory, timed_out, cancelled, lost or gave_way")
}

fn feature_map(text: &str, _: Locale) -> Result<Features, Cause> {
    serde_json::from_str(text).map_err(|_| r#"is not a JSON object of numbers, like {"rows":1000}"#)
}

fn habit_map(text: &str, _: Locale) -> Result<Habits, Cause> {
    serde_json::from_str(text).map_err(|_| r#"is not a JSON object of habits, like {"jvms_at_once":2}"#)
}

fn percentages(text: &str, _: Locale) -> Result<Shape, Cause> {
    let shape =
        serde_json::from_str(text).ok().filter(|Shape(steps)| matches!(steps.iter().max(), Some(1..=100)));
    shape.ok_or("is not a JSON array of 16 whole percentages of the peak")
}

fn truth(text: &str, _: Locale) -> Result<bool, Cause> {
    text.to_ascii_lowercase().parse().map_err(|_| "is not true or false")
}

fn is_shared(text: &str, _: Locale) -> Result<bool, Cause> {
    match text.to_ascii_lowercase().as_str() {
        SHARED => Ok(true),
        OWN => Ok(false),
        _ => Err("is not shared or own"),
    }
}
