//! `highwater download`, which copies the files of a run without a `workdir` from its nodes.

mod destination;
mod folders;
mod summary;
mod transfer;

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use highwater_common::api::{FilePage, RunFile};
use highwater_common::ids::RunId;

use self::destination::{Destination, Placed, same_content};
use self::summary::Summary;
use crate::args::ClientArgs;
use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;

const PATHS_PER_PAGE: usize = 10_000;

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
    /// Take files from this node only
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
    let destination = Destination::new(to, overwrite);
    let mut download = Download { client, run, only_node, destination, summary: Summary::default() };
    let mut signals = Signals::stop()?;
    // On a signal the download is dropped, which deletes the file that it was writing.
    tokio::select! {
        outcome = download.fetch_all(outermost(paths)) => outcome?,
        _ = signals.next() => download.summary.fail("the download was interrupted. Run it again to fetch the rest"),
    }
    let Download { destination, summary, .. } = download;
    destination.sync()?;
    options.show(&summary, |summary| summary.print(destination.root()));
    Ok(if summary.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Download {
    client: Client,
    /// After the first page this is the whole id, so that `last` cannot come to mean another run.
    run: String,
    only_node: Option<String>,
    destination: Destination,
    summary: Summary,
}

impl Download {
    async fn fetch_all(&mut self, paths: Vec<String>) -> Result<(), Failure> {
        for path in paths {
            self.fetch_beneath(&path).await?;
        }
        Ok(())
    }

    async fn fetch_beneath(&mut self, path: &str) -> Result<(), Failure> {
        let (mut after, mut has_found_any) = (None, false);
        loop {
            let page = self.list(path, after).await?;
            self.summary.add_page(&page);
            has_found_any |= !page.files.is_empty();
            for copies in page.files.chunk_by(|left, right| left.path == right.path) {
                match self.fetch_one(page.run, path, copies).await {
                    Ok(placed) => self.summary.add_file(&copies[0], placed),
                    Err(failure @ Failure::Unreachable(_)) => return Err(failure),
                    Err(failure) => self.summary.fail(format!("{}: {failure}", copies[0].path)),
                }
            }
            after = page.next;
            if after.is_some() {
                continue;
            }
            if let Some(notice) = page.removed {
                self.summary.fail(notice.trim_end_matches('.'));
            } else if !has_found_any && !path.is_empty() {
                self.summary.fail(format!("no file was found at or beneath {path}"));
            }
            return Ok(());
        }
    }

    async fn list(&mut self, path: &str, after: Option<String>) -> Result<FilePage, Failure> {
        let mut query = vec![("limit", PATHS_PER_PAGE.to_string())];
        if !path.is_empty() {
            query.push(("path", path.into()));
        }
        query.extend(self.only_node.clone().map(|node| ("node", node)));
        query.extend(after.map(|after| ("after", after)));
        let page: FilePage = self.client.get(&["runs", &self.run, "files"], &query).await?;
        self.run = page.run.to_string();
        Ok(page)
    }

    /// `copies` is the file of one path on each node that has it. They must all have the same content.
    async fn fetch_one(
        &mut self,
        run: RunId,
        asked_for: &str,
        copies: &[RunFile],
    ) -> Result<Placed, Failure> {
        let file = &copies[0];
        let target = self.destination.target(&file.path, asked_for)?;
        let nodes = copies.iter().map(|copy| copy.node.as_str()).collect::<Vec<_>>().join(" and ");
        let conflict = || {
            Failure::BadInput(format!("{nodes} hold different files of this name. Choose one with --node"))
        };
        if copies.iter().any(|copy| copy.facts.size_bytes != file.facts.size_bytes) {
            return Err(conflict());
        }
        if copies.len() == 1 && target.is_up_to_date(&file.facts) {
            return Ok(Placed::AlreadyThere);
        }
        target.require_replaceable(&file.facts)?;
        let mut draft = target.draft(&file.facts)?;
        transfer::fetch(&mut self.client, run, file, draft.as_file_mut()).await?;
        for copy in &copies[1..] {
            let mut other = target.draft(&copy.facts)?;
            transfer::fetch(&mut self.client, run, copy, other.as_file_mut()).await?;
            if !same_content(draft.path(), other.path())? {
                return Err(conflict());
            }
        }
        target.place(draft, &file.facts)
    }
}
