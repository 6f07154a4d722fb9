//! What the scheduler shows of live runs and of nodes, and its reasons put into words.

mod datasets;
mod explain;
mod fetches;
mod no_node;
mod occupancy;
mod pauses;
mod state;
mod status;
mod waiting;

pub use self::state::View;
