//! Reads Snakemake's benchmark files: plain or extended, as a table or as JSON lines.

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;
use serde_json::{Map, Value};

use crate::cell::{self, Cause, Locale};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::input::Input;
use crate::table::{Cell, Header, Table};
use crate::{Fingerprint, json};

/// Snakemake writes MB and means MiB.
const MIB: Bytes = Bytes::mib(1);
const FIELDS: [&str; 10] = [
    "max_rss",
    "s",
    "h:m:s",
    "cpu_time",
    "rule_name",
    "rule",
    "input_size_mb",
    "resources",
    "max_vms",
    "max_pss",
];

pub fn read_table(table: Table, rows: &mut Collector) -> Result<(), Fault> {
    let columns = |header: &Header, _: &mut Collector| {
        header.require(&["max_rss"], "Import the benchmark as Snakemake wrote it")?;
        Ok(FIELDS.map(|field| header.find(&[field])))
    };
    table
        .read(rows, columns, |columns, line, rows| row(columns.map(|column| line.cell(column)), rows))
        .map(drop)
}

pub fn read_lines(input: Input, rows: &mut Collector) -> Result<(), Fault> {
    let is_cut_short = json::read_lines(input, |line, record: Map<String, Value>| {
        let texts = FIELDS.map(|field| match record.get(field) {
            Some(Value::String(text)) => text.trim().to_owned(),
            // With an exponent, no locale can take its point for a mark of thousands.
            Some(Value::Number(number)) => format!("{:e}", number.as_f64().unwrap_or_default()),
            other => other.map(Value::to_string).unwrap_or_default(),
        });
        let locale = Locale::default();
        row(
            std::array::from_fn(|field| Cell { line, heading: FIELDS[field], text: &texts[field], locale }),
            rows,
        )
    })?;
    if is_cut_short { rows.skip(Skip::CutShort) } else { Ok(()) }
}

fn mebibytes(text: &str, locale: Locale) -> Result<Bytes, Cause> {
    cell::size(text, MIB, locale)
}

fn row(cells: [Cell; FIELDS.len()], rows: &mut Collector) -> Result<(), Fault> {
    let [rss, seconds, clock, cpu_time, rule_name, rule, inputs, resources, vms, pss] = cells;
    let observation = Observation {
        peak_bytes: rss.parse(mebibytes)?,
        duration: if seconds.present().is_some() {
            seconds.parse(cell::seconds)
        } else {
            clock.parse(cell::clock)
        }?,
        cpu_time: rows.or_unknown("cpu time", cpu_time.parse(cell::seconds)).filter(|time| !time.is_zero()),
        input_bytes: rows
            .or_unknown("input size", inputs.parse(total_size))
            .filter(|size| *size > Bytes::ZERO),
        requested_bytes: resources.present().and_then(request),
        ..Observation::of(Outcome::Succeeded)
    };
    // Short jobs of one rule, each in its own file, often agree in time and peak. Their other memory figures tell them
    // apart.
    let detail =
        [vms, pss].map(|cell| cell.parse(mebibytes).ok().flatten().unwrap_or_default().0.to_string());
    let fingerprint = Fingerprint::of_measurements(&detail.join(" "), &observation);
    rows.add(rule_name.name().or(rule.name()), Origin::Run, fingerprint, observation)
}

/// Parses a size, or sums a Python or JSON map from each input to its size.
fn total_size(text: &str, locale: Locale) -> Result<Bytes, Cause> {
    if !text.starts_with('{') {
        return mebibytes(text, locale);
    }
    let values = text.split("':").flat_map(|part| part.split("\":")).skip(1);
    let sizes =
        values.map(|rest| rest.split([',', '}']).next()?.trim_matches([' ', '"']).parse::<f64>().ok());
    cell::scaled(sizes.sum::<Option<f64>>().ok_or("is not a map of files to sizes")?, MIB)
}

/// Finds the requested memory in `{'mem_mb': 1000, 'mem_mib': 954}` or `mem_mb=1000;tmpdir=/tmp`.
fn request(resources: &str) -> Option<Bytes> {
    let value = |name: &str| {
        resources.split([',', ';']).find_map(|entry| {
            let (key, value) = entry.split_once([':', '='])?;
            let bare = |text| str::trim_matches(text, [' ', '{', '}', '\'', '"']);
            if bare(key) == name { bare(value).parse::<f64>().ok() } else { None }
        })
    };
    // Here MB is a million bytes, as the mem_mib that Snakemake derives from it shows.
    let (count, unit) =
        value("mem_mib").map(|count| (count, MIB)).or(value("mem_mb").zip(Some(Bytes(1_000_000))))?;
    cell::scaled(count, unit).ok()
}
