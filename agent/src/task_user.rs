//! The user that a task runs as, where that is not the agent's own.
//!
//! Whatever the node does to a path that a task names, it does with that user's rights and not its own.

use std::ffi::CString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Gid, Uid, User, getegid, geteuid, getgrouplist, getgroups, setfsgid, setfsuid};

use crate::proc;

/// CAP_CHOWN, CAP_KILL, CAP_SETGID and CAP_SETUID.
const NEEDED_CAPABILITIES: u64 = 1 | 1 << 5 | 1 << 6 | 1 << 7;

#[derive(Debug, thiserror::Error)]
pub enum TaskUserError {
    #[error("this node has no user `{0}`")]
    Unknown(String),
    #[error("the user `{0}` cannot be looked up: {1}")]
    Lookup(String, Errno),
    #[error("`{0}` is root, which is never chosen for a task by name")]
    Root(String),
    #[error(
        "the agent may not become the user `{0}`. Start it as root, or with CAP_SETUID, CAP_SETGID, CAP_KILL and CAP_CHOWN"
    )]
    Unprivileged(String),
}

#[derive(Clone, Debug)]
pub struct TaskUser {
    pub name: String,
    pub home: PathBuf,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<libc::gid_t>,
}

pub fn can_switch_users() -> bool {
    proc::own_capabilities() & NEEDED_CAPABILITIES == NEEDED_CAPABILITIES
}

impl TaskUser {
    /// Returns `None` for the agent's own user. The lookup may wait for a directory service.
    pub fn find(name: &str) -> Result<Option<Self>, TaskUserError> {
        let failed = |errno| TaskUserError::Lookup(name.into(), errno);
        let user =
            User::from_name(name).map_err(failed)?.ok_or_else(|| TaskUserError::Unknown(name.into()))?;
        if user.uid.is_root() {
            return Err(TaskUserError::Root(name.into()));
        } else if user.uid == geteuid() {
            return Ok(None);
        } else if !can_switch_users() {
            return Err(TaskUserError::Unprivileged(name.into()));
        }
        let groups = getgrouplist(&CString::new(name).unwrap_or_default(), user.gid).map_err(failed)?;
        let groups = groups.into_iter().map(Gid::as_raw).collect();
        Ok(Some(Self { name: user.name, home: user.dir, uid: user.uid, gid: user.gid, groups }))
    }

    /// Returns the owner of a folder, or `None` if that is the agent's own user. The ids come from the folder, so that
    /// its files stay within reach after their user's account is deleted.
    pub fn owner_of(folder: &Metadata) -> Option<Self> {
        (folder.uid() != geteuid().as_raw() && can_switch_users()).then(|| Self {
            name: folder.uid().to_string(),
            home: PathBuf::new(),
            uid: folder.uid().into(),
            gid: folder.gid().into(),
            groups: Vec::new(),
        })
    }
}

/// Sets the groups of this thread alone. The C library's `setgroups` would change every thread.
pub fn set_thread_groups(groups: &[libc::gid_t]) -> bool {
    // SAFETY: the call only reads so many ids from the slice.
    unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) == 0 }
}

/// It makes only system calls, so a child may use it before `execve`.
pub fn become_user(run_as: &TaskUser) -> bool {
    let (uid, gid) = (libc::c_ulong::from(run_as.uid.as_raw()), libc::c_ulong::from(run_as.gid.as_raw()));
    // SAFETY: the calls take only numbers.
    set_thread_groups(&run_as.groups)
        && unsafe {
            libc::syscall(libc::SYS_setresgid, gid, gid, gid) == 0
                && libc::syscall(libc::SYS_setresuid, uid, uid, uid) == 0
        }
}

/// Changing from one ordinary user to another drops no capabilities. Emptying these three sets also empties the
/// ambient set.
pub fn drop_capabilities() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, empty_sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: these have the layouts of the header, for this thread, and of the two halves of three sets.
    unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), empty_sets.as_ptr()) == 0 }
}

fn set_file_identity(uid: Uid, gid: Gid, groups: &[libc::gid_t]) -> bool {
    let has_groups = set_thread_groups(groups);
    _ = (setfsgid(gid), setfsuid(uid));
    // `setfsgid` and `setfsuid` report no failure, but return the previous value, so a second call checks the first.
    has_groups && setfsgid(gid) == gid && setfsuid(uid) == uid
}

/// Does `work` with the user's rights to files, or with the node's own rights if `run_as` is `None`.
pub fn acting_as<T>(run_as: Option<&TaskUser>, work: impl FnOnce() -> T) -> io::Result<T> {
    let Some(run_as) = run_as else { return Ok(work()) };
    // A change of identity hands /proc/self/auxv to root for good. Before Linux 6.4 rustix reads that file
    // when it is first asked for the page size or the clock's rate, and panics if it cannot.
    proc::page_size();
    let own_groups: Vec<_> = getgroups()?.into_iter().map(Gid::as_raw).collect();
    let result = set_file_identity(run_as.uid, run_as.gid, &run_as.groups).then(work);
    set_file_identity(geteuid(), getegid(), &own_groups);
    result.ok_or_else(|| io::Error::other(format!("the node cannot act as `{}`", run_as.name)))
}
