//! `highwater shims` puts look-alikes of Slurm's commands in place, for Nextflow, Cromwell and sbatch scripts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use highwater_common::ids::RunId;
use highwater_common::text::shell_word;
use uuid::Uuid;

use crate::args::{BoundArgs, Target};
use crate::failure::Failure;
use crate::print;
use crate::shims::{self, Shim};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write sbatch, squeue, scancel, sacct, srun and scontrol into a folder, to put first on the PATH
    Slurm {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run a command with the shims on its PATH, wait for its jobs as one run, and say what they used
    Run {
        /// The pipeline's name, under which its memory is learned [default: from the engine, or the scripts' folder]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        bounds: BoundArgs,
        #[command(flatten)]
        target: Target,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, help_heading = "Arguments")]
        command: Vec<OsString>,
    },
    #[command(name = shims::CALL, hide = true)]
    Call {
        shim: Shim,
        #[command(flatten)]
        target: Target,
        /// The shim's own path, and then its arguments
        #[arg(required = true, last = true)]
        words: Vec<OsString>,
    },
    #[command(name = shims::KEEPER, hide = true)]
    Keep {
        run: Uuid,
        #[command(flatten)]
        target: Target,
    },
}

pub async fn execute(Arguments { action }: Arguments) -> Result<ExitCode, Failure> {
    match action {
        Action::Slurm { folder } => {
            let folder =
                std::path::absolute(&folder).map_err(|error| Failure::cannot_write(&folder, error))?;
            let names = shims::install(&folder)?.join(", ");
            print::note(format_args!("Wrote {names}. This puts them first on the PATH:"));
            print::line(format_args!("export PATH={}:\"$PATH\"", shell_word(&folder.to_string_lossy())));
            Ok(ExitCode::SUCCESS)
        }
        Action::Run { name, bounds, target, command } => {
            shims::wrap(&target, name.as_deref(), bounds.bounds(), &command).await
        }
        Action::Call { shim, target, words } => {
            Ok(shims::call(shim, &target, Path::new(&words[0]), &words[1..]).await)
        }
        Action::Keep { run, target } => shims::keep(&target, RunId(run)).await.map(|()| ExitCode::SUCCESS),
    }
}
