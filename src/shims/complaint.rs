//! Why a shim could not do its job, in the form and with the exit status of Slurm's own command.

use crate::failure::Failure;
use crate::print::note;

#[derive(Debug, PartialEq, Eq)]
pub enum Complaint {
    /// The command line has an option that the command does not know, or lacks a value.
    Usage(String),
    /// An option's value cannot be read.
    BadValue(String),
    Error(String),
    Fatal(String),
    /// A message that Slurm prints without the command's name.
    Bare(String),
}

impl Complaint {
    pub fn error(text: impl Into<String>) -> Self {
        Self::Error(text.into())
    }

    /// Refuses something that Slurm offers. `advice` is one or more sentences, without the last full stop.
    pub fn unsupported(what: &str, advice: &str) -> Self {
        Self::Error(format!("{what} is not supported by Highwater. {advice}"))
    }

    pub fn unknown_job() -> Self {
        Self::Bare("slurm_load_jobs error: Invalid job id specified".into())
    }

    /// Prints the complaint, and returns the exit status.
    pub fn report(&self, command: &str) -> u8 {
        match self {
            Self::Usage(text) => {
                note(format_args!("{command}: {text}\nTry \"{command} --help\" for more information"));
            }
            Self::BadValue(text) | Self::Error(text) => {
                for line in text.lines() {
                    note(format_args!("{command}: error: {line}"));
                }
            }
            Self::Fatal(text) => note(format_args!("{command}: fatal: {text}")),
            Self::Bare(text) => note(text),
        }
        let is_about_options = matches!(self, Self::Usage(_) | Self::BadValue(_));
        if is_about_options && matches!(command, "sbatch" | "srun") { 255 } else { 1 }
    }
}

impl From<Failure> for Complaint {
    fn from(failure: Failure) -> Self {
        Self::Error(failure.to_string())
    }
}
