//! What `/proc` says about the machine and its processes. A process may vanish at any point of a read.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use highwater_common::units::Bytes;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, Process, Status};
use procfs::{Current, FromRead, Meminfo, MemoryPressure, ProcResult};

/// A line of `/proc/self/cgroup`. The line for v2 names no controllers.
#[derive(Clone, Debug)]
pub struct Membership {
    pub controllers: Vec<String>,
    pub path: PathBuf,
}

/// A mounted cgroup hierarchy.
#[derive(Clone, Debug)]
pub struct Mount {
    pub unified: bool,
    /// On v1 the options include the hierarchy's controllers.
    pub options: Vec<String>,
    /// The cgroup that appears at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
}

/// Both lists are empty on a kernel without cgroups.
pub fn own_cgroups() -> (Vec<Membership>, Vec<Mount>) {
    let Ok(own) = Process::myself() else { return Default::default() };
    let memberships = own.cgroups().into_iter().flatten().map(|line| Membership {
        controllers: line.controllers.into_iter().filter(|name| !name.is_empty()).collect(),
        path: line.pathname.into(),
    });
    let mounts = own.mountinfo().into_iter().flatten().filter(|mount| mount.fs_type.starts_with("cgroup"));
    let mounts = mounts.map(|mount| Mount {
        unified: mount.fs_type == "cgroup2",
        options: mount.super_options.into_keys().collect(),
        root: mount.root.into(),
        point: mount.mount_point,
    });
    (memberships.collect(), mounts.collect())
}

pub fn installed_memory() -> ProcResult<Bytes> {
    Ok(Bytes(Meminfo::current()?.mem_total))
}

/// Returns the memory that the kernel could hand out without swapping.
pub fn available_memory() -> Option<Bytes> {
    size_field(&fs::read("/proc/meminfo").ok()?, "MemAvailable:")
}

/// The share of the last ten seconds in which some process stalled for memory. Linux has it from 4.20.
pub fn memory_pressure() -> Option<f64> {
    Some(f64::from(MemoryPressure::current().ok()?.some.avg10) / 100.0)
}

/// Returns the total that the machine's processes have faulted in as transparent huge pages since boot.
pub fn faulted_in_huge_pages() -> Option<Bytes> {
    static SIZE: LazyLock<Option<u64>> = LazyLock::new(|| {
        fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size").ok()?.trim().parse().ok()
    });
    let faults = u64::try_from(*procfs::vmstat().ok()?.get("thp_fault_alloc")?).ok()?;
    Some(Bytes(faults.saturating_mul((*SIZE)?)))
}

pub fn page_size() -> Bytes {
    Bytes(procfs::page_size())
}

pub fn boot_id() -> Option<String> {
    procfs::sys::kernel::random::boot_id().ok()
}

/// Reads the umask from `/proc`. The system call can read it only by changing it, which other threads would see.
pub fn own_umask() -> Option<u32> {
    Process::myself().ok()?.status().ok()?.umask
}

/// Returns a bit for each capability in effect in this thread. A thread has fewer while it acts as a task's user.
pub fn own_capabilities() -> u64 {
    Status::from_file("/proc/thread-self/status").map_or(0, |status| status.capeff)
}

/// The file that a process runs, by device and inode.
pub fn program(pid: Pid) -> Option<(u64, u64)> {
    fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| (file.dev(), file.ino()))
}

/// Whether the OOM killer has been told to spare this process, which its children would inherit.
pub fn is_oom_protected() -> bool {
    Process::myself().and_then(|own| own.oom_score_adj()).is_ok_and(|adjustment| adjustment < 0)
}

/// Whether a process runs the same file as this one.
pub fn is_own_program(pid: Pid) -> bool {
    pid == nix::unistd::getppid() || program(pid) == program(Pid::this())
}

/// Returns when a live process started, in ticks since boot. Together with the pid, this identifies the process.
pub fn start_time(pid: Pid) -> Option<u64> {
    let stat = Process::new(pid.as_raw()).ok()?.stat().ok()?;
    (stat.state != 'Z').then_some(stat.starttime)
}

/// Whether a process has a handler for a signal.
pub fn catches(pid: Pid, signal: Signal) -> bool {
    let caught = status_field(pid, "SigCgt:").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    caught.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}

/// The name of a process that has not exited.
pub fn name_if_alive(pid: Pid) -> Option<String> {
    let is_alive = !status_field(pid, "State:")?.starts_with('Z');
    status_field(pid, "Name:").filter(|_| is_alive)
}

/// Returns true if a thread is running or is waiting for a cpu.
pub fn is_runnable(thread: Pid) -> bool {
    status_field(thread, "State:").is_some_and(|state| state.starts_with('R'))
}

/// Returns the letter for the state of a process's first thread, such as `T` for stopped, and the process's parent.
pub fn state_and_parent(pid: Pid) -> Option<(char, Pid)> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = |name| str::from_utf8(field(&status, name)?).ok().map(str::trim);
    Some((text("State:")?.chars().next()?, Pid::from_raw(text("PPid:")?.parse().ok()?)))
}

pub fn is_named(pid: Pid, name: &str) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|own| own.trim_ascii_end() == name.as_bytes())
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Returns true if every thread of a process has been stopped or has exited.
pub fn has_stopped(pid: Pid) -> bool {
    let is_stopped = |(state, _)| matches!(state, 'T' | 't' | 'Z' | 'X');
    threads(pid).all(|thread| state_and_parent(thread).is_none_or(is_stopped))
}

