//! A store in memory: the latest record under each key, as the coordinator keeps them.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_common::api::{Booking, TaskState};
use highwater_common::history::{Kind, Observation};
use highwater_common::ids::{NodeName, RunId, TaskId};
use highwater_common::units::Time;
use highwater_common::workflow::Workflow;
use highwater_scheduler::records::{
    AttemptRecord, DatasetRecord, NodeRecord, Record, RunRecord, TaskRecord, Variable,
};
use highwater_scheduler::{Config, RunSource, Scheduler};

#[derive(Clone, Default)]
pub struct Disk {
    pub workflows: BTreeMap<RunId, Arc<Workflow>>,
    /// The parents that groups had before they were expanded.
    pub gates: BTreeMap<(RunId, TaskId), Vec<TaskId>>,
    pub job_variables: BTreeMap<RunId, Vec<Variable>>,
    /// Each open run's jobs, in the order of their ends.
    pub job_ends: BTreeMap<RunId, Vec<TaskId>>,
    pub runs: BTreeMap<RunId, RunRecord>,
    pub tasks: BTreeMap<(RunId, TaskId), TaskRecord>,
    pub attempts: BTreeMap<(RunId, TaskId, u32), AttemptRecord>,
    pub nodes: BTreeMap<NodeName, NodeRecord>,
    pub bookings: BTreeMap<String, Booking>,
    pub datasets: BTreeMap<uuid::Uuid, DatasetRecord>,
    pub observations: Vec<(Kind, Observation)>,
}

impl Disk {
    pub fn write(&mut self, record: Record) {
        match record {
            Record::Run(run) => _ = self.runs.insert(run.id, *run),
            Record::Workflow(run, workflow) => _ = self.workflows.insert(run, workflow),
            Record::Task(run, task, record) => {
                self.tasks.extend(record.unpack(task).map(|(task, record)| ((run, task), record)))
            }
            Record::Expansion(run, expansion) => {
                let workflow = Arc::make_mut(self.workflows.get_mut(&run).unwrap());
                let earlier = self
                    .gates
                    .insert((run, expansion.group), workflow.task(expansion.group).parents().into());
                assert!(earlier.is_none(), "a group was expanded twice");
                workflow.grow(*expansion);
            }
            Record::Job(run, id, job) => {
                let tasks = &mut Arc::make_mut(self.workflows.get_mut(&run).unwrap()).tasks;
                assert_eq!(id.index(), tasks.len());
                tasks.push(*job);
            }
            Record::JobVariables(run, first, variables) => {
                let table = self.job_variables.entry(run).or_default();
                assert_eq!(first, table.len());
                table.extend(variables);
            }
            Record::JobEnd(run, position, job) => {
                let ends = self.job_ends.entry(run).or_default();
                assert_eq!(position, ends.len() as u64);
                ends.push(job);
            }
            Record::Attempt(record) => {
                self.attempts.insert((record.id.run, record.id.task, record.id.number), *record);
            }
            Record::NoAttempt(id) => _ = self.attempts.remove(&(id.run, id.task, id.number)),
            Record::Node(node) => _ = self.nodes.insert(node.name.clone(), *node),
            Record::Booking(booking) => _ = self.bookings.insert(booking.id.clone(), *booking),
            Record::NoNode(name) => _ = self.nodes.remove(&name),
            Record::NoBooking(id) => _ = self.bookings.remove(&id),
            Record::Dataset(dataset) => _ = self.datasets.insert(dataset.id, *dataset),
            Record::NoDataset(id) => _ = self.datasets.remove(&id),
            Record::Observation(kind, observation) => self.observations.push((kind, *observation)),
        }
    }

    pub fn task(&self, run: RunId, task: TaskId) -> TaskRecord {
        let untouched = || TaskRecord::untouched(self.workflows[&run].task(task));
        self.tasks.get(&(run, task)).cloned().unwrap_or_else(untouched)
    }

    pub fn attempts_at(&self, run: RunId, task: TaskId) -> impl Iterator<Item = &AttemptRecord> {
        self.attempts.range((run, task, 0)..=(run, task, u32::MAX)).map(|(_, record)| record)
    }

    pub fn source(&self, run: RunId) -> RunSource {
        let mut source = RunSource::new(self.runs[&run].clone(), self.workflows[&run].clone());
        source.job_variables = self.job_variables.get(&run).cloned().unwrap_or_default();
        for ((_, task), record) in self.tasks.iter().filter(|((own, _), _)| *own == run) {
            source.tasks.insert(*task, record.clone());
            if record.state == TaskState::Running {
                source.running.extend(self.attempts_at(run, *task).last().cloned());
            }
        }
        self.observations.iter().for_each(|(kind, seen)| source.history.observe(kind, seen));
        source
    }

    /// A scheduler as a coordinator has it after starting on this store.
    pub fn restore(&self, config: Config, now: Time) -> Scheduler {
        let mut scheduler = Scheduler::new(config);
        self.nodes.values().for_each(|node| scheduler.restore_node(now, node.clone()));
        self.bookings.values().for_each(|booking| scheduler.restore_booking(booking.clone()));
        self.datasets.values().for_each(|dataset| scheduler.restore_dataset(dataset.clone()));
        for run in self.runs.values().filter(|run| !run.state.has_ended()) {
            scheduler.on_run(self.source(run.id).prepare());
        }
        scheduler
    }
}
