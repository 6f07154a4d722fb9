//! What a live run is to do with each of its tasks.

use std::collections::{BTreeMap, HashMap};

use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::link::{ResultId, Shape};
use highwater_common::workflow::{ExpansionInput, Listing};

use super::Survey;
use super::examining::input_of;
use super::state::{Cause, Unfolding, Wanted};
use crate::provenance::is_made_in_one_piece;

/// The reason that a task is given if it is skipped for the sake of the targets.
pub const LEFT_OUT: &str = "the targets do not need it";

/// Tasks are known by their names, because a live run may expand its groups in another order than the survey did. A
/// task without a verdict runs.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub by_name: HashMap<String, Verdict>,
    /// How many tasks with a command are reused, and how many the targets do not need.
    pub reused: usize,
    pub left_out: usize,
}

#[derive(Debug)]
pub struct Verdict {
    pub action: Action,
    /// True if the task's temporary outputs, and those of its members, are to stay or are gone already.
    pub keeps_temporary: bool,
}

#[derive(Debug)]
pub enum Action {
    LeaveOut,
    Reuse(Reuse),
    Run {
        because: Option<Box<str>>,
    },
    /// Nothing before the group runs, so it is expanded as the survey has done.
    Expand(Box<Unfolded>),
    /// Only some of the group's members are needed, and another survey must say which once they are known.
    ExpandAndSurvey,
}

#[derive(Clone, Copy, Debug)]
pub struct Reuse {
    pub run: RunId,
    pub result: ResultId,
    /// The success holds only if the task's parents turn out to have these results.
    pub upstream: ResultId,
}

#[derive(Clone, Debug)]
pub enum Unfolded {
    Listings(Vec<Listing>),
    Shape(Shape),
}

impl Unfolded {
    pub fn input(&self) -> ExpansionInput<'_> {
        match self {
            Self::Listings(listings) => ExpansionInput::CheckedListings(listings),
            Self::Shape(shape) => input_of(shape),
        }
    }
}

impl Survey {
    /// Call it after [`Self::decide`].
    pub fn verdicts(&self) -> Verdicts {
        let mut verdicts =
            Verdicts { by_name: HashMap::with_capacity(self.tasks.len()), ..Verdicts::default() };
        let results = self.results();
        for id in self.workflow().task_ids() {
            let (task, action) = (self.view(id), self.action(id, &results));
            if is_made_in_one_piece(task) && !task.group().is_some_and(is_made_in_one_piece) {
                verdicts.reused += usize::from(matches!(action, Action::Reuse(_)));
                verdicts.left_out += usize::from(matches!(action, Action::LeaveOut));
            }
            let keeps_temporary = self.is_kept_for_targets(id) || self.has_no_temporary_file_left(id);
            verdicts.by_name.insert(task.name().into(), Verdict { action, keeps_temporary });
        }
        verdicts
    }

    /// Whether the run takes the task's earlier success in place of running it.
    pub(super) fn is_reused(&self, id: TaskId) -> bool {
        self.is_in_run(id) && self.of(id).runs.is_none()
    }

    fn action(&self, id: TaskId, results: &[ResultId]) -> Action {
        let (task, surveyed) = (self.view(id), self.of(id));
        if surveyed.wanted == Wanted::No {
            return Action::LeaveOut;
        }
        if is_made_in_one_piece(task) && self.is_reused(id) {
            let (first, last) =
                (self.members(id).next().unwrap_or(id), self.members(id).next_back().unwrap_or(id));
            if let Some((first, last)) = self.done(first).zip(self.done(last)) {
                return Action::Reuse(Reuse {
                    run: last.run,
                    result: results[id.index()],
                    upstream: first.upstream,
                });
            }
        }
        let is_after_running = matches!(surveyed.runs, Some(Cause::After(_)));
        match self.unfoldings.get(&id) {
            Some(Unfolding::Listed(listings)) if !is_after_running => {
                Action::Expand(Box::new(Unfolded::Listings(listings.clone())))
            }
            Some(Unfolding::Shaped(shape)) if self.members(id).any(|member| self.is_reused(member)) => {
                Action::Expand(Box::new(Unfolded::Shape(shape.clone())))
            }
            Some(_)
                if surveyed.wanted == Wanted::Partly
                    && self.open.contains(&id)
                    && !task.sources().is_empty() =>
            {
                Action::ExpandAndSurvey
            }
            _ => Action::Run { because: self.runs_because(id, "has run since").map(Box::from) },
        }
    }

    /// A target's temporary outputs stay, and so do those that a task outside the run has yet to read.
    fn is_kept_for_targets(&self, id: TaskId) -> bool {
        let is_left_out = |child: &TaskId| self.of(*child).wanted != Wanted::Wholly;
        self.of(id).keeps_temporary || self.children[id.index()].iter().any(is_left_out)
    }

    fn has_no_temporary_file_left(&self, id: TaskId) -> bool {
        let lacks_all = |missing: usize| missing > 0 && missing == self.view(id).temporary_outputs().len();
        self.is_reused(id) && self.done(id).is_some_and(|done| lacks_all(done.missing.len()))
    }

    /// Lists the reused successes whose outputs the nodes must record as this run's, by the nodes that see them. There
    /// are none if the run is going to touch no file.
    pub fn claims(&self) -> BTreeMap<Vec<NodeName>, Vec<(String, ResultId)>> {
        let reused =
            || self.workflow().task_ids().filter(|id| self.is_reused(*id) && self.done(*id).is_some());
        let has_file_to_remove =
            |id| !self.view(id).temporary_outputs().is_empty() && !self.has_no_temporary_file_left(id);
        if self.tasks.iter().all(|task| task.runs.is_none()) && !reused().any(has_file_to_remove) {
            return BTreeMap::new();
        }
        let claim = |id: TaskId| Some((self.view(id).name().to_owned(), self.done(id)?.result));
        let by_nodes = self.by_nodes(reused().filter(|id| self.view(*id).files().next().is_some()));
        by_nodes
            .into_iter()
            .map(|(nodes, tasks)| (nodes, tasks.into_iter().filter_map(claim).collect()))
            .collect()
    }
}
