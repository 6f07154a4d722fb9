//! The search loop: the tuner picks a setting and the coordinator runs it, until the budget is spent.

use std::time::Duration;

use highwater_common::api::{Attempt, KindHistory, KindPage, Plan, PlanRequest, Run, RunState, Submission};
use highwater_common::attempt::Outcome;
use highwater_common::history::Kind;
use highwater_common::ids::RunId;
use highwater_tuner::{Cost, Setting, Tuner};
use tokio::time::Instant;

use super::tuned_task::TunedTask;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::follow;
use crate::print::tune::{Ending, Failed, Findings, Measured, Named, Status};
use crate::print::{harmless, note};

/// How often the status line is refreshed. A poll is answered at once when the run ends.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Search {
    client: Client,
    tuned: TunedTask,
    tuner: Tuner,
    signals: Signals,
    deadline: Option<Instant>,
    measured: Vec<(Setting, Measured)>,
    failed: Vec<Failed>,
}

impl Search {
    pub fn new(client: Client, tuned: TunedTask, seed: u64, time: Option<Duration>) -> Result<Self, Failure> {
        let (tuner, deadline) = (Tuner::new(tuned.grid(), seed), time.map(|time| Instant::now() + time));
        Ok(Self {
            client,
            tuned,
            tuner,
            signals: Signals::stop()?,
            deadline,
            measured: Vec::new(),
            failed: Vec::new(),
        })
    }

    fn record(&mut self, setting: Setting, measured: Measured) {
        let cost = Cost { time: measured.duration_s, memory: measured.peak_bytes.as_f64() };
        self.tuner.tell(setting.clone(), Some(cost));
        self.measured.push((setting, measured));
    }

    /// Tells the tuner the settings that history has measured, and returns how many there are.
    pub async fn seed_from_history(&mut self) -> Result<usize, Failure> {
        let Kind { name: stem, owner } = self.tuned.kind.clone();
        let prefix = format!("{stem}[");
        let mut next = Some(prefix.clone());
        while let Some(after) = next.filter(|after| after.starts_with(&prefix)) {
            let page: KindPage =
                self.client.get(&["kinds"], &[("after", after), ("limit", "100".into())]).await?;
            for kind in page.kinds.iter().filter(|kind| kind.shared == owner.is_none()) {
                let Some(setting) = self.tuned.setting_in(&kind.name, &stem) else { continue };
                let history: KindHistory = self.client.get(&["kinds", &kind.name], &[]).await?;
                if let Some(measured) = self.tuned.measured_before(&setting, &history.observations) {
                    self.record(setting, measured);
                }
            }
            next = page.next;
        }
        Ok(self.measured.len())
    }

