//! What a command knows of the task that it runs in.

use highwater_agent::{MARK_VARIABLE, OPTIONS_VARIABLE};
use highwater_common::link::{Caller, OUTER_RUNS_VARIABLE};
use highwater_common::sizing::LIMIT_VARIABLE;
use highwater_common::threads::{SET_BY_NODE_VARIABLE, THREADS_VARIABLE};
use highwater_common::units::{Bytes, Cpus};

const RUN_VARIABLE: &str = "HIGHWATER_TASK_RUN";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Clone)]
pub struct EnclosingTask {
    /// The ids of all the runs that this process is in. The task's own run is the last.
    pub runs: Vec<String>,
    /// Entries such as `HIGHWATER_TASK_NAME=align`, which only the processes of this attempt have all of.
    pub marks: Vec<String>,
    pub node: Option<String>,
    /// The most memory that the task can have, if need be in a later attempt.
    pub memory: Option<Bytes>,
    pub cpus: Option<Cpus>,
}

impl EnclosingTask {
    /// Returns `None` unless this process is part of a task.
    pub fn find() -> Option<Self> {
        let own_run = variable(RUN_VARIABLE)?;
        let outer_runs = variable(OUTER_RUNS_VARIABLE).unwrap_or_default();
        let mark = |name: &&str| Some(format!("{name}={}", variable(name)?));
        Some(Self {
            runs: outer_runs.split_whitespace().map(String::from).chain([own_run]).collect(),
            marks: [RUN_VARIABLE, "HIGHWATER_TASK_NAME", "HIGHWATER_TASK_ATTEMPT"]
                .iter()
                .filter_map(mark)
                .collect(),
            node: variable("HIGHWATER_TASK_NODE"),
            memory: variable(LIMIT_VARIABLE).and_then(|bytes| bytes.parse().ok()).map(Bytes),
            cpus: variable(THREADS_VARIABLE).and_then(|count| count.parse().ok()),
        })
    }

    /// Turns this task's environment into one for the tasks of a run inside it.
    pub fn hand_down(&self, caller: &mut Caller) {
        // The thread variables that follow this task's `cpus` would be taken for the user's own choice.
        let set_by_node = variable(SET_BY_NODE_VARIABLE).unwrap_or_default();
        for (name, value) in set_by_node.split(' ').filter_map(|entry| entry.split_once('=')) {
            let entry = (name.into(), value.into());
            caller.environment.retain(|other| *other != entry);
        }
        let replaced = [OUTER_RUNS_VARIABLE, OPTIONS_VARIABLE, SET_BY_NODE_VARIABLE].map(str::as_bytes);
        caller.environment.retain(|(name, _)| !replaced.contains(&name.as_bytes()));
        caller.environment.push((OUTER_RUNS_VARIABLE.into(), self.runs.join(" ").into()));
        let options = variable(OPTIONS_VARIABLE).unwrap_or_default();
        let own_options = without_heap_options(&options);
        if !own_options.is_empty() {
            caller.environment.push((OPTIONS_VARIABLE.into(), own_options.into()));
        }
    }
}

/// Removes the options that size the JVMs of the enclosing task. They would override those of an inner task. They
/// come first, and end with the option that names the mark.
fn without_heap_options(options: &str) -> &str {
    match options.split_once(MARK_VARIABLE) {
        Some((_, rest)) => rest.split_once(' ').map_or("", |(_, own)| own),
        None => options,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_jvm_options_are_handed_down() {
        let ours = format!("-XX:MaxHeapSize=7 -XX:OnOutOfMemoryError=>${MARK_VARIABLE};kill");
        assert_eq!(without_heap_options(&ours), "");
        assert_eq!(without_heap_options(&format!("{ours} -Xmx1g -Da=b")), "-Xmx1g -Da=b");
        assert_eq!(without_heap_options("-Xmx1g"), "-Xmx1g");
    }
}
