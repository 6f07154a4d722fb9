//! The table of a run's tasks.

use highwater_common::api::{Task, TaskState};
use highwater_common::ids::TaskId;
use highwater_common::wording::with_commas;
use highwater_common::workflow::Workflow;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Medium, RunData};
use crate::frame::table;
use crate::links;
use crate::words::{self, badge, or_dash};

/// Which tasks to list, as the page's query says.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TaskFilter {
    pub state: Option<TaskState>,
    pub group: Option<String>,
    /// How many to pass over.
    pub skip: usize,
}

pub struct TaskList {
    pub filter: TaskFilter,
    pub tasks: Vec<Task>,
    /// With those on other pages.
    pub matching: usize,
    pub page_size: usize,
}

impl TaskFilter {
    /// A group that has members is listed as those, in its own place.
    pub fn choose(&self, workflow: &Workflow, states: &[TaskState]) -> Vec<TaskId> {
        let is_chosen = |id: &TaskId| {
            let task = workflow.task(*id);
            !task.is_joining()
                && self.state.is_none_or(|state| state == states[id.index()])
                && self.group.as_ref().is_none_or(|name| task.lineage().any(|it| it.name() == name))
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

pub fn name(facts: &RunData, task: &Task, medium: Medium) -> Markup {
    html! { @if medium == Medium::Site { a href=(links::task(facts.run.id, &task.name)) { (task.name) } } @else { (task.name) } }
}

fn row(facts: &RunData, task: &Task, medium: Medium) -> Markup {
    let last = task.attempts.last();
    let reused = task.reused_from.map(|run| format!("reused from run {}", run.short()));
    html! {
        tr {
            td.wrap { (name(facts, task, medium)) }
            td { (badge(task.state)) }
            td { (or_dash(last.map(|it| &it.node))) }
            td.num { (task.attempts.len()) }
            td.num { (or_dash(last.map(|it| words::span(it.ended_at.unwrap_or(facts.now) - it.started_at)))) }
            td.num { (or_dash(last.and_then(|it| it.peak_bytes))) }
            td.num { (or_dash(last.map(|it| it.reserved_bytes))) }
            td.wrap.muted { (task.reason.clone().or(reused).unwrap_or_default()) }
        }
    }
}

pub fn draw(
    facts: &RunData,
    TaskList { filter, tasks, matching, page_size }: &TaskList,
    medium: Medium,
) -> Markup {
    let (chosen, end) =
        (filter.state.map(|state| state.to_string()), filter.skip.saturating_add(tasks.len()));
    let current = |state: Option<&str>| (chosen.as_deref() == state).then_some("true");
    let rows = html! { @for task in tasks { (row(facts, task, medium)) } };
    html! {
        @if medium == Medium::Site {
            nav.filters aria-label="Which tasks" {
                a href=(filter.address(None, 0)) aria-current=[current(None)] { "All" }
                @for (state, count) in words::by_state(&facts.run.counts) {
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
