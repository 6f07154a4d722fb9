//! `plan`: what the scheduler would do with a workflow if every estimate held. It is the real scheduler, in simulated
//! time.

mod expansion;
mod files;
mod outcome;
mod request;
mod simulation;

pub use self::outcome::{plan, plan_with_peak_use, rehearse};
pub use self::request::DryRun;
