//! Reads `sacct --json`, whose details differ from one version of Slurm to the next.

use std::time::Duration;

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::text::excerpt;
use highwater_common::units::Bytes;
use serde::Deserialize;
use serde_json::Value;

use super::{Job, Step, Summary, add_jobs};
use crate::collector::Collector;
use crate::error::Fault;
use crate::input::Input;
use crate::{cell, job_state, json, limits};

/// Slurm writes a number this large, or larger, for a figure that it lacks.
const LACKING: u64 = 1 << 60;

pub fn is_json(head: &str) -> bool {
    let has = |key: &str| head.contains(&format!("\"{key}\""));
    has("jobs") && !has("schemaVersion") && (has("job_id") || (has("meta") && has("plugin")))
}

#[derive(Deserialize)]
struct Document {
    jobs: Vec<Entry>,
}

/// Each job is reduced to a summary as it is read, since its JSON takes many kilobytes.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Entry(Result<Job, String>);

impl From<Value> for Entry {
    fn from(value: Value) -> Self {
        Self(job(&value))
    }
}

pub fn read(input: Input, rows: &mut Collector) -> Result<(), Fault> {
    let mut jobs = Vec::new();
    for document in serde_json::Deserializer::from_reader(input.document()).into_iter::<Document>() {
        let document = document.map_err(|error| Fault::at(error.line() as u64, json::cause(&error)))?;
        for Entry(job) in document.jobs {
            match job {
                Ok(job) => jobs.push(job),
                Err(cause) => {
                    rows.note_unreadable(Fault::new(cause));
                    rows.skip(Skip::Unreadable)?;
                }
            }
        }
        limits::check_rows(jobs.len())?;
    }
    add_jobs(jobs, rows)
}

/// From 23.02 on, a number that may be absent is an object with `set` and `number`.
fn number(value: &Value) -> Option<u64> {
    let wrapped = || value["number"].as_u64().filter(|_| value["set"] != false && value["infinite"] != true);
    // Another tool may have rewritten the number with a decimal point, or as text.
    let rewritten = || value.to_string().trim_matches('"').trim_end_matches(".0").parse().ok();
    value.as_u64().or_else(wrapped).or_else(rewritten).filter(|number| *number < LACKING)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Returns the count of one type in a list of Slurm's trackable resources (TRES).
fn count(resources: &Value, wanted: &str) -> Option<u64> {
    number(&list(resources).iter().find(|resource| resource["type"] == wanted)?["count"])
}

/// Spells a job's id as the table does, so that the job has the same fingerprint in both forms.
fn id(job: &Value) -> Option<String> {
    let member = |group: &Value, position: &str, mark: char| {
        let whole = number(&group["job_id"]).filter(|id| *id > 0)?;
        Some(format!("{whole}{mark}{}", number(&group[position])?))
    };
    let of_group = member(&job["array"], "task_id", '_').or_else(|| member(&job["het"], "job_offset", '+'));
    of_group.or_else(|| Some(number(&job["job_id"])?.to_string()))
}

fn job(value: &Value) -> Result<Job, String> {
    let id = id(value).ok_or("a job has no `job_id`")?;
    // From 23.11 on, `current` is a list of the state and any flags.
    let states = list(&value["state"]["current"]).iter().map(|state| state.as_str().unwrap_or_default());
    let reason =
        |text| job_state::skip_reason(text).map_err(|cause| format!("{} of job {id} {cause}", excerpt(text)));
    let reasons: Vec<_> = states.map(reason).collect::<Result<_, _>>()?;
    let skip = if reasons.is_empty() { Some(Skip::Unfinished) } else { reasons.into_iter().flatten().next() };
    let mut job = Job { id, largest: None, summary: skip.map_or_else(|| Ok(summary(value)), Err) };
    for step in list(&value["steps"]).iter().filter(|step| step["step"]["name"] != "extern") {
        // In a step, "requested" holds its memory and reads, and "consumed" holds its writes.
        let (inward, outward) = (&step["tres"]["requested"]["max"], &step["tres"]["consumed"]["max"]);
        job.add_step(count(inward, "mem").map(|peak| Step {
            peak: Bytes(peak),
            virtual_peak: count(inward, "vmem").map(Bytes),
            traffic: count(inward, "fs").map(|read| Bytes(read + count(outward, "fs").unwrap_or(0))),
        }));
    }
    Ok(job)
}

fn summary(job: &Value) -> Summary {
    let seconds = |value: &Value| number(value).and_then(|count| u32::try_from(count).ok()).map(u64::from);
    let cpu_time = |of: &Value| {
        let part = |unit: &str| seconds(&of["time"]["total"][unit]).unwrap_or(0);
        Duration::from_secs(part("seconds")) + Duration::from_micros(part("microseconds"))
    };
    let of_steps = list(&job["steps"]).iter().map(cpu_time).sum();
    let requested = &job["tres"]["requested"];
    let nodes = count(requested, "node").unwrap_or(1).max(1);
    let observation = Observation {
        duration: seconds(&job["time"]["elapsed"]).map(Duration::from_secs),
        cpu_time: Some(cpu_time(job).max(of_steps)).filter(|time| !time.is_zero()),
        requested_bytes: count(requested, "mem")
            .and_then(|all| cell::scaled(all as f64 / nodes as f64, Bytes::mib(1)).ok()),
        ended_at: seconds(&job["time"]["end"])
            .filter(|end| *end > 0)
            .and_then(|end| cell::from_epoch(end as f64)),
        ..Observation::of(Outcome::Succeeded)
    };
    let name = job["name"].as_str().map(str::trim).filter(|name| !name.is_empty());
    Summary { line: None, name: name.map(String::from), observation }
}
