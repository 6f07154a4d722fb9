//! Spawns the leader of a step, which is in its cgroup before its first instruction.
//!
//! The calling thread sleeps until the child has called `execve`. The child reaches its working directory and its
//! program before that, so a spawn can hang, and is always run as a job.

use std::cell::OnceCell;
use std::ffi::{CString, c_int, c_void};
use std::fs::File;
use std::io::PipeWriter;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::time::Instant;

use highwater_common::link::{Caller, ProcessLimits};
use highwater_common::text::OsText;
use highwater_common::units::Bytes;
use highwater_common::workflow::JobFiles;
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::child::{Child, Failure, SHELL, Stage, Stream};
use super::own_process::LauncherTraits;
use super::verdict::{NotStarted, unusable_workdir};
use crate::attach::Files;
use crate::blocking::descriptors::duplicate_from;
use crate::cgroup::{Cgroup, Version};
use crate::limits;
use crate::task_user::TaskUser;

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
const STACK_BYTES: usize = 64 << 10;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// When the program was started, or why it was not.
pub type Spawned = Result<Instant, NotStarted>;

/// The pid of a leader. The kernel writes it before the child runs, so a child that hangs before `execve` can be
/// killed.
#[derive(Debug, Default)]
pub struct LeaderPid(AtomicI32);

impl LeaderPid {
    pub fn get(&self) -> Option<Pid> {
        let pid = self.0.load(Ordering::Acquire);
        (pid > 0).then(|| Pid::from_raw(pid))
    }
}

/// The cgroup in which a leader is to run.
pub struct Destination {
    /// Only on v2, where a child can be born in its cgroup.
    folder: Option<PathBuf>,
    join_file: PathBuf,
    freezer_join_file: Option<PathBuf>,
}

impl Destination {
    pub fn of(cgroup: &Cgroup) -> Self {
        let folder = (cgroup.version() == Version::V2).then(|| cgroup.path().into());
        Self { folder, join_file: cgroup.join_file(), freezer_join_file: cgroup.freezer_join_file() }
    }
}

pub struct Request {
    pub argv: Vec<OsText>,
    pub environment: Vec<Vec<u8>>,
    pub workdir: PathBuf,
    pub caller: Arc<Caller>,
    /// The child's stdout and stderr, unless `files` has others. Its stdin is the launcher's, `/dev/null`.
    pub output: Arc<PipeWriter>,
    pub files: Arc<Files>,
    /// These take the place of all that the child would otherwise have as its stdin, stdout or stderr.
    pub streams: Vec<Stream>,
    pub cgroup: Option<Destination>,
    pub run_as: Option<TaskUser>,
    pub leader: Arc<LeaderPid>,
}

/// A [`Failure`] in a shared mapping, so that it also reaches the parent from a child that has a copy of other memory.
struct FailurePage(*mut c_void);

thread_local! {
    /// A thread has only one child at a time that has not called `execve`.
    static FAILURE_PAGE: OnceCell<nix::Result<FailurePage>> = const { OnceCell::new() };
}

impl FailurePage {
    fn new() -> nix::Result<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory.
        let page = unsafe { libc::mmap(ptr::null_mut(), size_of::<Failure>(), access, kind, -1, 0) };
        Errno::result(page).map(Self)
    }

    fn failure(&self) -> &Failure {
        // SAFETY: the page is aligned, was zeroed, which is a valid `Failure`, and is mapped while `self` lives.
        unsafe { &*self.0.cast() }
    }
}

impl Drop for FailurePage {
    fn drop(&mut self) {
        // SAFETY: no reference to the page outlives `self`.
        unsafe { libc::munmap(self.0, size_of::<Failure>()) };
    }
}

