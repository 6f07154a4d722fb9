//! Opens a task that has succeeded again, so that it makes its lost files anew.
//!
//! Such a task keeps its proof. That is how its new outputs are compared with the old, and how it gets its success back
//! if the old ones turn up first.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;

use crate::records::FileStatus;
use crate::run::catalogue::{Cause, Step};
use crate::run::state::and_more;
use crate::run::{Phase, Run};

/// A task is started anew at most this often. Without a limit, a task that destroys its input would run for ever.
const MOST_REMAKES: u32 = 10;
/// Notices about lost files are added only while the run has fewer notices than this.
const MOST_NOTICES: usize = 20;

impl Run {
    /// Goes on with what a loss had left to do when the run was stored. Call it before any task is admitted.
    pub fn resume_recovery(&mut self) {
        for id in self.workflow.task_ids() {
            let record = &self.task(id).record;
            let must_run = record.setbacks().files.must_run;
            if must_run && self.workflow.task(id).is_expanded() {
                self.queue_step(Step::ListAgain(id));
            } else if must_run && record.state == TaskState::Succeeded {
                // The run had been told to end when the task became outdated.
                self.queue_step(Step::Remake(id, Cause::Outdated("an input".into())));
            } else if record.state == TaskState::Running && self.is_void(id, record.attempts) {
                self.begin_recovery().void_attempts.push(id);
            } else if must_run || (record.proof.is_some() && record.state != TaskState::Succeeded) {
                self.begin_recovery();
            }
        }
    }

    pub fn has_steps_to_take(&self) -> bool {
        self.files.recovery.as_ref().is_some_and(|recovery| !recovery.steps.is_empty())
    }

    /// Draws all the consequences of the losses and the new versions that the run has learned of.
    pub fn recover(&mut self) {
        let mut has_refilled_scratch = false;
        while let Some(step) = self.files.recovery.as_mut().and_then(|recovery| recovery.steps.pop_front()) {
            match step {
                Step::Remake(id, cause) => {
                    self.remake(id, cause);
                    let needs_scratch =
                        self.workflow.task(id).scratch().is_some() && self.phase(id).is_pending();
                    if needs_scratch && self.record.scratch.is_none() && !has_refilled_scratch {
                        has_refilled_scratch = true;
                        self.refill_scratch();
                    }
                }
                Step::Restore(id) => self.restore(id),
                Step::Compare(id, paths) => self.on_files_changed(id, paths),
                Step::ListAgain(id) => self.list_again(id),
                Step::Recheck(id) => self.recheck(id),
                Step::Wake(id) => self.wake(id),
                Step::Resume(id) => self.resume(id),
                Step::Skip(id, broken) => self.skip(id, broken),
            }
        }
        self.announce_remakes();
    }

    /// Has all the tasks that have written to the run's scratch run again, since that is gone.
    pub fn refill_scratch(&mut self) {
        let is_user = |id: &TaskId| self.workflow.task(*id).scratch().is_some();
        let users =
            self.workflow.task_ids().filter(is_user).filter(|id| self.workflow.task(*id).pattern().is_none());
        self.remake_together(users.collect());
    }

    /// Has those of these tasks run again that have succeeded, because the undeclared files which they share are gone.
    pub fn remake_together(&mut self, tasks: Vec<TaskId>) {
        for &id in &tasks {
            let task = self.workflow.task(id);
            if task.is_expanded() {
                self.queue_step(Step::ListAgain(id));
            } else if self.task(id).record.proof.is_some() && !task.is_sandboxed() {
                self.queue_step(Step::Remake(id, Cause::SharedFilesLost));
            }
        }
        self.recheck_later(tasks);
    }

    fn remake(&mut self, id: TaskId, cause: Cause) {
        let record = &self.task(id).record;
        let lost = record.made_files().iter().find(|file| self.files.is_lost(file));
        if self.is_stopped(id) || self.record.on_end.is_some() || (cause == Cause::Lost && lost.is_none()) {
            return self.wake(id);
        }
        let loss = match (&cause, lost) {
            (Cause::Outdated(path), _) => format!("it depends on {path}, which was made again and differs"),
            (Cause::SharedFilesLost, _) => "the files that it shares with other tasks were lost".into(),
            (_, Some(file)) => match file.holders.first() {
                Some(holder) => format!("its output {} was lost with {}", file.placed.path, holder.node),
                None => format!("its output {} was changed or removed", file.placed.path),
            },
            (_, None) => "a task needs an output of it that no node has any more".into(),
        };
        let has_succeeded = record.state == TaskState::Succeeded;
        if cause != Cause::Lost {
            self.task_record_mut(id).setbacks_mut().files.must_run = true;
        }
        if !has_succeeded {
            return self.wake_if_ended(id);
        }
        self.reopen(id);
        let is_outdated = matches!(cause, Cause::Outdated(_));
        if !self.workflow.task(id).rerun() {
            let reason = format!("{loss}, but it has `rerun: false`. `highwater retry` runs it again");
            self.end_task(id, TaskState::Failed, Some(reason));
        } else if !is_outdated && !self.count_remake(id) {
            let reason = format!(
                "{loss}, and it has run again {MOST_REMAKES} times already. See that no task changes or removes its \
                 inputs, and then use `highwater retry`"
            );
            self.end_task(id, TaskState::Failed, Some(reason));
        } else {
            let recovery = self.begin_recovery();
            recovery.unannounced.entry(cause).or_insert((id, 0)).1 += 1;
            recovery.steps.push_back(Step::Resume(id));
        }
    }

