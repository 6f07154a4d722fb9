//! Lets the guard's thread run as soon as it wakes, even while tasks keep every cpu busy.

/// The shortest time slice that the kernel grants, in nanoseconds.
const SHORT_SLICE: u64 = 100_000;

/// The first version of the kernel's `struct sched_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// Takes the best that is allowed: a real-time priority, the highest ordinary one, or just a short time slice, which
/// from Linux 6.12 lets a thread go first when it wakes. The calling thread starts no tasks, so none inherits this.
pub fn raise_own() {
    let ordinary = |nice| Attributes { nice, runtime: SHORT_SLICE, ..Attributes::default() };
    let real_time =
        Attributes { policy: libc::SCHED_FIFO.cast_unsigned(), priority: 1, ..Attributes::default() };
    // SAFETY: the call takes only numbers, and cannot fail for the calling thread.
    let own_nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    for mut attributes in [real_time, ordinary(-20), ordinary(own_nice)] {
        attributes.size = u32::try_from(size_of::<Attributes>()).unwrap_or_default();
        // SAFETY: the struct has the kernel's layout, and outlives the call, which changes only this thread.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } == 0 {
            break;
        }
    }
    _ = nix::sys::prctl::set_timerslack(1);
}
