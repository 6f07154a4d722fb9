//! Sends content to a node that has shown a grant for it, from the run's folder or else from the cache.
//!
//! Nothing is hashed here. The receiver checks each file, and so notices any change that sizes and times do not show.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::content::{Content, Digest, Form, Item, ManifestEntry};
use highwater_common::ids::RunId;
use highwater_common::link::Terms;
use highwater_common::units::Bytes;
use highwater_peers::Channel;

use super::beneath::{Beneath, is_missing};
use super::holdings::{Holding, Holdings};
use super::members::{Members, join};
use super::protocol::{FILE_FOLLOWS, FILE_IS_GONE, Request, invalid, read_positions};
use super::store::Store;
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};

/// Files up to this size are gathered, and sent together once they come to this size.
const GATHERED_BYTES: usize = 128 << 10;

pub struct ContentService {
    pub state: Arc<StateDir>,
    pub store: Arc<Store>,
    pub default_user: Option<String>,
}

/// Finds the files of one piece of content.
struct Finder<'a> {
    store: &'a Store,
    owner: &'a str,
    user: Option<TaskUser>,
    holding: Option<Holding>,
    root: PathBuf,
    folder: Option<Beneath>,
}

impl ContentService {
    /// `run`, `path` and `digest` are those of the terms.
    pub fn serve(
        &self,
        terms: &Terms,
        run: RunId,
        path: &str,
        digest: Digest,
        channel: &mut Channel,
    ) -> io::Result<()> {
        let holdings = Holdings::new(&self.state, run);
        let holding =
            holdings.at(path).filter(|it| it.owner == terms.owner && it.placed.content.digest == digest);
        let Request::Files { count, offset } = channel.receive()? else {
            let manifest = holding.and_then(|_| holdings.manifest_bytes(digest).ok());
            channel.send(&manifest.as_ref().map(Vec::len))?;
            return channel.write_all(&manifest.unwrap_or_default());
        };
        let positions = read_positions(channel, count)?;
        let members = match &holding {
            Some(holding) => holdings.members(&holding.placed.content),
            None => self.cached_file(&terms.owner, digest),
        };
        let Some(members) = members else { return channel.write_all(&[FILE_IS_GONE]) };
        let name = terms.user.as_deref().or(self.default_user.as_deref());
        let user = name.map_or(Ok(None), TaskUser::find).map_err(io::Error::other)?;
        let root = self.state.run_folder(run);
        let finder = Finder { store: &self.store, owner: &terms.owner, user, holding, root, folder: None };
        send_files(finder, &members, &positions, offset, channel)
    }

    fn cached_file(&self, owner: &str, digest: Digest) -> Option<Arc<Members>> {
        let size = Bytes(self.store.cache.open(owner, digest)?.1);
        Members::of_file(&Content { digest, size, form: Form::File, modified_ns: 0 }).map(Arc::new)
    }
}

fn send_files(
    mut finder: Finder,
    members: &Members,
    positions: &[usize],
    mut offset: u64,
    channel: &mut Channel,
) -> io::Result<()> {
    let mut gathered = Vec::new();
    for position in positions {
        let Some(entry @ ManifestEntry { item: Item::File { size_bytes, .. }, .. }) =
            members.entries.get(*position)
        else {
            return Err(invalid("a request for a file that the folder does not have"));
        };
        let length =
            size_bytes.0.checked_sub(offset).ok_or_else(|| invalid("an offset beyond the file's end"))?;
        let Some(file) = finder.open(entry)? else {
            gathered.push(FILE_IS_GONE);
            break;
        };
        gathered.push(FILE_FOLLOWS);
        let start = gathered.len();
        match usize::try_from(length) {
            Ok(length @ ..=GATHERED_BYTES) => {
                gathered.resize(start + length, 0);
                if file.read_exact_at(&mut gathered[start..], offset).is_err() {
                    gathered.truncate(start - 1);
                    gathered.push(FILE_IS_GONE);
                    break;
                }
            }
            _ => {
                channel.write_all(&gathered)?;
                gathered.clear();
                channel.send_file(&file, offset, length)?;
            }
        }
        if gathered.len() >= GATHERED_BYTES {
            channel.write_all(&gathered)?;
            gathered.clear();
        }
        offset = 0;
    }
    channel.write_all(&gathered)
}

impl Finder<'_> {
    /// Returns `None` if the node has no file that could be this member.
    fn open(&mut self, ManifestEntry { path, item }: &ManifestEntry) -> io::Result<Option<File>> {
        let Item::File { digest, size_bytes, .. } = item else { return Ok(None) };
        // A file that has another time may only have been touched, so it is the last resort.
        let mut touched = None;
        if let Some(holding) = &self.holding {
            let mut paths = vec![holding.source_of(path), join(&holding.placed.path, path)];
            paths.dedup();
            for path in paths {
                let open = || match &mut self.folder {
                    Some(folder) => folder.open_file(&path),
                    None => self.folder.insert(Beneath::new(&self.root)?).open_file(&path),
                };
                match acting_as(self.user.as_ref(), open)? {
                    Ok((file, found)) if holding.seems_unchanged(item, &found) => return Ok(Some(file)),
                    Ok((file, found)) if found.len() == size_bytes.0 => touched = Some(file),
                    // A shortage of memory or of descriptors passes, and says nothing about the copy.
                    Err(error) if is_shortage(&error) => return Err(error),
                    Err(error) if !is_missing(&error) => tracing::warn!("cannot serve {path}: {error}"),
                    _ => {}
                }
            }
        }
        let cached = self.store.cache.open(self.owner, *digest).filter(|(_, size)| *size == size_bytes.0);
        Ok(cached.map(|(file, _)| file).or(touched))
    }
}

fn is_shortage(error: &io::Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
        || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
