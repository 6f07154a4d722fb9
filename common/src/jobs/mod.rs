//! The jobs of open runs: how they become tasks, and what they have requested and used.

mod check;
mod usage;

pub use check::{CheckedJob, MAX_JOBS_IN_REQUEST, check_job, open_workflow, size_in_memory};
pub use usage::usage;
