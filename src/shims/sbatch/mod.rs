//! `sbatch` reads a script and its options, and adds its jobs to the pipeline's run.

mod command;
mod dependency;
mod directives;
mod environment;
mod jobs;
mod options;
mod request;
mod script;
mod submission;
mod table;

pub use command::sbatch;
