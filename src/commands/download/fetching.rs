//! One pass over a run's files: lists them, fetches those that the local folder lacks, and reports them as fetched.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_common::api::{FetchReport, FilePage, MOST_FILES_IN_BATCH, OutputLink, RunFile};
use highwater_common::ids::RunId;
use highwater_common::link::{ListedFile, is_plain_path};
use highwater_common::units::Time;
use reqwest::Method;

use super::destination::{Destination, Placed};
use super::draft::Draft;
use super::summary::Summary;
use super::{batch, transfer};
use crate::client::Client;
use crate::failure::Failure;
use crate::print::meter::Meter;

const PATHS_PER_PAGE: usize = 10_000;
/// Up to this many small files are fetched and synced one by one. A batch has the whole file system synced.
const MOST_FETCHED_SINGLY: usize = 8;
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

/// All that is to be in the local folder.
#[derive(Default)]
struct Listing {
    /// The copies of one path are next to each other.
    files: Vec<RunFile>,
    links: Vec<OutputLink>,
    empty_folders: Vec<String>,
}

pub struct Download<'a> {
    client: &'a mut Client,
    /// After the first page this is the whole id, so that `last` cannot come to mean another run.
    run: String,
    pub only_node: Option<String>,
    pub only_outputs: bool,
    destination: Destination,
    pub summary: Summary,
    /// The files that are in the local folder, and that the coordinator does not know to be.
    unreported: Vec<ListedFile>,
    /// The run's end, once all its declared outputs are in the local folder.
    all_outputs_as_of: Option<Time>,
}

impl<'a> Download<'a> {
    pub fn new(client: &'a mut Client, run: String, destination: Destination, summary: Summary) -> Self {
        let (only_node, only_outputs, unreported, all_outputs_as_of) = (None, false, Vec::new(), None);
        Self { client, run, only_node, only_outputs, destination, summary, unreported, all_outputs_as_of }
    }

    /// If this is dropped, no file is left under its own name that is not whole.
    pub async fn fetch_all(&mut self, paths: Vec<String>) -> Result<(), Failure> {
        let mut listing = Listing::default();
        for path in &paths {
            self.list_beneath(path, &mut listing).await?;
        }
        let Some(run) = self.summary.run else { return Ok(()) };
        self.summary.expect(listing.files.len());
        let mut due = Vec::new();
        for copies in listing.files.chunk_by(|left, right| left.path == right.path) {
            match self.destination.has(run, copies).await {
                Ok(false) => due.push(copies),
                known => self.conclude(copies, known.map(|_| Placed::AlreadyThere))?,
            }
        }
        self.fetch_files(run, due).await?;
        for folder in &listing.empty_folders {
            if let Err(failure) = self.destination.make_folder(Path::new(folder)) {
                self.summary.fail(format_args!("{folder}: {failure}"));
            }
        }
        for link in &listing.links {
            match self.destination.place_link(run, link) {
                Ok(placed) => self.summary.note_set_aside(&link.path, &placed),
                Err(failure) => self.summary.fail(format_args!("{}: {failure}", link.path)),
            }
        }
        if self.summary.errors.is_empty() && paths == [""] && self.only_node.is_none() {
            let outputs = listing.files.iter().filter_map(|file| file.output.as_ref());
            let outputs: HashSet<&Path> = outputs.chain(&listing.empty_folders).map(Path::new).collect();
            let kept = listing.files.iter().map(|file| file.path.as_str()).collect();
            self.destination.remove_former_members(&outputs, &kept);
            self.all_outputs_as_of = self.summary.ended_at;
        }
        Ok(())
    }

    /// Syncs the local folder, and then tells the coordinator what is safe there. Returns the folder too.
    pub async fn finish(self) -> Result<(Summary, PathBuf), Failure> {
        let Self { client, run, destination, summary, unreported, all_outputs_as_of, .. } = self;
        let root = destination.close()?;
        let of_files = |files: &[ListedFile]| FetchReport { files: files.to_vec(), all_outputs_as_of: None };
        let of_all = all_outputs_as_of.map(|_| FetchReport { files: Vec::new(), all_outputs_as_of });
        for report in unreported.chunks(MOST_FILES_IN_BATCH).map(of_files).chain(of_all) {
            let route = ["runs", &run, "fetches"];
            let sent = client.send(Method::POST, &route, |request| request.json(&report));
            // Without the report, the worst is a needless warning when the run's files are removed.
            if !matches!(tokio::time::timeout(REPORT_PATIENCE, sent).await, Ok(Ok(_))) {
                break;
            }
        }
        Ok((summary, root))
    }

