//! `highwater data put` sends a file's blocks straight to their nodes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use highwater_common::api::{Dataset, DatasetSession, PutRequest};
use highwater_common::datasets::{BlockPolicy, LARGEST_DATASET};
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use highwater_peers::datasets::BlockError;
use reqwest::Method;

use super::transfer::{self, Break, PIPE, dataset_name};
use crate::args::ClientArgs;
use crate::client::Client;
use crate::daemon::host_name;
use crate::failure::Failure;
use crate::local::EnclosingTask;
use crate::print::{line, note};

#[derive(Args)]
pub struct Arguments {
    /// The dataset's name. An earlier dataset of that name is replaced once the new one is whole
    #[arg(value_parser = dataset_name)]
    name: String,
    /// The file, or - for stdin
    file: PathBuf,
    /// Which node gets which block: local, round-robin, buckets or hash
    #[arg(long, value_name = "POLICY", default_value_t)]
    policy: BlockPolicy,
    /// How many nodes have each block. With 2, the dataset outlasts the loss of any one node
    #[arg(long, value_name = "N", default_value_t = 1)]
    copies: u32,
    /// The node for --policy local [default: this machine's if it has room, or else the one with the most]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub async fn execute(arguments: Arguments, options: &ClientArgs) -> Result<(), Failure> {
    let Arguments { name, file: path, policy, copies, node } = arguments;
    let file = Arc::new(open(&path)?);
    let look = || file.metadata().and_then(|found| Ok((found.len(), found.modified()?)));
    let before = look().map_err(|error| Failure::file(&path, error))?;
    let host = EnclosingTask::find().and_then(|task| task.node).unwrap_or_else(host_name);
    let (size_bytes, node) = (Bytes(before.0), node.as_deref().map(Into::into));
    let request = PutRequest { size_bytes, policy, copies, node, host: Some(host.as_str().into()) };

    let mut client = Client::connect(&options.target)?;
    let session: DatasetSession = client.post(&["datasets", &name, "puts"], &request).await?;
    let (source, total) = (file.clone(), Bytes(size_bytes.0 * u64::from(copies)));
    let written =
        transfer::carry_out(&client, &session, total, move |blocks| blocks.write_from_file(&source)).await;
    let failure = match written {
        _ if look().ok() != Some(before) => Some(Failure::file(&path, "it changed while it was being put")),
        Ok(()) => None,
        Err(Break::Blocks(BlockError::Local(cause))) => Some(Failure::file(&path, cause)),
        Err(Break::Blocks(cause)) => {
            Some(Failure::Internal(format!("{name} was not put, because {cause}. Try again")))
        }
        Err(Break::Other(failure)) => Some(failure),
    };
    if let Some(failure) = failure {
        transfer::end(&client, &session).await;
        return Err(failure);
    }
    let id = session.id.to_string();
    let dataset: Dataset =
        client.send_once(Method::POST, &["dataset-sessions", &id, "commit"], |it| it).await?;
    options.show(&dataset, |dataset| {
        let nodes: Vec<&str> = dataset.nodes.keys().map(|node| node.as_str()).collect();
        let blocks = counted(dataset.blocks, "block");
        line(format_args!("Put {name} ({size_bytes} in {blocks}) into the memory of {}.", nodes.join(", ")));
        if client.is_local() {
            note("The local server keeps running until its last dataset is removed.");
        }
    });
    Ok(())
}

/// Memory is reserved before the first block is sent, so a stream, whose size is not known, is first copied to a
/// temporary file.
fn open(path: &Path) -> Result<File, Failure> {
    let unreadable = |error: io::Error| Failure::file(path, error);
    let opened = if path == Path::new(PIPE) {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let mut file = opened.map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    if found.is_dir() {
        return Err(Failure::file(path, "it is a folder, and a dataset is one file. Pack it with tar"));
    }
    // The files in /proc claim to be empty.
    if found.is_file() && found.len() > 0 && file.stream_position().is_ok_and(|position| position == 0) {
        return Ok(file);
    }
    let copy = || {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file.take(LARGEST_DATASET.0 + 1), &mut copy).map(|_| copy)
    };
    copy().map_err(|error: io::Error| {
        let folder = std::env::temp_dir();
        Failure::file(
            path,
            format!("it cannot be copied to {}: {error}. TMPDIR chooses that folder", folder.display()),
        )
    })
}
