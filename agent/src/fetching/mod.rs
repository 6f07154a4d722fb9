//! Brings what a task needs from elsewhere to this node, before the task starts here.

mod arrivals;
mod datasets;
mod delivery;
mod driver;
pub mod job;
mod means;
mod objects;
mod sources;
mod stand_ins;
mod tally;
#[cfg(test)]
mod tests;

pub use driver::Fetcher;
pub use means::Means;
pub use stand_ins::StandIns;
