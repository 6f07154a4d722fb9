//! Answers the coordinator's inquiries about a project: which of its tasks are done, by its list of successes.

mod adoption;
mod answers;
mod early_reads;
mod examination;
mod known_outputs;
mod listed;
mod objects;
mod recalled;
mod shelf;
mod surveys;
#[cfg(test)]
mod tests;
mod worker;

pub use surveys::{IDLE_LIFE, Surveys};
