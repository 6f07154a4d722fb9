//! Asserts the order of dependencies and invariant 1 from orders and records alone. It shares no code with
//! placement.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::api::{Counts, RunState, TaskState};
use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, NodeName, RunId, TaskId};
use highwater_common::link::{Cap, Launch};
use highwater_common::workflow::{Memory, Milestone, When};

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
            let scratch =
                |run: &RunId| disk.workflows[run].all_settings().filter_map(|it| it.scratch).max().unwrap().0;
            assert!(
                started.launch.scratch.is_none() || agent.scratch == [id.run],
                "{id} is away from its scratch"
            );
            assert!(heard().filter(|it| it.scratch.contains(&id.run)).count() <= 1, "{id} has two scratches");
            let memory = memory + agent.scratch.iter().map(scratch).sum::<u64>();
            assert!(memory <= agent.spec.memory_bytes.0, "{id} overfills {}", started.node);
            assert!(cpus <= agent.spec.cpus.millis(), "{id} takes too many cpus");
            let offered = agent.spec.resources.get("gpu").copied().unwrap_or(0);
            assert!(gpus <= offered, "{id} takes a gpu that {} does not have", started.node);

            let own = || all().filter(|it| it.launch.attempt.run == id.run && !it.is_stopping);
            let ([memory, cpus, _], bounds) = (total(disk, own()), disk.runs[&id.run].bounds);
            assert!(bounds.memory_bytes.is_none_or(|bound| memory <= bound.0), "{id} is over --memory");
            assert!(bounds.cpus.is_none_or(|bound| cpus <= bound.millis()), "{id} is over --cpus");
            assert_eq!(own().filter(|it| it.launch.attempt.task == id.task).count(), 1, "{id} runs twice");

            let workflow = &disk.workflows[&id.run];
            for (group, most) in
                workflow.task(id.task).lineage().skip(1).filter_map(|it| Some((it.id(), it.max_parallel()?)))
            {
                let member = |it: &Started| {
                    let mut lineage = workflow.task(it.launch.attempt.task).lineage();
                    lineage
                        .find(|task| task.group().is_some_and(|own| own.id() == group))
                        .map(|task| task.id())
                };
                assert!(
                    own().filter_map(member).collect::<BTreeSet<_>>().len() <= most as usize,
                    "{id} is over max_parallel"
                );
            }
        }
    }
}

/// The bytes, thousandths of a cpu and gpus that are guaranteed to attempts. Those of a `full-parallel` stage on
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
    // An order is repeated until its node confirms it, and a parent's output may be lost meanwhile.
    assert!(
        may_run(disk, run, id) || has_remade(disk, run),
        "{} started before its parents allowed",
        task.name()
    );
    assert!(task.nodes().is_empty() || task.nodes().contains(node), "{} may not run on {node}", task.name());
    if !launch.filling.forecast.is_empty() {
        let is_learned = matches!(launch.cap, Cap::Learned { .. }) && launch.pipe.is_empty();
        let may_give_way = task.rerun() && !launch.filling.is_protected && disk.runs[&run].booking.is_none();
        assert!(is_learned && may_give_way, "{} is not guaranteed its memory", task.name());
        assert!(launch.filling.forecast.iter().all(|step| *step <= launch.reservation));
    }
    match task.memory() {
        _ if !launch.pipe.is_empty() => {
            assert_eq!(launch.reservation, launch.pipe.iter().map(|it| it.reservation).sum())
        }
        Memory::Fixed(size) => assert_eq!(launch.reservation, size),
        Memory::Learned { max, .. } => assert!(max.is_none_or(|max| launch.reservation <= max)),
    }
}

/// Whether any task of the run has had to start anew, because files were lost.
pub fn has_remade(disk: &Disk, run: RunId) -> bool {
    let mut tasks = disk.tasks.range((run, TaskId(0))..=(run, TaskId(u32::MAX)));
    tasks.any(|(_, record)| record.setbacks().files.generation > 0)
}

