//! Chooses the size of an allocation from the tasks that wait. This module does no I/O.

use std::time::Duration;

use highwater_common::api::{AGENT_MEMORY, AllocationSize as Size};
use highwater_common::units::{Bytes, Cpus};
use highwater_scheduler::records::Amount;
use highwater_scheduler::{Supply, Want};

use super::queue::BELOW_MINIMUM;

const GPU: &str = "gpu";
/// Tasks shorter than this are assumed to run one after another on the same cpus, for this long in all.
pub const BRIEF: Duration = Duration::from_secs(60);
/// The factor by which estimated memory is raised, since tasks can grow and estimates can change.
const HEADROOM: f64 = 1.25;
/// A smaller allocation would save nothing, and the next task would outgrow it.
pub const LEAST_MEMORY: Bytes = Bytes::mib(256);
/// This is added to twice the expected time, for the agent to start and to stop.
const SPARE_TIME: Duration = Duration::from_secs(300);

pub fn supply(largest: Size) -> Supply {
    let resources = (largest.gpus > 0).then(|| (GPU.into(), largest.gpus.into())).into_iter().collect();
    let amount = Amount { memory: largest.memory_for_tasks(), cpus: Cpus::whole(largest.cpus), resources };
    Supply { largest: amount, longest: largest.time() }
}

/// Memory, cpus and gpus.
type Load = [f64; 3];

fn capacity(size: Size) -> Load {
    [size.memory_for_tasks().as_f64(), size.cpus.into(), size.gpus.into()]
}

fn whole(want: &Want) -> Load {
    [want.amount.memory.as_f64(), want.amount.cpus.as_f64(), want.amount.count(GPU) as f64]
}

/// Returns what the task takes of a node on average, which is less than its whole size if it is brief.
fn load(want: &Want) -> Load {
    let share = want.duration.map_or(1.0, |it| it.div_duration_f64(BRIEF) * f64::from(want.stands_for));
    whole(want).map(|part| part * share.min(1.0))
}

/// Sums of fractions are not exact, and a rounding error must not cost a whole cpu.
const SLACK: f64 = 1e-6;

fn is_within(load: Load, room: Load) -> bool {
    load.into_iter().zip(room).all(|(part, room)| part <= room + SLACK)
}

/// Subtracts the task's load from `room` and returns true, if the load fits.
fn take(room: &mut Load, want: &Want) -> bool {
    let load = load(want);
    if !is_within(load, *room) {
        return false;
    }
    for (free, part) in room.iter_mut().zip(load) {
        *free -= part;
    }
    true
}

fn time_limit_for(work: Duration, largest: Size) -> u64 {
    let minutes = work.saturating_mul(2).saturating_add(SPARE_TIME).as_secs().div_ceil(60);
    minutes.saturating_mul(60).min(largest.time_limit_s)
}

/// Whether the task could run in an allocation of this size that it had to itself.
pub fn holds(size: Size, want: &Want) -> bool {
    is_within(whole(want), capacity(size)) && want.least_time <= size.time()
}

/// Removes the waiting tasks that a requested allocation of `size` will take. Returns true if there were any.
pub fn cover(size: Size, wants: &mut Vec<&Want>) -> bool {
    let (mut room, before) = (capacity(size), wants.len());
    wants.retain(|want| !(holds(size, want) && take(&mut room, want)));
    wants.len() < before
}

/// Returns a size for the first task that fits in `largest`, and for as many other tasks as fit beside it. Tasks
/// with and without gpus get separate allocations, since gpus take longer to get.
pub fn size_for(wants: &[&Want], largest: Size) -> Option<Size> {
    let has_gpu = |want: &Want| want.amount.count(GPU) > 0;
    let mut fitting = wants.iter().copied().filter(|want| holds(largest, want)).peekable();
    let (with_gpu, mut room) = (has_gpu(fitting.peek()?), capacity(largest));
    let taken: Vec<&Want> =
        fitting.filter(|want| has_gpu(want) == with_gpu && take(&mut room, want)).collect();
    let total = |part: usize, factor: fn(&Want) -> f64| {
        let sum: f64 = taken.iter().map(|want| load(want)[part] * factor(want)).sum();
        taken.iter().map(|want| whole(want)[part] * factor(want)).fold(sum, f64::max)
    };
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is no more than the largest"
    )]
    let count = |part| (total(part, |_| 1.0) - SLACK).ceil() as u32;
    let memory = Bytes::from_f64(total(0, |want| if want.may_grow { HEADROOM } else { 1.0 })) + AGENT_MEMORY;
    let time_limit = |want: &&Want| match want.duration.zip(want.work_left) {
        Some((own, all)) => time_limit_for(own.max(all).max(want.least_time / 2), largest),
        None => largest.time_limit_s,
    };
    Some(Size {
        memory_bytes: Bytes::mib(memory.0.div_ceil(1 << 20)).min(largest.memory_bytes).max(LEAST_MEMORY),
        cpus: count(1).max(1),
        gpus: count(2),
        time_limit_s: taken.iter().map(time_limit).max()?,
    })
}

/// Returns the bound for the next allocation after `failed`, which may have failed for being too large.
pub fn half_of(failed: Size, largest: Size) -> Size {
    Size {
        memory_bytes: Bytes::mib(failed.memory_for_tasks().0 >> 21) + AGENT_MEMORY,
        cpus: failed.cpus.div_ceil(2),
        gpus: failed.gpus / 2,
        time_limit_s: largest.time_limit_s,
    }
}

/// The smallest job that Slurm is believed to accept, where a QOS sets a minimum for each job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Minimum {
    memory: Bytes,
    cpus: u32,
    gpus: u32,
}

impl Minimum {
    /// Doubles the resource that a refused job had too little of. Slurm names that resource, but not the amount
    /// that it requires.
    pub fn learn(&mut self, failed: Size, reason: &str) {
        let Some((_, part)) = reason.split_once(BELOW_MINIMUM) else { return };
        let is_billing = part.starts_with("Billing");
        if is_billing || part.starts_with("Cpu") {
            self.cpus = failed.cpus.saturating_mul(2);
        }
        if is_billing || part.starts_with("Mem") {
            self.memory = failed.memory_bytes.times(2.0);
        }
        if part.starts_with("GRES") {
            self.gpus = failed.gpus.saturating_mul(2).max(1);
        }
    }

    pub fn raise(self, size: Size, largest: Size) -> Size {
        Size {
            memory_bytes: size.memory_bytes.max(self.memory.min(largest.memory_bytes)),
            cpus: size.cpus.max(self.cpus.min(largest.cpus)),
            gpus: size.gpus.max(self.gpus.min(largest.gpus)),
            ..size
        }
    }
}
