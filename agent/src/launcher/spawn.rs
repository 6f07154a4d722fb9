//! Starts leaders. A task is in its cgroup before its first instruction.
//!
//! Between `clone` and `execve` the child may share the launcher's memory, whose other threads run on.
//! So all that it needs is made beforehand, and it makes only system calls: no allocation, lock or panic.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, ptr};

use highwater_common::link::{Caller, ProcessLimits};
use highwater_common::text::OsText;
use highwater_common::units::Bytes;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::own_process::LauncherTraits;
use super::verdict::{NotStarted, unusable_workdir};
use crate::attach::Files;
use crate::cgroup::{Cgroup, Version};
use crate::limits;
use crate::task_user::{TaskUser, set_thread_groups};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
const SHELL: &CStr = c"/bin/sh";
const STACK_BYTES: usize = 64 << 10;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

pub struct Plan<'a> {
    pub argv: &'a [OsText],
    pub environment: Vec<Vec<u8>>,
    pub workdir: &'a Path,
    pub caller: &'a Caller,
    /// Its stdout and stderr, unless `files` has others. Its stdin is the launcher's, `/dev/null`.
    pub output: BorrowedFd<'a>,
    pub files: &'a Files,
    pub cgroup: Option<&'a Cgroup>,
    pub run_as: Option<&'a TaskUser>,
}

/// What the child was doing when it failed.
#[derive(Clone, Copy)]
enum Step {
    Enter = 1,
    SetUp,
    ChangeFolder,
    Execute,
}

/// Where the child leaves word of a failure. All zeros means none.
#[repr(C)]
struct Failure {
    step: AtomicI32,
    errno: AtomicI32,
}

/// All that the child reads.
struct Child<'a> {
    /// The paths to try, in order.
    programs: &'a [CString],
    /// One spare slot, then the arguments, then null.
    argv: *mut *const c_char,
    envp: *const *const c_char,
    workdir: &'a CStr,
    umask: libc::mode_t,
    /// Those of its caller, if it is to have them.
    limits: Option<&'a ProcessLimits>,
    launchers_limits: &'a ProcessLimits,
    /// Pairs of a descriptor and the number that it is to have.
    files: &'a [(RawFd, RawFd)],
    join_file: Option<&'a CStr>,
    run_as: Option<&'a TaskUser>,
    subreaper: bool,
    traits: LauncherTraits,
    no_signals: SigSet,
    failure: &'a Failure,
}

pub struct Spawner {
    traits: LauncherTraits,
    limits: Arc<ProcessLimits>,
    /// Of `u128`, for the alignment that a stack needs.
    stack: Vec<u128>,
    failure: &'static Failure,
    /// What a child writes before it becomes the task, which the kernel counts as the task's own.
    pub bytes_written_in_set_up: u64,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, NotStarted> {
    CString::new(bytes)
        .map_err(|_| NotStarted::because("its command, folder or environment has a NUL byte in it"))
}

fn c_path(path: &Path) -> Result<CString, NotStarted> {
    c_string(path.as_os_str().as_bytes())
}

/// Where a shell would look for the program.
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
fn lift(file: BorrowedFd, highest: RawFd) -> Result<Option<OwnedFd>, NotStarted> {
    if file.as_raw_fd() > highest {
        return Ok(None);
    }
    let lifted = fcntl(file, FcntlArg::F_DUPFD_CLOEXEC(highest.saturating_add(1)))
        .map_err(NotStarted::node_trouble)?;
    // SAFETY: the descriptor is new, and nothing else has it.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(lifted) }))
}

impl Spawner {
    pub fn new(traits: LauncherTraits) -> io::Result<Self> {
        // A shared mapping, so that it works also for a child that has a copy of the rest.
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory.
        let page = unsafe { libc::mmap(ptr::null_mut(), size_of::<Failure>(), access, kind, -1, 0) };
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the page is aligned, zeroed, which is a valid `Failure`, and never unmapped.
        let failure = unsafe { &*page.cast::<Failure>() };
        let stack = vec![0; STACK_BYTES / size_of::<u128>()];
        let limits = Arc::new(limits::own_limits());
        Ok(Self { traits, limits, stack, failure, bytes_written_in_set_up: 0 })
    }

