//! An agent's own subtree: the node, a cgroup for each group or scratch, and one for each step.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use highwater_common::ids::RunId;
use highwater_common::link::LEARNED_FLOOR;
use highwater_common::units::Bytes;
use nix::sys::signal::Signal;
use uuid::Uuid;

use super::counters::Gauge;
use super::delegation;
use super::directory::{Cgroup, CgroupError, Version};
use super::location::Location;
use super::v1_freezer::V1Freezer;
use crate::ledger::{GroupId, StepId};
use crate::proc;

/// How long an empty group's cgroup waits for the run's next attempt.
const LINGER: Duration = Duration::from_secs(1);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

/// The cgroup between the node's and a step's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parent {
    Group(GroupId),
    /// Holds the users of a run's scratch, and the charges for what they have left there.
    Scratch(RunId),
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(group) => group.fmt(f),
            Self::Scratch(run) => write!(f, "scratch-{run}"),
        }
    }
}

#[derive(Debug)]
struct Group {
    cgroup: Cgroup,
    cap: Option<Bytes>,
    /// The shmem that ended attempts left charged to this cgroup. Its limit is raised by that much.
    orphaned_shmem: Bytes,
    attempts: usize,
    /// Empty cgroups for its next attempts. Making and removing one costs as much as running `true`.
    spares: Vec<Cgroup>,
    last_used: Instant,
}

#[derive(Debug)]
pub struct Tree {
    node: Cgroup,
    gauge: Gauge,
    /// True on v1 with swap accounting, where each cgroup also has a limit on memory and swap together.
    with_swap: bool,
    groups: HashMap<Parent, Group>,
    /// Cgroups that have no process left, but could not yet be removed.
    stuck: Vec<Cgroup>,
}

impl Tree {
    /// Ends whatever an earlier launcher of this agent left, and makes the node's cgroup anew. `freezer` is this
    /// process's place in the freezer's hierarchy of v1.
    pub fn create(
        own: &Location,
        freezer: Option<&Location>,
        agent: Uuid,
        capacity: Bytes,
    ) -> Result<Self, CgroupError> {
        let mut node = delegation::claim(own, proc::is_own_program)?.child(&node_name(agent));
        node.freezer = freezer
            .filter(|freezer| {
                (own.version, freezer.version) == (Version::V1, Version::V1) && freezer.top != own.top
            })
            .map(|freezer| V1Freezer::at(freezer.path.join(node_name(agent))));
        sweep(&node);
        node.create()?;
        node.freezer = node.freezer.take().and_then(V1Freezer::create).inspect(V1Freezer::keep_ready);
        let with_swap = node.path.join("memory.memsw.limit_in_bytes").exists();
        // Each of these is missing on some kernels, and is inherited by the cgroups beneath.
        let settings: &[_] = match node.version {
            Version::V1 if with_swap => &[("memory.use_hierarchy", "1"), ("memory.oom_control", "0")],
            Version::V1 => {
                &[("memory.use_hierarchy", "1"), ("memory.oom_control", "0"), ("memory.swappiness", "0")]
            }
            Version::V2 => &[("memory.swap.max", "0")],
        };
        for (file, value) in settings {
            let _ = node.write(file, value);
        }
        let (path, half_made) = (node.path.clone(), node.view());
        let finish = || {
            // Without the count, a killed child of a shell that exits 0 would pass for a success.
            node.oom_kills().ok_or(CgroupError::NoKillCount)?;
            node.enable_children()?;
            let gauge = node.gauge().map_err(|cause| CgroupError::Write { path: path.clone(), cause })?;
            let mut tree = Self { node, gauge, with_swap, groups: HashMap::new(), stuck: Vec::new() };
            tree.limit_node(capacity).map(|()| tree)
        };
        let tree = finish();
        if tree.is_err() {
            half_made.remove_if_empty();
        }
        tree
    }

