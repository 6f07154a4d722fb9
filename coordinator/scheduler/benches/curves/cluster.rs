//! The real scheduler with simulated nodes, on which only memory binds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use highwater_common::attempt::{Enforcement, Outcome};
use highwater_common::ids::{NodeName, RunId};
use highwater_common::link::{End, Offer, REVISION, Report, Stamp};
use highwater_common::units::{Bytes, Cpus, Time};
use highwater_common::workflow::{Command, Memory, Settings, Task, Workflow};
use highwater_scheduler::records::{Record, RunRecord};
use highwater_scheduler::{Config, RunSource, Scheduler};
use uuid::Uuid;

use super::node::{Node, Recording};

/// A node samples all its processes and reports this often. A real one does so every second or sooner.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(60);
/// A run's plan is searched for again at most this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(7200);

/// What a workflow's file says of its tasks' memory.
#[derive(Clone, Copy)]
pub enum Knowledge {
    /// Each task has its exact peak as a fixed size, and its exact duration.
    Exact,
    /// Each task has its user's request as a first guess.
    Requests,
}

/// What a run has taken, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub makespan: f64,
    /// The working time of all attempts, and of those that did not succeed.
    pub worked: f64,
    pub lost: f64,
    pub paused: f64,
}

struct Member {
    node: Node,
    sample_at: Duration,
    /// When something next happens on the node. It is kept, since finding it takes a look at every process.
    due_at: Duration,
}

impl Member {
    fn note_change(&mut self) {
        self.due_at = self.node.next_event().unwrap_or(Duration::MAX).min(self.sample_at);
    }
}

pub struct Cluster {
    scheduler: Scheduler,
    nodes: BTreeMap<NodeName, Member>,
    capacity: Bytes,
    now: Duration,
    reports: u64,
    figures: Figures,
}

fn workflow(recordings: &[Recording], knowledge: Knowledge, capacity: Bytes) -> Workflow {
    let task = |(number, recording): (usize, &Recording)| {
        let (memory, duration) = match knowledge {
            Knowledge::Exact => {
                (Memory::Fixed(recording.peak()), Some(Duration::from_secs_f64(recording.duration_s)))
            }
            Knowledge::Requests => {
                let start = Some(Bytes(recording.requested_bytes).min(capacity));
                (Memory::Learned { start, max: None }, None)
            }
        };
        let settings = Settings {
            run: Some(Command::Shell("play".into())),
            kind: Some(recording.kind.as_str().into()),
            cpus: Some(Cpus::from_millis(1)),
            memory: Some(memory),
            duration,
            ..Settings::default()
        };
        Task { name: format!("t{number}"), settings, ..Task::default() }
    };
    Workflow {
        name: "curves".into(),
        tasks: recordings.iter().enumerate().map(task).collect(),
        ..Workflow::default()
    }
}

impl Cluster {
    pub fn new(count: usize, capacity: Bytes, late_pauses: f64, rng: &mut Rng) -> Self {
        let node = |number| {
            let member = Member {
                node: Node::new(capacity, late_pauses, rng.fork()),
                sample_at: Duration::ZERO,
                due_at: Duration::ZERO,
            };
            (format!("n{number}").as_str().into(), member)
        };
        let config = Config { epoch: 1, lease: Duration::from_secs(1_000_000_000), oversubscribe: false };
        Self {
            scheduler: Scheduler::new(config),
            nodes: (0..count).map(node).collect(),
            capacity,
            now: Duration::ZERO,
            reports: 0,
            figures: Figures::default(),
        }
    }

