//! A node's part in datasets.
//!
//! The launcher reserves their memory, makes and removes their files, and shows them to attempts. The agent fills those
//! files, serves them, and reports what they hold. The files outlive a crash or a reload of either.

mod files;
mod holdings;
mod keeper;
mod pulling;
mod serving;

pub use files::{Blocks, Paths};
pub use keeper::Keeper;
