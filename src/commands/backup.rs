//! `highwater backup` downloads a copy of the store, verifies it, and only then puts it in place.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use highwater_common::wording::counted;
use highwater_coordinator::verify_backup;
use tempfile::NamedTempFile;

use crate::args::ClientArgs;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// The file to write. One that is there is replaced, once the new one is whole
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(Arguments { output, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let cannot_write = |error: io::Error| Failure::cannot_write(&output, error);
    if output.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(cannot_write(io::Error::other("it is not a regular file. Give the name of one")));
    }
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (mut client, mut signals) = (Client::connect(&options.target)?, Signals::stop()?);
    // The temporary file has mode 0600, and is removed when it is dropped.
    let mut draft = NamedTempFile::with_prefix_in(".highwater-backup-", folder).map_err(cannot_write)?;
    let download = async {
        let mut response = client.send(reqwest::Method::GET, &["backup"], |request| request).await?;
        while let Some(piece) = response.chunk().await.map_err(|_| broken_off())? {
            draft.write_all(&piece).map_err(cannot_write)?;
        }
        Ok::<_, Failure>(())
    };
    tokio::select! {
        downloaded = download => downloaded?,
        _ = signals.next() => return Err(Failure::internal("the backup was interrupted, and no file was written")),
    }
    draft.rewind().and_then(|()| draft.as_file().sync_all()).map_err(cannot_write)?;
    let contents = verify_backup(BufReader::new(draft.as_file()))
        .map_err(|error| Failure::Internal(format!("what the coordinator sent is not kept: {error}")))?;
    draft.persist(&output).map_err(|error| cannot_write(error.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(cannot_write)?;
    options.show(&contents, |contents| {
        print::line(format_args!("Wrote {} to {}.", counted(contents.records, "record"), output.display()));
    });
    Ok(ExitCode::SUCCESS)
}

fn broken_off() -> Failure {
    Failure::Unreachable("the backup broke off, and no file was written. See the coordinator's log".into())
}
