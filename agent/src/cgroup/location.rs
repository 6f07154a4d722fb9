//! Where this process's own cgroup is, and what it and those above it allow.

use std::fs;
use std::path::{Component, Path, PathBuf};

use highwater_common::units::{Bytes, Cpus};

use super::counters::field;
use super::directory::{Cgroup, Version};
use crate::proc::{Membership, Mount};

/// v1 shows no limit as a number above this.
const V1_UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub version: Version,
    pub path: PathBuf,
    /// The highest cgroup that can be seen from here.
    pub top: PathBuf,
}

impl Location {
    /// On a hybrid system a controller is on v2 only if no v1 hierarchy has it.
    pub fn find(controller: &str, memberships: &[Membership], mounts: &[Mount]) -> Option<Self> {
        let has = |names: &[String]| names.iter().any(|name| name == controller);
        let (version, own) = match memberships.iter().find(|own| has(&own.controllers)) {
            Some(own) => (Version::V1, own),
            None => (Version::V2, memberships.iter().find(|own| own.controllers.is_empty())?),
        };
        // A later mount hides an earlier one, and a container's may show only part of the hierarchy.
        mounts.iter().rev().find_map(|mount| {
            let fits = if version == Version::V2 { mount.unified } else { has(&mount.options) };
            let below = own.path.strip_prefix(&mount.root).ok().filter(|_| fits)?;
            let inside = !below.components().any(|part| part == Component::ParentDir);
            let path = mount.point.join(below).components().collect();
            inside.then(|| Self { version, path, top: mount.point.clone() })
        })
    }

    fn upwards(&self) -> impl Iterator<Item = &Path> {
        self.path.ancestors().take_while(|path| path.starts_with(&self.top))
    }

    /// Returns the smallest memory limit of this cgroup and its ancestors.
    pub fn memory_limit(&self) -> Option<Bytes> {
        let limits = self.upwards().flat_map(|path| match self.version {
            // `memory.stat` also knows the limits that are above the mount.
            Version::V1 => [
                number(path, "memory.limit_in_bytes"),
                text(path, "memory.stat").and_then(|stat| field(&stat, "hierarchical_memory_limit")),
            ],
            // Past `memory.high` tasks would crawl, so it bounds the node too.
            Version::V2 => [number(path, "memory.max"), number(path, "memory.high")],
        });
        limits.flatten().min().map(Bytes)
    }

    /// Returns the least room under the limit of this cgroup or any ancestor. Page cache counts as room.
    pub fn headroom(&self) -> Option<Bytes> {
        let left = self.upwards().filter_map(|path| {
            let limit = match self.version {
                Version::V1 => number(path, "memory.limit_in_bytes").filter(|limit| *limit < V1_UNLIMITED),
                Version::V2 => {
                    ["memory.max", "memory.high"].iter().filter_map(|file| number(path, file)).min()
                }
            }?;
            let stat = Cgroup::at(path.into(), self.version).stat()?;
            Some(Bytes(limit) - (stat.anon + stat.shmem))
        });
        left.min()
    }

    /// Returns the smallest cpu quota of this cgroup and its ancestors.
    pub fn cpu_quota(&self) -> Option<Cpus> {
        let quotas = self.upwards().filter_map(|path| {
            let (quota, period): (u64, u64) = match self.version {
                Version::V1 => (number(path, "cpu.cfs_quota_us")?, number(path, "cpu.cfs_period_us")?),
                Version::V2 => {
                    let line = text(path, "cpu.max")?;
                    let (quota, period) = line.trim().split_once(' ')?;
                    (quota.parse().ok()?, period.parse().ok()?)
                }
            };
            quota.saturating_mul(1000).checked_div(period)
        });
        quotas.min().map(|millis| Cpus::from_millis(millis.max(1)))
    }
}

fn text(cgroup: &Path, file: &str) -> Option<String> {
    fs::read_to_string(cgroup.join(file)).ok()
}

/// Also returns `None` for `max` and `-1`, which mean no limit.
fn number(cgroup: &Path, file: &str) -> Option<u64> {
    text(cgroup, file)?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::tree;

    fn member(controllers: &[&str], path: &str) -> Membership {
        Membership { controllers: controllers.iter().map(ToString::to_string).collect(), path: path.into() }
    }

    fn mount(options: &[&str], root: &str, point: &str) -> Mount {
        let (unified, options) = (options.is_empty(), options.iter().map(ToString::to_string).collect());
        Mount { unified, options, root: root.into(), point: point.into() }
    }

    #[test]
    fn a_hybrid_system_has_each_controller_where_it_is_mounted() {
        let own = [member(&["memory"], "/docker/abc/job"), member(&[], "/unit")];
        let mounts = [mount(&["rw", "memory"], "/docker/abc", "/cg/memory"), mount(&[], "/", "/cg/unified")];
        let found = |name| Location::find(name, &own, &mounts).map(|found| (found.version, found.path));
        assert_eq!(found("memory"), Some((Version::V1, "/cg/memory/job".into())));
        assert_eq!(found("cpu"), Some((Version::V2, "/cg/unified/unit".into())));
    }

    #[test]
    fn a_cgroup_outside_the_namespace_is_not_found() {
        assert_eq!(Location::find("memory", &[member(&[], "/../other")], &[mount(&[], "/", "/cg")]), None);
    }

    #[test]
    fn the_limit_of_an_ancestor_binds_a_leaf_that_has_none() {
        let root = tree(&[
            ("memory.max", "1\n"),
            ("top/memory.max", "1073741824\n"),
            ("top/job/memory.max", "268435456\n"),
            ("top/job/cpu.max", "150000 100000\n"),
            ("top/job/leaf/memory.max", "max\n"),
            ("top/job/leaf/cpu.max", "max 100000\n"),
        ]);
        let top = root.path().join("top");
        let own = Location { version: Version::V2, path: top.join("job/leaf"), top };
        assert_eq!(own.memory_limit(), Some(Bytes::mib(256)));
        assert_eq!(own.cpu_quota(), Some(Cpus::from_millis(1500)));
    }

    #[test]
    fn on_v1_a_limit_above_the_mount_is_found() {
        let root = tree(&[
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory.stat", "cache 0\nhierarchical_memory_limit 268435456\n"),
            ("cpu.cfs_quota_us", "-1\n"),
            ("cpu.cfs_period_us", "100000\n"),
        ]);
        let own = Location { version: Version::V1, path: root.path().into(), top: root.path().into() };
        assert_eq!(own.memory_limit(), Some(Bytes::mib(256)));
        assert_eq!(own.cpu_quota(), None);
    }
}
