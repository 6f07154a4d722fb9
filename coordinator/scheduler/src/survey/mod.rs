//! A survey decides, before a run starts, which tasks it needs and which of those an earlier run has done.
//!
//! It works on its own copy of the workflow, in steps:
//!
//! 1. `unfolding` expands every group whose items can be read now.
//! 2. `targets` finds the tasks that the run's targets need.
//! 3. `examining` has nodes compare those tasks with the project's list of successes.
//! 4. `deciding` works out what runs: each task that has changed, all that comes after it, and the makers of the
//!    temporary files that those need.
//!
//! A live run then follows its `verdicts`, and a dry run shows its `preview`. The two therefore agree.

mod adoption;
mod deciding;
mod examining;
mod preview;
mod request;
mod state;
mod stored;
mod targets;
mod temporary;
mod unfolding;
mod verdicts;

pub use self::adoption::AdoptionPlan;
pub use self::request::{Files, SurveyError, SurveyRequest};
pub use self::state::Survey;
pub use self::stored::{StoredSuccesses, StoredTask};
pub use self::verdicts::{Action, LEFT_OUT, Reuse, Unfolded, Verdicts};
