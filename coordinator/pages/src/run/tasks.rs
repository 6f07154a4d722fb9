//! The table of a run's tasks.

use highwater_common::api::{Task, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::wording::with_commas;
use highwater_common::workflow::Workflow;
use maud::{Markup, html};
use serde::Deserialize;

use super::data::RunData;
use super::medium::Medium;
use crate::layout::table;
use crate::links;
use crate::widgets::{self, or_dash};

/// Which tasks to list, as the page's query says.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TaskFilter {
    pub state: Option<TaskState>,
    pub group: Option<String>,
    /// How many matching tasks to skip.
    pub skip: usize,
}

/// One page of the tasks that match a filter.
pub struct TaskList {
    pub filter: TaskFilter,
    pub tasks: Vec<Task>,
    /// The number of matching tasks on all pages.
    pub matching: usize,
    pub page_size: usize,
}

impl TaskFilter {
    /// Returns the matching tasks. A group that has members is replaced by them, at the group's place in the order.
    pub fn choose(&self, workflow: &Workflow, states: &[TaskState]) -> Vec<TaskId> {
        let is_chosen = |id: &TaskId| {
            let task = workflow.task(*id);
            !task.is_expanded()
                && self.state.is_none_or(|state| state == states[id.index()])
                && self.group.as_ref().is_none_or(|name| task.lineage().any(|group| group.name() == name))
        };
        let mut chosen: Vec<TaskId> = workflow.task_ids().filter(is_chosen).collect();
        chosen.sort_by_key(|id| workflow.task(*id).lineage().last().map(|top| top.id()));
        chosen
    }

    fn address(&self, state: Option<&str>, skip: usize) -> String {
        let group = self.group.as_ref().map(|name| format!("&group={}", links::escaped(name)));
        let state = state.map(|state| format!("&state={state}"));
        format!("?skip={skip}{}{}#tasks", state.unwrap_or_default(), group.unwrap_or_default())
    }
}

pub fn name(data: &RunData, task: &Task, medium: Medium) -> Markup {
    html! { @if medium == Medium::Site { a href=(links::task(data.run.id, &task.name)) { (task.name) } } @else { (task.name) } }
}

fn row(data: &RunData, task: &Task, medium: Medium) -> Markup {
    let last = task.attempts.last();
    let reused = task.reused_from.map(|run| format!("reused from run {}", run.short()));
    html! {
        tr {
            td.wrap { (name(data, task, medium)) }
            td { (widgets::task_badge(task)) }
            td { (or_dash(last.map(|attempt| &attempt.node))) }
            td.num { (task.attempts.len()) }
            td.num { (or_dash(last.map(|attempt| widgets::duration(attempt.ended_at.unwrap_or(data.now) - attempt.started_at)))) }
            td.num { (or_dash(last.and_then(|attempt| attempt.peak_bytes))) }
            td.num { (or_dash(last.map(|attempt| attempt.reserved_bytes))) }
            td.wrap.muted { (task.reason.clone().or(reused).or_else(|| task.delays_in_words()).unwrap_or_default()) }
        }
    }
}

pub fn draw(
    data: &RunData,
    TaskList { filter, tasks, matching, page_size }: &TaskList,
    medium: Medium,
) -> Markup {
    let chosen = filter.state.map(|state| state.to_string());
    let end = filter.skip.saturating_add(tasks.len());
    let current = |state: Option<&str>| (chosen.as_deref() == state).then_some("true");
    let rows = html! { @for task in tasks { (row(data, task, medium)) } };
    html! {
        @if medium == Medium::Site {
            nav.filters aria-label="Which tasks" {
                a href=(filter.address(None, 0)) aria-current=[current(None)] { "All" }
                @for (state, count) in widgets::by_state(&data.run.counts) {
                    a href=(filter.address(Some(state), 0)) aria-current=[current(Some(state))] {
                        (state) @if filter.group.is_none() { " " small { (with_commas(count)) } }
                    }
                }
                @if let Some(group) = &filter.group { a href="?#tasks" aria-current="true" title="Show every group" { "in " (group) " ✕" } }
            }
        }
        @if tasks.is_empty() { p.muted { "No task is like that." } } @else {
            (table("Tasks", &["Task", "State", "Node", ">Attempts", ">Time", ">Peak", ">Reserved", "Note"], &rows))
        }
        @if *matching > tasks.len() {
            p.pager {
                span.muted { (with_commas(filter.skip.min(*matching) as u64 + 1)) " to " (with_commas(end as u64)) " of " (with_commas(*matching as u64)) }
                @if medium == Medium::Site && filter.skip > 0 {
                    a.button href=(filter.address(chosen.as_deref(), filter.skip.saturating_sub(*page_size))) { "Earlier" }
                }
                @if medium == Medium::Site && end < *matching { a.button href=(filter.address(chosen.as_deref(), end)) { "Later" } }
            }
        }
    }
}
