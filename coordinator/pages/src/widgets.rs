//! The small parts of pages: formatted times and figures, badges, bars and tiles.

use std::fmt::Display;
use std::time::Duration;

use highwater_common::api::{Counts, Task};
use highwater_common::units::{Time, duration};
use highwater_common::wording::with_commas;
use maud::{Markup, html};

pub fn duration(length: Duration) -> String {
    duration::human(length)
}

pub fn seconds(count: f64) -> String {
    duration(duration::from_seconds(count))
}

pub fn utc(time: Time) -> String {
    format!("{time:.0}").replace('T', " ").replace('Z', " UTC")
}

/// Renders a time as `in 5m` or `5m ago`, with the exact time as its tooltip.
pub fn relative(time: Time, now: Time) -> Markup {
    let rough = |length: Duration| duration(Duration::from_secs(length.as_secs().max(1)));
    let text =
        if time > now { format!("in {}", rough(time - now)) } else { format!("{} ago", rough(now - time)) };
    html! { time datetime=(format!("{time:.0}")) title=(utc(time)) { (text) } }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "–".into(), |value| value.to_string())
}

/// Returns the CSS class and the symbol for the name of a state, an outcome or a condition. The symbol repeats what
/// the colour says, for readers who cannot see it.
pub fn state_style(name: &str) -> (&'static str, &'static str) {
    // Of several states, as in "down, drained", the first decides.
    match name.split(',').next().unwrap_or(name) {
        "succeeded" | "up" => ("good", "✓"),
        "running" => ("live", "►"),
        "failed" | "out of memory" | "timed out" | "down" | "quarantined" => ("bad", "✕"),
        "lost" | "gave way" | "backed off" | "on probation" | "draining" | "awaited" => ("warn", "!"),
        "paused" => ("warn", "‖"),
        "cancelled" | "skipped" | "drained" => ("off", "–"),
        _ => ("idle", "○"),
    }
}

pub fn badge(state: impl Display) -> Markup {
    let name = state.to_string();
    let (class, sign) = state_style(&name);
    html! { span.badge.(class) { span aria-hidden="true" { (sign) } (name) } }
}

/// Renders the badge of a task's state, which says `paused` while the task's attempt is.
pub fn task_badge(task: &Task) -> Markup {
    let is_paused = task.attempts.last().is_some_and(|attempt| attempt.pause.is_some());
    if is_paused { badge("paused") } else { badge(task.state) }
}

/// Renders a bar in which `parts`, each a CSS class and an amount, lie side by side as shares of `whole`.
pub fn stacked_bar(parts: &[(&str, f64)], whole: f64, label: &str) -> Markup {
    let mut left = 0.0;
    let mut placed = Vec::new();
    for (class, part) in parts.iter().filter(|(_, part)| *part > 0.0) {
        let width = (part / whole.max(f64::MIN_POSITIVE) * 100.0).min(100.0 - left);
        left += width;
        placed.push((class, left - width, width));
    }
    html! {
        svg.stack role="img" aria-label=(label) {
            title { (label) }
            @for (class, x, width) in placed {
                rect class=(class) x=(format!("{x:.2}%")) width=(format!("{width:.2}%")) height="100%" {}
            }
        }
    }
}

/// Returns the name and the count of each state that has any tasks.
pub fn by_state(counts: &Counts) -> impl Iterator<Item = (&'static str, u64)> + use<> {
    let Counts { succeeded, failed, cancelled, skipped, running, queued, waiting, .. } = *counts;
    let names = ["succeeded", "failed", "cancelled", "skipped", "running", "queued", "waiting"];
    names
        .into_iter()
        .zip([succeeded, failed, cancelled, skipped, running, queued, waiting])
        .filter(|(_, count)| *count > 0)
}

pub fn progress(counts: &Counts) -> Markup {
    let parts: Vec<_> = by_state(counts).map(|(name, count)| (state_style(name).0, count as f64)).collect();
    let label: Vec<_> =
        by_state(counts).map(|(name, count)| format!("{} {name}", with_commas(count))).collect();
    stacked_bar(&parts, counts.total as f64, &label.join(", "))
}

pub fn tile(label: &str, value: impl Display, note: impl Display) -> Markup {
    html! { div.tile { dt { (label) } dd.value { (value) } dd.note { (note) } } }
}

/// Shortens a name to `most` characters. It cuts out the middle, since the members of a group differ at the end.
pub fn shortened(name: &str, most: usize) -> String {
    let count = name.chars().count();
    if count <= most {
        return name.into();
    }
    let start: String = name.chars().take(most - most / 2 - 1).collect();
    let end: String = name.chars().skip(count - most / 2).collect();
    format!("{start}…{end}")
}

/// Renders text in which the parts between backticks are code.
pub fn with_code(text: &str) -> Markup {
    html! {
        @for (position, part) in text.split('`').enumerate() {
            @if position % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
