//! Reads Nextflow's trace file, in human or raw units, with any choice of fields.

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::{Time, duration};

use crate::Fingerprint;
use crate::cell::{self, Cause};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::format::heading_key;
use crate::table::{Header, Line, Table};

struct Columns {
    hash: Option<usize>,
    process: Option<usize>,
    name: Option<usize>,
    status: Option<usize>,
    exit: Option<usize>,
    peak: Option<usize>,
    input: Option<usize>,
    memory: Option<usize>,
    realtime: Option<usize>,
    duration: Option<usize>,
    cpu: Option<usize>,
    submit: Option<usize>,
    start: Option<usize>,
    complete: Option<usize>,
}

pub fn read(table: Table, rows: &mut Collector) -> Result<(), Fault> {
    table.read(rows, columns, row).map(drop)
}

fn columns(header: &Header, rows: &mut Collector) -> Result<Columns, Fault> {
    let peak = header.require(&["peak_rss", "rss"], "Add it to trace.fields in Nextflow's configuration")?;
    if header.find(&["peak_rss"]).is_none() {
        rows.notice("peak", || "there is no peak_rss, so rss stands in for it and may be lower".into());
    }
    if header.find(&["status", "exit"]).is_none() {
        rows.notice("status", || {
            "there is no status or exit, so every task is taken to have succeeded".into()
        });
    }
    let find = |heading| header.find(&[heading]);
    Ok(Columns {
        hash: find("hash"),
        process: find("process"),
        name: find("name"),
        status: find("status"),
        exit: find("exit"),
        peak,
        input: find("rchar"),
        memory: find("memory"),
        realtime: find("realtime"),
        duration: find("duration"),
        cpu: find("%cpu"),
        submit: find("submit"),
        start: find("start"),
        complete: find("complete"),
    })
}

/// Returns the origin of a row with this status, or the reason to skip it.
fn status(text: &str) -> Result<Result<Origin, Skip>, Cause> {
    match heading_key(text).as_str() {
        "completed" => Ok(Ok(Origin::Run)),
        "cached" => Ok(Ok(Origin::Cache)),
        "failed" | "aborted" | "retried" => Ok(Err(Skip::Unsuccessful)),
        "new" | "submitted" | "running" => Ok(Err(Skip::Unfinished)),
        _ => Err("is not a status that Nextflow writes, such as COMPLETED, CACHED or FAILED"),
    }
}

fn row(columns: &Columns, line: &Line, rows: &mut Collector) -> Result<(), Fault> {
    let origin = match line.cell(columns.status).parse(|text, _| status(text))? {
        Some(Ok(origin)) => origin,
        Some(Err(reason)) => return rows.skip(reason),
        None if columns.status.is_some() => {
            return Err(Fault::new("the row has no status. Remove it if it is not a task's"));
        }
        None => Origin::Run,
    };
    if !matches!(line.cell(columns.exit).parse(cell::number), Ok(None | Some(0.0))) {
        return rows.skip(Skip::Unsuccessful);
    }
    let realtime = line.cell(columns.realtime);
    // `realtime` is negative where a node's clock was set back.
    let realtime = if realtime.text.starts_with('-') { None } else { realtime.parse(cell::milliseconds)? };
    let load =
        line.cell(columns.cpu).parse(|text, locale| cell::number(text.trim_end_matches(['%', ' ']), locale));
    let cpu_time = realtime.zip(rows.or_unknown("cpu time", load));
    let observation = Observation {
        peak_bytes: line.cell(columns.peak).bytes()?,
        input_bytes: rows.or_unknown("input size", line.cell(columns.input).bytes()),
        requested_bytes: rows.or_unknown("request", line.cell(columns.memory).bytes()),
        duration: realtime,
        cpu_time: cpu_time.map(|(time, load)| duration::from_seconds(time.as_secs_f64() * load / 100.0)),
        ended_at: rows.or_unknown("time of ending", ended_at(columns, line)),
        ..Observation::of(Outcome::Succeeded)
    };
    // A task is named after its process, with its tag or its number in brackets.
    let task = line.cell(columns.name).name();
    let process = line.cell(columns.process).name().or(task.and_then(|name| name.split('(').next()));
    let process = process.map(str::trim).filter(|name| !name.is_empty());
    match line.cell(columns.hash).present() {
        Some(hash) => rows.add(process, origin, Fingerprint::of(hash.to_ascii_lowercase()), observation),
        None => rows.add(process, Origin::Run, Fingerprint::of_measurements("", &observation), observation),
    }
}

/// Works out when a task ended. `duration` counts from its submission, and `realtime` from its start.
fn ended_at(columns: &Columns, line: &Line) -> Result<Option<Time>, Fault> {
    if let Some(end) = line.cell(columns.complete).parse(cell::date)? {
        return Ok(Some(end));
    }
    for (from, length) in [(columns.submit, columns.duration), (columns.start, columns.realtime)] {
        if let Some((from, length)) =
            line.cell(from).parse(cell::date)?.zip(line.cell(length).parse(cell::milliseconds)?)
        {
            return Ok(Some(from + length));
        }
    }
    Ok(None)
}
