//! Nodes on demand from Slurm: the coordinator submits jobs that run agents while work waits.

mod allocations;
mod commands;
mod config;
mod driver;
mod folder;
mod job_name;
mod programs;
mod queue;
mod sizing;
mod submission;
mod table;
#[cfg(test)]
mod tests;

pub use allocations::Limits as SlurmLimits;
pub use commands::time_left_of_job;
pub use config::{LogReader, SlurmConfig};
pub use driver::{Driver, DriverContext};
pub use programs::{SHIM_SIGNATURE, find_slurm_program, is_shim};
pub use sizing::{LEAST_MEMORY as LEAST_ALLOCATION, supply};
pub use submission::check_argument as check_sbatch_argument;
pub use table::AllocationTable;
