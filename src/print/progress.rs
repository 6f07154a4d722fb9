//! Shows a run's progress on stderr: as a live status area on a terminal, and as plain lines elsewhere.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use highwater_common::api::{Change, Progress, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::text::escape_invisible;
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::paused_in_words;
use indicatif::{ProgressBar, ProgressStyle};

use super::runs::{paused_aside, time_left};
use super::{elapsed, harmless, note, or_dash, seconds};

const MAX_RUNNING_SHOWN: usize = 8;
const ESTIMATE_INTERVAL: Duration = Duration::from_secs(60);
const GAUGE_WIDTH: u64 = 20;

pub struct Display {
    status_area: Option<ProgressBar>,
    notices: HashSet<String>,
    /// The attempts that were paused at the last update, each with the start of its pause.
    paused: HashSet<(String, Time)>,
    /// When a plain line last gave the time left.
    estimated_at: Option<Instant>,
}

impl Display {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30.cyan} {pos}/{len} tasks  {msg}").ok();
        let status_area = style
            .filter(|_| std::io::stderr().is_terminal())
            .map(|style| ProgressBar::new(0).with_style(style));
        Self {
            status_area: status_area.filter(|status_area| !status_area.is_hidden()),
            notices: HashSet::new(),
            paused: HashSet::new(),
            estimated_at: None,
        }
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(if self.status_area.is_some() { 125 } else { 250 })
    }

    pub fn say(&self, text: &str) {
        match &self.status_area {
            Some(status_area) => status_area.println(escape_invisible(text)),
            None => note(text),
        }
    }

    pub fn update(&mut self, progress: &Progress) {
        // The status area shows what is running, so a start needs no line of its own.
        let needs_line = |change: &&Change| {
            self.status_area.is_none() || change.state != TaskState::Running || change.runs_because.is_some()
        };
        let mut lines: Vec<String> = progress.changes.iter().filter(needs_line).map(describe).collect();
        if self.status_area.is_none() {
            lines.extend(self.new_pauses(progress));
        }
        if !progress.run.state.has_ended() {
            for notice in &progress.run.notices {
                if self.notices.insert(notice.clone()) {
                    lines.push(format!("Note: {}", harmless(notice)));
                }
            }
        }
        let is_due = self.status_area.is_none()
            && self.estimated_at.is_none_or(|at| at.elapsed() >= ESTIMATE_INTERVAL);
        if let Some(left) = time_left(&progress.run).filter(|_| is_due) {
            lines.push(format!("{:<10} {left}", "estimate"));
            self.estimated_at = Some(Instant::now());
        }
        if !lines.is_empty() {
            self.say(&lines.join("\n"));
        }
        if let Some(status_area) = &self.status_area {
            status_area.set_length(progress.run.counts.total);
            status_area.set_position(progress.run.counts.ended());
            status_area.set_message(escape_invisible(&status_text(progress)).into_owned());
        }
    }

    /// Returns a line for each pause that has begun since the last update.
    fn new_pauses(&mut self, progress: &Progress) -> Vec<String> {
        let known = std::mem::take(&mut self.paused);
        let mut lines = Vec::new();
        for attempt in &progress.running {
            let Some(pause) = attempt.pause else { continue };
            let (task, node, key) = (&attempt.task, &attempt.node, (attempt.task.clone(), pause.since));
            if !known.contains(&key) {
                let (used, wants) = (attempt.used_bytes, pause.wants_bytes);
                lines
                    .push(format!("{:<10} {task} at {used}, until {node} has {wants} more for it", "paused"));
            }
            self.paused.insert(key);
        }
        lines
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Some(status_area) = &self.status_area {
            status_area.finish_and_clear();
        }
    }
}

fn describe(change: &Change) -> String {
    let (task, state) = (&change.task, change.state);
    let because =
        |reason: Option<&String>| reason.map(|reason| format!(": {}", harmless(reason))).unwrap_or_default();
    let Some(attempt) = &change.attempt else {
        return format!("{state:<10} {task}{}", because(change.reason.as_ref()));
    };
    let (time, peak) = (elapsed(attempt.started_at, attempt.ended_at), or_dash(attempt.peak_bytes));
    match attempt.outcome {
        None => {
            let why = because(change.runs_because.as_ref());
            format!(
                "{:<10} {task} on {}, with {} reserved{why}",
                "started", attempt.node, attempt.reserved_bytes
            )
        }
        Some(Outcome::Succeeded) => {
            let time = match paused_in_words(attempt.paused_s) {
                None => time,
                Some(paused) => format!("{time} ({paused} of it paused)"),
            };
            format!("{state:<10} {task} in {time}, peak {peak} of {} reserved", attempt.reserved_bytes)
        }
        Some(_) if state.has_ended() => {
            format!("{state:<10} {task} after {time}{}", because(change.reason.as_ref()))
        }
        // The attempt's peak is that of Spark's driver, which may not be the process that ran out.
        Some(Outcome::OutOfMemory) if attempt.spark.is_some() => {
            format!("{:<10} {task} with more memory{}", "retrying", because(attempt.reason.as_ref()))
        }
        Some(Outcome::OutOfMemory) => {
            format!("{:<10} {task} with more memory: it ran out at {peak}", "retrying")
        }
        Some(Outcome::GaveWay) => {
            format!(
                "{:<10} {task} at {peak} after {time}, and runs again with its memory guaranteed",
                "gave way"
            )
        }
        Some(_) => format!("{:<10} {task}{}", "retrying", because(attempt.reason.as_ref())),
    }
}

fn status_text(Progress { run, running, .. }: &Progress) -> String {
    let bound = run.bounds.memory_bytes.map(|bound| format!(", of {bound} allowed")).unwrap_or_default();
    let mut lines = vec![
        format!(
            "{} running{}, {}",
            run.counts.running,
            paused_aside(run.paused),
            elapsed(run.submitted_at, None)
        ),
        format!("memory: {} used, {} guaranteed{bound}", run.used_bytes, run.reserved_bytes),
    ];
    lines.extend(time_left(run));
    let shown = &running[..running.len().min(MAX_RUNNING_SHOWN)];
    let width = shown.iter().map(|attempt| attempt.task.chars().count()).max().unwrap_or(0).min(32);
    lines.extend(shown.iter().map(|attempt| {
        let (used, reserved) = (attempt.used_bytes, attempt.reserved_bytes);
        let pause = attempt.pause.map(|pause| format!(", paused: needs at least {} more", pause.wants_bytes));
        format!(
            "  {:width$.width$} {} {used:>9} of {reserved:<9} {}{}",
            attempt.task,
            gauge(used, reserved),
            seconds(attempt.elapsed_s),
            pause.unwrap_or_default()
        )
    }));
    lines.join("\n")
}

fn gauge(used: Bytes, reserved: Bytes) -> String {
    let filled = used.0.saturating_mul(GAUGE_WIDTH).div_ceil(reserved.0.max(1));
    (0..GAUGE_WIDTH).map(|cell| if cell < filled { '█' } else { '░' }).collect()
}