    /// Ends whatever an earlier launcher of this agent left in a subtree at another place, such as an earlier scope of
    /// systemd's. Its paused attempts would otherwise stay for ever.
    /// `places` is what [`Self::places`] gave that launcher.
    pub fn sweep_earlier(places: &[u8], agent: Uuid) {
        let paths = places.split(|byte| *byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let mut own_paths = paths.take_while(|path| path.ends_with(node_name(agent)));
        if let Some(path) = own_paths.next() {
            // Killing the processes and removing the folders is the same in both versions.
            let mut node = Cgroup::at(path, Version::V1);
            node.freezer = own_paths.next().map(V1Freezer::at);
            sweep(&node);
        }
    }

    /// Returns the path of the node's cgroup, and then that of its freezer if it has one, with a NUL between them.
    pub fn places(&self) -> Vec<u8> {
        let paths = [self.path()].into_iter().chain(self.node.freezer.as_ref().map(V1Freezer::path));
        Vec::from_iter(paths.map(|path| path.as_os_str().as_bytes())).join(&0)
    }

    pub fn path(&self) -> &Path {
        &self.node.path
    }

    pub fn version(&self) -> Version {
        self.node.version
    }

    /// Returns everything that is charged to the node's cgroup.
    pub fn charge(&self) -> Option<Bytes> {
        self.gauge.read()
    }

    pub fn limit_node(&mut self, limit: Bytes) -> Result<(), CgroupError> {
        self.node.set_limit(Some(limit), self.with_swap)
    }

    pub fn limit_attempt(&self, cgroup: &mut Cgroup, cap: Bytes) -> Result<(), CgroupError> {
        cgroup.set_limit(Some(cap), self.with_swap)
    }

    /// Does nothing for a parent that does not exist yet, since [`Self::add`] sets its limit.
    pub fn limit_parent(&mut self, id: Parent, cap: Bytes) -> Result<(), CgroupError> {
        let Some(group) = self.groups.get_mut(&id) else { return Ok(()) };
        group.cap = Some(cap);
        group.apply_limit(self.with_swap)
    }

    /// Makes a step's cgroup, and its parent if need be. Pair it with [`Self::release`].
    pub fn add(
        &mut self,
        step: StepId,
        cap: Bytes,
        id: Parent,
        group_cap: Option<Bytes>,
    ) -> Result<Cgroup, CgroupError> {
        let group = match self.groups.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let cgroup = self.node.child(&id.to_string());
                cgroup.create()?;
                cgroup.enable_children()?;
                new.insert(Group {
                    cgroup,
                    cap: None,
                    orphaned_shmem: Bytes::ZERO,
                    attempts: 0,
                    spares: Vec::new(),
                    last_used: Instant::now(),
                })
            }
        };
        group.cap = group_cap;
        group.apply_limit(self.with_swap)?;
        if let Some(mut spare) = group.spares.pop_if(|_| cap >= LEARNED_FLOOR) {
            if spare.set_limit(Some(cap), self.with_swap).is_ok() {
                spare.set_high(None);
                spare.reset_high_water_mark();
                group.attempts += 1;
                return Ok(spare);
            }
            self.stuck.push(spare);
        }
        let mut cgroup = group.cgroup.child(&step.to_string());
        cgroup.create()?;
        cgroup.freezer = self.node.freezer.as_ref().and_then(|node| node.child(&step.to_string()).create());
        let prepared = cgroup.set_limit(Some(cap), self.with_swap).and_then(|()| match cgroup.version {
            Version::V1 => Ok(()),
            Version::V2 => cgroup.write("memory.oom.group", "1"),
        });
        if let Err(error) = prepared {
            self.stuck.push(cgroup);
            return Err(error);
        }
        group.attempts += 1;
        Ok(cgroup)
    }

    /// Call it when a step has no process left. `remains` is the step's cgroup, if that has not been removed.
    pub fn release(&mut self, id: Parent, mut remains: Option<Cgroup>) {
        let spare = remains.take_if(|cgroup| std::mem::take(&mut cgroup.is_reusable));
        self.stuck.extend(remains.filter(|cgroup| !cgroup.remove_all()));
        if let Some(group) = self.groups.get_mut(&id) {
            group.spares.extend(spare);
            group.attempts -= 1;
            group.last_used = Instant::now();
        }
    }

    /// The cgroup of a scratch stays, with or without users, until this is called.
    pub fn remove_scratch(&mut self, run: RunId) {
        let group = self.groups.remove(&Parent::Scratch(run));
        self.stuck.extend(group.map(|group| group.cgroup).filter(|cgroup| !cgroup.remove_all()));
    }

    /// Removes spare cgroups, those that could not be removed earlier, and groups that have been empty for a while.
    pub fn tidy(&mut self, now: Instant) {
        self.stuck.extend(self.groups.values_mut().flat_map(|group| group.spares.drain(..)));
        self.stuck.retain(|cgroup| !cgroup.remove_all());
        self.groups.retain(|id, group| {
            let is_needed = group.attempts > 0 || matches!(id, Parent::Scratch(_));
            is_needed || now < group.last_used + LINGER || !group.cgroup.remove_all()
        });
    }

    /// The shmem on the node, that of ended attempts included.
    pub fn shmem(&self) -> Bytes {
        self.node.stat().map_or(Bytes::ZERO, |stat| stat.shmem)
    }

    /// Returns the shmem in one child of the node's cgroup.
    pub fn shmem_in(&self, id: Parent) -> Bytes {
        self.groups.get(&id).and_then(|group| group.cgroup.stat()).map_or(Bytes::ZERO, |stat| stat.shmem)
    }

    /// Raises each group's limit by the shmem that no running attempt or scratch accounts for. `most` is the node's
    /// total of such shmem.
    pub fn allow_for_orphaned_shmem(&mut self, most: Bytes, accounted: impl Fn(Parent) -> Bytes) {
        for (id, group) in self.groups.iter_mut().filter(|(_, group)| group.cap.is_some()) {
            let shmem = (most > Bytes::ZERO).then(|| group.cgroup.stat()).flatten();
            group.orphaned_shmem = shmem.map_or(Bytes::ZERO, |stat| (stat.shmem - accounted(*id)).min(most));
            // A limit that stays too high for a while does no harm, since each attempt has its own.
            let _ = group.apply_limit(self.with_swap);
        }
    }

    /// Ends every process in the subtree, and removes it.
    pub fn remove(self) {
        sweep(&self.node);
    }
}

