//! How Slurm writes times, sizes, the indices of arrays, job ids and the names of files.

pub mod digits;
pub mod file_pattern;
pub mod indices;
pub mod job_id;
pub mod signal;
pub mod size;
pub mod time;
