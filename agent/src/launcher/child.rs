//! What a leader does between `clone` and `execve`.
//!
//! The child may share the launcher's memory, whose other threads keep running. Everything that it needs is therefore
//! made beforehand, and it makes only system calls: it must not allocate, lock or panic.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

use highwater_common::link::ProcessLimits;
use nix::errno::Errno;
use nix::sys::signal::SigSet;

use super::own_process::LauncherTraits;
use crate::blocking::descriptors::close_range;
use crate::limits;
use crate::task_user::{TaskUser, become_user, drop_capabilities};

pub const SHELL: &CStr = c"/bin/sh";

/// What the child was doing when it failed.
#[derive(Clone, Copy)]
pub enum Stage {
    Enter = 1,
    SetUp,
    ChangeFolder,
    Execute,
    OpenStdin,
    OpenStdout,
    OpenStderr,
}

/// A file that the child opens as its stdin, stdout or stderr. It does so as the task's user, in the task's folder and
/// under its umask, as a shell would.
pub struct Stream {
    pub number: RawFd,
    pub path: CString,
    pub flags: c_int,
    /// The stage that is reported if the file cannot be opened.
    pub stage: Stage,
}

/// The child reports a failure here. All zeros means that there was none.
#[repr(C)]
pub struct Failure {
    pub stage: AtomicI32,
    pub errno: AtomicI32,
}

/// Everything that the child reads.
pub struct Child<'a> {
    /// The paths to try, in order.
    pub programs: &'a [CString],
    /// One spare slot, then the arguments, then null.
    pub argv: *mut *const c_char,
    pub envp: *const *const c_char,
    pub workdir: &'a CStr,
    pub umask: libc::mode_t,
    /// The caller's limits, if the task is to have them.
    pub limits: Option<&'a ProcessLimits>,
    pub launchers_limits: &'a ProcessLimits,
    /// Pairs of a descriptor and the number that it is to have.
    pub files: &'a [(RawFd, RawFd)],
    pub streams: &'a [Stream],
    /// The ranges of descriptors that the task is not to have.
    pub unwanted_files: &'a [(u32, u32)],
    /// The file through which it joins its cgroup, unless it is born there.
    pub join_file: Option<&'a CStr>,
    pub freezer_join_file: Option<&'a CStr>,
    pub run_as: Option<&'a TaskUser>,
    pub subreaper: bool,
    pub traits: LauncherTraits,
    pub no_signals: SigSet,
    pub failure: &'a Failure,
}