    async fn list_beneath(&mut self, asked_for: &str, listing: &mut Listing) -> Result<(), Failure> {
        let (mut after, mut has_found_any) = (None, false);
        loop {
            let mut page = self.list(asked_for, after).await?;
            has_found_any |=
                page.files.len() + page.links.len() + page.empty_folders.len() + page.lost.len() > 0;
            for lost in std::mem::take(&mut page.lost) {
                match self.destination.has_lost(&lost).await {
                    true => self.summary.already_there += 1,
                    false => page.lost.push(lost),
                }
            }
            self.summary.add_page(&page);
            let mut is_allowed = |path: &String| {
                let is_inside = is_plain_path(path) && Path::new(path).starts_with(asked_for);
                if !is_inside {
                    let cause = "the server named a path outside what was asked for, so it is refused";
                    self.summary.fail(format_args!("{path}: {cause}"));
                }
                is_inside
            };
            listing.files.extend(page.files.drain(..).filter(|file| is_allowed(&file.path)));
            listing.links.extend(page.links.drain(..).filter(|link| is_allowed(&link.path)));
            listing.empty_folders.extend(page.empty_folders.drain(..).filter(is_allowed));
            after = page.next;
            if after.is_some() {
                continue;
            }
            if let Some(notice) = page.removed {
                self.summary.fail(notice.trim_end_matches('.'));
            } else if !has_found_any && !asked_for.is_empty() {
                self.summary.fail(format!("no file was found at or beneath {asked_for}"));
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
        query.extend(self.only_outputs.then(|| ("only_outputs", "true".into())));
        query.extend(after.map(|after| ("after", after)));
        let page: FilePage = self.client.get(&["runs", &self.run, "files"], &query).await?;
        self.run = page.run.to_string();
        Ok(page)
    }

    /// Takes note of how one path has fared. Only a coordinator that cannot be reached ends the download.
    fn conclude(&mut self, copies: &[RunFile], outcome: Result<Placed, Failure>) -> Result<(), Failure> {
        match outcome {
            Ok(placed) => {
                self.unreported.extend(copies.iter().filter(|copy| !copy.is_fetched).map(RunFile::listed));
                self.summary.add_file(&copies[0], &placed);
            }
            Err(failure @ Failure::Unreachable(_)) => return Err(failure),
            Err(failure) => self.summary.fail(format_args!("{}: {failure}", copies[0].path)),
        }
        Ok(())
    }

    async fn fetch_files(&mut self, run: RunId, due: Vec<&[RunFile]>) -> Result<(), Failure> {
        let meter =
            Meter::new("Downloading", due.iter().copied().flatten().map(|it| it.facts.size_bytes).sum());
        self.summary.meter = Some(meter.clone());
        let is_small =
            |copies: &&[RunFile]| matches!(copies, [only] if only.facts.size_bytes <= batch::LARGEST_FILE);
        let has_many = due.iter().copied().filter(is_small).count() > MOST_FETCHED_SINGLY;
        let (small, mut singles): (Vec<_>, Vec<_>) = due.into_iter().partition(|it| has_many && is_small(it));
        let mut small: Vec<&RunFile> = small.into_iter().flatten().collect();
        small.sort_by_key(|file| &file.node);
        let (mut rest, mut failed_node) = (&small[..], None);
        while !rest.is_empty() {
            let files;
            (files, rest) = batch::split_first(rest);
            // A node that has failed one batch may be too slow for any.
            let node = Some(&files[0].node);
            let answer =
                if node == failed_node { None } else { batch::request(self.client, run, files).await };
            if answer.is_none() {
                failed_node = node;
            }
            let left_out = self.place_batch(run, files, &answer.unwrap_or_default(), &meter).await?;
            singles.extend(left_out.into_iter().map(std::slice::from_ref));
        }
        for copies in singles {
            let outcome = self.fetch_one(run, copies, &meter).await;
            self.conclude(copies, outcome)?;
        }
        self.summary.meter = None;
        Ok(())
    }

    /// Returns the files that the answer lacks.
    async fn place_batch<'f>(
        &mut self,
        run: RunId,
        files: &[&'f RunFile],
        mut answer: &[u8],
        meter: &Meter,
    ) -> Result<Vec<&'f RunFile>, Failure> {
        let (mut drafts, mut left_out) = (Vec::new(), Vec::new());
        for file in files.iter().copied() {
            let Some(bytes) = batch::take(&mut answer, file) else {
                left_out.push(file);
                continue;
            };
            let written =
                Draft::fresh(&self.destination.folder_for(&file.path)?, file).and_then(|mut draft| {
                    draft.append(bytes)?;
                    draft.finish(file, false)
                });
            match written {
                Ok(draft) => drafts.push((file, draft)),
                Err(error) => self.summary.fail(format_args!("{}: it cannot be written: {error}", file.path)),
            }
            meter.add(file.facts.size_bytes);
        }
        self.destination.sync_drafts(drafts.iter().map(|(_, draft)| draft))?;
        for (file, draft) in drafts {
            let outcome = self.destination.place(run, file, draft).await;
            self.conclude(std::slice::from_ref(file), outcome)?;
        }
        Ok(left_out)
    }

    /// `copies` is the file of one path on each node that has it. They must all have the same content.
    async fn fetch_one(&mut self, run: RunId, copies: &[RunFile], meter: &Meter) -> Result<Placed, Failure> {
        let file = &copies[0];
        let nodes = copies.iter().map(|copy| copy.node.as_str()).collect::<Vec<_>>().join(" and ");
        let conflict = || {
            Failure::BadInput(format!("{nodes} hold different files of this name. Choose one with --node"))
        };
        if copies.iter().any(|copy| copy.facts.size_bytes != file.facts.size_bytes) {
            return Err(conflict());
        }
        let folder = self.destination.folder_for(&file.path)?;
        let cannot_write = |error| Failure::BadInput(format!("it cannot be written: {error}"));
        let mut draft = Draft::resumed(&folder, file).await.map_err(cannot_write)?;
        transfer::fetch(self.client, run, file, &mut draft, meter).await?;
        for copy in &copies[1..] {
            let mut other = Draft::fresh(&folder, copy).map_err(cannot_write)?;
            transfer::fetch(self.client, run, copy, &mut other, meter).await?;
            if other.digest() != draft.digest() {
                draft.give_up();
                return Err(conflict());
            }
        }
        self.destination.place(run, file, draft.finish(file, true).map_err(cannot_write)?).await
    }
}
