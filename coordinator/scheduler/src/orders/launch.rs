//! The order to start one attempt.

use highwater_common::link::{EnvironmentOrder, Feed, Filing, Filling, Launch, Step, Workdir};
use highwater_common::units::{Bytes, duration};
use highwater_predictor::Predictor;

use super::jobs::complete_for_job;
use super::objects::object_order;
use crate::amount::Amount;
use crate::cluster::Node;
use crate::command::{Advisor, argv};
use crate::provenance::{provenance, result_of_attempt};
use crate::queue::RunQueue;
use crate::records::AttemptRecord;
use crate::run::Run;

pub fn launch(
    attempt: &AttemptRecord,
    filing: Option<Box<Filing>>,
    run: &Run,
    queue: &RunQueue,
    node: &Node,
    predictor: &Predictor,
) -> Launch {
    let (id, record) = (attempt.id.task, run.record());
    let task = run.workflow.task(id);
    let mut room = node.capacity().without_resources();
    room.clamp_to(&Amount::from(record.bounds));
    let advisor = Advisor {
        attempt,
        setbacks: run.task(id).record.setbacks(),
        room,
        spare: &|| spare_memory(attempt, run, queue, node),
        work: &|| run.work_digest(id),
    };
    let mut pipe = Vec::new();
    for ((step, &(cap, threads)), shown) in task.steps().zip(&attempt.steps).zip(&attempt.shown.steps) {
        let ((argv, passes_inputs), reservation) = (argv(step, attempt), shown.reserved_bytes);
        let sizing = advisor.advise(step, predictor.habits(&step.kind(&record.owner)), reservation, cap);
        pipe.push(Step {
            argv,
            passes_inputs,
            env: step.step_env().collect(),
            reservation,
            cap,
            sizing,
            threads,
            sets_thread_variables: step.sets_thread_variables(),
        });
    }
    let (argv, passes_inputs) = argv(task, attempt);
    let environment = task.environment().map(|wanted| EnvironmentOrder {
        wanted: wanted.clone(),
        project: match (&record.workdir, run.workdir(id)) {
            (Some(directory), _) => Workdir::At(directory.clone()),
            (None, Workdir::Fresh(_)) => Workdir::Fresh(Default::default()),
            (None, own) => own,
        },
        variables: task.env().into_iter().collect(),
        queued_at: record.queued_at,
    });
    let may_be_resumed =
        record.workdir.is_some() && !run.is_attached() && !task.is_sandboxed() && !run.is_for_jobs();
    let provenance = record.workdir.as_deref().filter(|_| may_be_resumed).map(|project| {
        let result = result_of_attempt(run.id(), task.name(), attempt.id.number);
        Box::new(provenance(&run.workflow, task, project, result, run.upstream(id)))
    });
    let mut wrap = task.wrap();
    if let Some(Feed::Segment { path, size, .. }) = &mut wrap.stdin {
        *size = run.size_of_remade_file(task, path).unwrap_or(*size);
    }
    let mut launch = Launch {
        attempt: attempt.id,
        task_name: task.name().into(),
        argv,
        passes_inputs,
        wrap,
        pipe,
        scratch: task.scratch().map(|_| run.scratch_size),
        checkpoint: task.checkpoint().cloned(),
        environment: environment.map(Box::new),
        log: task.log(),
        job: None,
        workdir: run.workdir(id),
        user: record.user.clone(),
        caller: run.caller.clone(),
        env: run.task_env(id),
        secrets: task.secrets(),
        inputs: task.inputs().to_vec(),
        inputs_required: !task.is_handler(),
        outputs: if task.is_sandboxed() { Vec::new() } else { task.outputs().to_vec() },
        named_values: task.named_values(),
        jvm: task.jvm(),
        filing,
        command_texts: if may_be_resumed { task.command_texts() } else { Vec::new() },
        provenance,
        publishing: run.publishing(id),
        datasets: None,
        objects: object_order(run, id),
        reservation: attempt.shown.reserved_bytes,
        cap: attempt.cap,
        sizing: advisor.advise(task, predictor.habits(run.kind(id)), attempt.claim.memory, attempt.cap),
        filling: filling(attempt, run),
        group: attempt.group,
        threads: attempt.threads,
        sets_thread_variables: task.sets_thread_variables(),
        resources: task.resources(),
        timeout: task.timeout(),
        grace: task.grace(),
    };
    if let Some(job) = task.job() {
        complete_for_job(&mut launch, run, job);
    }
    launch
}

fn filling(attempt: &AttemptRecord, run: &Run) -> Filling {
    // A task with checkpoints goes on from where its earlier attempts ended.
    let done =
        duration::from_seconds(run.task(attempt.id.task).record.setbacks().seconds_done.unwrap_or(0.0));
    Filling {
        expected: attempt.expected.map(|whole| whole.saturating_sub(done)),
        is_protected: run.is_protected(attempt.id.task),
        forecast: attempt.forecast.map(|forecast| forecast.steps()).unwrap_or_default(),
    }
}

/// Returns the free memory that an attempt can count on borrowing. The run's attempts of one kind would all count on
/// the same memory, so they divide it.
fn spare_memory(attempt: &AttemptRecord, run: &Run, queue: &RunQueue, node: &Node) -> Bytes {
    if node.timeline.hold().is_some() {
        return Bytes::ZERO;
    }
    let kind = run.task(attempt.id.task).kind;
    let alike =
        node.attempts.keys().filter(|other| other.run == run.id() && run.task(other.task).kind == kind);
    let free = node.timeline.free().memory.min(queue.bounds().free().memory);
    Bytes(free.0 / alike.count().max(1) as u64)
}
