//! `highwater download`, which copies the files of a run without a `workdir` from its nodes. `submit --upload --wait`
//! brings its outputs back in the same way.

mod batch;
mod destination;
mod draft;
mod fetching;
mod folders;
mod summary;
mod transfer;
mod waiting;

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use self::destination::{Destination, Manner};
use self::fetching::Download;
use self::summary::Summary;
pub use self::waiting::wait_for_outputs;
use crate::args::ClientArgs;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, the start of it, or `last` [default: list the runs that have files on nodes]
    run: Option<String>,
    /// Files or folders in the run's folder [default: all]
    #[arg(value_name = "PATH", value_parser = path_in_run)]
    paths: Vec<String>,
    /// The folder to put them in, which is made if it is missing
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
    /// Replace local files that differ
    #[arg(long)]
    overwrite: bool,
    /// Take files from this node only, as they are there
    #[arg(long = "node", value_name = "NAME")]
    only_node: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

/// Drops `.` and extra slashes. The empty path stands for the run's whole folder.
fn path_in_run(text: &str) -> Result<String, &'static str> {
    let mut names = Vec::new();
    for component in Path::new(text).components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::CurDir => {}
            _ => return Err("give a path inside the run's folder, without `..` or a leading `/`"),
        }
    }
    Ok(names.join("/"))
}

/// Drops each path that another path covers, so that no file is fetched twice.
fn outermost(mut paths: Vec<String>) -> Vec<String> {
    paths.sort_by(|left, right| Path::new(left).cmp(Path::new(right)));
    paths.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));
    if paths.is_empty() { vec![String::new()] } else { paths }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { run, paths, to, overwrite, only_node, client: options } = arguments;
    let mut client = Client::connect(&options.target)?;
    let Some(run) = run else { return folders::list(&mut client, &options).await };
    let destination = Destination::new(to, if overwrite { Manner::Overwrite } else { Manner::Keep });
    let mut download = Download::new(&mut client, run, destination, Summary::default());
    download.only_node = only_node;
    let mut signals = Signals::stop()?;
    let outcome = tokio::select! {
        outcome = download.fetch_all(outermost(paths)) => outcome,
        _ = signals.next() => {
            download.summary.fail("the download was interrupted. Run it again to fetch the rest");
            Ok(())
        }
    };
    let (summary, root) = download.finish().await?;
    outcome?;
    options.show(&summary, |summary| summary.lines(&root).into_iter().for_each(print::line));
    Ok(if summary.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