    /// Runs up to `runs` settings, one at a time. `submission` builds the run for a setting's values.
    pub async fn run_settings(
        &mut self,
        runs: usize,
        submission: impl Fn(Vec<String>) -> Submission,
    ) -> Result<Ending, Failure> {
        for number in 1..=runs {
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(Ending::Time);
            }
            let Some(setting) = self.tuner.ask() else { break };
            let id = self.client.submit(&submission(self.tuned.values(&setting))).await?.id;
            let named = self.tuned.named(&setting);
            let label =
                format!("{number:>width$}/{runs}  {}", harmless(&named.name), width = runs.to_string().len());
            let interruption = self.await_end(id, &label).await?;
            let path = ["runs", &id.to_string()];
            let run: Run =
                follow::get_across_restarts(&mut self.client, &path, &[("tasks", "all".into())]).await?;
            match (result_of(named, run), interruption) {
                (Ok(measured), _) => {
                    note(format_args!("{label}: {}", measured.figures()));
                    self.record(setting, measured);
                }
                (Err(_), Some(_)) => {}
                // Someone else has cancelled the run, such as with `highwater cancel`.
                (Err(failed), None) if failed.run.state == RunState::Cancelled => {
                    return Ok(Ending::Cancelled);
                }
                (Err(failed), None) => {
                    note(format_args!("{label} failed: {}", harmless(&failed.reason)));
                    self.tuner.tell(setting, None);
                    self.failed.push(*failed);
                }
            }
            if let Some(ending) = interruption {
                return Ok(ending);
            }
        }
        let is_exhausted = self.measured.len() + self.failed.len() == self.tuned.grid().count();
        Ok(if is_exhausted { Ending::Exhausted } else { Ending::Runs })
    }

    /// Waits for a run to end. At a signal or the deadline it cancels the run, and returns which of the two came.
    async fn await_end(&mut self, id: RunId, label: &str) -> Result<Option<Ending>, Failure> {
        let (mut interruption, mut status) = (None, Status::new(label));
        loop {
            let deadline = self.deadline.filter(|_| interruption.is_none());
            let ending = tokio::select! {
                progress = follow::poll(&mut self.client, id, 0, POLL_INTERVAL) => {
                    let run = progress?.run;
                    if run.state.has_ended() {
                        return Ok(interruption);
                    }
                    status.update(&run);
                    continue;
                }
                _ = self.signals.next() => Ending::Cancelled,
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Ending::Time,
            };
            if interruption.replace(ending).is_some() {
                return Ok(interruption);
            }
            status.say("Cancelling. Press Ctrl-C to leave without waiting for the task to end.");
            follow::cancel(&mut self.client, &id.to_string()).await?;
        }
    }

    /// Returns the setting that the scheduler would choose for a later run, by planning the whole workflow.
    pub async fn choice(&mut self, request: &PlanRequest) -> Option<String> {
        if self.measured.is_empty() {
            return None;
        }
        let plan = match self.client.post::<Plan>(&["plans"], request).await {
            Ok(plan) => plan,
            Err(cause) => {
                note(format_args!("Note: the workflow cannot be planned: {cause}"));
                return None;
            }
        };
        let setting = plan.tasks.keys().find_map(|name| self.tuned.setting_in(name, &self.tuned.name))?;
        Some(self.tuned.named(&setting).name)
    }

    pub fn into_findings(self, ending: Ending, choice: Option<String>) -> Findings {
        let result_of_best = |(best, _): (&Setting, Cost)| {
            let (_, measured) = self.measured.iter().find(|(setting, _)| setting == best)?;
            Some(measured.clone())
        };
        let front = self.tuner.front().into_iter().filter_map(result_of_best).collect();
        let measured: Vec<Measured> = self.measured.into_iter().map(|(_, measured)| measured).collect();
        Findings {
            settings: self.tuned.grid().count() as u64,
            task: self.tuned.name,
            runs: (measured.iter().filter(|result| !result.from_history).count() + self.failed.len()) as u64,
            ending,
            front,
            choice,
            measured,
            failed: self.failed,
        }
    }
}

/// Reads a setting's result from its run. The run's last task is the one that has the setting.
fn result_of(named: Named, run: Run) -> Result<Measured, Box<Failed>> {
    let trial = run.tasks.as_ref().and_then(|tasks| tasks.values().next_back());
    let reason = match trial.and_then(|task| task.attempts.last()) {
        Some(Attempt {
            outcome: Some(Outcome::Succeeded),
            peak_bytes,
            started_at,
            ended_at,
            paused_s,
            ..
        }) => {
            if let Some((peak_bytes, ended_at)) = peak_bytes.zip(*ended_at) {
                let duration_s = ((ended_at - *started_at).as_secs_f64() - paused_s).max(0.0);
                return Ok(Measured { named, duration_s, peak_bytes, from_history: false });
            }
            "it ended too soon for its memory to be measured".into()
        }
        _ => trial.and_then(|task| task.reason.clone()).or(run.reason.clone()).unwrap_or_default(),
    };
    Err(Failed { named, reason, run }.into())
}
