//! The launcher's side of datasets: their files and their memory, and the attempts that read or write them.
//!
//! Their pages are charged to the cgroup of the agent or the launcher, whichever wrote them, and so lie outside the
//! node's cgroup. They come off the ledger's capacity and off that cgroup's limit instead.

mod locking;
mod memory_folder;
mod rewriting;
mod shelf;
mod views;

pub use shelf::Shelf;
pub use views::{Views, refuse_outputs};
