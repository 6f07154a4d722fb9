//! Nodes in one process, which publish, serve and fetch over loopback.

mod placing;
mod probes;
mod transfers;

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use highwater_common::content::Placed;
use highwater_common::ids::RunId;
use highwater_common::link::{
    Access, BadCopy, FetchFailure, FileList, Launch, Notice, Publishing, Terms, WantedFile, Workdir,
};
use highwater_common::units::Bytes;
use highwater_peers::{Advertised, Channel, Server, Service};
use tempfile::TempDir;
use uuid::Uuid;

use super::Means;
use super::delivery::Delivery;
use super::tally::Tally;
use crate::content::{ContentService, Publication};
use crate::fixtures::{launch, means};
use crate::outputs::Records;

const RUN: RunId = RunId(Uuid::nil());
const OWNER: &str = "ana";
const WORKFLOW: &str = "flow";

/// Serves content, but can break off its answers.
struct Unreliable {
    content: ContentService,
    /// The next answers end after so many bytes each, from the last of these on.
    breaks: Mutex<Vec<u64>>,
}

impl Service for Unreliable {
    fn serve(&self, terms: &Terms, channel: &mut Channel) -> io::Result<()> {
        let Access::Content { run, path, digest } = &terms.access else { unreachable!() };
        let Some(length) = self.breaks.lock().unwrap().pop() else {
            return self.content.serve(terms, *run, path, *digest, channel);
        };
        let request: serde_json::Value = channel.receive()?;
        let position_bytes = 4 * request["files"]["count"].as_u64().unwrap_or(0);
        let (mut near, mut far) = Channel::pair()?;
        near.send(&request)?;
        io::copy(&mut Read::take(&mut *channel, position_bytes), &mut near)?;
        std::thread::scope(|scope| {
            scope.spawn(move || self.content.serve(terms, *run, path, *digest, &mut far));
            io::copy(&mut near.take(length), channel)
        })?;
        channel.flush().and(Err(io::ErrorKind::BrokenPipe.into()))
    }
}

struct Node {
    state_dir: TempDir,
    means: Arc<Means>,
    service: Arc<Unreliable>,
    server: Server,
}

struct Delivered {
    outcome: Result<(), FetchFailure>,
    bytes: u64,
    bad_copies: Vec<BadCopy>,
}

impl Node {
    fn new(name: &str) -> Self {
        let state_dir = tempfile::tempdir().unwrap();
        let means = means(state_dir.path(), Some(Bytes::mib(64)));
        means.state.make_fresh_folder(RUN, None).unwrap();
        let content =
            ContentService { state: means.state.clone(), store: means.store.clone(), default_user: None };
        let service = Arc::new(Unreliable { content, breaks: Mutex::default() });
        let server = Server::new(name.into(), service.clone()).unwrap();
        server.listen(([127, 0, 0, 1], 0).into(), Advertised::default()).unwrap();
        Self { state_dir, means, service, server }
    }

    /// Forgets all that the agent has in memory.
    fn restart(&mut self) {
        self.means = means(self.state_dir.path(), Some(Bytes::mib(64)));
    }

    fn path(&self, path: &str) -> PathBuf {
        self.means.state.run_folder(RUN).join(path)
    }

    fn make_parent(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        self.path(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.make_parent(path), content).unwrap();
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.make_parent(path)).unwrap();
    }

    fn records(&self) -> Records {
        let root = self.means.state.run_folder(RUN);
        Records::new(&root, &root, WORKFLOW, 0o022)
    }

    fn try_publish(&self, path: &str) -> Result<(Vec<Placed>, Vec<Notice>), String> {
        let order = Publishing {
            owner: OWNER.into(),
            outputs: vec![path.into()],
            kept_on_failure: Vec::new(),
            generation: 0,
        };
        let launch =
            Launch { workdir: Workdir::Fresh("".into()), publishing: Some(Box::new(order)), ..launch(1) };
        let mut publication = Publication::of(&launch, &self.means.state).unwrap();
        let notices = publication.hash_outputs(Some(&self.records()))?;
        Ok((publication.save().unwrap(), notices))
    }

    fn publish(&self, path: &str) -> Placed {
        self.try_publish(path).unwrap().0.remove(0)
    }

    fn deliver(&self, list: &FileList) -> Delivered {
        let tally = Tally::default();
        let outcome =
            Delivery { means: &self.means, user: None, list, tally: &tally, is_cancelled: &|| false }
                .deliver();
        assert_eq!(self.staged(), 0);
        let bytes = tally.transfers().iter().map(|transfer| transfer.bytes.0).sum();
        Delivered { outcome, bytes, bad_copies: tally.bad_copies() }
    }

    /// Fetches content that must arrive, and returns how many bytes crossed the network.
    fn fetch(&self, placed: &Placed, holder: &Node) -> u64 {
        let Delivered { outcome, bytes, .. } = self.deliver(&list(placed, &[holder]));
        assert_eq!(outcome, Ok(()));
        bytes
    }

    fn staged(&self) -> usize {
        fs::read_dir(self.means.state.run_folders().join(".incoming")).unwrap().count()
    }

    /// Describes all that is in a folder: `file=content`, `link>target` and `empty/`.
    fn tree(&self, folder: &str) -> Vec<String> {
        let (mut found, mut pending) = (Vec::new(), vec![PathBuf::from(folder)]);
        while let Some(name) = pending.pop() {
            let path = self.path(name.to_str().unwrap());
            if path.is_symlink() {
                found.push(format!("{}>{}", name.display(), fs::read_link(path).unwrap().display()));
            } else if path.is_file() {
                found.push(format!("{}={}", name.display(), fs::read_to_string(path).unwrap()));
            } else if fs::read_dir(&path).unwrap().next().is_none() {
                found.push(format!("{}/", name.display()));
            } else {
                let names = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().file_name());
                pending.extend(names.filter(|name| name != ".highwater").map(|inner| name.join(inner)));
            }
        }
        found.sort();
        found
    }
}

fn list(placed: &Placed, holders: &[&Node]) -> FileList {
    list_of(OWNER, placed, holders)
}

fn list_of(owner: &str, placed: &Placed, holders: &[&Node]) -> FileList {
    let access = Access::Content { run: RUN, path: placed.path.clone(), digest: placed.content.digest };
    let terms = Terms { owner: owner.into(), user: None, access };
    let offers: Vec<_> = holders.iter().map(|holder| holder.server.offer()).collect();
    let holders = offers.iter().map(|offer| offer.key.grant(terms.clone())).enumerate().collect();
    FileList {
        run: RUN,
        owner: owner.into(),
        workflow: WORKFLOW.into(),
        files: vec![WantedFile { placed: placed.clone(), parts: Vec::new(), holders, is_uploaded: false }],
        peers: offers.into_iter().map(|offer| offer.peer).collect(),
    }
}

/// Bytes in which any shift or repetition shows.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}