impl Group {
    fn apply_limit(&mut self, with_swap: bool) -> Result<(), CgroupError> {
        self.cgroup.set_limit(self.cap.map(|cap| cap + self.orphaned_shmem), with_swap)
    }
}

fn node_name(agent: Uuid) -> String {
    format!("highwater-{agent}")
}

/// Kills every process in the subtree and removes it. It gives up on processes that cannot die, such as those that
/// wait for a dead file server. Their memory stays charged to the node, and a later sweep finds them again.
fn sweep(node: &Cgroup) {
    let deadline = Instant::now() + SWEEP_TIMEOUT;
    while !node.remove_all() && Instant::now() < deadline {
        // Without the right to remove it, no waiting will help.
        if nix::unistd::access(&node.path, nix::unistd::AccessFlags::W_OK).is_err() {
            return;
        }
        // `cgroup.kill` is avoided: if the cgroup stays and is used again, some kernels kill what is cloned into it.
        for pid in node.processes() {
            let _ = nix::sys::signal::kill(pid, Signal::SIGKILL);
        }
        node.freezer.iter().for_each(V1Freezer::thaw_all);
        thread::sleep(Duration::from_millis(2));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_earlier_launchers_freezer_is_thawed_wherever_it_is() {
        let (root, agent) = (tempfile::tempdir().unwrap(), Uuid::nil());
        let [memory, freezer] = ["memory", "freezer"].map(|top| root.path().join(top).join(node_name(agent)));
        let (state, obstacle) = (freezer.join("step/freezer.state"), memory.join("process"));
        for file in [&state, &obstacle] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "FROZEN").unwrap();
        }
        let places = format!("{}\0{}", memory.display(), freezer.display());
        let sweeper = thread::spawn(move || Tree::sweep_earlier(places.as_bytes(), agent));
        // Like a frozen process, the file keeps the cgroup from being removed until the thaw.
        while !sweeper.is_finished() {
            if fs::read_to_string(&state).unwrap() == "THAWED" {
                _ = fs::remove_file(&obstacle);
            }
            thread::sleep(Duration::from_millis(1));
        }
        assert!(!memory.exists());
    }
}
