//! What is left of a run, and what is on the nodes, as a problem for the planner.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use highwater_common::ids::{RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::{Policy, When};
use highwater_planner::{Problem, Site, Task};

use crate::Scheduler;
use crate::amount::Amount;
use crate::cluster::NodeIndex;
use crate::node::Node;
use crate::run::{Phase, Run, limit_on};
use crate::sizing::{UNKNOWN_DOUBT, UNKNOWN_DURATION};

/// So that no sum of lengths or amounts overflows: thirty years, and a pebibyte.
const LONGEST_MS: u64 = 1 << 40;
const LARGEST: i64 = 1 << 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To see what may start now. Tasks that wait for more than parents or room are left out.
    Following,
    Reviewing,
    /// As for a review, but with no barriers between stages.
    Bounding,
}

pub struct Picture {
    pub problem: Problem,
    /// One for each of the problem's. `None` stands for the barrier between two stages.
    pub tasks: Vec<Option<TaskId>>,
    /// One for each site.
    pub nodes: Vec<NodeIndex>,
    /// How many tasks have no known duration, and how many no node can hold or come after such a one.
    pub unknown: usize,
    pub left_out: usize,
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.saturating_add(Duration::from_micros(500)).as_millis())
        .map_or(LONGEST_MS, |it| it.min(LONGEST_MS))
}

/// Memory, cpus, and then these resources.
struct Dimensions(BTreeSet<String>);

impl Dimensions {
    fn of(&self, amount: &Amount) -> Vec<i64> {
        let counts = [amount.memory.0, amount.cpus.millis()]
            .into_iter()
            .chain(self.0.iter().map(|name| amount.count(name)));
        counts.map(|count| i64::try_from(count).map_or(LARGEST, |count| count.min(LARGEST))).collect()
    }

    /// The node from `now` on, which is after `present` for a run whose booking has yet to open.
    fn site(&self, present: Time, now: Time, node: &Node, run: &Run) -> Site {
        let bookings = node.bookings.iter().filter(|it| Some(&it.id) != run.record.booking.as_ref());
        let booked = bookings
            .clone()
            .map(|it| (millis(it.window.start - now), millis(it.window.end - now), self.of(&it.amount)));
        let others = node.attempts.values().filter(|placed| placed.record.id.run != run.record.id);
        let others: BTreeSet<_> = others.map(|placed| placed.claim).collect();
        let unbooked = others.iter().map(|claim| &node.claims[claim]).filter(|claim| {
            !bookings
                .clone()
                .any(|booked| claim.booking.as_ref() == Some(&booked.id) && booked.is_open_at(now))
        });
        let running = unbooked
            .map(|claim| (claim.expected_end(present), claim))
            .filter(|(end, _)| *end >= now)
            .map(|(end, claim)| (0, millis(end - now).max(1), self.of(&claim.amount)));
        Site {
            capacity: self.of(node.pool.capacity()),
            pace: node.pace,
            busy: booked.chain(running).collect(),
        }
    }
}