    /// Returns once the program is running, or has failed to.
    pub fn spawn(&mut self, plan: Plan) -> Result<Pid, NotStarted> {
        let program = plan.argv.first().ok_or_else(|| NotStarted::because("its command is empty"))?;
        let all = |texts: Vec<Vec<u8>>| texts.into_iter().map(c_string).collect::<Result<Vec<_>, _>>();
        let programs = all(candidates(program.as_bytes(), &plan.environment))?;
        let arguments = all(plan.argv.iter().map(|argument| argument.as_bytes().to_vec()).collect())?;
        let environment = all(plan.environment)?;
        let pointers =
            |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let (mut argv, envp): (Vec<_>, Vec<_>) = (pointers(&arguments), pointers(&environment));
        argv.insert(0, SHELL.as_ptr());
        let join_file = plan.cgroup.map(|cgroup| c_path(&cgroup.join_file())).transpose()?;

        let highest = plan.files.iter().map(|(number, _)| *number).fold(2, RawFd::max);
        let lifted_output = lift(plan.output, highest)?;
        let output = lifted_output.as_ref().map_or(plan.output, AsFd::as_fd);
        let lifted = plan.files.iter().map(|(_, file)| lift(file.as_fd(), highest));
        let lifted = lifted.collect::<Result<Vec<_>, _>>()?;
        let mut files = vec![(output.as_raw_fd(), 1), (output.as_raw_fd(), 2)];
        let others = plan.files.iter().zip(&lifted);
        files.extend(
            others.map(|((number, file), lifted)| (lifted.as_ref().unwrap_or(file).as_raw_fd(), *number)),
        );

        let mut child = Child {
            programs: &programs,
            argv: argv.as_mut_ptr(),
            envp: envp.as_ptr(),
            workdir: &c_path(plan.workdir)?,
            umask: plan.caller.umask,
            // A launcher that can become other users could also raise their limits, which is not theirs to ask for.
            limits: plan.caller.limits.as_ref().filter(|_| plan.run_as.is_none()),
            launchers_limits: &self.limits.clone(),
            files: &files,
            join_file: None,
            run_as: plan.run_as,
            subreaper: plan.cgroup.is_none(),
            traits: self.traits,
            no_signals: SigSet::empty(),
            failure: self.failure,
        };
        let unified = plan.cgroup.filter(|cgroup| cgroup.version() == Version::V2);
        let pid = match unified.and_then(|cgroup| clone_into(cgroup, &child)) {
            Some(pid) => pid,
            None => {
                child.join_file = join_file.as_deref();
                self.clone_and_wait(&child).map_err(NotStarted::node_trouble)?
            }
        };
        self.bytes_written_in_set_up =
            u64::from(child.join_file.is_some()) + u64::from(self.traits.oom_protected);
        match self.failure.step.swap(0, Ordering::Acquire) {
            0 => Ok(pid),
            step => {
                let _ = nix::sys::wait::waitpid(pid, None);
                let errno = Errno::from_raw(self.failure.errno.load(Ordering::Relaxed));
                Err(explain(step, errno, plan.argv, plan.workdir))
            }
        }
    }

    /// As `vfork`, which copies no page tables. A child that becomes another user gets a copy all the same,
    /// since that user may be able to reach into it.
    fn clone_and_wait(&mut self, child: &Child) -> nix::Result<Pid> {
        extern "C" fn entry(child: *mut c_void) -> c_int {
            // SAFETY: it is the `Child` below, which the suspended parent keeps alive.
            unsafe { &*child.cast::<Child>() }.become_task()
        }
        let top = self.stack.as_mut_ptr_range().end.cast();
        let shared = if child.run_as.is_none() { libc::CLONE_VM } else { 0 };
        let flags = shared | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child calls execve or exits, so the child has the stack,
        // this thread's errno and the spare slot of `argv` to itself. No signal has a handler.
        let pid = unsafe { libc::clone(entry, top, flags, ptr::from_ref(child).cast_mut().cast()) };
        Errno::result(pid).map(Pid::from_raw)
    }
}

/// Has the child born in a v2 cgroup, which spares the slow global lock of a move. `None` before
/// Linux 5.7, and where a seccomp filter forbids `clone3`.
fn clone_into(cgroup: &Cgroup, child: &Child) -> Option<Pid> {
    let folder = File::open(cgroup.path()).ok()?;
    // `struct clone_args`: flags first, the exit signal fifth, the cgroup last.
    let mut arguments = [0u64; 11];
    arguments[0] = CLONE_INTO_CGROUP | libc::CLONE_VFORK as u64;
    arguments[4] = libc::SIGCHLD as u64;
    arguments[10] = u64::try_from(folder.as_raw_fd()).ok()?;
    // SAFETY: without CLONE_VM this is a fork, and the child makes only system calls in its copy.
    match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) } {
        0 => child.become_task(),
        pid => i32::try_from(pid).ok().filter(|pid| *pid > 0).map(Pid::from_raw),
    }
}

