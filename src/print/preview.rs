//! Prints what a run would do.

use std::fmt::Write;

use highwater_common::api::{Preview, PreviewedTask};
use highwater_common::text::shell_word;
use highwater_common::wording::{counted, with_commas};

use super::{harmless, learned_cpus, line, seconds};

/// A longer list of paths is cut short. `--json` has it whole.
const MOST_PATHS: usize = 4;

pub fn print(preview: &Preview) {
    let running = || preview.tasks.iter().filter(|(_, task)| task.would_run);
    let mut text = String::new();
    for (name, task) in running() {
        describe(name, task, &mut text);
    }
    for notice in &preview.notices {
        _ = writeln!(text, "Note: {}", harmless(notice));
    }
    line(format_args!("{text}{}", summary(preview)));
}

fn describe(name: &str, task: &PreviewedTask, text: &mut String) {
    _ = writeln!(text, "{}: {}", harmless(name), harmless(task.runs_because.as_deref().unwrap_or_default()));
    let variables = task.variables.iter().filter(|(name, _)| task.command.contains(name.as_str()));
    let variables = variables.map(|(name, value)| format!("{name}={}", shell_word(value)));
    let memory = task.memory_bytes.map_or("memory not known yet".into(), |memory| memory.to_string());
    let time = task.expected_duration_s.map_or("time not known yet".into(), seconds);
    let cpus = learned_cpus(task.cpus, task.cpus_basis).map(|cpus| format!(", {cpus}")).unwrap_or_default();
    let commands =
        task.command.lines().enumerate().map(|(at, text)| (if at == 0 { "run" } else { "" }, text.into()));
    let others = [
        ("with", variables.collect::<Vec<_>>().join(" ")),
        ("inputs", some_of(&task.inputs)),
        ("outputs", some_of(&task.outputs)),
        ("expects", format!("{memory}, {time}{cpus}")),
    ];
    for (label, value) in commands.chain(others).filter(|(_, value)| !value.is_empty()) {
        _ = writeln!(text, "  {label:<8}{}", harmless(&value));
    }
    text.push('\n');
}

fn some_of(paths: &[String]) -> String {
    let shown: Vec<String> = paths.iter().take(MOST_PATHS).map(|path| shell_word(path)).collect();
    match paths.len() - shown.len() {
        0 => shown.join(" "),
        more => format!("{} and {} more", shown.join(" "), with_commas(more as u64)),
    }
}

fn summary(preview: &Preview) -> String {
    let running: Vec<&PreviewedTask> = preview.tasks.values().filter(|task| task.would_run).collect();
    let all = counted(preview.tasks.len(), "task");
    if running.is_empty() {
        return format!("Nothing would run, of {all}.");
    }
    let mut summary = format!("{} of {all} would run", with_commas(running.len() as u64));
    if let Some(total) = running.iter().map(|task| task.expected_duration_s).sum::<Option<f64>>() {
        _ = write!(summary, ", for about {} in all", seconds(total));
    }
    match running.iter().filter(|task| task.is_unexpanded).count() {
        0 => format!("{summary}."),
        groups => format!(
            "{summary}. That counts {} that cannot be expanded yet as one task each.",
            counted(groups, "group")
        ),
    }
}
