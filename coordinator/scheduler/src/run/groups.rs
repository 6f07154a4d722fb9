//! Groups in a live run: taking on their members, and ending with them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::link::Probed;
use highwater_common::workflow::{Expansion, Pattern, Role, TaskView, When};
use highwater_predictor::Predictor;

use super::sampling::Sampled;
use super::slots::Slots;
use super::{Phase, Run};
use crate::records::Proof;
use crate::sizing::UNKNOWN_DURATION;

/// Each order to start a task that has inputs names so many groups at most.
const MOST_NAMED: usize = 1000;

#[derive(Default)]
pub struct Groups {
    /// How many have neither been expanded nor ended.
    pub folded: usize,
    pub has_any: bool,
    /// The first [`MOST_NAMED`] of those that the workflow's file has.
    pub(super) in_file: Vec<TaskId>,
    /// A task has failed without an attempt, which `--fail-fast` has yet to act on.
    pub has_failed: bool,
    /// Tasks in [`Phase::Deciding`], with what a node has found of their files.
    pub(super) undecided: VecDeque<(TaskId, Option<Probed>)>,
    /// Those that are yet to be stored.
    pub expansions: Vec<Expansion>,
    /// By kind.
    pub(super) sampled: BTreeMap<usize, Sampled>,
    /// The setting of a tuned kind, for inputs of about one size.
    pub(super) settings: HashMap<(usize, i64), Vec<String>>,
    pub(super) slots: BTreeMap<TaskId, Slots>,
}

impl Run {
    /// Counts a task that has just been added.
    pub(super) fn enrol(&mut self, task: TaskView) {
        let phase = self.task(task.id()).phase;
        self.groups.has_any |= task.pattern().is_some();
        if task.pattern().is_some() && task.group().is_none() && self.groups.in_file.len() < MOST_NAMED {
            self.groups.in_file.push(task.id());
        }
        self.groups.folded += usize::from(task.is_folded() && phase != Phase::Ended);
        self.scratch.users +=
            usize::from(self.scratch.is_wanted() && task.may_use_scratch() && phase != Phase::Ended);
        if let (Some(Role::Sample(_)), Some(owner)) = (task.role(), task.group()) {
            self.groups.sampled.entry(self.task(owner.id()).kind).or_insert_with(|| Sampled::by(owner.id()));
        }
        if self.task(task.id()).record.state == TaskState::Running {
            self.occupy_slot(task.id());
        }
    }

    /// For a task that has just ended.
    pub(super) fn leave_group(&mut self, id: TaskId) {
        let task = self.workflow.task(id);
        self.groups.folded -= usize::from(task.is_folded());
        self.scratch.users -= usize::from(self.scratch.is_wanted() && task.may_use_scratch());
        let is_sample = matches!(task.role(), Some(Role::Sample(_)));
        self.free_slot(id);
        if is_sample {
            self.on_sample_ended(id);
        }
    }

    /// Adds a group's members, or a task's samples, and lets go those that can go.
    pub(super) fn grow(&mut self, expansion: Expansion, predictor: &mut Predictor) {
        let group = expansion.group;
        let is_group = self.workflow.task(group).pattern().is_some();
        if is_group {
            self.set_state(group, TaskState::Running);
            self.record.counts.running -= 1;
            self.record.counts.total -= 1;
            self.groups.folded -= 1;
        }
        self.record_mut(group).upstream = self.task(group).upstream;
        Arc::make_mut(&mut self.workflow).grow(expansion.clone());
        self.groups.expansions.push(expansion);

        let workflow = self.workflow.clone();
        let Some(members) = workflow.task(group).members() else { return };
        let durations: Vec<_> =
            members.clone().map(|id| self.add_task(workflow.task(id), None, None, predictor)).collect();
        self.house_new_tasks();
        self.graph.link(&workflow, members.clone().chain(is_group.then_some(group)));
        self.rank(group, members.clone().zip(durations).collect());
        self.route.clear();
        self.reviews.make_due();
        if self.stages.take().is_some() {
            let ready: Vec<_> = self.lanes.iter().flat_map(|lane| &lane.ready).map(|it| it.task).collect();
            ready.into_iter().for_each(|task| self.admit(task));
        }
        if is_group {
            self.set_phase(group, Phase::Joining);
            self.tasks[group.index()].parents_left = members.len();
        }

        // A member may have parents that have ended before it was there.
        let has_ended = |parent: &TaskId| self.task(*parent).phase == Phase::Ended;
        let edges = members
            .clone()
            .flat_map(|id| workflow.task(id).parents().iter().map(move |parent| (*parent, id)));
        let edges: Vec<_> = edges.filter(|(parent, _)| has_ended(parent)).collect();
        members.clone().filter(|id| workflow.task(*id).parents().is_empty()).for_each(|id| self.admit(id));
        let mut ended: Vec<_> =
            edges.into_iter().filter(|(parent, id)| self.release(*parent, *id)).map(|(_, id)| id).collect();
        for follower in self.graph.unlink(group, |child| workflow.task(child).only_follows(group)) {
            self.tasks[follower.index()].parents_left -= 1;
            ended.extend(self.let_go_if_free(follower).then_some(follower));
        }
        ended.extend((members.len() == 0 && self.let_go_if_free(group)).then_some(group));
        self.release_children(ended);
    }

