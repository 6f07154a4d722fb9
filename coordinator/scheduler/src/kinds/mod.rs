//! What is learned about kinds of task, and how a task is sized from that. All runs share it.

mod borrowing;
pub mod choices;
mod cold_start;
mod cpus;
mod facts;
mod forecasting;
mod guessed_sizes;
mod limits;
mod models;
mod sizing;

pub use self::cold_start::{ColdStartId, Lesson, Waiter};
pub use self::facts::{Borrowing, TaskFacts, UNKNOWN_DOUBT, UNKNOWN_DURATION};
pub use self::limits::{Limits, NodeSizes, SizeFront, scaled};
pub use self::models::{Kinds, KindsInUse};
pub use self::sizing::{LEAST_GROWTH, Need, least_allowance};
