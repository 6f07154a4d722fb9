//! The launcher: a small process that owns everything that is tied to a live attempt.
//!
//! [`event_loop`] waits on epoll and calls the [`handlers`], which change the [`state`]. The other modules are the
//! parts of that state, and know nothing of the loop.

mod attempt_objects;
mod brake;
mod checkpoint;
mod child;
mod commands;
mod cpu_wait;
mod datasets;
mod devices;
mod environment;
mod event_loop;
mod event_source;
mod exit;
mod finalize;
mod guard;
mod handlers;
mod installers;
mod intervals;
mod job_files;
mod journal;
mod listed_attempt;
mod log_copy;
mod meter;
mod named_values;
mod orphaned_shmem;
mod outside_load;
mod own_process;
mod peer;
mod prepare;
#[cfg(test)]
pub mod pretence;
mod provision;
mod reap;
mod running;
mod scratch;
mod shape;
mod slurm_shutdown;
mod spawn;
mod started;
mod startup;
mod state;
mod steps;
mod stragglers;
mod tmpdir;
mod verdict;
mod watchdog;
mod workers;

pub use startup::launcher_main;
