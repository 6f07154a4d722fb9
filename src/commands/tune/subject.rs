//! The task that is tuned: its settings, their names, and what its history says of them.

use std::path::Path;

use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Workflow, setting_name, setting_named};
use highwater_tuner::{Grid, Setting};

use crate::print::tune::{Measured, Named};

/// History counts where its input's size is within this factor of the present one.
const SIMILAR_SIZE: f64 = 1.1;

pub struct Subject {
    pub name: String,
    /// Each setting's kind is this, with the setting in brackets.
    pub kind: Kind,
    parameters: Vec<(String, Vec<String>)>,
    /// `None` where it has no inputs, or they are not to be seen from here.
    input: Option<Bytes>,
    /// Why an input cannot be read here.
    pub lack: Option<String>,
}

impl Subject {
    pub fn of(unfolded: Workflow, name: &str, directory: &Path) -> Result<Self, String> {
        let id = unfolded.tuned(name)?;
        let task = unfolded.task(id);
        let (name, kind, parameters) = (task.name().to_owned(), task.kind(""), task.tune().to_vec());
        let mut subject = Self { name, kind, parameters, input: None, lack: None };
        // Paths may hold `{{ tune.… }}`, which only a setting fills in.
        let trials = unfolded.trials(id, &[subject.values(&vec![0; subject.parameters.len()])])?;
        let trial = trials.task(TaskId(1));
        let size = |input| match highwater_agent::look(&directory.join(trial.workdir()), input) {
            Ok((facts, _)) => Ok(facts.size),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(format!(
                "its input {} does not exist, and tuning runs no other task. Run the workflow first",
                input.text()
            )),
            Err(error) => Err(format!("its input {} cannot be read: {error}", input.text())),
        };
        match trial.inputs().iter().map(size).sum() {
            Ok(size) => subject.input = Some(size).filter(|_| !trial.inputs().is_empty()),
            Err(cause) => subject.lack = Some(cause),
        }
        Ok(subject)
    }

    pub fn grid(&self) -> Grid {
        Grid::new(self.parameters.iter().map(|(_, candidates)| candidates.len()))
    }

    pub fn values(&self, setting: &Setting) -> Vec<String> {
        self.parameters
            .iter()
            .zip(setting)
            .map(|((_, candidates), place)| candidates[*place].clone())
            .collect()
    }

    pub fn named(&self, setting: &Setting) -> Named {
        let values = self.values(setting);
        let name = setting_name(&self.parameters, &values);
        Named { name, setting: self.parameters.iter().map(|(name, _)| name.clone()).zip(values).collect() }
    }

    /// The setting that stands in brackets between the stem and the end of a kind's or a task's name.
    pub fn setting_in(&self, name: &str, stem: &str) -> Option<Setting> {
        let inner = name.strip_prefix(stem)?.strip_prefix('[')?.strip_suffix(']')?;
        let values = setting_named(&self.parameters, inner)?;
        self.parameters
            .iter()
            .zip(values)
            .map(|((_, all), value)| all.iter().position(|it| *it == value))
            .collect()
    }

    fn is_like(&self, observation: &Observation) -> bool {
        let (then, now) = (observation.input_bytes.unwrap_or_default(), self.input.unwrap_or_default());
        self.lack.is_none() && then.max(now) <= then.min(now).times(SIMILAR_SIZE)
    }

    /// The medians of a setting's successes on an input like the present one. A failure is not held against a
    /// setting, since the command or the bounds may have changed.
    pub fn recalled(&self, setting: &Setting, observations: &[Observation]) -> Option<Measured> {
        let telling = observations.iter().filter(|it| it.outcome == Outcome::Succeeded && self.is_like(it));
        let (mut times, mut peaks): (Vec<_>, Vec<_>) =
            telling.filter_map(|it| Some((it.duration?, it.peak_bytes?))).unzip();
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
