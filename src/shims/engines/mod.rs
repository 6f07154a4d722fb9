//! Tells from a job's script which engine wrote it, which pipeline and process it belongs to, and what it reads.

mod cromwell;
mod input_size;
mod marker;
mod nextflow;
mod origin;
mod plain;
mod recognition;
mod shell_words;

pub use marker::{Ending, Marker};
pub use origin::{Origin, Pipeline, Submitted, Work};
pub use recognition::recognise;
