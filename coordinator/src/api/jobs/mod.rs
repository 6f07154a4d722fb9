//! The routes of open runs, which add jobs, wait for them and cancel them, and close the run.

mod access;
pub mod changes;
pub mod listing;
pub mod usage;
