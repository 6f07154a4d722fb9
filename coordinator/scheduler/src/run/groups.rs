//! Groups in a live run: how they take on their members, and end with them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::units::Bytes;
use highwater_common::workflow::{Expansion, Role, TaskView, When};
use highwater_predictor::Predictor;

use super::state::{Sampled, and_more};
use super::{Phase, Run};
use crate::kinds::UNKNOWN_DURATION;
use crate::records::Proof;

/// The order to start a task with inputs names the workflow's groups, but no more than this many.
const MOST_NAMED: usize = 1000;

impl Run {
    pub(super) fn may_use_scratch(&self, task: TaskView) -> bool {
        self.scratch_size > Bytes::ZERO && task.may_use_scratch()
    }

    /// Updates the run's counts of groups, samples, slots and scratch users for a task that has just been added.
    pub(super) fn count_in_groups(&mut self, task: TaskView) {
        if task.pattern().is_some() {
            self.groups.has_any = true;
            if task.group().is_none() && self.groups.in_file.len() < MOST_NAMED {
                self.groups.in_file.push(task.id());
            }
        }
        if !self.phase(task.id()).has_ended() {
            self.groups.unexpanded += usize::from(task.is_unexpanded());
            self.scratch_users += usize::from(self.may_use_scratch(task));
        }
        if let (Some(Role::Sample(_)), Some(sampled_task)) = (task.role(), task.group().map(TaskView::id)) {
            let kind = self.task(sampled_task).kind;
            self.groups.sampled.entry(kind).or_insert(Sampled { sampled_task, waiting: Vec::new() });
        }
        if self.task(task.id()).record.state == TaskState::Running {
            self.occupy_slot(task.id());
        }
    }

    /// Updates the same counts for a task that has just ended.
    pub(super) fn count_out_of_groups(&mut self, id: TaskId) {
        let task = self.workflow.task(id);
        let is_sample = matches!(task.role(), Some(Role::Sample(_)));
        self.scratch_users -= usize::from(self.may_use_scratch(task));
        self.groups.unexpanded -= usize::from(task.is_unexpanded());
        self.free_slot(id);
        if is_sample {
            self.on_sample_ended(id);
        }
    }

    /// Adds a group's members, or a task's samples, and admits those that can go.
    pub(super) fn grow(&mut self, expansion: Expansion, predictor: &mut Predictor) {
        let group = expansion.group;
        // A task with samples is no group: it still runs itself, after them.
        let is_group = self.workflow.task(group).pattern().is_some();
        if is_group {
            self.set_state(group, TaskState::Running);
            let counts = &mut self.record_mut().counts;
            counts.running -= 1;
            counts.total -= 1;
            self.groups.unexpanded -= 1;
        }
        Arc::make_mut(&mut self.workflow).grow(expansion.clone());
        self.unstored.expansions.push(expansion);

        let workflow = self.workflow.clone();
        let members: Vec<TaskId> = workflow.task(group).members().into_iter().flatten().collect();
        let durations: Vec<_> =
            members.iter().map(|id| self.add_task(workflow.task(*id), None, None, predictor)).collect();
        self.find_affinity_groups();
        self.graph.link(&workflow, members.iter().copied().chain(is_group.then_some(group)));
        self.rank_members(group, &members, &durations);
        if is_group {
            self.set_phase(group, Phase::Joining { members_left: members.len() });
        }
        self.admit_members(group, &members);
        if is_group {
            self.review_temporary_files(group);
        }
    }