    fn wake_if_ended(&mut self, id: TaskId) {
        if self.phase(id).has_ended() {
            self.wake(id);
        }
    }

    /// Counts a fresh start that a lost file has caused. Returns false if the task has had too many.
    pub fn count_remake(&mut self, id: TaskId) -> bool {
        let remakes = &mut self.task_record_mut(id).setbacks_mut().files.remakes;
        *remakes += 1;
        *remakes <= MOST_REMAKES
    }

    /// Undoes the end of a task or of an expanded group, and with it the ends of the groups around it.
    pub(super) fn reopen(&mut self, id: TaskId) {
        let task = self.workflow.task(id);
        let is_group = task.is_expanded();
        self.scratch_users += usize::from(self.may_use_scratch(task));
        self.files.in_doubt.remove(&id);
        self.files.due_removals.remove(&id);
        let record = self.task_record_mut(id);
        (record.reason, record.by_failure, record.failures, record.losses) = (None, false, 0, 0);
        if is_group {
            // It takes a `max_parallel` slot again only when one of its members is queued.
            self.tasks[id.index()].phase = self.joining(id);
            self.set_state(id, TaskState::Waiting);
            self.moved.push(id);
        } else {
            self.start_new_generation(id);
            self.set_aside(id, 0);
        }
        for child in self.graph.children(id).to_vec() {
            if !self.still_waits_for(child, id) {
                continue;
            }
            match &mut self.tasks[child.index()].phase {
                Phase::Waiting { parents_left: left } | Phase::Joining { members_left: left } => *left += 1,
                Phase::Ended if self.workflow.task(child).is_expanded() => self.reopen(child),
                _ => {}
            }
        }
        let recovery = self.begin_recovery();
        let dependants = recovery.readers_of(id, None).chain(recovery.followers_of(id)).collect();
        self.recheck_later(dependants);
    }

    /// The graph keeps the edges to a group from the parents that it had before it was expanded. Those do not count.
    pub fn still_waits_for(&self, child: TaskId, parent: TaskId) -> bool {
        let members = &self.workflow.tasks[child.index()].members;
        members
            .as_ref()
            .is_none_or(|members| members.contains(&parent.0) || !self.workflow.task(child).is_expanded())
    }

    pub(super) fn joining(&self, group: TaskId) -> Phase {
        let members = self.workflow.task(group).members().into_iter().flatten();
        Phase::Joining { members_left: members.filter(|member| !self.phase(*member).has_ended()).count() }
    }

    /// Has the task's next attempt start from the beginning, with no checkpoint.
    pub(super) fn start_new_generation(&mut self, id: TaskId) {
        let setbacks = self.task_record_mut(id).setbacks_mut();
        setbacks.seconds_done = None;
        setbacks.files.generation += 1;
        setbacks.files.unfinished.retain(|file| file.status == FileStatus::Log);
    }

    fn restore(&mut self, id: TaskId) {
        let record = &self.task(id).record;
        let is_complete = !record.made_files().iter().any(|file| file.is_missing(|it| self.files.is_up(it)));
        if self.phase(id).is_pending() && is_complete && !record.setbacks().files.must_run {
            let history = &mut self.task_record_mut(id).setbacks_mut().files;
            history.remakes = history.remakes.saturating_sub(1);
            self.end_task(id, TaskState::Succeeded, None);
        }
    }

    fn announce_remakes(&mut self) {
        let Some(recovery) = &mut self.files.recovery else { return };
        for (cause, (first, count)) in std::mem::take(&mut recovery.unannounced) {
            let tasks = and_more(self.workflow.task(first).name(), count - 1);
            let mut files = self.task(first).record.made_files().iter();
            let holder = files.find(|file| self.files.is_lost(file)).and_then(|file| file.holders.first());
            let notice = match (cause, holder) {
                (Cause::Lost, Some(holder)) => {
                    format!("The outputs of {tasks} were lost with {}, so they are made again.", holder.node)
                }
                (Cause::Lost, None) => {
                    format!("The outputs of {tasks} were changed or removed, so they are made again.")
                }
                (Cause::Needed, _) => {
                    format!(
                        "The outputs of {tasks} are gone, and are made again for the tasks that need them."
                    )
                }
                (Cause::SharedFilesLost, _) => {
                    format!(
                        "The scratch or the undeclared files of {tasks} are gone, so they are made again."
                    )
                }
                (Cause::Outdated(path), _) => {
                    format!("{path} was made again and came out different, so {tasks} must run again too.")
                }
            };
            self.add_notice(&notice, MOST_NOTICES);
        }
    }
}
