//! The routes of the files that users send for runs without a `workdir`.

pub mod agents;
pub mod sending;
pub mod stored;
mod worker;

pub use worker::trim_until_closed;