/// Returns true if a process is in a call that returns when one of its children is stopped.
pub fn waits_for_stopped_children(pid: Pid) -> bool {
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap_or_default();
    let words: Vec<&str> = call.split(' ').collect();
    let options = match words[0].parse() {
        Ok(libc::SYS_wait4) => words.get(3),
        Ok(libc::SYS_waitid) => words.get(4),
        _ => None,
    };
    let options = options.and_then(|word| i64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
    options.is_some_and(|options| options & i64::from(libc::WUNTRACED) != 0)
}

/// Unlike `stat`, `status` can be read while the process is stuck in `execve`.
fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    Some(String::from_utf8_lossy(field(&status, name)?).trim().into())
}

/// Returns a process's children. A child can be missed while a sibling exits, so callers that kill must look again.
pub fn children(parent: Pid) -> Vec<Pid> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*LISTED {
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let stats = all.filter_map(|process| process.stat().ok());
        return stats
            .filter(|stat| stat.ppid == parent.as_raw())
            .map(|stat| Pid::from_raw(stat.pid))
            .collect();
    }
    let threads: Vec<_> =
        fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten().collect();
    // The first thread is read last, because it inherits the children of a thread that exits meanwhile.
    let lists =
        threads.iter().rev().filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let lists: Vec<String> = lists.collect();
    lists
        .iter()
        .flat_map(|list| list.split(' '))
        .filter_map(|pid| pid.parse().ok())
        .map(Pid::from_raw)
        .collect()
}

/// A process and all its descendants, parents first.
pub fn family(root: Pid) -> Vec<Pid> {
    let (mut all, mut seen) = (vec![root], HashSet::from([root]));
    let mut next = 0;
    while let Some(parent) = all.get(next).copied() {
        all.extend(children(parent).into_iter().filter(|child| seen.insert(*child)));
        next += 1;
    }
    all
}

/// One process's memory, with pages that it shares counted in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resident {
    /// Anonymous, shared and swapped memory, and files that are locked in memory.
    pub need: Bytes,
    pub shared: Bytes,
    pub locked_files: Bytes,
    pub mapped_files: Bytes,
    /// The highest that its resident set has been.
    pub high_water_mark: Bytes,
}

/// Returns `None` for a process that is exiting.
pub fn resident(pid: Pid) -> Option<Resident> {
    parse_status(&fs::read(format!("/proc/{pid}/status")).ok()?)
}

/// A process's need with shared pages divided among their users. It costs milliseconds for each GiB.
/// Up to `spared` of its shared memory is left out.
pub fn proportional_need(pid: Pid, spared: Bytes) -> Option<Bytes> {
    let rollup = fs::read(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let size = |name| size_field(&rollup, name);
    // Before Linux 5.3 there is only the total, which has mapped files in it.
    let resident = size("Pss_Anon:").zip(size("Pss_Shmem:")).map(|(anon, shmem)| anon + (shmem - spared));
    Some(resident.or_else(|| size("Pss:"))? + size("SwapPss:").unwrap_or_default())
}

/// Returns an upper bound on how much of a process's `shared` memory is files in `folder`.
///
/// A mapping leaves the list before its pages leave the count, so memory that no other mapping explains is included.
pub fn mapped_from(pid: Pid, folder: &Path, shared: Bytes) -> Bytes {
    let (mut inside, mut outside) = (Bytes::ZERO, Bytes::ZERO);
    for map in Process::new(pid.as_raw()).and_then(|process| process.maps()).into_iter().flatten() {
        let length = Bytes(map.address.1 - map.address.0);
        if matches!(&map.pathname, MMapPath::Path(path) if path.starts_with(folder)) {
            inside += length;
        } else if map.perms.contains(MMPermissions::SHARED) {
            outside += length;
        }
    }
    inside.max(shared - outside)
}

/// Returns the bytes that a process, and the children that it has reaped, have written to anything.
pub fn written(pid: Pid) -> Option<Bytes> {
    Some(Bytes(Process::new(pid.as_raw()).ok()?.io().ok()?.wchar))
}

/// Parses the bytes directly, since procfs refuses a `status` in which the process's name is not UTF-8.
fn parse_status(status: &[u8]) -> Option<Resident> {
    let size = |name| size_field(status, name);
    let (own, shared, files) = (size("RssAnon:")?, size("RssShmem:")?, size("RssFile:")?);
    // `VmLck` does not say what is locked, so only the part that must be files is counted.
    let locked_files = (size("VmLck:").unwrap_or_default() - own - shared).min(files);
    Some(Resident {
        need: own + shared + locked_files + size("VmSwap:").unwrap_or_default(),
        shared,
        locked_files,
        mapped_files: files - locked_files,
        high_water_mark: size("VmHWM:")?,
    })
}

fn field<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))
}

fn size_field(text: &[u8], name: &str) -> Option<Bytes> {
    str::from_utf8(field(text, name)?).ok()?.trim().strip_suffix(" kB")?.parse().ok().map(Bytes::kib)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_odd_bytes_and_a_field_in_it_shifts_nothing() {
        let status = b"Name:\tRssAnon: 9 kB) \xff\nVmHWM:\t 70 kB\nRssAnon:\t 50 kB\nRssFile:\t 8 kB\n\
                       RssShmem:\t 2 kB\nVmSwap:\t 1 kB\n";
        let expected = Resident {
            need: Bytes::kib(53),
            shared: Bytes::kib(2),
            locked_files: Bytes::ZERO,
            mapped_files: Bytes::kib(8),
            high_water_mark: Bytes::kib(70),
        };
        assert_eq!(parse_status(status), Some(expected));
    }

    #[test]
    fn a_zombie_is_unmeasured_and_not_zero() {
        assert_eq!(parse_status(b"Name:\ttrue\nState:\tZ (zombie)\n"), None);
    }
}
