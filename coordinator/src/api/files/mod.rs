//! The files that runs without a `workdir` leave on their nodes: listing, fetching and removing them.
//!
//! The files stay on the nodes. Each request travels to a node with its orders, and the answer comes back as a chunk,
//! in the same way as a part of a log.

mod access;
pub mod content;
pub mod listing;
mod nodes;
pub mod removal;
