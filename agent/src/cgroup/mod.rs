//! Memory cgroups, v1 and v2. Nothing here writes above or beside the agent's own cgroup.

mod cache;
mod counters;
mod delegation;
mod directory;
mod folders;
mod freezer;
mod limit;
mod location;
mod tree;
mod v1_freezer;

pub use cache::{CacheSample, CacheUse};
pub use counters::{Gauge, SLIGHT_KERNEL_MEMORY, Stat};
pub use directory::{Cgroup, CgroupError, Version};
pub use freezer::Frozen;
pub use location::Location;
pub use tree::{Parent, Tree};
