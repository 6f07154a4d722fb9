//! Detaches the launcher from whatever started it, so that tasks inherit nothing by accident.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{dup2_stdin, setsid};

use crate::blocking::descriptors;
use crate::proc;

/// The launcher's own umask, whatever the agent's. It keeps other users out of the cgroups.
pub const UMASK: u32 = 0o022;

pub struct OwnProcess {
    pub agent: UnixStream,
    pub signals: SignalFd,
    pub traits: LauncherTraits,
}

/// What a child must know of the launcher's process, mostly in order to undo it.
#[derive(Clone, Copy)]
pub struct LauncherTraits {
    /// The limit on open files before the launcher raised its own.
    pub open_files: libc::rlimit,
    pub oom_protected: bool,
    /// The launcher has capabilities although it is not root, and its children would keep them.
    pub capabilities: bool,
    /// The kernel has `close_range`, so a child need not copy all the descriptors.
    pub has_close_range: bool,
}

impl OwnProcess {
    pub fn set_up() -> io::Result<Self> {
        // `setsid` fails only for the leader of a process group, such as one that already has a session.
        let _ = setsid();
        std::env::set_current_dir("/")?;
        umask(Mode::from_bits_truncate(UMASK));
        prctl::set_child_subreaper(true)?;
        close_inherited_files()?;
        let agent = io::stdin().as_fd().try_clone_to_owned()?.into();
        dup2_stdin(File::open("/dev/null")?)?;

        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        let open_files = libc::rlimit { rlim_cur: soft, rlim_max: hard };
        let capabilities = !nix::unistd::geteuid().is_root() && proc::own_capabilities() != 0;
        let traits = LauncherTraits {
            open_files,
            oom_protected: proc::is_oom_protected(),
            capabilities,
            has_close_range: descriptors::reserve_high_numbers(hard),
        };
        Ok(Self { agent, signals: take_signals()?, traits })
    }
}

fn close_inherited_files() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for file in open.into_iter().filter(|file| *file > 2) {
        // SAFETY: this runs first thing in `main`, so no object owns any of them. The listing's own
        // descriptor is closed already, which gives a harmless EBADF.
        unsafe { libc::close(file) };
    }
    Ok(())
}

/// Signals are blocked and never ignored or handled. A child then needs only to clear its mask, and no
/// handler can run in one that shares this process's memory.
fn take_signals() -> io::Result<SignalFd> {
    use Signal::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ};
    SigSet::from_iter([SIGCHLD, SIGTERM, SIGINT, SIGCONT, SIGHUP, SIGPIPE, SIGXFSZ]).thread_block()?;
    // Use the raw call, since glibc refuses to touch two signals of its own, which its `posix_spawn` leaves ignored.
    let (default_action, set_bytes) = ([0u64; 4], size_of::<u64>());
    for signal in 1..=libc::c_long::from(libc::SIGRTMAX()) {
        // SAFETY: all zeros is the kernel's `sigaction` for the default action, which runs no code of ours.
        // Signals that cannot be changed give an error.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, ptr::null::<u8>(), set_bytes)
        };
    }
    let read = SigSet::from_iter([SIGCHLD, SIGTERM, SIGINT]);
    Ok(SignalFd::with_flags(&read, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}