impl Scheduler {
    /// `unstarted` has each task after its parents, with the node that it was last planned for.
    pub(crate) fn picture(
        &mut self,
        now: Time,
        id: RunId,
        unstarted: &[(TaskId, Option<NodeIndex>)],
        purpose: Purpose,
    ) -> Option<Picture> {
        let run = self.runs.get_mut(&id)?;
        let nodes: Vec<NodeIndex> = self.cluster.present().map(|(index, _)| index).collect();
        let sites: BTreeMap<NodeIndex, usize> = nodes.iter().copied().zip(0..).collect();
        let dimensions =
            Dimensions(run.lanes.iter().flat_map(|lane| lane.constraint.resources.keys().cloned()).collect());
        let is_bounded = run.record.bounds.memory_bytes.is_some() || run.record.bounds.cpus.is_some();
        let bound = is_bounded.then(|| {
            let mut bound = dimensions.of(run.pool.capacity());
            bound[2..].fill(LARGEST);
            bound
        });
        let reach = |lane: &crate::lane::Lane| {
            lane.reach.nodes.iter().filter_map(|node| sites.get(node).copied()).collect()
        };
        let problem = Problem {
            tasks: Vec::new(),
            sites: nodes
                .iter()
                .map(|node| dimensions.site(self.now, now, &self.cluster[*node], run))
                .collect(),
            reaches: run.lanes.iter().map(reach).collect(),
            bound,
        };
        let mut picture = Picture { problem, tasks: Vec::new(), nodes, unknown: 0, left_out: 0 };
        // `full-parallel` starts a stage whatever it needs.
        let (nothing, takes_room) =
            (dimensions.of(&Amount::default()), run.record.policy != Policy::FullParallel);
        let taken = |amount: &Amount| if takes_room { dimensions.of(amount) } else { nothing.clone() };
        let mut positions: HashMap<TaskId, usize> = HashMap::new();

        for (task, (node, attempt)) in &run.running {
            let claim = &self.cluster[*node].claims[&self.cluster[*node].attempts[attempt].claim];
            let expected =
                (purpose == Purpose::Reviewing).then(|| run.subject(*task).expectation(&mut self.predictor));
            picture.unknown += usize::from(expected == Some(None));
            let (length, age) =
                (millis(claim.expected_end(now) - now).max(1), Some(millis(now - claim.since)));
            let doubt = expected.flatten().map_or(UNKNOWN_DOUBT, |(_, doubt)| doubt);
            let (amount, site) = (taken(&claim.amount), sites.get(node).copied());
            positions.insert(
                *task,
                picture.push(Some(*task), Task { length, doubt, amount, site, age, ..Task::default() }),
            );
        }

        let mut slots: HashMap<TaskId, Vec<usize>> = HashMap::new();
        for task in run.running.keys() {
            let limit = limit_on(run.workflow.task(*task));
            limit.into_iter().for_each(|(group, _)| slots.entry(group).or_default().push(positions[task]));
        }
        let (mut stage, mut barrier, mut moot) = (0, None, BTreeSet::new());
        for &(id, node) in unstarted {
            let (view, phase) = (run.workflow.task(id), run.task(id).phase);
            let parents = view.parents().iter().filter(|parent| run.task(**parent).phase != Phase::Ended);
            let parents: Option<Vec<usize>> = parents.map(|parent| positions.get(parent).copied()).collect();
            // A plan is for a run in which nothing fails.
            let is_moot = phase == Phase::Waiting
                && (view.when() == When::Failure
                    || (view.when() == When::Success && view.parents().iter().any(|it| moot.contains(it))));
            let is_held_up = purpose == Purpose::Following
                && matches!(phase, Phase::Parked | Phase::Delayed | Phase::Limited | Phase::Sampling);
            let (is_join, limit) = (phase == Phase::Joining, limit_on(view));
            let need = if is_held_up || is_join { None } else { run.need(id, &mut self.predictor) };
            let need = need.filter(|need| run.lane(id).reach.can_hold(&need.amount));
            let Some(mut parents) = parents.filter(|_| is_join || need.is_some()) else {
                picture.left_out += 1;
                continue;
            };
            // Under `max_parallel`, each counts as taking the slot of the one that went so many before it.
            if let Some((group, most)) = limit.filter(|_| purpose == Purpose::Reviewing && !is_join) {
                let earlier = slots.entry(group).or_default();
                parents.extend(earlier.len().checked_sub(most as usize).map(|place| earlier[place]));
            }
            let reach = run.task(id).lane;
            let own_stage = run
                .stages
                .as_ref()
                .filter(|_| purpose == Purpose::Reviewing)
                .map_or(0, |stages| stages.ahead(id));
            if std::mem::replace(&mut stage, own_stage) < own_stage {
                let parents = (barrier.unwrap_or(0)..picture.tasks.len()).collect();
                barrier = Some(
                    picture.push(None, Task { amount: nothing.clone(), parents, reach, ..Task::default() }),
                );
            }
            parents.extend(barrier);
            let site = node.and_then(|node| sites.get(&node).copied());
            let mut task = Task { amount: nothing.clone(), parents, reach, site, ..Task::default() };
            if is_moot {
                moot.insert(id);
            } else if let Some(need) = need {
                picture.unknown += usize::from(need.duration.is_none());
                (task.length, task.doubt) =
                    (millis(need.duration.unwrap_or(UNKNOWN_DURATION)).max(1), need.doubt);
                task.amount = taken(&need.amount);
            }
            let position = picture.push(Some(id), task);
            positions.insert(id, position);
            limit
                .into_iter()
                .filter(|_| !is_join)
                .for_each(|(group, _)| slots.entry(group).or_default().push(position));
        }
        Some(picture)
    }
}

impl Picture {
    fn push(&mut self, id: Option<TaskId>, task: Task) -> usize {
        self.tasks.push(id);
        self.problem.tasks.push(task);
        self.tasks.len() - 1
    }

    /// For how long it would fill all the memory, or all the cpus.
    pub fn work(&self) -> Duration {
        let filling = |dimension: usize| {
            let area: f64 = self
                .problem
                .tasks
                .iter()
                .map(|task| task.amount[dimension] as f64 * task.length as f64)
                .sum();
            area / self.problem.sites.iter().map(|site| site.capacity[dimension] as f64).sum::<f64>()
        };
        highwater_common::units::duration::from_seconds(filling(0).max(filling(1)) / 1000.0)
    }
}
