//! Brings what a task needs from elsewhere to this node, before the task starts here.

mod driver;
pub mod job;

pub use driver::Fetcher;
