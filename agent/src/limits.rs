//! Reads and sets the ulimits, priorities and cpus of this process, so that a task can have those of its caller.

use std::ptr;

use highwater_common::link::{ProcessLimits, Ulimit};

/// How many kinds of ulimit Linux has.
const RESOURCES: u32 = 16;
/// This many words hold the 8,192 cpus that Linux can have.
const MASK_WORDS: usize = 128;
const IOPRIO_WHO_PROCESS: libc::c_int = 1;

fn read_ulimit(resource: u32) -> Ulimit {
    let mut pair = [Ulimit::UNLIMITED; 2];
    // SAFETY: the kernel writes a soft and a hard limit, of 64 bits each.
    unsafe { libc::syscall(libc::SYS_prlimit64, 0, resource, ptr::null::<u64>(), pair.as_mut_ptr()) };
    Ulimit { resource, soft: pair[0], hard: pair[1] }
}

/// Returns false if the kernel refused.
fn set_ulimit(Ulimit { resource, soft, hard }: Ulimit) -> bool {
    let pair = [soft, hard];
    // SAFETY: the kernel reads a soft and a hard limit, of 64 bits each.
    unsafe { libc::syscall(libc::SYS_prlimit64, 0, resource, pair.as_ptr(), ptr::null_mut::<u64>()) == 0 }
}

/// Sets a ulimit as near to `wanted` as is allowed. Only a privileged process can raise a hard limit.
fn approach_ulimit(wanted: Ulimit) {
    if !set_ulimit(wanted) {
        let hard = read_ulimit(wanted.resource).hard.min(wanted.hard);
        set_ulimit(Ulimit { soft: wanted.soft.min(hard), hard, ..wanted });
    }
}

/// Returns the limits that a child of the calling thread would inherit.
pub fn own_limits() -> ProcessLimits {
    let ulimits = (0..RESOURCES).map(read_ulimit).filter(|limit| limit.soft != Ulimit::UNLIMITED);
    let mut cpu_mask = vec![0u64; MASK_WORDS];
    // SAFETY: the kernel writes no more than the given size to the mask, and the other calls take only numbers.
    let (nice, io_priority, cpu_policy) = unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, size_of_val(&cpu_mask[..]), cpu_mask.as_mut_ptr());
        (
            libc::getpriority(libc::PRIO_PROCESS, 0),
            libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0),
            libc::syscall(libc::SYS_sched_getscheduler, 0),
        )
    };
    while cpu_mask.pop_if(|word| *word == 0).is_some() {}
    let or_default = |answer: libc::c_long| i32::try_from(answer).unwrap_or_default().max(0);
    ProcessLimits {
        ulimits: ulimits.collect(),
        nice,
        io_priority: or_default(io_priority),
        cpu_policy: or_default(cpu_policy),
        cpu_mask,
    }
}

/// Changes the calling thread from `present` to `wanted`, as far as the kernel allows. It makes a system call only
/// for what differs, and does not allocate, so a child can call it between `clone` and `execve`.
pub(crate) fn apply(wanted: &ProcessLimits, present: &ProcessLimits) {
    for resource in 0..RESOURCES {
        if wanted.ulimit(resource) != present.ulimit(resource) {
            approach_ulimit(wanted.ulimit(resource));
        }
    }
    let (mask, no_real_time_priority) = (&wanted.cpu_mask[..], 0 as libc::c_int);
    // SAFETY: the kernel reads one integer for the policy, and no more than the given size of the mask.
    unsafe {
        if wanted.cpu_policy != present.cpu_policy {
            libc::syscall(libc::SYS_sched_setscheduler, 0, wanted.cpu_policy, &no_real_time_priority);
        }
        if wanted.nice != present.nice {
            libc::setpriority(libc::PRIO_PROCESS, 0, wanted.nice);
        }
        if wanted.io_priority != present.io_priority {
            libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, wanted.io_priority);
        }
        if wanted.cpu_mask != present.cpu_mask {
            libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(mask), mask.as_ptr());
        }
    }
}

/// Lifts the ulimits that would end a local server or fail its writes. They were meant for the tasks of the command
/// that started it, which get them from their caller.
pub fn lift_own_limits() {
    use nix::sys::resource::Resource::{RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC};
    for resource in [RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC] {
        approach_ulimit(Ulimit {
            resource: resource as u32,
            soft: Ulimit::UNLIMITED,
            hard: Ulimit::UNLIMITED,
        });
    }
}