    /// Gives new members their upward ranks, which go on from those of what waits for their group.
    fn rank(&mut self, group: TaskId, members: Vec<(TaskId, Option<Duration>)>) {
        let rank_of = |run: &Self, task: &TaskId| run.task(*task).priority.rank.0;
        let after = self.children(group).iter().map(|child| rank_of(self, child)).max().unwrap_or_default();
        let below = if self.workflow.task(group).is_joining() { after } else { rank_of(self, &group) };
        self.is_ranked_by_time = false;
        let mut left: HashMap<TaskId, usize> = HashMap::new();
        let inner_children = |id: TaskId| self.children(id).iter().filter(|child| **child != group).count();
        left.extend(members.iter().map(|(id, _)| (*id, inner_children(*id))).filter(|(_, count)| *count > 0));
        let first = members.first().map_or(0, |(id, _)| id.index());
        let mut due: Vec<TaskId> =
            members.iter().map(|(id, _)| *id).filter(|id| !left.contains_key(id)).collect();
        while let Some(id) = due.pop() {
            let children = self.children(id).iter().filter(|child| **child != group);
            let rest = children.map(|child| rank_of(self, child)).max().unwrap_or(below);
            let own = members[id.index() - first].1.unwrap_or(UNKNOWN_DURATION);
            self.tasks[id.index()].priority.rank = Reverse(rest.saturating_add(own));
            for parent in self.workflow.task(id).parents() {
                due.extend(
                    left.get_mut(parent).is_some_and(|left| (*left -= 1, *left == 0).1).then_some(*parent),
                );
            }
        }
    }

    /// Ends a group whose members have all ended.
    pub(super) fn join(&mut self, id: TaskId) {
        let group = self.workflow.task(id);
        let members: Vec<TaskId> = group.members().into_iter().flatten().collect();
        let tasks = &self.tasks;
        let with = |state| members.iter().filter(move |it| tasks[it.index()].record.state == state);
        let failed: Vec<_> = with(TaskState::Failed).map(|it| self.workflow.task(*it)).collect();
        let which = failed.first().map(|first| match failed.len() - 1 {
            0 => format!("{} failed", first.name()),
            more => format!("{} and {more} more failed", first.name()),
        });
        let by_failure = self.task(id).after_failure;
        let (state, reason) = match members.first().map(|first| &self.task(*first).record) {
            _ if failed.iter().any(|member| !member.may_fail()) => (TaskState::Failed, which),
            _ if with(TaskState::Cancelled).next().is_some() => (TaskState::Cancelled, None),
            _ if by_failure => {
                (TaskState::Skipped, Some("something before one of its members failed".into()))
            }
            Some(first)
                if with(TaskState::Skipped).count() == members.len()
                    && (group.leader().is_none() || group.when() == When::Failure) =>
            {
                (TaskState::Skipped, first.reason.clone())
            }
            Some(_) => (TaskState::Succeeded, which.map(|which| format!("{which}, which is allowed"))),
            None => (TaskState::Succeeded, Some("it has no items".into())),
        };
        if state == TaskState::Succeeded {
            self.record_mut(id).proof = self.joint_proof(id, &members).map(Box::new);
        }
        self.mark_ended(id, state, reason, by_failure);
    }

    /// A `split` or a `tune` is reused as a whole, by the inputs of its first member and the outputs of its last.
    fn joint_proof(&self, id: TaskId, members: &[TaskId]) -> Option<Proof> {
        let proof = |task: Option<&TaskId>| self.task(*task?).record.proof.as_deref();
        let (at, newest) = self.task(id).upstream?;
        let run = proof(Some(&newest)).map_or(self.record.id, |proof| proof.run);
        let (inputs, outputs, mentions) = Default::default();
        let mut joint = Proof { run, at, inputs, outputs, mentions, measured: None };
        if matches!(self.workflow.task(id).pattern(), Some(Pattern::Split(_) | Pattern::Tune(_))) {
            joint.inputs.clone_from(&proof(members.first())?.inputs);
            joint.mentions.clone_from(&proof(members.first())?.mentions);
            joint.outputs.clone_from(&proof(members.last())?.outputs);
        }
        Some(joint)
    }
}
