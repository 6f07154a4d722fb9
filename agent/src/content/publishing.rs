//! Makes what an attempt has left known by its digest, so that other nodes can fetch it.

use std::fs;
use std::io;
use std::path::Path;

use highwater_common::content::Placed;
use highwater_common::ids::RunId;
use highwater_common::link::{CHECKPOINTS_FOLDER, Launch, Notice, Publishing, Topic, is_plain_path};

use super::holdings::{Holding, Holdings, Origin};
use super::members::resolve;
use super::scan::{Scan, Scanned};
use crate::files::is_absent;
use crate::outputs::{self, Records, UNFINISHED};
use crate::state_dir::StateDir;

/// The files that one attempt publishes. They are hashed with the user's rights, and then saved with the agent's.
pub struct Publication<'a> {
    launch: &'a Launch,
    order: &'a Publishing,
    run: RunId,
    state: &'a StateDir,
    hashed: Vec<(String, Scanned)>,
}

fn plain(paths: &[String]) -> impl Iterator<Item = &str> {
    paths.iter().map(|path| path.trim_end_matches('/')).filter(|path| is_plain_path(path))
}

pub fn is_checkpoint(path: &str) -> bool {
    path.split('/').any(|name| name == CHECKPOINTS_FOLDER)
}

fn stays_here(path: &str, cause: &str) -> Notice {
    let name = if is_checkpoint(path) { "its checkpoint" } else { path };
    Notice { topic: Topic::KeptFiles, text: format!("{name} cannot be sent to other nodes, since {cause}.") }
}

impl<'a> Publication<'a> {
    /// Returns `None` if the attempt has nothing to publish.
    pub fn of(launch: &'a Launch, state: &'a StateDir) -> Option<Self> {
        let (order, run) =
            (launch.publishing.as_deref()?, launch.workdir.run_with_folder(launch.attempt.run)?);
        Some(Self { launch, order, run, state, hashed: Vec::new() })
    }

    /// Returns the path from the run's folder of something that the task names.
    fn path_of(&self, name: &str) -> Option<String> {
        let workdir = self.state.workdir(self.launch.attempt.run, &self.launch.workdir);
        resolve(workdir.strip_prefix(self.state.run_folder(self.run)).ok()?.to_str()?, name)
    }

    /// Hashes the outputs and the log of an attempt that has succeeded. An error is a phrase that says why an output
    /// cannot travel.
    pub fn hash_outputs(&mut self, records: Option<&Records>) -> Result<Vec<Notice>, String> {
        let log = self.launch.log.as_deref().and_then(|name| self.path_of(name));
        let (order, mut notices) = (self.order, Vec::new());
        for path in plain(&order.outputs) {
            match self.hash(path, records) {
                Ok(notice) => notices.extend(notice),
                Err(cause) if log.as_deref() == Some(path) => notices.push(stays_here(path, &cause)),
                Err(cause) => {
                    return Err(format!("its output {path} cannot be sent to other nodes, since {cause}"));
                }
            }
        }
        Ok(notices)
    }

    /// Hashes what is kept of an attempt that has not succeeded, in place of its outputs. Call it after the rollback.
    pub fn hash_remains(&mut self, records: Option<&Records>) -> Vec<Notice> {
        self.hashed.clear();
        let (order, root) = (self.order, self.state.run_folder(self.run));
        let is_worth_sending = |path: &&str| match fs::read_dir(root.join(path)) {
            Ok(mut entries) if is_checkpoint(path) => {
                // If it still has all that it arrived with, no attempt has begun here, and the old version stands.
                entries.next().is_some() && is_absent(&root.join(path).join(UNFINISHED))
            }
            _ => root.join(path).exists(),
        };
        let hash = |path| self.hash(path, records).unwrap_or_else(|cause| Some(stays_here(path, &cause)));
        plain(&order.kept_on_failure).filter(is_worth_sending).filter_map(hash).collect()
    }

    /// Returns a notice if something has been left out.
    fn hash(&mut self, path: &str, records: Option<&Records>) -> Result<Option<Notice>, String> {
        let spelt_root = self.state.run_folder(self.run);
        let root = fs::canonicalize(&spelt_root)
            .map_err(|error| format!("the run's folder cannot be read: {error}"))?;
        let is_anothers = |path: &str| {
            records.is_some_and(|records| outputs::is_declared(records, self.run, &spelt_root.join(path)))
                && plain(&self.order.outputs).all(|own| own != path)
        };
        let mut scan = Scan::new(&root, path, &is_anothers);
        scan.add_output()?;
        if is_checkpoint(path) && root.join(path).is_dir() && !self.launch.outputs.is_empty() {
            self.add_unfinished(&mut scan, &root, records)?;
        }
        let (scanned, left_out) = (scan.finish()?, scan.left_out);
        self.hashed.extend(scanned.map(|scanned| (path.to_owned(), scanned)));
        Ok(left_out.first().map(|first| {
            let others =
                if left_out.len() > 1 { format!(" and {} more", left_out.len() - 1) } else { String::new() };
            let text = format!(
                "other nodes do not get {first}{others}, since sockets, pipes and devices cannot travel."
            );
            Notice { topic: Topic::KeptFiles, text }
        }))
    }

    /// A checkpoint carries what the attempt had written of its outputs, since the next attempt goes on from both.
    fn add_unfinished(&self, scan: &mut Scan, root: &Path, records: Option<&Records>) -> Result<(), String> {
        let Launch { attempt, workdir, outputs: names, .. } = self.launch;
        let workdir = self.state.workdir(attempt.run, workdir);
        let places =
            records.and_then(|records| outputs::unfinished_places(records, attempt.run, &workdir, names));
        scan.add_empty_folder(UNFINISHED)?;
        for (position, place) in
            places.ok_or("some of what the task had written up to it is gone, or was moved in")?
        {
            let path = self.path_of(&names[position]);
            // An output at an absolute path does not travel, and one that is updated in place travels by itself.
            if path.is_some_and(|path| plain(&self.order.kept_on_failure).all(|kept| kept != path))
                && let Ok(inner) = place.strip_prefix(self.state.run_folder(self.run))
            {
                scan.add(format!("{UNFINISHED}/{position}"), &root.join(inner))?;
            }
        }
        Ok(())
    }

    pub fn save(self) -> io::Result<Vec<Placed>> {
        let holdings = Holdings::new(self.state, self.run);
        let save = |(path, Scanned { content, manifest, sources }): (String, _)| {
            if let Some(manifest) = manifest {
                holdings.save_manifest(&manifest)?;
            }
            holdings.unmark(&path);
            let (owner, placed) = (self.order.owner.clone(), Placed { path, content });
            let holding = Holding { owner, placed, origin: Origin::Made, sources };
            holdings.save(&holding).map(|()| holding.placed)
        };
        self.hashed.into_iter().map(save).collect()
    }
}