/// Whether a task's parents have ended as its `when` asks, and those of its groups too.
pub fn may_run(disk: &Disk, run: RunId, id: TaskId) -> bool {
    let workflow = &disk.workflows[&run];
    if let Some(job) = workflow.task(id).job() {
        return job.after.iter().all(|(parent, when)| {
            let parent = disk.task(run, *parent);
            match when {
                Milestone::Success => parent.state == TaskState::Succeeded,
                Milestone::Failure => parent.state.has_ended() && parent.state != TaskState::Succeeded,
                Milestone::End => parent.state.has_ended(),
                Milestone::Start => parent.state.has_ended() || parent.attempts > 0,
            }
        });
    }
    workflow.task(id).lineage().all(|task| {
        let written = disk.gates.get(&(run, task.id())).map_or(task.parents(), Vec::as_slice);
        let is_followed =
            |parent: &TaskId| task.only_follows(*parent) && workflow.task(*parent).is_expanded();
        let mut parents = written.iter().filter(|it| !is_followed(it)).map(|it| (*it, disk.task(run, *it)));
        let all_ended = parents.clone().all(|(_, parent)| parent.state.has_ended());
        let is_allowed = |parent: TaskId| workflow.task(parent).may_fail() && task.follows() != Some(parent);
        let is_per_item = task.leader().is_some_and(|leader| workflow.task(leader).is_expanded());
        match task.when() {
            When::Success => parents.all(|(id, it)| {
                it.state == TaskState::Succeeded || (it.state == TaskState::Failed && is_allowed(id))
            }),
            When::Failure => all_ended && (is_per_item || parents.any(|(_, parent)| parent.by_failure)),
            When::Always => all_ended,
        }
    })
}

/// What must hold of a run's records once it has ended.
pub fn check_end(disk: &Disk, run: RunId) {
    let (record, workflow) = (&disk.runs[&run], &disk.workflows[&run]);
    assert!(record.state.has_ended(), "{run} never ended: {:?}", record.counts);
    let mut counts = Counts { total: record.counts.total, ..Default::default() };
    let (mut has_failed, has_remade) = (false, has_remade(disk, run));
    for id in workflow.task_ids() {
        let (task, state) = (workflow.task(id), disk.task(run, id).state);
        let outcomes: Vec<Outcome> = disk.attempts_at(run, id).map(|it| it.shown.outcome.unwrap()).collect();
        let count = |outcome| outcomes.iter().filter(|own| **own == outcome).count();
        let what = format!("{} is {state} after {outcomes:?}", task.name());
        assert!(state.has_ended(), "{what}");
        if let Some(mut members) = task.members() {
            let has_failed = members
                .any(|it| disk.task(run, it).state == TaskState::Failed && !workflow.task(it).may_fail());
            assert!(outcomes.is_empty() && has_failed == (state == TaskState::Failed), "{what}");
            continue;
        }
        *counts.of(state) += 1;
        has_failed |= state == TaskState::Failed && !task.failure_is_allowed();
        let history = disk.task(run, id).setbacks().files.clone();
        let (least, fresh_starts) = (usize::from(state == TaskState::Succeeded), history.generation as usize);
        assert!((least..=least + fresh_starts).contains(&count(Outcome::Succeeded)), "{what}");
        let most_failures = (task.retries() as usize + 1) * (fresh_starts + 1) + history.remakes as usize;
        assert!(count(Outcome::Failed) <= most_failures, "{what}");
        assert!(task.rerun() || outcomes.len() <= 1, "{what}");
        assert!(outcomes.is_empty() || may_run(disk, run, id) || has_remade, "{what}");
        assert!(state != TaskState::Skipped || !may_run(disk, run, id) || has_remade, "{what}");
        assert!(state != TaskState::Cancelled || record.stop.is_some(), "{what}");
    }
    assert_eq!(counts, record.counts);
    assert_eq!(record.state == RunState::Succeeded, !has_failed && counts.cancelled == 0);
}
