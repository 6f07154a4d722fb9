//! `highwater restore` makes a store from a backup, or from what is left of a damaged store.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use highwater_common::wording::counted;
use highwater_coordinator::{Loss, accept_loss, restore};

use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// A file from `highwater backup`
    #[arg(required_unless_present = "accept_loss")]
    file: Option<PathBuf>,
    /// The coordinator's state directory. For a backup, it must have no store
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    /// Use no backup, and go on with what is left of a damaged store
    #[arg(long, conflicts_with = "file")]
    accept_loss: bool,
}

pub fn execute(Arguments { file, state_dir, accept_loss: _ }: Arguments) -> Result<ExitCode, Failure> {
    let place = state_dir.display();
    print::line(match file {
        Some(file) => {
            let contents = restore(&file, &state_dir).map_err(Failure::bad_input)?;
            let records = counted(contents.records, "record");
            format!("Restored {records} to {place}, as they were at {:.0}.", contents.taken_at)
        }
        None => match accept_loss(&state_dir).map_err(Failure::bad_input)? {
            Some(Loss { what, kept_in }) => format!(
                "The store in {place} can be used again, although {what}. A copy as it was found is in {}.",
                kept_in.display()
            ),
            None => format!("The store in {place} has lost nothing, and is unchanged."),
        },
    });
    Ok(ExitCode::SUCCESS)
}

/// The hidden command that reads a copy of a store which may be damaged. The coordinator runs it as a separate
/// process.
pub fn inspect(copy: &Path) -> ExitCode {
    highwater_coordinator::inspect(copy).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
