//! One run with wrong durations, under `flow` and under a first come first fit that shares no code with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use highwater_common::api::NodeSpec;
use highwater_common::units::Time;
use highwater_common::workflow::{Memory, Workflow};
use highwater_scheduler::dry_run::{DryRun, rehearse};

/// The standard deviation of a real duration, as a share of the stated one.
const NOISE: f64 = 0.3;

pub struct Trial {
    /// The time that `flow` took, over that of first come first fit.
    pub ratio: f64,
    /// The run ended by the time that its first estimate called likely.
    pub estimate_held: bool,
}

/// Every task must have a fixed `memory` and a `duration`.
pub fn trial(workflow: &Arc<Workflow>, nodes: &[NodeSpec], rng: &mut Rng) -> Trial {
    let factors: Vec<f64> = workflow.tasks.iter().map(|_| factor(rng)).collect();
    let (end, estimates) = rehearse(DryRun::new(workflow.clone(), nodes), |task| factors[task.index()]);
    Trial {
        ratio: (end - Time::EPOCH).as_secs_f64() / first_come_first_fit(workflow, nodes, &factors),
        estimate_held: estimates.first().is_some_and(|(_, first)| end <= first.likely_by),
    }
}

/// The geometric mean of the ratios, and the share of the estimates that held.
pub fn summary(trials: &[Trial]) -> (f64, f64) {
    let mean = |figure: fn(&Trial) -> f64| trials.iter().map(figure).sum::<f64>() / trials.len() as f64;
    (mean(|it| it.ratio.ln()).exp(), mean(|it| f64::from(it.estimate_held)))
}

/// Gamma with a mean of 1, as a sum of exponentials. The estimate assumes another shape, the log-normal.
fn factor(rng: &mut Rng) -> f64 {
    let terms = (1..).take_while(|count| f64::from(*count) <= NOISE.powi(-2));
    let draws: Vec<f64> = terms.map(|_| -(1.0 - rng.f64()).ln()).collect();
    draws.iter().sum::<f64>() / draws.len() as f64
}

/// In seconds. Whenever a task ends, each ready one, oldest first, starts on the first node that has room.
fn first_come_first_fit(workflow: &Workflow, nodes: &[NodeSpec], factors: &[f64]) -> f64 {
    let tasks: Vec<_> = workflow.task_ids().map(|id| workflow.task(id)).collect();
    let names: BTreeSet<String> = tasks.iter().flat_map(|task| task.resources().into_keys()).collect();
    let room = |node: &NodeSpec| {
        let counts = names.iter().map(|name| node.resources.get(name).copied().unwrap_or(0));
        [node.memory_bytes.0, node.cpus.millis()].into_iter().chain(counts).collect()
    };
    let need = |task: usize| {
        let Memory::Fixed(memory) = tasks[task].memory() else { panic!("a task has no fixed `memory`") };
        let counts = names.iter().map(|name| tasks[task].resources().get(name).copied().unwrap_or(0));
        [memory.0, tasks[task].cpus().millis()].into_iter().chain(counts).collect()
    };
    let mut free: Vec<Vec<u64>> = nodes.iter().map(room).collect();
    let needs: Vec<Vec<u64>> = (0..tasks.len()).map(need).collect();
    let mut waits: Vec<usize> = tasks.iter().map(|task| task.parents().len()).collect();
    let mut queue: Vec<usize> = (0..tasks.len()).filter(|task| waits[*task] == 0).collect();
    let (mut now, mut running) = (0.0, Vec::<(f64, usize, usize)>::new());
    loop {
        queue.retain(|&task| {
            let fits = |free: &Vec<u64>| needs[task].iter().zip(free).all(|(need, free)| need <= free);
            let Some(node) = free.iter().position(fits) else { return true };
            free[node].iter_mut().zip(&needs[task]).for_each(|(free, need)| *free -= need);
            let stated = tasks[task].duration().expect("a task has no `duration`").as_secs_f64();
            running.push((now + stated * factors[task] / nodes[node].speed.unwrap_or(1.0), task, node));
            false
        });
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some((end, ended, node)) = running.pop() else {
            assert!(queue.is_empty(), "a task fits no node");
            return now;
        };
        now = end;
        free[node].iter_mut().zip(&needs[ended]).for_each(|(free, need)| *free += need);
        for (child, task) in tasks.iter().enumerate() {
            if task.parents().iter().any(|parent| parent.index() == ended) {
                waits[child] -= 1;
                queue.extend((waits[child] == 0).then_some(child));
            }
        }
    }
}
