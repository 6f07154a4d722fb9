//! Reads Spark's event log. An application is one row, whose peak is that of its largest executor.

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::spark::event::{DRIVER, Event};
use highwater_common::units::{Bytes, Time, duration};
use serde_json::{Map, Value};

use crate::cell::{self, Locale};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::input::Input;
use crate::{Fingerprint, json};

#[derive(Default)]
struct Application {
    /// The application's id and attempt, once it has started.
    id: Option<String>,
    name: Option<String>,
    started_at: Option<Time>,
    ended_at: Option<Time>,
    has_ended: bool,
    exit_code: Option<f64>,
    running_jobs: u64,
    last_job_succeeded: Option<bool>,
    request: Option<Bytes>,
    peak: f64,
    input: f64,
    cpu_nanos: f64,
}

pub fn read(input: Input, rows: &mut Collector) -> Result<(), Fault> {
    let mut application = Application::default();
    let is_cut_short = json::read_lines(input, |_, event: Event| {
        let starts = matches!(event.kind(), "LogStart" | "ApplicationStart");
        if starts && application.id.is_some() {
            std::mem::take(&mut application).finish(rows)?;
        }
        application.on_event(event);
        Ok(())
    })?;
    match application.id {
        None if is_cut_short => rows.skip(Skip::CutShort),
        None => Err(Fault::new(
            "the log has no SparkListenerApplicationStart. Join the files of a rolling log, in order, with cat",
        )),
        Some(_) => application.finish(rows),
    }
}

impl Application {
    fn on_event(&mut self, event: Event) {
        let (time, memory) = (event.timestamp.0.and_then(cell::from_epoch), event.memory.unwrap_or_default());
        match event.kind() {
            "ApplicationStart" => {
                let id = event.app_id.or(time.map(String::from)).unwrap_or_default();
                self.id = Some(format!("{id} {}", event.app_attempt.to_string().trim_matches('"')));
                (self.name, self.started_at) = (event.app_name, time);
            }
            "ApplicationEnd" => {
                (self.has_ended, self.ended_at) = (true, time);
                // `Figure` reads a negative exit code as unknown, but such a code is still a failure.
                self.exit_code = event.exit_code.map(|code| code.0.unwrap_or(1.0));
            }
            "EnvironmentUpdate" => {
                self.request = event.properties.as_ref().and_then(request).or(self.request)
            }
            "JobStart" => self.running_jobs += 1,
            "JobEnd" => {
                self.running_jobs = self.running_jobs.saturating_sub(1);
                self.last_job_succeeded = event.job_result.map(|result| result.is_success());
            }
            "StageExecutorMetrics" if event.executor() != DRIVER => self.peak = self.peak.max(memory.bytes()),
            "TaskEnd" if event.task_end.as_ref().is_some_and(|end| end.is_success()) => {
                let task = event.task.unwrap_or_default();
                self.peak = self.peak.max(memory.bytes());
                self.input += task.input.unwrap_or_default().bytes.or_zero();
                self.cpu_nanos += task.cpu_nanos.or_zero();
            }
            _ => {}
        }
    }

    fn finish(self, rows: &mut Collector) -> Result<(), Fault> {
        if !self.has_ended && (self.running_jobs > 0 || self.last_job_succeeded.is_none()) {
            return rows.skip(Skip::Unfinished);
        }
        if self.exit_code.map_or(self.last_job_succeeded == Some(false), |code| code > 0.0) {
            return rows.skip(Skip::Unsuccessful);
        }
        let size =
            |bytes| cell::scaled(bytes, Bytes(1)).map_err(|cause| Fault::new(format!("{bytes:e} {cause}")));
        let peak = size(self.peak)?;
        if peak == Bytes::ZERO {
            rows.notice("metrics", || {
                "no executor reported its memory. Spark 3 and later do with spark.eventLog.logStageExecutorMetrics=true".into()
            });
        } else if !self.has_ended {
            rows.notice("end", || {
                "the log stops before the application's end, so its duration is unknown".into()
            });
        }
        let observation = Observation {
            peak_bytes: Some(peak),
            input_bytes: Some(size(self.input)?).filter(|input| *input > Bytes::ZERO),
            requested_bytes: self.request,
            duration: self.ended_at.zip(self.started_at).map(|(end, start)| end - start),
            cpu_time: Some(duration::from_seconds(self.cpu_nanos / 1e9)).filter(|time| !time.is_zero()),
            ended_at: self.ended_at,
            ..Observation::of(Outcome::Succeeded)
        };
        // The fingerprint includes the peak, so a log that has grown is imported again only if its peak has risen.
        let fingerprint = Fingerprint::of(format!("{} {}", self.id.unwrap_or_default(), peak.0));
        let name = self.name.as_deref().map(str::trim).filter(|name| !name.is_empty());
        rows.add(name, Origin::Run, fingerprint, observation)
    }
}

/// Returns an executor's heap, plus its overhead where the user set one. A bare number is MiB.
fn request(properties: &Map<String, Value>) -> Option<Bytes> {
    let size =
        |key: &str| cell::size(properties.get(key)?.as_str()?.trim(), Bytes::mib(1), Locale::default()).ok();
    Some(size("spark.executor.memory")? + size("spark.executor.memoryOverhead").unwrap_or_default())
}
