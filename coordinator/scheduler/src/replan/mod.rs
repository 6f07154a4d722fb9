//! Plans and finish estimates for live runs: the planner's input, when to search again, and what comes of the answer.
//!
//! The scheduler only builds the input. The driver has it searched on another thread while dispatch goes on, and
//! hands back what was found. One such round is a review.

mod backlog;
mod forecast;
mod input;
mod next_steps;
mod replanner;
mod review;
mod transfers;

pub use self::forecast::{quantile, rough_factor};
pub use self::input::{PlannerInput, Purpose, millis, pending_in_order};
pub use self::next_steps::{NextSteps, PLAN_WINDOW};
pub use self::replanner::Replanner;
pub use self::review::{Effort, Review, Reviewed};
pub use self::transfers::writer_count;
