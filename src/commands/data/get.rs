//! `highwater data get` reads a dataset's blocks straight from their nodes.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::Args;
use highwater_common::api::DatasetSession;
use highwater_common::datasets::BlockSet;
use highwater_peers::datasets::{BlockClient, BlockError};
use tempfile::TempPath;

use super::transfer::{self, Break, PIPE, Which};
use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::line;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// The file, or - for stdout. A file is replaced only once the whole dataset has arrived
    file: PathBuf,
}

/// A new file beside the one that it is to become. It is removed if this is dropped.
struct Draft {
    path: TempPath,
    target: PathBuf,
}

pub async fn execute(
    Arguments { which, file: path }: Arguments,
    options: &ClientArgs,
) -> Result<(), Failure> {
    let is_stdout = path == Path::new(PIPE) || path == Path::new("/dev/stdout");
    if is_stdout && options.json {
        return Err(Failure::bad_input(
            "the dataset and the JSON cannot both go to stdout. Name a file, or leave out --json",
        ));
    }
    let unwritable = |error: io::Error| Failure::cannot_write(&path, error);
    let opened = if is_stdout {
        io::stdout().as_fd().try_clone_to_owned().map(|it| (it.into(), None))
    } else {
        open(&path)
    };
    let (file, draft) = opened.map_err(unwritable)?;

    let (mut client, name) = (Client::connect(&options.target)?, &which.name);
    let session: DatasetSession = client.get(&["datasets", name, "blocks"], &which.query()).await?;
    let (size, is_stream) = (session.map.size, draft.is_none());
    let read =
        transfer::carry_out(&client, &session, size, move |blocks| write(blocks, file, is_stream)).await;
    transfer::end(&client, &session).await;
    match read {
        Ok(()) => {}
        // The reader has exited, as `head` does.
        Err(Break::Blocks(BlockError::Local(cause))) if cause.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(128 + libc::SIGPIPE)
        }
        Err(Break::Blocks(BlockError::Local(cause))) => return Err(unwritable(cause)),
        Err(Break::Blocks(cause)) => {
            return Err(Failure::Internal(format!(
                "{name} cannot be read: {cause}. `highwater data list` shows its state"
            )));
        }
        Err(Break::Other(failure)) => return Err(failure),
    }
    if let Some(Draft { path, target }) = draft {
        path.persist(target).map_err(|error| unwritable(error.error))?;
    }
    if !is_stdout {
        options
            .show(&session.dataset, |_| line(format_args!("Wrote {name} ({size}) to {}.", path.display())));
    }
    Ok(())
}

/// A device or a named pipe is written as it is, and has no draft.
fn open(path: &Path) -> io::Result<(File, Option<Draft>)> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file())
        || path.as_os_str().as_encoded_bytes().ends_with(b"/")
    {
        return Ok((File::options().write(true).open(path)?, None));
    }
    // A link stays, and the file that it leads to is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    // With `make_in`, an error does not name the draft.
    let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
    let (file, path) = tempfile::Builder::new().prefix(".highwater-").make_in(folder, create)?.into_parts();
    if let Some(existing) = existing {
        file.set_permissions(existing.permissions())?;
    }
    Ok((file, Some(Draft { path, target })))
}

fn write(blocks: &BlockClient, mut file: File, is_stream: bool) -> Result<(), BlockError> {
    if is_stream {
        return blocks.read_to_stream(&mut file);
    }
    let target = blocks.prepare_file(&file).map_err(BlockError::Local)?;
    blocks.read(&BlockSet::whole(blocks.map().size), &|block, bytes| target.write(block, bytes))
}
