//! The coordinator's end of each agent's long poll. It drives the scheduler for a coordinator that has real agents.

mod links;
mod throttle;

pub use self::links::{Links, Reply};