pub struct Spawner {
    traits: LauncherTraits,
    limits: ProcessLimits,
    bytes_written_in_set_up: AtomicU64,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, NotStarted> {
    CString::new(bytes)
        .map_err(|_| NotStarted::because("its command, folder or environment has a NUL byte in it"))
}

fn c_path(path: &Path) -> Result<CString, NotStarted> {
    c_string(path.as_os_str().as_bytes())
}

pub fn streams_of(job: &JobFiles) -> Result<Vec<Stream>, NotStarted> {
    let writing = libc::O_WRONLY | libc::O_CREAT | if job.append { libc::O_APPEND } else { libc::O_TRUNC };
    let all = [
        (&job.stdin, libc::STDIN_FILENO, libc::O_RDONLY, Stage::OpenStdin),
        (&job.stdout, libc::STDOUT_FILENO, writing, Stage::OpenStdout),
        (&job.stderr, libc::STDERR_FILENO, writing, Stage::OpenStderr),
    ];
    let mut streams = Vec::new();
    for (path, number, flags, stage) in all {
        if let Some(path) = path {
            streams.push(Stream { number, path: c_string(path.as_str())?, flags, stage });
        }
    }
    Ok(streams)
}

/// Returns the paths at which a shell would look for the program.
fn candidates(program: &[u8], environment: &[Vec<u8>]) -> Vec<Vec<u8>> {
    if program.is_empty() || program.contains(&b'/') {
        return vec![program.to_vec()];
    }
    let path = environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH);
    let folders =
        path.split(|byte| *byte == b':').map(|folder| if folder.is_empty() { b"." } else { folder });
    folders.map(|folder| [folder, b"/", program].concat()).collect()
}

/// Copies a descriptor that is not above `highest`, so that installing one file cannot overwrite another.
fn copy_above(file: BorrowedFd, highest: RawFd) -> Result<Option<OwnedFd>, NotStarted> {
    if file.as_raw_fd() > highest {
        return Ok(None);
    }
    duplicate_from(file, highest.saturating_add(1)).map(Some).map_err(NotStarted::node_trouble)
}

/// The ranges, with both ends included, of all descriptors but stdin, stdout, stderr and `kept`.
fn ranges_without(kept: impl Iterator<Item = RawFd>) -> Vec<(u32, u32)> {
    let mut kept: Vec<u32> = kept.map(RawFd::cast_unsigned).collect();
    kept.sort_unstable();
    let (mut ranges, mut first) = (Vec::new(), 3);
    for number in kept {
        if number > first {
            ranges.push((first, number - 1));
        }
        first = first.max(number.saturating_add(1));
    }
    ranges.push((first, u32::MAX));
    ranges
}

impl Spawner {
    pub fn new(traits: LauncherTraits) -> Self {
        Self { traits, limits: limits::own_limits(), bytes_written_in_set_up: AtomicU64::new(0) }
    }

    /// How much a child writes before it becomes the task. The kernel counts that as written by the task.
    pub fn bytes_written_in_set_up(&self) -> u64 {
        self.bytes_written_in_set_up.load(Ordering::Relaxed)
    }

    /// Returns once the program is running, or has failed to. A child that failed has exited, and is yet to be reaped.
    pub fn spawn(&self, request: Request) -> Spawned {
        FAILURE_PAGE.with(|page| {
            let page = page.get_or_init(FailurePage::new).as_ref().map_err(NotStarted::node_trouble)?;
            self.spawn_with(request, page.failure())
        })
    }

