//! Why a command could not do its job, and the exit status for that.

use std::fmt::Display;
use std::path::Path;

use highwater_common::ids::RunId;

use crate::print::note;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// An error in the flags. clap also reports `--help` and `--version` in this way.
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error("{0}")]
    BadInput(String),
    /// The run cannot be submitted until this earlier run, from which it is to resume, has ended.
    #[error("run {} of this workflow has not ended", .0.short())]
    Behind(RunId),
    /// What was asked for has been changed or removed, so that asking again cannot help.
    #[error("{0}")]
    Gone(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Internal(String),
}

impl Failure {
    pub fn bad_input(cause: impl Display) -> Self {
        Self::BadInput(cause.to_string())
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }

    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::BadInput(format!("cannot read {}: {cause}", path.display()))
    }

    pub fn cannot_write(path: &Path, cause: impl Display) -> Self {
        Self::BadInput(format!("cannot write {}: {cause}", path.display()))
    }

    /// Prints the failure, and returns the exit status.
    pub fn report(&self) -> u8 {
        match self {
            Self::Usage(error) => _ = error.print(),
            _ => note(format_args!("{} {self}", console::style("error:").for_stderr().red().bold())),
        }
        match self {
            Self::Usage(error) if !error.use_stderr() => 0,
            Self::Internal(_) | Self::Behind(_) => 1,
            Self::Usage(_) | Self::BadInput(_) | Self::Gone(_) => 2,
            Self::Unreachable(_) => 3,
        }
    }
}
