//! A node's side of `s3://`: it looks at objects, fetches them, and has outputs uploaded. `docs/s3.md` has the rules.
//!
//! The node itself sends no request. It starts an S3 process as the task's user, whose code is in `agent/s3/`.

mod items;
mod local;
mod makers;
mod probes;
mod process;
mod supply;

pub use items::listing_of;
pub use local::{input_sizes, list_for, own_caller};
pub use makers::ObjectMakers;
pub use probes::ProbeLooks;
pub use process::{Looks, S3Process, Surroundings, Tries};
pub use supply::{Supplied, Supply};
