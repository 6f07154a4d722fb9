//! The one placer: it decides which ready task starts next, and on which node.
//!
//! Runs take turns, one start each. A run's tasks are tried in the order of its plan, or else by upward rank. The
//! filters say why a node is not for a task. A task that has no node gets room held on the node where it should fit
//! soonest, and other tasks start there only if they do not delay it. A task with inputs to fetch first chooses
//! the node where it should end soonest, and has that node fetch them.

mod candidate;
mod choice;
mod fetch;
mod filters;
mod holds;
mod lineup;
mod locality;
mod placer;
mod scan;
mod stage;

pub use self::candidate::{Candidate, Situation};
pub use self::filters::{Prospect, WaitReason};
pub use self::locality::{Lineups, Route, Routes};
pub use self::placer::Placer;
pub use self::scan::{PlanCache, Start};