    fn admit_members(&mut self, group: TaskId, members: &[TaskId]) {
        let workflow = self.workflow.clone();
        // A member may have parents that ended before the member was added.
        let mut ended_parents = Vec::new();
        for &member in members {
            let parents = workflow.task(member).parents().iter();
            ended_parents.extend(parents.filter(|id| self.phase(**id).has_ended()).map(|id| (*id, member)));
        }
        let mut ended = Vec::new();
        for &member in members.iter().filter(|id| workflow.task(**id).parents().is_empty()) {
            match self.reason_to_skip(member) {
                Some(reason) => {
                    self.mark_ended(member, TaskState::Skipped, Some(reason), false);
                    ended.push(member);
                }
                None => self.admit(member),
            }
        }
        for (parent, member) in ended_parents {
            if self.on_parent_ended(parent, member) {
                ended.push(member);
            }
        }
        // A group that follows this one item by item has waited only for the items to be known.
        for follower in self.graph.unlink(group, |child| workflow.task(child).only_follows(group)) {
            if self.await_one_less(follower) {
                ended.push(follower);
            }
        }
        if members.is_empty() && self.advance_if_free(group) {
            ended.push(group);
        }
        self.release_children(ended);
    }

    /// Gives new members their upward ranks, which continue from the ranks of the tasks that wait for the group.
    fn rank_members(&mut self, group: TaskId, members: &[TaskId], durations: &[Option<Duration>]) {
        let Some(first) = members.first() else { return };
        self.is_ranked_by_time = false;
        let after_group = if self.workflow.task(group).is_expanded() {
            self.graph.children(group).iter().map(|child| self.task(*child).rank).max().unwrap_or_default()
        } else {
            self.task(group).rank
        };
        // A member is ranked once all its children among the members have been.
        let (mut children_left, mut due) = (HashMap::new(), Vec::new());
        for &member in members {
            match self.graph.children(member).iter().filter(|child| **child != group).count() {
                0 => due.push(member),
                count => _ = children_left.insert(member, count),
            }
        }
        while let Some(id) = due.pop() {
            let children = self.graph.children(id).iter().filter(|child| **child != group);
            let after = children.map(|child| self.task(*child).rank).max().unwrap_or(after_group);
            let own = durations[id.index() - first.index()].unwrap_or(UNKNOWN_DURATION);
            self.tasks[id.index()].rank = after.saturating_add(own);
            for parent in self.workflow.task(id).parents() {
                let Some(left) = children_left.get_mut(parent) else { continue };
                *left -= 1;
                if *left == 0 {
                    due.push(*parent);
                }
            }
        }
    }

    /// Ends a group whose members have all ended.
    pub(super) fn end_group(&mut self, id: TaskId) {
        let members: Vec<TaskId> = self.workflow.task(id).members().into_iter().flatten().collect();
        let (state, reason) = self.outcome_of_group(id, &members);
        if state == TaskState::Succeeded {
            let proof = Proof::new(self.id(), members.iter().map(|member| self.result(*member)).sum());
            let is_after_failure = self.is_after_failure(id);
            self.task_record_mut(id).proof = Some(Box::new(Proof { is_after_failure, ..proof }));
        }
        self.mark_ended(id, state, reason, self.task(id).follows_failure);
    }

    fn outcome_of_group(&self, id: TaskId, members: &[TaskId]) -> (TaskState, Option<String>) {
        let group = self.workflow.task(id);
        let with_state =
            |state| members.iter().filter(move |member| self.task(**member).record.state == state);
        let failed: Vec<TaskView> = with_state(TaskState::Failed).map(|id| self.workflow.task(*id)).collect();
        let failures =
            failed.first().map(|first| format!("{} failed", and_more(first.name(), failed.len() - 1)));
        if failed.iter().any(|member| !member.may_fail()) {
            return (TaskState::Failed, failures);
        }
        if with_state(TaskState::Cancelled).next().is_some() {
            return (TaskState::Cancelled, None);
        }
        if self.task(id).follows_failure {
            return (TaskState::Skipped, Some("something before one of its members failed".into()));
        }
        let Some(first) = members.first() else {
            return (TaskState::Succeeded, Some("it has no items".into()));
        };
        let are_all_skipped = with_state(TaskState::Skipped).count() == members.len();
        let follows_items = !group.leaders().is_empty() && group.when() != When::Failure;
        if are_all_skipped && (!follows_items || group.is_switched_off()) {
            return (TaskState::Skipped, self.task(*first).record.reason.clone());
        }
        (TaskState::Succeeded, failures.map(|failures| format!("{failures}, which is allowed")))
    }
}
