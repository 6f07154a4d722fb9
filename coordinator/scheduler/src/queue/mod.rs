//! Where runs meet nodes. Each run has a [`RunQueue`], which sorts its ready tasks by the nodes that they may use,
//! sizes them, and knows where its attempts, scratch and shared files are. [`Queue`] has those, and says whose turn it
//! is.

mod all;
mod attempts;
mod eligible;
mod fair_share;
mod fetching;
mod guarantee;
mod homes;
mod inputs;
mod ranking;
mod ready;
mod recent_outputs;
mod run_queue;
mod scratch;
mod sizing;
mod sorting;
mod stages;
mod staging;
mod turns;

pub use self::all::{Queue, Wait};
pub use self::homes::find_home;
pub use self::inputs::{Inputs, live_holders};
pub use self::ready::ReadyQueue;
pub use self::run_queue::{Obstacle, QueueStatus, RunQueue, Running};
pub use self::scratch::UNLIMITED_STAY;
pub use self::turns::{Shortage, Turns};
