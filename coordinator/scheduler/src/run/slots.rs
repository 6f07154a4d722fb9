//! `max_parallel`: a member has one of its group's slots from the time that any task in it is queued until it ends.

use highwater_common::api::TaskState;
use highwater_common::ids::TaskId;
use highwater_common::workflow::{Pattern, TaskView};

use super::{Phase, Run};

/// Returns the group whose `max_parallel` counts this task, and that limit.
pub fn limit_on(task: TaskView) -> Option<(TaskId, u32)> {
    let group = task.group().filter(|group| group.pattern().is_some())?;
    Some((group.id(), group.max_parallel()?))
}

impl Run {
    /// Takes a slot in each group that the task is in, the outermost first. Returns false if one has no slot free.
    /// The task is then admitted again when its turn comes.
    pub(super) fn take_slots(&mut self, task: TaskId) -> bool {
        if self.workflow.task(task).group().is_none() {
            return self.pass_throttle(task);
        }
        let lineage: Vec<_> =
            self.workflow.task(task).lineage().map(|member| (member.id(), limit_on(member))).collect();
        for (member, limit) in lineage.into_iter().rev() {
            // A group that has ended may have members that are retried.
            let needs_slot = !self.task(member).has_slot && !self.phase(member).has_ended();
            if needs_slot && let Some((group, most)) = limit {
                let is_excused = self.could_wait_for_ever_in(group);
                let slots = self.groups.slots.entry(group).or_default();
                if slots.taken >= most && !is_excused {
                    slots.waiting.entry(member).or_default().push(task);
                    return false;
                }
                self.occupy_slot(member);
            }
            if self.phase(member).is_joining() {
                self.set_state(member, TaskState::Running);
            }
        }
        true
    }

    /// After a loss, a group inside a `use` may hold a slot while its members wait for another task of that `use`.
    fn could_wait_for_ever_in(&self, group: TaskId) -> bool {
        let group = self.workflow.task(group);
        let holds_slot = |member: TaskId| self.task(member).has_slot && self.phase(member).is_joining();
        self.is_recovering()
            && matches!(group.pattern(), Some(Pattern::Use(_)))
            && group.members().into_iter().flatten().any(holds_slot)
    }

    /// Gives a member a slot even if that exceeds the limit, as it must for one that is already running.
    pub(super) fn occupy_slot(&mut self, member: TaskId) {
        self.count_in_throttle(member);
        if !self.task(member).has_slot
            && let Some((group, _)) = limit_on(self.workflow.task(member))
        {
            self.groups.slots.entry(group).or_default().taken += 1;
            self.tasks[member.index()].has_slot = true;
        }
    }

    pub(super) fn free_slot(&mut self, member: TaskId) {
        self.count_out_of_throttle(member);
        let Some((group, most)) = limit_on(self.workflow.task(member)) else { return };
        if !std::mem::take(&mut self.tasks[member.index()].has_slot) {
            return;
        }
        self.groups.slots.entry(group).or_default().taken -= 1;
        while let Some(slots) = self.groups.slots.get_mut(&group).filter(|slots| slots.taken < most)
            && let Some((_, tasks)) = slots.waiting.pop_first()
        {
            for task in tasks {
                if let Phase::OverLimit = self.phase(task) {
                    self.admit(task);
                }
            }
        }
    }
}
