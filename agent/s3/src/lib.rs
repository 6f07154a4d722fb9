//! Reads and writes the objects that tasks name with `s3://`.
//!
//! All but [`copies_in`] runs in the S3 process, as a task's user. `highwater_common::s3` has its messages.

mod bucket;
mod cleaning;
mod copies;
mod download;
mod look;
mod process;
mod profile;
mod refusal;
mod settings;
mod upload;

pub use cleaning::{KeptCopies, copies_in};
pub use look::MakeMatcher;
pub use process::main;
