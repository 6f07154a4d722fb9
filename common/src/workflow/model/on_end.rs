//! A workflow's `on_end`: the commands and webhooks that are told how a run has ended.
//!
//! They are the tasks of a small run of their own, the *end run*, which starts when the last task of their run has
//! ended. So nothing that selects, reuses or counts a run's tasks ever sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::memory::Memory;
use super::settings::Settings;
use super::task::Task;
use super::workflow::{PRIORITIES, Workflow};
use crate::sizing::LEARNED_FLOOR;
use crate::units::Cpus;
use crate::workflow::names::into_label;

/// The first argument with which the binary sends a webhook. The second names the variable that holds the URL.
pub const WEBHOOK_MODE: &str = "send-webhook";
/// Holds a webhook's URL, unless the workflow names a variable of its own. Unlike an argument, it is hidden from the
/// node's other users.
pub const WEBHOOK_VARIABLE: &str = "HIGHWATER_WEBHOOK_URL";

/// An end run may wait this long for a node with room, and still have its whole time limit.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);

impl Workflow {
    /// Returns the workflow of the end run. Its tasks get `outcome` as variables.
    pub fn for_end_run(&self, outcome: BTreeMap<String, String>) -> Self {
        let task = |(settings, number): (&Settings, usize)| Task {
            name: if self.on_end.len() == 1 { "on_end".into() } else { format!("on_end-{number}") },
            settings: settings.clone(),
            ..Task::default()
        };
        let mut env = BTreeMap::clone(&self.defaults.env);
        env.extend(outcome);
        let defaults = Settings {
            env: env.into(),
            nodes: self.defaults.nodes.clone(),
            // With no cpu and little memory, the news need not wait for the tasks of other runs.
            cpus: Some(Cpus::ZERO),
            memory: Some(Memory::Learned { start: Some(LEARNED_FLOOR), max: None }),
            ..Settings::default()
        };
        Self {
            name: into_label(&format!("{} (on_end)", self.name)),
            priority: *PRIORITIES.end(),
            params: self.params.clone(),
            timeout: self.on_end.iter().map(longest_time).max().map(|time| time + LONGEST_WAIT),
            defaults,
            tasks: self.on_end.iter().zip(1..).map(task).collect(),
            ..Self::default()
        }
    }
}

/// Returns how long a command or a webhook may take with all its retries.
pub(crate) fn longest_time(hook: &Settings) -> Duration {
    let (retries, limit) = (hook.retries.unwrap_or(0), hook.timeout.unwrap_or_default());
    let per_retry = limit.saturating_add(hook.retry_delay.unwrap_or_default());
    per_retry.saturating_mul(retries).saturating_add(limit)
}
