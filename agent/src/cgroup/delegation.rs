//! Makes the agent's own cgroup fit to have children with limits.
//!
//! On v2 a cgroup cannot both hold processes and pass a controller on, so ours first move into a leaf.

use std::fs;

use nix::unistd::Pid;

use super::directory::{Cgroup, CgroupError, Version};
use super::location::Location;

/// The leaf for the agent and the launcher. A process that finds itself there owns the cgroup above.
const LEAF: &str = "highwater-agent";

/// Returns the cgroup beneath which the node's cgroup is to be made.
pub fn claim(own: &Location, is_ours: impl Fn(Pid) -> bool) -> Result<Cgroup, CgroupError> {
    let in_leaf = own.version == Version::V2 && own.path != own.top && own.path.ends_with(LEAF);
    let path = own.path.parent().filter(|_| in_leaf).unwrap_or(&own.path);
    let base = Cgroup::at(path.into(), own.version);
    let lists_memory = |file| {
        fs::read_to_string(path.join(file))
            .is_ok_and(|list| list.split_whitespace().any(|name| name == "memory"))
    };
    if own.version == Version::V1 || lists_memory("cgroup.subtree_control") {
        return Ok(base);
    }
    if !lists_memory("cgroup.controllers") {
        return Err(CgroupError::NotDelegated(base.path));
    }
    let residents = base.own_processes();
    if !residents.iter().all(|pid| is_ours(*pid)) {
        return Err(CgroupError::Shared(base.path));
    }
    let leaf = base.child(LEAF);
    leaf.create()?;
    for pid in residents {
        // A process that has exited is no obstacle, and any other failure makes the next step fail.
        let _ = leaf.adopt(pid);
    }
    base.enable_children()?;
    Ok(base)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::fixtures::tree;

    fn unit(controllers: &str, enabled: &str, processes: &str) -> tempfile::TempDir {
        tree(&[
            ("unit/cgroup.controllers", controllers),
            ("unit/cgroup.subtree_control", enabled),
            ("unit/cgroup.procs", processes),
        ])
    }

    fn claim_from(root: &Path, own: &str) -> Result<Cgroup, CgroupError> {
        claim(&Location { version: Version::V2, path: root.join(own), top: root.into() }, |pid| {
            pid.as_raw() == 7
        })
    }

    #[test]
    fn alone_in_its_cgroup_the_agent_moves_to_a_leaf_and_enables_the_controller() {
        let root = unit("cpu memory\n", "", "7\n");
        assert_eq!(claim_from(root.path(), "unit").unwrap().path, root.path().join("unit"));
        let read = |file| fs::read_to_string(root.path().join(file)).unwrap();
        assert_eq!(read("unit/highwater-agent/cgroup.procs"), "7");
        assert_eq!(read("unit/cgroup.subtree_control"), "+memory");
    }

    #[test]
    fn a_second_launcher_does_not_nest_deeper() {
        let root = unit("memory\n", "memory\n", "");
        assert_eq!(claim_from(root.path(), "unit/highwater-agent").unwrap().path, root.path().join("unit"));
    }

    #[test]
    fn a_cgroup_with_strangers_or_without_the_controller_is_left_alone() {
        let shared = unit("memory\n", "", "7\n8\n");
        assert!(matches!(claim_from(shared.path(), "unit"), Err(CgroupError::Shared(_))));
        let bare = unit("pids\n", "", "7\n");
        assert!(matches!(claim_from(bare.path(), "unit"), Err(CgroupError::NotDelegated(_))));
        assert!([shared, bare].iter().all(|root| !root.path().join("unit").join(LEAF).exists()));
    }
}