impl Child<'_> {
    pub fn become_task(&self) -> ! {
        let (stage, errno) = match self.set_up() {
            Ok(()) => (Stage::Execute, self.execute()),
            Err(stage) => (stage, Errno::last_raw()),
        };
        self.failure.errno.store(errno, Ordering::Relaxed);
        self.failure.stage.store(stage as i32, Ordering::Release);
        // SAFETY: it runs none of the launcher's exit handlers.
        unsafe { libc::_exit(127) }
    }

    fn set_up(&self) -> Result<(), Stage> {
        let check = |returned: c_int, stage| if returned < 0 { Err(stage) } else { Ok(()) };
        if self.traits.has_close_range {
            // The child shares the launcher's descriptor table until here, and copies only the part that it needs.
            let last_needed = self.files.iter().map(|(file, _)| *file).fold(2, RawFd::max).cast_unsigned();
            // SAFETY: the descriptors are closed only in the child's own copy of the table.
            if !unsafe { close_range(last_needed + 1, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } {
                return Err(Stage::SetUp);
            }
        }
        if !self.join_file.into_iter().chain(self.freezer_join_file).all(write_zero) {
            return Err(Stage::Enter);
        }
        // Once the launcher has acted as another user, its files in /proc belong to root until it is made dumpable
        // again.
        let unprotect =
            || nix::sys::prctl::set_dumpable(true).is_ok() && write_zero(c"/proc/self/oom_score_adj");
        if self.traits.oom_protected && !unprotect() {
            return Err(Stage::SetUp);
        }
        // SAFETY: these are plain system calls, on pointers that live as long as `self`. They change only
        // the child, which has its own descriptor table, folder, limits and signal mask.
        unsafe {
            check(libc::setsid(), Stage::SetUp)?;
            if self.subreaper {
                check(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong), Stage::SetUp)?;
            }
            for (file, number) in self.files {
                check(libc::dup2(*file, *number), Stage::SetUp)?;
            }
            // A child that hangs in `chdir` or `execve` must not keep the pipes of other attempts open.
            for (first, last) in self.unwanted_files {
                close_range(*first, *last, 0);
            }
            libc::umask(self.umask);
            match self.limits {
                Some(wanted) => limits::apply(wanted, self.launchers_limits),
                None => check(libc::setrlimit(libc::RLIMIT_NOFILE, &self.traits.open_files), Stage::SetUp)?,
            }
            if !self.run_as.is_none_or(become_user) || (self.traits.capabilities && !drop_capabilities()) {
                return Err(Stage::SetUp);
            }
            check(libc::chdir(self.workdir.as_ptr()), Stage::ChangeFolder)?;
            for stream in self.streams {
                if !stream.open() {
                    return Err(stream.stage);
                }
            }
            check(
                libc::sigprocmask(libc::SIG_SETMASK, self.no_signals.as_ref(), ptr::null_mut()),
                Stage::SetUp,
            )
        }
    }

    /// Tries each candidate as `execvp` would, and returns the error if none runs.
    fn execute(&self) -> c_int {
        let mut error = libc::ENOENT;
        for program in self.programs {
            // SAFETY: both arrays end in null and point to live C strings, and `argv` has at least the
            // spare slot and one argument.
            unsafe {
                libc::execve(program.as_ptr(), self.argv.add(1), self.envp);
                match Errno::last_raw() {
                    libc::ENOENT | libc::ENOTDIR => {}
                    libc::EACCES => error = libc::EACCES,
                    // The file is a script without a `#!` line, so the shell runs it.
                    libc::ENOEXEC => {
                        self.argv.add(1).write(program.as_ptr());
                        libc::execve(SHELL.as_ptr(), self.argv, self.envp);
                        return libc::ENOEXEC;
                    }
                    other => return other,
                }
            }
        }
        error
    }
}

impl Stream {
    fn open(&self) -> bool {
        let identity = |file: RawFd| {
            let mut found = MaybeUninit::<libc::stat>::uninit();
            // SAFETY: the call fills the struct if it succeeds, and only then is that read.
            unsafe {
                let found = (libc::fstat(file, found.as_mut_ptr()) == 0).then(|| found.assume_init())?;
                Some((found.st_dev, found.st_ino))
            }
        };
        // SAFETY: the path is a C string, and only the child's own table of descriptors changes. The descriptor that is
        // opened closes when the child calls execve or exits.
        unsafe {
            let file = libc::open(self.path.as_ptr(), self.flags | libc::O_CLOEXEC | libc::O_NOCTTY, 0o666);
            if file < 0 {
                return false;
            }
            // In one file, stdout and stderr must share their position, or each would write over the other.
            let joins_stdout = self.number == libc::STDERR_FILENO
                && identity(file).is_some_and(|own| identity(libc::STDOUT_FILENO) == Some(own));
            libc::dup2(if joins_stdout { libc::STDOUT_FILENO } else { file }, self.number) >= 0
        }
    }
}

/// Uses raw calls, because those of the C library would try to change the launcher's other threads too.
/// Writes `0` to a file. In a cgroup's list of processes, 0 means the writer.
fn write_zero(path: &CStr) -> bool {
    // SAFETY: both pointers are to C strings. The descriptor closes when the child calls execve or exits.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        file >= 0 && libc::write(file, c"0".as_ptr().cast(), 1) == 1
    }
}
