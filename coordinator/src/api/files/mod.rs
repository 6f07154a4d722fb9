//! The files that runs without a `workdir` leave on their nodes: listing, fetching and removing them.
//!
//! The files stay on the nodes. Each request travels to a node with its orders, and the answer comes back as a chunk,
//! in the same way as a part of a log. `gathering` joins what the nodes say with what the store knows
//! of a run's outputs.

mod access;
pub mod batches;
mod chunks;
pub mod content;
pub mod fetches;
mod gathering;
pub mod listing;
mod nodes;
pub mod removal;