    fn spawn_with(&self, request: Request, failure: &Failure) -> Spawned {
        let program = request.argv.first().ok_or_else(|| NotStarted::because("its command is empty"))?;
        let all = |texts: Vec<Vec<u8>>| texts.into_iter().map(c_string).collect::<Result<Vec<_>, _>>();
        let programs = all(candidates(program.as_bytes(), &request.environment))?;
        let arguments = all(request.argv.iter().map(|argument| argument.as_bytes().to_vec()).collect())?;
        let environment = all(request.environment)?;
        let pointers =
            |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let (mut argv, envp): (Vec<_>, Vec<_>) = (pointers(&arguments), pointers(&environment));
        argv.insert(0, SHELL.as_ptr());
        let join_file = request.cgroup.as_ref().map(|cgroup| c_path(&cgroup.join_file)).transpose()?;
        let freezer_join_file = request.cgroup.as_ref().and_then(|cgroup| cgroup.freezer_join_file.as_ref());
        let freezer_join_file = freezer_join_file.map(|file| c_path(file)).transpose()?;

        let numbers = || request.files.iter().map(|(number, _)| *number);
        let highest = numbers().fold(2, RawFd::max);
        let outputs = [1, 2].map(|number| (number, request.output.as_fd()));
        let others = request.files.iter().map(|(number, file)| (*number, file.as_fd()));
        let (mut files, mut copies) = (Vec::new(), Vec::new());
        for (number, file) in outputs.into_iter().chain(others) {
            let copy = copy_above(file, highest)?;
            files.push((copy.as_ref().map_or(file, AsFd::as_fd).as_raw_fd(), number));
            copies.push(copy);
        }

        let mut child = Child {
            programs: &programs,
            argv: argv.as_mut_ptr(),
            envp: envp.as_ptr(),
            workdir: &c_path(&request.workdir)?,
            umask: request.caller.umask,
            // A launcher that can become other users could also raise their limits, which they may not ask for.
            limits: request.caller.limits.as_ref().filter(|_| request.run_as.is_none()),
            launchers_limits: &self.limits,
            files: &files,
            streams: &request.streams,
            unwanted_files: &ranges_without(numbers()),
            join_file: None,
            freezer_join_file: freezer_join_file.as_deref(),
            run_as: request.run_as.as_ref(),
            subreaper: request.cgroup.is_none(),
            traits: self.traits,
            no_signals: SigSet::empty(),
            failure,
        };
        let started_at = Instant::now();
        let folder = request.cgroup.as_ref().and_then(|cgroup| cgroup.folder.as_ref());
        let pid = match folder.and_then(|folder| self.clone_into(folder, &child, &request.leader)) {
            Some(pid) => pid,
            None => {
                child.join_file = join_file.as_deref();
                self.clone_and_wait(&child, &request.leader).map_err(NotStarted::node_trouble)?
            }
        };
        let stage = failure.stage.swap(0, Ordering::Acquire);
        if stage == 0 {
            return Ok(started_at);
        }
        _ = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        let errno = Errno::from_raw(failure.errno.load(Ordering::Relaxed));
        if let Some(stream) = request.streams.iter().find(|stream| stream.stage as i32 == stage) {
            let role = ["stdin", "stdout", "stderr"][stream.number.cast_unsigned() as usize];
            let path = stream.path.to_string_lossy();
            return Err(NotStarted::because(format!("its {role} {path} cannot be opened: {}", errno.desc())));
        }
        Err(explain(stage, errno, &request.argv, &request.workdir))
    }

    /// Returns the flags that both ways to clone have in common, and notes what the child will write.
    fn prepare_clone(&self, child: &Child) -> c_int {
        let writes = u64::from(child.join_file.is_some()) + u64::from(self.traits.oom_protected);
        self.bytes_written_in_set_up.store(writes, Ordering::Relaxed);
        let files = if self.traits.has_close_range { libc::CLONE_FILES } else { 0 };
        files | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID
    }

