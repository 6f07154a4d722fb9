//! What the launcher does on each event. Every file here adds methods to `Launcher`.

mod capacity;
mod caps;
mod checkpoints;
mod fencing;
mod lifecycle;
mod sampling;
mod scratch;
mod start;
mod write_counts;
