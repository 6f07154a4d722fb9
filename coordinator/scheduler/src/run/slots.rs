//! `max_parallel`: a member has one of its group's slots from when anything in it is queued until its end.

use std::collections::BTreeMap;

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::workflow::TaskView;

use super::{Phase, Run};

#[derive(Default)]
pub struct Slots {
    taken: u32,
    /// By member: itself, or the tasks in it if it has been expanded already, as for a `retry` or a plan.
    waiting: BTreeMap<TaskId, Vec<TaskId>>,
}

/// The group whose `max_parallel` counts this task, and that limit.
pub fn limit_on(task: TaskView) -> Option<(TaskId, u32)> {
    let group = task.group().filter(|group| group.pattern().is_some())?;
    Some((group.id(), group.max_parallel()?))
}

impl Run {
    /// Says whether the task may go on. If not, it is admitted again when its turn comes.
    pub(super) fn take_slots(&mut self, task: TaskId) -> bool {
        if self.workflow.task(task).group().is_none() {
            return true;
        }
        let lineage: Vec<_> = self.workflow.task(task).lineage().map(|it| (it.id(), limit_on(it))).collect();
        for (member, limit) in lineage.into_iter().rev() {
            // A group that has ended may have members that are retried.
            let is_free = self.task(member).has_slot || self.task(member).phase == Phase::Ended;
            if let Some((group, most)) = limit.filter(|_| !is_free) {
                let slots = self.groups.slots.entry(group).or_default();
                if slots.taken >= most {
                    slots.waiting.entry(member).or_default().push(task);
                    return false;
                }
                self.occupy_slot(member);
            }
            if self.task(member).phase == Phase::Joining {
                self.set_state(member, TaskState::Running);
            }
        }
        true
    }

    /// Whatever the limit, for a member that is under way already.
    pub(super) fn occupy_slot(&mut self, member: TaskId) {
        if let Some((group, _)) = limit_on(self.workflow.task(member)).filter(|_| !self.task(member).has_slot)
        {
            self.groups.slots.entry(group).or_default().taken += 1;
            self.tasks[member.index()].has_slot = true;
        }
    }

    pub(super) fn free_slot(&mut self, member: TaskId) {
        let Some((group, most)) = limit_on(self.workflow.task(member)).filter(|_| self.task(member).has_slot)
        else {
            return;
        };
        self.groups.slots.entry(group).or_default().taken -= 1;
        while let Some(slots) = self.groups.slots.get_mut(&group).filter(|slots| slots.taken < most)
            && let Some((_, tasks)) = slots.waiting.pop_first()
        {
            for task in tasks {
                if self.task(task).phase == Phase::Limited {
                    self.admit(task);
                }
            }
        }
    }
}
