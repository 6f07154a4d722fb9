//! What every part of Highwater shares: ids, units, the workflow file, the table reader and wire types.
//! This crate opens no files or sockets.

pub mod api;
pub mod attempt;
pub mod attempt_span;
pub mod content;
pub mod curve;
pub mod datasets;
pub mod figure;
pub mod history;
pub mod ids;
pub mod jobs;
pub mod jvm;
pub mod link;
pub mod metrics;
pub mod s3;
pub mod shape;
pub mod sizing;
pub mod spark;
pub mod table;
pub mod text;
pub mod threads;
pub mod units;
pub mod wording;
pub mod workflow;

/// The version of this build, as handshakes and `/health` give it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
