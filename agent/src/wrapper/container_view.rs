//! The parts of the node that a container can see, whichever program creates the container.

use std::path::PathBuf;

use crate::gpus::Maker;

pub struct View {
    /// The absolute paths that are mounted at the same place inside the container. None lies within another, except
    /// a sample's `TMPDIR`, which comes last.
    pub shared: Vec<PathBuf>,
    /// The shared paths that a sample may not write to.
    pub read_only: Vec<PathBuf>,
    /// The command's working directory.
    pub start: PathBuf,
    /// The maker of the task's GPUs, if it has any.
    pub gpus: Option<Maker>,
}
