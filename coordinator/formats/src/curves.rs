//! Reads memory curves: JSON Lines with one task on each line, and its memory in equal steps of its duration.

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::figure::Figure;
use highwater_common::history::Observation;
use highwater_common::shape::Shape;
use highwater_common::units::{Bytes, duration};
use serde::{Deserialize, Deserializer};

use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::input::Input;
use crate::{Fingerprint, cell, json};

/// The key by which the format is known.
pub const CURVE_KEY: &str = "curve_bytes";

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `kind` and `curve_bytes`")]
struct Task {
    kind: Option<String>,
    input_bytes: Figure,
    requested_bytes: Figure,
    /// The mean number of cpus that the task kept busy.
    used_cpus: Figure,
    duration_s: Figure,
    /// `None` if the line lacks the key. A null is an empty curve.
    #[serde(deserialize_with = "steps")]
    curve_bytes: Option<Vec<Figure>>,
}

fn steps<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Figure>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

pub fn read(input: Input, rows: &mut Collector) -> Result<(), Fault> {
    let is_cut_short = json::read_lines(input, |_, task: Task| task.add_to(rows))?;
    if is_cut_short { rows.skip(Skip::CutShort) } else { Ok(()) }
}

fn size(key: &str, bytes: f64) -> Result<Bytes, Fault> {
    cell::scaled(bytes, Bytes(1)).map_err(|cause| Fault::new(format!("{bytes:e} in `{key}` {cause}")))
}

impl Task {
    fn curve(&self) -> Result<Vec<Bytes>, Fault> {
        let Some(steps) = &self.curve_bytes else {
            return Err(Fault::new(format!(
                "the line has no `{CURVE_KEY}`. Give the task's memory in equal steps of its duration, or only its \
                 peak, as in [1048576]"
            )));
        };
        let step = |(figure, number): (&Figure, u64)| match figure.0 {
            Some(bytes) => size(CURVE_KEY, bytes),
            None => Err(Fault::new(format!(
                "step {number} of `{CURVE_KEY}` is null or negative. Give its bytes, or repeat the step before it"
            ))),
        };
        steps.iter().zip(1..).map(step).collect()
    }

    fn add_to(self, rows: &mut Collector) -> Result<(), Fault> {
        let name = self.kind.as_deref().map(str::trim).filter(|name| !name.is_empty());
        if name.is_none() && rows.naming().kind.is_none() {
            return Err(Fault::new("the line has no `kind`. Add one, or give --kind"));
        }
        let curve = self.curve()?;
        let optional_size = |key, figure: Figure| figure.0.map(|bytes| size(key, bytes)).transpose();
        let cpu_seconds = self.duration_s.0.zip(self.used_cpus.0).map(|(seconds, cpus)| seconds * cpus);
        let observation = Observation {
            input_bytes: optional_size("input_bytes", self.input_bytes)?,
            requested_bytes: optional_size("requested_bytes", self.requested_bytes)?,
            peak_bytes: curve.iter().max().copied(),
            shape: Shape::of(&curve),
            duration: self.duration_s.0.map(duration::from_seconds),
            cpu_time: cpu_seconds.map(duration::from_seconds),
            ..Observation::of(Outcome::Succeeded)
        };
        let all_steps: Vec<String> = curve.iter().map(|step| step.0.to_string()).collect();
        let fingerprint = Fingerprint::of_measurements(&all_steps.join(" "), &observation);
        rows.add(name, Origin::Run, fingerprint, observation)
    }
}
