//! What the launcher does on each event. Every file here adds methods to `Launcher`.
//!
//! An attempt passes through [`admit`], [`start`] and [`end`], and [`stop`] can cut it short at any point.

mod admit;
mod capacity;
mod caps;
mod checkpoints;
mod datasets;
mod end;
mod fencing;
mod pausing;
mod provision;
mod sampling;
mod scratch;
mod start;
mod stop;
mod write_counts;
