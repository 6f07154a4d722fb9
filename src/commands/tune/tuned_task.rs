//! The task that is being tuned: its settings, their names, and what its history has measured of them.

use std::path::Path;

use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::url_or_path;
use highwater_common::workflow::{Workflow, setting_name, setting_named};
use highwater_tuner::{Grid, Setting};

use crate::print::tune::{Measured, Named};

/// A past run counts only if the size of its input was within this factor of the present size.
const SIMILAR_SIZE: f64 = 1.1;

pub struct TunedTask {
    pub name: String,
    /// The task's kind. Each setting has its own kind, which is this name with the setting in brackets.
    pub kind: Kind,
    parameters: Vec<(String, Vec<String>)>,
    /// The total size of the inputs. It is `None` if the task has none, or if they cannot be read here.
    input: Option<Bytes>,
    /// Why an input cannot be read here.
    pub input_error: Option<String>,
}

impl TunedTask {
    pub fn of(expanded: Workflow, name: &str, directory: &Path) -> Result<Self, String> {
        let id = expanded.tuned(name)?;
        let task = expanded.task(id);
        let (name, kind, parameters) = (task.name().to_owned(), task.kind(""), task.tune().to_vec());
        let mut tuned = Self { name, kind, parameters, input: None, input_error: None };
        // Paths may hold `{{ tune.… }}`, which only a setting fills in.
        let trials = expanded.trials(id, &[tuned.values(&vec![0; tuned.parameters.len()])])?;
        let trial = trials.task(TaskId(1));
        let explain = |(input, error): (&Input, std::io::Error)| {
            let input = url_or_path(input.text());
            match error.kind() {
                std::io::ErrorKind::NotFound => {
                    format!(
                        "its input {input} does not exist, and tuning runs no other task. Run the workflow first"
                    )
                }
                _ => format!("its input {input} cannot be read: {error}"),
            }
        };
        match highwater_agent::input_sizes(&[trial], directory).remove(0).map_err(explain) {
            Ok(_) if trial.inputs().is_empty() => {}
            Ok(size) => tuned.input = Some(size),
            Err(cause) => tuned.input_error = Some(cause),
        }
        Ok(tuned)
    }

    pub fn grid(&self) -> Grid {
        Grid::new(self.parameters.iter().map(|(_, candidates)| candidates.len()))
    }

    pub fn values(&self, setting: &Setting) -> Vec<String> {
        self.parameters
            .iter()
            .zip(setting)
            .map(|((_, candidates), index)| candidates[*index].clone())
            .collect()
    }

    pub fn named(&self, setting: &Setting) -> Named {
        let values = self.values(setting);
        let name = setting_name(&self.parameters, &values);
        Named { name, setting: self.parameters.iter().map(|(name, _)| name.clone()).zip(values).collect() }
    }

    /// Parses the setting from a kind's or a task's name of the form `stem[setting]`.
    pub fn setting_in(&self, name: &str, stem: &str) -> Option<Setting> {
        let inner = name.strip_prefix(stem)?.strip_prefix('[')?.strip_suffix(']')?;
        let values = setting_named(&self.parameters, inner)?;
        self.parameters
            .iter()
            .zip(values)
            .map(|((_, all), value)| all.iter().position(|candidate| *candidate == value))
            .collect()
    }

    fn has_similar_input(&self, observation: &Observation) -> bool {
        let (then, now) = (observation.input_bytes.unwrap_or_default(), self.input.unwrap_or_default());
        self.input_error.is_none() && then.max(now) <= then.min(now).times(SIMILAR_SIZE)
    }

    /// Returns the median time and peak of a setting's past successes on a similar input. Past failures are ignored,
    /// since the command or the bounds may have changed.
    pub fn measured_before(&self, setting: &Setting, observations: &[Observation]) -> Option<Measured> {
        let comparable = observations
            .iter()
            .filter(|seen| seen.outcome == Outcome::Succeeded && self.has_similar_input(seen));
        let (mut times, mut peaks): (Vec<_>, Vec<_>) =
            comparable.filter_map(|seen| Some((seen.duration?, seen.peak_bytes?))).unzip();
        times.sort_unstable();
        peaks.sort_unstable();
        let (time, peak_bytes) = (times.get(times.len() / 2)?, peaks[peaks.len() / 2]);
        Some(Measured {
            named: self.named(setting),
            duration_s: time.as_secs_f64(),
            peak_bytes,
            from_history: true,
        })
    }
}
