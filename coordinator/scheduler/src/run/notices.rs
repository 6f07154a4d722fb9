//! The notices that are stored with a run, and their limits.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::{Notice, Topic};

use super::Run;

/// A run shows so many of its tasks' notices on each topic. Each attempt keeps all of its own.
const MOST_PER_TOPIC: usize = 3;

impl Run {
    /// Adds a notice, unless the run has it already or has `limit` notices.
    pub fn add_notice(&mut self, text: &str, limit: usize) {
        let notices = &self.record.notices;
        if notices.len() < limit && !notices.iter().any(|known| known == text) {
            self.record_mut().notices.push(text.into());
        }
    }

    /// Shows what a node had to say about a task, unless the run has many notices on the same topic.
    pub fn add_task_notices(&mut self, task: TaskId, notices: &[Notice]) {
        // What a failed attempt wrote matters little if the task goes on to succeed.
        let has_failed = self.task(task).record.state == TaskState::Failed;
        for notice in notices.iter().filter(|notice| has_failed || notice.topic != Topic::FailedOutputs) {
            let text = format!("{}: {}", self.workflow.task(task).name(), notice.text);
            if self.record.notices.contains(&text) {
                continue;
            }
            let count = self.notice_counts.entry(notice.topic).or_default();
            *count += 1;
            if *count <= MOST_PER_TOPIC {
                self.record_mut().notices.push(text);
            } else if *count == MOST_PER_TOPIC + 1 {
                let summary =
                    format!("{} `status --json` has each attempt's notices.", more_on(notice.topic));
                self.record_mut().notices.push(summary);
            }
        }
    }
}

fn more_on(topic: Topic) -> &'static str {
    match topic {
        Topic::KeptFiles => {
            "More tasks had files in their way that are kept, which `highwater clean -n` lists."
        }
        Topic::FailedOutputs => "More failed tasks have files set aside, which `highwater clean -n` lists.",
        Topic::Leftovers => "More tasks were not given what earlier runs left.",
        Topic::KilledProcesses => "More tasks left processes running, which were killed.",
        Topic::Environments => "More environments were built, which `highwater clean -n` lists.",
        Topic::Logs => "More tasks have incomplete logs.",
    }
}
