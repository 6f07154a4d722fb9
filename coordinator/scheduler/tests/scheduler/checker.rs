//! Asserts the order of dependencies and invariant 1 from orders and records alone. It shares no code with
//! placement.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::api::{Counts, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{Cap, Launch};
use highwater_common::workflow::{Memory, When};

use crate::disk::Disk;
use crate::rig::{Agent, Started};

#[derive(Default)]
pub struct Checker {
    seen: BTreeSet<AttemptId>,
}

impl Checker {
    /// Looks at each attempt once, at its start, and then at all that runs beside it.
    pub fn check(&mut self, disk: &Disk, agents: &BTreeMap<NodeName, Agent>) {
        let heard = || agents.values().filter(|agent| !agent.is_silent);
        let all = || heard().flat_map(|agent| agent.running.values());
        for started in all().filter(|started| self.seen.insert(started.launch.attempt)) {
            let (id, agent) = (started.launch.attempt, &agents[&started.node]);
            check_start(disk, &started.node, &started.launch);

            let [memory, cpus, gpus] = total(disk, agent.running.values());
            assert!(memory <= agent.spec.memory_bytes.0, "{id} overfills {}", started.node);
            assert!(cpus <= agent.spec.cpus.millis(), "{id} takes too many cpus");
            let offered = agent.spec.resources.get("gpu").copied().unwrap_or(0);
            assert!(gpus <= offered, "{id} takes a gpu that {} does not have", started.node);

            let own = || all().filter(|it| it.launch.attempt.run == id.run && !it.is_stopping);
            let ([memory, cpus, _], bounds) = (total(disk, own()), disk.runs[&id.run].bounds);
            assert!(bounds.memory_bytes.is_none_or(|bound| memory <= bound.0), "{id} is over --memory");
            assert!(bounds.cpus.is_none_or(|bound| cpus <= bound.millis()), "{id} is over --cpus");
            assert_eq!(own().filter(|it| it.launch.attempt.task == id.task).count(), 1, "{id} runs twice");
        }
    }
}

/// The bytes, thousandths of a cpu and gpus that attempts take together. Those of a `full-parallel` stage on
/// one node count once, for its cap.
pub fn total<'a>(disk: &Disk, attempts: impl Iterator<Item = &'a Started>) -> [u64; 3] {
    let (mut sums, mut stages) = ([0; 3], BTreeSet::new());
    for started in attempts {
        let (id, group) = (started.launch.attempt, started.launch.group);
        let cpus = disk.attempts.get(&(id.run, id.task, id.number)).map_or(0, |it| it.claim.cpus.millis());
        let gpus = disk.workflows[&id.run].task(id.task).resources().get("gpu").copied().unwrap_or(0);
        let parts = match started.launch.cap {
            Cap::Shared { .. } if !stages.insert((id.run, &started.node, group.stage, group.cap)) => continue,
            Cap::Shared { .. } => [group.cap.unwrap().0, cpus, gpus],
            _ => [started.reserved.0, cpus, gpus],
        };
        sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
    }
    sums
}

pub fn check_start(disk: &Disk, node: &NodeName, launch: &Launch) {
    let AttemptId { run, task: id, .. } = launch.attempt;
    let task = disk.workflows[&run].task(id);
    assert!(may_run(disk, run, id), "{} started before its parents allowed", task.name());
    assert!(task.nodes().is_empty() || task.nodes().contains(node), "{} may not run on {node}", task.name());
    match task.memory() {
        Memory::Fixed(size) => assert_eq!(launch.reservation, size),
        Memory::Learned { max, .. } => assert!(max.is_none_or(|max| launch.reservation <= max)),
    }
}

/// Whether a task's parents have ended as its `when` asks.
pub fn may_run(disk: &Disk, run: RunId, id: TaskId) -> bool {
    let task = disk.workflows[&run].task(id);
    let parents: Vec<_> = task.parents().iter().map(|parent| disk.task(run, *parent)).collect();
    let all_ended = parents.iter().all(|parent| parent.state.has_ended());
    match task.when() {
        When::Success => parents.iter().all(|parent| parent.state == TaskState::Succeeded),
        When::Failure => all_ended && parents.iter().any(|parent| parent.by_failure),
        When::Always => all_ended,
    }
}

/// What must hold of a run's records once it has ended.
pub fn check_end(disk: &Disk, run: RunId) {
    let (record, workflow) = (&disk.runs[&run], &disk.workflows[&run]);
    assert!(record.state.has_ended(), "{run} never ended: {:?}", record.counts);
    let mut counts = Counts { total: record.counts.total, ..Default::default() };
    for id in workflow.task_ids() {
        let (task, state) = (workflow.task(id), disk.task(run, id).state);
        let outcomes: Vec<Outcome> = disk.attempts_at(run, id).map(|it| it.shown.outcome.unwrap()).collect();
        let count = |outcome| outcomes.iter().filter(|own| **own == outcome).count();
        let what = format!("{} is {state} after {outcomes:?}", task.name());
        *counts.of(state) += 1;
        assert!(state.has_ended(), "{what}");
        assert_eq!(count(Outcome::Succeeded), usize::from(state == TaskState::Succeeded), "{what}");
        assert!(count(Outcome::Failed) <= task.retries() as usize + 1, "{what}");
        assert!(task.rerun() || outcomes.len() <= 1, "{what}");
        assert!(outcomes.is_empty() || may_run(disk, run, id), "{what}");
        assert!(state != TaskState::Skipped || !may_run(disk, run, id), "{what}");
        assert!(state != TaskState::Cancelled || record.stop.is_some(), "{what}");
    }
    assert_eq!(counts, record.counts);
    assert_eq!(record.state == RunState::Succeeded, counts.failed + counts.cancelled == 0);
}
