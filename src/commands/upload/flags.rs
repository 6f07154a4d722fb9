//! The flags of `highwater submit` that are about sending files.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Without a shared file system")]
pub struct UploadArgs {
    /// Send the inputs and scripts from this machine. With --wait, the outputs come back
    #[arg(long)]
    pub upload: bool,
    /// A further file, folder or glob to send, which every task then sees
    #[arg(long, value_name = "PATH", requires = "upload")]
    pub(super) include: Vec<PathBuf>,
    /// A file, folder or glob never to send
    #[arg(long, value_name = "PATH", requires = "upload")]
    pub(super) exclude: Vec<PathBuf>,
}
