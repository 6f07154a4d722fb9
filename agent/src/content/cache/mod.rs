//! A second copy of each file that the node has fetched, so that the same owner's later runs need not fetch it again.
//!
//! Only the agent can reach these copies. They are made in the background and never synced, so each is checked against
//! its digest when it is used.

mod index;
mod keepsake;
mod shelf;

pub use keepsake::Keepsake;
pub use shelf::Cache;
