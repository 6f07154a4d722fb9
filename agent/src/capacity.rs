//! How much memory and how many cpus a node has for tasks.

use highwater_common::units::{Bytes, Cpus};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::cgroup::Location;
use crate::proc;

#[derive(Debug, thiserror::Error)]
#[error("cannot tell how much memory this machine has: {0}. Highwater needs /proc to be mounted")]
pub struct CapacityError(String);

/// Returns the memory and cpus that an agent with no flags would offer.
pub fn machine_capacity() -> Result<(Bytes, Cpus), CapacityError> {
    let allowance = Allowance::read()?;
    Ok((allowance.memory_to_offer(None).0, allowance.cpus))
}

/// The memory and cpus that the machine, and every cgroup above this process, allow.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    memory: Bytes,
    pub cpus: Cpus,
}

impl Allowance {
    pub fn read() -> Result<Self, CapacityError> {
        let installed = proc::installed_memory().map_err(|error| CapacityError(error.to_string()))?;
        let (memberships, mounts) = proc::own_cgroups();
        let find = |controller| Location::find(controller, &memberships, &mounts);
        let limit = find("memory").and_then(|own| own.memory_limit()).unwrap_or(Bytes::MAX);
        let quota = find("cpu").and_then(|own| own.cpu_quota()).unwrap_or(Cpus::MAX);
        Ok(Self { memory: installed.min(limit), cpus: usable_cpus().min(quota) })
    }

    /// Returns the memory for tasks, and a notice if that is less than was asked for.
    pub fn memory_to_offer(self, asked: Option<Bytes>) -> (Bytes, Option<String>) {
        let default = Bytes::mib((self.memory - reserve(self.memory)).0 >> 20);
        match asked {
            None => (default, None),
            Some(asked) if asked <= self.memory => (asked, None),
            Some(asked) => {
                let allowed = self.memory;
                let notice = format!(
                    "Offering {default} in place of {asked}, since the machine and the agent's cgroup allow \
                     only {allowed}."
                );
                (default, Some(notice))
            }
        }
    }
}

/// Returns the memory to leave for the agent, the kernel and whatever else runs on the machine.
fn reserve(memory: Bytes) -> Bytes {
    (Bytes::mib(32) + Bytes(memory.0 / 20)).min(Bytes::gib(8)).min(Bytes(memory.0 / 2))
}

fn usable_cpus() -> Cpus {
    // The call fails on a machine with more cpus than a `CpuSet` holds.
    let count = match sched_getaffinity(Pid::this()) {
        Ok(set) => (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count(),
        Err(_) => std::thread::available_parallelism().map_or(1, usize::from),
    };
    Cpus::whole(u32::try_from(count).unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(allowed: Bytes, asked: Option<Bytes>) -> (Bytes, Option<String>) {
        Allowance { memory: allowed, cpus: Cpus::ONE }.memory_to_offer(asked)
    }

    #[test]
    fn the_reserve_suits_a_small_container_and_a_large_node() {
        assert_eq!(offer(Bytes::mib(256), None), (Bytes::mib(211), None));
        assert_eq!(offer(Bytes::gib(1024), None), (Bytes::gib(1016), None));
    }

    #[test]
    fn a_given_size_is_taken_exactly_unless_it_is_not_there() {
        assert_eq!(offer(Bytes::mib(256), Some(Bytes::mib(256))), (Bytes::mib(256), None));
        let (memory, notice) = offer(Bytes::mib(256), Some(Bytes::gib(1)));
        assert_eq!(memory, Bytes::mib(211));
        assert!(notice.unwrap().contains("allow only 256 MiB"));
    }
}
