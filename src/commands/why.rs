//! `highwater why` says which commands made a file, and from what, back to the raw data.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use highwater_common::api::Lineage;
use highwater_common::link::LineageQuestion;
use highwater_common::workflow::remote::local_path;

use crate::args::{ClientArgs, Target};
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// Files, folders or s3:// URLs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Go back only this many tasks from each path [default: to the raw data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Show every member of a large group, and long commands in full
    #[arg(long)]
    all: bool,
    /// The run directory, for a file that lies outside it [default: found from the path and the current folder]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    let local = path.to_str().map_or(path.into(), |text| PathBuf::from(&*local_path(text)));
    std::path::absolute(local).map_err(|error| Failure::file(path, error))
}

async fn ask_coordinator(target: &Target, question: &LineageQuestion) -> Result<Lineage, Failure> {
    let mut query: Vec<_> = question.paths.iter().map(|path| ("path", path.display().to_string())).collect();
    query.extend(question.workdir.iter().map(|folder| ("workdir", folder.display().to_string())));
    query.extend(question.depth.map(|depth| ("depth", depth.to_string())));
    Client::connect(target)?.get(&["provenance"], &query).await
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { paths, depth, all, workdir, client } = arguments;
    let here = absolute(Path::new("."))?;
    let question = LineageQuestion {
        paths: paths.iter().map(|path| absolute(path)).collect::<Result<_, _>>()?,
        workdir: Some(workdir.as_deref().map_or(Ok(here.clone()), absolute)?),
        depth,
    };
    let lineage = match &client.target {
        Target::Local { .. } => {
            if let Some(folder) = workdir.filter(|folder| !folder.is_dir()) {
                return Err(Failure::bad_input(format!("--workdir {} is not a folder", folder.display())));
            }
            highwater_agent::trace(&question).map_err(Failure::BadInput)?
        }
        remote => ask_coordinator(remote, &question).await?,
    };
    client.show(&lineage, |lineage| print::lineage::print(lineage, all, &here));
    Ok(ExitCode::SUCCESS)
}