    /// Works like `vfork`, which copies no page tables. A child that becomes another user does get a copy of the
    /// memory, since that user may be able to reach into it.
    fn clone_and_wait(&self, child: &Child, pid: &LeaderPid) -> nix::Result<Pid> {
        extern "C" fn entry(child: *mut c_void) -> c_int {
            // SAFETY: it is the `Child` below, which the suspended parent keeps alive.
            unsafe { &*child.cast::<Child>() }.become_task()
        }
        // `u128` has the alignment that a stack needs.
        let mut stack = [MaybeUninit::<u128>::uninit(); STACK_BYTES / size_of::<u128>()];
        let top = stack.as_mut_ptr_range().end.cast();
        let memory = if child.run_as.is_none() { libc::CLONE_VM } else { 0 };
        let flags = self.prepare_clone(child) | memory | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child calls execve or exits, so the child has the stack,
        // this thread's errno and the spare slot of `argv` to itself. No signal has a handler.
        let pid =
            unsafe { libc::clone(entry, top, flags, ptr::from_ref(child).cast_mut().cast(), pid.0.as_ptr()) };
        Errno::result(pid).map(Pid::from_raw)
    }

    /// Creates the child inside a v2 cgroup, which avoids the slow global lock of a move. Returns `None` before
    /// Linux 5.7, and where a seccomp filter forbids `clone3`.
    fn clone_into(&self, cgroup: &Path, child: &Child, pid: &LeaderPid) -> Option<Pid> {
        let folder = File::open(cgroup).ok()?;
        // In `struct clone_args` these are `flags`, `parent_tid`, `exit_signal` and `cgroup`.
        let mut arguments = [0u64; 11];
        arguments[0] = CLONE_INTO_CGROUP | u64::from(self.prepare_clone(child).cast_unsigned());
        arguments[3] = pid.0.as_ptr().expose_provenance() as u64;
        arguments[4] = libc::SIGCHLD as u64;
        arguments[10] = u64::try_from(folder.as_raw_fd()).ok()?;
        // SAFETY: without CLONE_VM this is a fork, and the child makes only system calls in its copy.
        match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) } {
            0 => child.become_task(),
            pid => i32::try_from(pid).ok().filter(|pid| *pid > 0).map(Pid::from_raw),
        }
    }
}

fn explain(stage: i32, errno: Errno, argv: &[OsText], workdir: &Path) -> NotStarted {
    let program = &argv[0];
    let name = program.as_os_str().display();
    let refusal =
        |exit_code, cause: String| NotStarted { exit_code: Some(exit_code), ..NotStarted::because(cause) };
    if stage == Stage::Enter as i32 {
        NotStarted::node_trouble(format!("its cgroup cannot be entered: {}", errno.desc()))
    } else if stage == Stage::SetUp as i32 {
        NotStarted::node_trouble(errno.desc())
    } else if stage == Stage::ChangeFolder as i32 {
        unusable_workdir(workdir, &errno.into())
    } else if errno == Errno::E2BIG {
        let size = Bytes(argv.iter().map(|argument| argument.as_bytes().len() as u64 + 1).sum());
        let cause = format!(
            "its {} arguments ({size}) and its environment are more than the kernel takes. \
             Name a folder, or a file that lists the paths",
            argv.len()
        );
        refusal(126, cause)
    } else if errno != Errno::ENOENT {
        refusal(126, format!("`{name}` cannot be executed: {}", errno.desc()))
    } else if program.as_bytes().contains(&b'/') {
        refusal(127, format!("`{name}`, or the interpreter that it names, was not found"))
    } else {
        refusal(127, format!("`{name}` was not found on its PATH"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_looked_up_on_the_tasks_own_path_unless_it_has_a_slash() {
        let environment = [b"MANPATH=/man".to_vec(), b"PATH=/a::b".to_vec()];
        assert_eq!(candidates(b"x", &environment), [&b"/a/x"[..], b"./x", b"b/x"]);
        assert_eq!(candidates(b"bin/x", &environment), [b"bin/x"]);
    }

    #[test]
    fn every_descriptor_is_closed_but_the_standard_ones_and_those_that_are_passed() {
        assert_eq!(ranges_without([0, 1].into_iter()), [(3, u32::MAX)]);
        assert_eq!(ranges_without([63, 3, 1, 5].into_iter()), [(4, 4), (6, 62), (64, u32::MAX)]);
    }
}