    /// Runs the recordings as independent tasks. What earlier runs have taught is kept.
    pub fn run(&mut self, recordings: &[Recording], knowledge: Knowledge) -> Figures {
        let (began, id) = (self.now, RunId(Uuid::from_u128(self.reports.into())));
        self.figures = Figures::default();
        Vec::from_iter(self.nodes.keys().cloned()).iter().for_each(|name| self.report(name));
        let workflow = Arc::new(workflow(recordings, knowledge, self.capacity));
        let sizes = workflow
            .tasks
            .iter()
            .zip(recordings)
            .map(|(task, it)| (task.name.clone(), Bytes(it.input_bytes)));
        let input_sizes = Some(sizes.collect());
        let record = RunRecord::new(id, &workflow, "user", self.time());
        self.scheduler.on_run(RunSource { input_sizes, ..RunSource::new(record, workflow) }.prepare());

        let mut review_at = self.now;
        while self.scheduler.view().has_run(id) {
            self.dispatch(recordings);
            if review_at <= self.now
                && let Some(review) = self.scheduler.take_review(self.time())
            {
                self.scheduler.on_reviewed(self.time(), &review.run());
                review_at = self.now + REVIEW_INTERVAL;
            } else if self.scheduler.view().has_run(id) {
                self.advance_to_next_report();
            }
        }
        Figures { makespan: (self.now - began).as_secs_f64(), ..self.figures }
    }

    fn time(&self) -> Time {
        Time::EPOCH + self.now
    }

    fn advance_to_next_report(&mut self) {
        let mut reporting = Vec::new();
        while reporting.is_empty() {
            self.now =
                self.nodes.values().map(|member| member.due_at).min().unwrap_or(self.now).max(self.now);
            for (name, member) in self.nodes.iter_mut().filter(|(_, member)| member.due_at <= self.now) {
                let samples_all = member.sample_at <= self.now;
                member.node.advance(self.now, samples_all);
                if samples_all {
                    member.sample_at = self.now + SAMPLE_INTERVAL;
                }
                member.note_change();
                if samples_all || member.node.has_results() {
                    reporting.push(name.clone());
                }
            }
        }
        reporting.iter().for_each(|name| self.report(name));
    }

    fn dispatch(&mut self, recordings: &[Recording]) {
        loop {
            self.scheduler.on_time(self.time());
            self.scheduler.dispatch(self.time());
            let changes = self.scheduler.take_changes();
            for record in &changes.records {
                if let Record::Run(run) = record {
                    assert_eq!(run.counts.failed, 0, "a task has failed");
                }
            }
            match changes.batch {
                Some(batch) => self.scheduler.on_stored(batch),
                None if changes.woken.is_empty() => return,
                None => {}
            }
            for name in &changes.woken {
                let orders = self.scheduler.orders(self.time(), name);
                let Some(member) = self.nodes.get_mut(name) else { continue };
                let node = &mut member.node;
                node.advance(self.now, false);
                for launch in &orders.start {
                    node.start(self.now, launch, &recordings[launch.attempt.task.index()]);
                }
                member.note_change();
                if member.node.has_results() {
                    self.report(name);
                }
            }
        }
    }

    fn report(&mut self, name: &NodeName) {
        let Some(Member { node, .. }) = self.nodes.get_mut(name) else { return };
        let ended = node.take_results();
        for ended in &ended {
            let End::Ran(result) = &ended.end else { continue };
            let worked = result.working_time().as_secs_f64();
            self.figures.worked += worked;
            self.figures.paused += result.paused.as_secs_f64();
            self.figures.lost += if result.outcome == Outcome::Succeeded { 0.0 } else { worked };
        }
        self.reports += 1;
        let report = Report {
            node: name.clone(),
            agent: Uuid::nil(),
            launcher: Uuid::nil(),
            revision: REVISION,
            stamp: Stamp { epoch: 1, sequence: self.reports },
            offer: Offer {
                memory: self.capacity,
                outside: Default::default(),
                cpus: Cpus::whole(64),
                resources: BTreeMap::new(),
                enforcement: Enforcement::CgroupV1,
                notice: None,
            },
            allocation: None,
            running: node.usage(self.now),
            ended,
            epoch: Some(1),
            probed: Vec::new(),
            paused: false,
            leaving: false,
            data: Default::default(),
        };
        // Every report of a node is from the same agent, so none is refused.
        _ = self.scheduler.on_report(self.time(), report);
    }
}
