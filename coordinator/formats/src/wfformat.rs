//! Reads WfCommons' WfFormat. Up to schema 1.4 a task is one object; from 1.5 it has a specification and an execution.

use std::collections::HashMap;

use highwater_common::attempt::Outcome;
use highwater_common::figure::Figure;
use highwater_common::history::Observation;
use highwater_common::text::excerpt;
use highwater_common::units::{Bytes, Time, duration};
use serde::Deserialize;
use serde_json::Value;

use crate::Fingerprint;
use crate::cell::{self, Locale};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::input::Input;
use crate::json;

#[derive(Deserialize)]
struct Instance {
    workflow: Option<Section>,
}

/// The workflow, its specification or its execution.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Section {
    specification: Option<Box<Section>>,
    execution: Option<Box<Section>>,
    #[serde(alias = "jobs")]
    tasks: Vec<Task>,
    files: Vec<File>,
    executed_at: Option<String>,
    makespan_in_seconds: Figure,
    makespan: Figure,
}

/// Files from between two versions of the schema have both names of a figure.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Task {
    id: Value,
    name: Option<String>,
    category: Option<String>,
    input_files: Option<Vec<String>>,
    files: Option<Vec<File>>,
    executed_at: Option<String>,
    runtime_in_seconds: Figure,
    runtime: Figure,
    memory_in_bytes: Figure,
    /// The peak in units of 1000 bytes.
    memory: Figure,
    #[serde(rename = "avgCPU")]
    avg_cpu: Figure,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    id: Option<String>,
    link: Option<String>,
    size_in_bytes: Figure,
    /// The schema says KB, but WfCommons' own migration takes it for bytes.
    size: Figure,
}

impl File {
    fn bytes(&self) -> Option<f64> {
        self.size_in_bytes.0.or(self.size.0)
    }
}

pub fn read(input: Input, rows: &mut Collector) -> Result<(), Fault> {
    let instance: Instance = serde_json::from_reader(input.document())
        .map_err(|error| Fault::at(error.line().max(1) as u64, json::cause(&error)))?;
    let workflow = instance.workflow.ok_or_else(|| {
        Fault::at(1, "the JSON has no `workflow` as WfFormat has, no `Event` as a Spark log has, no `max_rss` as a Snakemake benchmark has, and no `curve_bytes` as memory curves have")
    })?;
    let specification = workflow.specification.as_deref().unwrap_or(&workflow);
    let execution = workflow.execution.as_deref().unwrap_or(&workflow);
    if execution.tasks.is_empty() {
        return Err(Fault::new("the workflow has no executed tasks. Import an instance that records a run"));
    }
    let specified: HashMap<&str, &Task> =
        specification.tasks.iter().filter_map(|task| Some((task.id.as_str()?, task))).collect();
    let sizes: HashMap<&str, f64> =
        specification.files.iter().filter_map(|file| file.id.as_deref().zip(file.bytes())).collect();
    let run_end = end(&execution.executed_at, execution.makespan_in_seconds.0.or(execution.makespan.0));
    for task in &execution.tasks {
        let described =
            task.id.as_str().filter(|_| workflow.execution.is_some()).and_then(|id| specified.get(id));
        let described = described.copied().unwrap_or(task);
        let name = described.name.as_deref().or(task.id.as_str()).unwrap_or_default();
        let size = |bytes: Option<f64>| {
            let size = bytes.map(|bytes| cell::scaled(bytes, Bytes(1))).transpose();
            size.map_err(|cause| Fault::new(format!("a figure of the task {} {cause}", excerpt(name))))
        };
        let runtime = task.runtime_in_seconds.0.or(task.runtime.0);
        let observation = Observation {
            peak_bytes: size(task.memory_in_bytes.0.or(task.memory.0.map(|kilobytes| kilobytes * 1000.0)))?,
            input_bytes: size(described.input_bytes(&sizes))?,
            duration: runtime.map(duration::from_seconds),
            cpu_time: runtime
                .zip(task.avg_cpu.0)
                .map(|(time, load)| duration::from_seconds(time * load / 100.0)),
            ended_at: end(&task.executed_at, runtime).or(run_end),
            ..Observation::of(Outcome::Succeeded)
        };
        let kind =
            described.category.as_deref().filter(|name| !name.is_empty()).unwrap_or(without_serial(name));
        let kind = Some(kind.trim()).filter(|kind| !kind.is_empty());
        rows.add(kind, Origin::Run, Fingerprint::of_measurements(name, &observation), observation)?;
    }
    Ok(())
}

impl Task {
    /// Returns `None` if the size of any input is unknown.
    fn input_bytes(&self, sizes: &HashMap<&str, f64>) -> Option<f64> {
        let is_input =
            |file: &&File| file.link.as_deref().is_some_and(|link| link.eq_ignore_ascii_case("input"));
        match &self.input_files {
            Some(names) => names.iter().map(|name| sizes.get(name.as_str())).sum(),
            None => self.files.as_ref()?.iter().filter(is_input).map(File::bytes).sum(),
        }
    }
}

fn end(start: &Option<String>, seconds: Option<f64>) -> Option<Time> {
    Some(cell::date(start.as_deref()?, Locale::default()).ok()? + duration::from_seconds(seconds?))
}

/// Turns `blastall_ID000004` and `blastall_00000004` into `blastall`.
fn without_serial(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name.len() - stem.len() {
        0 => name,
        digits => stem.strip_suffix("_ID").or(stem.strip_suffix('_').filter(|_| digits >= 5)).unwrap_or(name),
    }
}
