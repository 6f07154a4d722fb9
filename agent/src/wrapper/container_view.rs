//! The parts of the node that a container can see, whichever program creates the container.

use std::path::PathBuf;

use crate::gpus::Maker;

pub struct View {
    /// Absolute paths that are the same inside as outside. None lies within another, but for a sample's `TMPDIR`,
    /// which comes last.
    pub shared: Vec<PathBuf>,
    /// Those of them that a sample may not write to.
    pub read_only: Vec<PathBuf>,
    /// Where the command starts.
    pub start: PathBuf,
    /// The maker of the task's GPUs, if it has any.
    pub gpus: Option<Maker>,
}