impl Child<'_> {
    fn become_task(&self) -> ! {
        let (step, errno) = match self.set_up() {
            Ok(()) => (Step::Execute, self.execute()),
            Err(step) => (step, Errno::last_raw()),
        };
        self.failure.errno.store(errno, Ordering::Relaxed);
        self.failure.step.store(step as i32, Ordering::Release);
        // SAFETY: it runs none of the launcher's exit handlers.
        unsafe { libc::_exit(127) }
    }

    fn set_up(&self) -> Result<(), Step> {
        let check = |returned: c_int, step| if returned < 0 { Err(step) } else { Ok(()) };
        if self.join_file.is_some_and(|join_file| !write_zero(join_file)) {
            return Err(Step::Enter);
        }
        // Acting as another user has handed the launcher's files in /proc to root, unless that is undone.
        let unprotect =
            || nix::sys::prctl::set_dumpable(true).is_ok() && write_zero(c"/proc/self/oom_score_adj");
        if self.traits.oom_protected && !unprotect() {
            return Err(Step::SetUp);
        }
        // SAFETY: these are plain system calls, on pointers that live as long as `self`. They change only
        // the child, which has its own descriptor table, folder, limits and signal mask.
        unsafe {
            check(libc::setsid(), Step::SetUp)?;
            if self.subreaper {
                check(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong), Step::SetUp)?;
            }
            for (file, number) in self.files {
                check(libc::dup2(*file, *number), Step::SetUp)?;
            }
            libc::umask(self.umask);
            match self.limits {
                Some(wanted) => limits::apply(wanted, self.launchers_limits),
                None => check(libc::setrlimit(libc::RLIMIT_NOFILE, &self.traits.open_files), Step::SetUp)?,
            }
            if !self.run_as.is_none_or(become_user) || (self.traits.capabilities && !drop_capabilities()) {
                return Err(Step::SetUp);
            }
            check(libc::chdir(self.workdir.as_ptr()), Step::ChangeFolder)?;
            check(
                libc::sigprocmask(libc::SIG_SETMASK, self.no_signals.as_ref(), ptr::null_mut()),
                Step::SetUp,
            )
        }
    }

    /// Tries each candidate as `execvp` would, and gives the error if none runs.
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
                    // A script without a `#!` line.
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

/// By raw calls: those of the C library would try to change the launcher's other threads too.
fn become_user(run_as: &TaskUser) -> bool {
    let (uid, gid) = (libc::c_ulong::from(run_as.uid.as_raw()), libc::c_ulong::from(run_as.gid.as_raw()));
    // SAFETY: the calls take only numbers.
    set_thread_groups(&run_as.groups)
        && unsafe {
            libc::syscall(libc::SYS_setresgid, gid, gid, gid) == 0
                && libc::syscall(libc::SYS_setresuid, uid, uid, uid) == 0
        }
}

/// Changing from one ordinary user to another drops none. Emptying these sets empties the ambient one too.
fn drop_capabilities() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, empty_sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: these have the layouts of the header, for this thread, and of the two halves of three sets.
    unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), empty_sets.as_ptr()) == 0 }
}

/// To a cgroup's list, 0 means the writer.
fn write_zero(path: &CStr) -> bool {
    // SAFETY: both pointers are to C strings. The descriptor closes when the child calls execve or exits.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        file >= 0 && libc::write(file, c"0".as_ptr().cast(), 1) == 1
    }
}

fn explain(step: i32, errno: Errno, argv: &[OsText], workdir: &Path) -> NotStarted {
    let program = &argv[0];
    let name = program.as_os_str().display();
    let refusal =
        |exit_code, cause: String| NotStarted { exit_code: Some(exit_code), ..NotStarted::because(cause) };
    if step == Step::Enter as i32 {
        NotStarted::node_trouble(format!("its cgroup cannot be entered: {}", errno.desc()))
    } else if step == Step::SetUp as i32 {
        NotStarted::node_trouble(errno.desc())
    } else if step == Step::ChangeFolder as i32 {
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
}
