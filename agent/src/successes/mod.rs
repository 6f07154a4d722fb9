//! The project's list of successes: what each task was made from and what it made, kept in `.highwater/successes/`.
//!
//! Nothing in the list depends on where the folder is, or on the host. A list that is missing or damaged only makes
//! tasks run again. Everything here is done with the rights of the task's user, on a thread that may wait for a file
//! system.

pub(crate) mod compaction;
pub(crate) mod comparison;
mod content;
pub(crate) mod draft;
mod entry;
pub(crate) mod format;
mod frames;
pub(crate) mod list;
mod makers;
pub(crate) mod site;
pub(crate) mod states;
#[cfg(test)]
mod tests;
pub(crate) mod writer;

pub use entry::{FileState, Role, Story, Success, Tracked};
pub use makers::Makers;
