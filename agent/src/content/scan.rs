//! Hashes what is at an output, and decides which of its links travel as links. It needs the rights of the task's user.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use highwater_common::content::{Content, Digest, Form, Item, Manifest, ManifestEntry};
use highwater_common::units::Bytes;

use super::digests::digest_of;
use super::members::{MOST_LEVELS, MOST_MANIFEST_BYTES, MOST_MEMBERS, join, parent_of, resolve};
use crate::files::{FileStamp, is_own_folder};

pub struct Scanned {
    pub content: Content,
    /// A file has none.
    pub manifest: Option<Vec<u8>>,
    pub sources: BTreeMap<String, String>,
}

/// An error is a phrase that says why the output cannot travel.
pub struct Scan<'a> {
    /// The real path of the run's folder.
    root: &'a Path,
    /// The output's path from there.
    path: &'a str,
    /// Returns true for the path of an output of another task, which travels by itself.
    is_anothers: &'a dyn Fn(&str) -> bool,
    /// The real paths of the folders that are being read, from the output's own on.
    open_folders: Vec<PathBuf>,
    entries: Vec<ManifestEntry>,
    sources: BTreeMap<String, String>,
    newest_ns: Option<i64>,
    /// The sockets, pipes and devices that were met. They hold no data.
    pub left_out: Vec<String>,
}

fn text_of(path: &Path) -> Result<&str, String> {
    path.to_str()
        .ok_or_else(|| format!("the name {path:?} is not UTF-8. Rename it, or pack the folder with tar"))
}

/// Spells the way from a folder to a path. Both start at the same place.
fn relative(folder: &str, path: &str) -> String {
    let [from, to]: [Vec<&str>; 2] =
        [folder, path].map(|it| it.split('/').filter(|it| !it.is_empty()).collect());
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let names: Vec<&str> = from[shared..].iter().map(|_| "..").chain(to[shared..].iter().copied()).collect();
    if names.is_empty() { ".".into() } else { names.join("/") }
}

impl<'a> Scan<'a> {
    pub fn new(root: &'a Path, path: &'a str, is_anothers: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            root,
            path,
            is_anothers,
            open_folders: Vec::new(),
            entries: Vec::new(),
            sources: BTreeMap::new(),
            newest_ns: None,
            left_out: Vec::new(),
        }
    }

    pub fn add_output(&mut self) -> Result<(), String> {
        let spelt = self.root.join(self.path);
        let (Some(parent), Some(name)) = (spelt.parent(), spelt.file_name()) else { return Ok(()) };
        let real = fs::canonicalize(parent).map_err(|error| self.unreadable("", &error))?.join(name);
        self.add(String::new(), &real)
    }

    pub fn add_empty_folder(&mut self, member: &str) -> Result<(), String> {
        self.push(member.into(), Item::Folder)
    }

    /// Adds what is at `real` under the name `member`. Only the last name of `real` may be a link.
    pub fn add(&mut self, member: String, real: &Path) -> Result<(), String> {
        if !real.starts_with(self.root) {
            return self.push(member, Item::Link { target: text_of(real)?.into() });
        }
        match fs::symlink_metadata(real) {
            Ok(found) if found.is_file() => self.add_file(member, real),
            Ok(found) if found.is_dir() => self.add_folder(member, real),
            Ok(found) if found.is_symlink() => self.add_link(member, real),
            Ok(_) => {
                self.left_out.push(join(self.path, &member));
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(self.unreadable(&member, &error)),
        }
    }

    fn unreadable(&self, member: &str, error: &io::Error) -> String {
        format!("{} cannot be read: {error}", join(self.path, member))
    }

    fn push(&mut self, member: String, item: Item) -> Result<(), String> {
        if self.entries.len() == MOST_MEMBERS {
            return Err(format!("it holds more than {MOST_MEMBERS} files. Pack them with tar"));
        }
        self.entries.push(ManifestEntry { path: member, item });
        Ok(())
    }

    fn add_file(&mut self, member: String, real: &Path) -> Result<(), String> {
        let read = || {
            let file =
                File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(real)?;
            let found = file.metadata()?;
            Ok((digest_of(&file, &found)?, found))
        };
        let (digest, found) = read().map_err(|error: io::Error| self.unreadable(&member, &error))?;
        let source = text_of(real.strip_prefix(self.root).unwrap_or(real))?;
        if source != join(self.path, &member) {
            self.sources.insert(member.clone(), source.into());
        }
        self.newest_ns = self.newest_ns.max(Some(FileStamp::of(&found).modified_ns));
        let executable = found.mode() & 0o100 != 0;
        self.push(member, Item::File { digest, size_bytes: Bytes(found.len()), executable })
    }

    fn add_folder(&mut self, member: String, real: &Path) -> Result<(), String> {
        if self.open_folders.len() == MOST_LEVELS {
            return Err(format!("it is more than {MOST_LEVELS} folders deep. Pack it with tar"));
        }
        let list = || fs::read_dir(real)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>();
        let names = list().map_err(|error| self.unreadable(&member, &error))?;
        let earlier = self.entries.len();
        self.open_folders.push(real.into());
        for name in names.into_iter().filter(|name| !is_own_folder(name)) {
            let inner = Path::new(&member).join(&name);
            let inner = text_of(&inner)?;
            if !(self.is_anothers)(&join(self.path, inner)) {
                self.add(inner.into(), &real.join(name))?;
            }
        }
        self.open_folders.pop();
        if self.entries.len() == earlier { self.push(member, Item::Folder) } else { Ok(()) }
    }

    fn add_link(&mut self, member: String, link: &Path) -> Result<(), String> {
        let written = fs::read_link(link).map_err(|error| self.unreadable(&member, &error))?;
        let (text, top) = (text_of(&written)?, self.open_folders.first());
        let is_where_it_seems = top.is_some_and(|top| top.join(&member) == link);
        // After any other name, `..` may lead elsewhere than it seems to, since that name may be a link.
        let is_simple =
            text.split('/').skip_while(|name| matches!(*name, ".." | ".")).all(|name| name != "..");
        let stays_inside = is_where_it_seems && is_simple && resolve(parent_of(&member), text).is_some();
        let real = if stays_inside { None } else { fs::canonicalize(link).ok() };
        let Some(real) = real else { return self.push(member, Item::Link { target: text.into() }) };
        let target = if let Some(inner) = top.and_then(|top| real.strip_prefix(top).ok()) {
            relative(parent_of(&member), text_of(inner)?)
        } else if let Ok(from_root) = real.strip_prefix(self.root) {
            // A folder that holds the link would hold itself without end.
            if !link.starts_with(&real) && !self.open_folders.iter().any(|open| open.starts_with(&real)) {
                return self.add(member, &real);
            }
            relative(parent_of(&join(self.path, &member)), text_of(from_root)?)
        } else if written.is_absolute() && !written.starts_with(self.root) {
            text.into()
        } else {
            text_of(&real)?.into()
        };
        self.push(member, Item::Link { target })
    }

    /// Returns `None` if nothing was found that can travel.
    pub fn finish(&mut self) -> Result<Option<Scanned>, String> {
        let mut entries = std::mem::take(&mut self.entries);
        entries.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        let (modified_ns, sources) = (self.newest_ns.unwrap_or(0), std::mem::take(&mut self.sources));
        let (form, size, manifest) = match entries.first().map(|first| (first.path.as_str(), &first.item)) {
            None => return Ok(None),
            Some(("", &Item::File { digest, size_bytes: size, executable })) => {
                let form = if executable { Form::Executable } else { Form::File };
                let content = Content { digest, size, form, modified_ns };
                return Ok(Some(Scanned { content, manifest: None, sources }));
            }
            Some(("", Item::Link { target })) => (Form::Link, Bytes::ZERO, target.clone().into_bytes()),
            Some(_) => {
                entries.retain(|entry| !entry.path.is_empty());
                let size_of = |entry: &ManifestEntry| match entry.item {
                    Item::File { size_bytes, .. } => size_bytes,
                    _ => Bytes::ZERO,
                };
                let size = entries.iter().map(size_of).sum();
                let manifest =
                    serde_json::to_vec(&Manifest { entries }).map_err(|error| error.to_string())?;
                (Form::Folder, size, manifest)
            }
        };
        if manifest.len() as u64 > MOST_MANIFEST_BYTES {
            let most = Bytes(MOST_MANIFEST_BYTES);
            return Err(format!("the list of its files is longer than {most}. Pack them with tar"));
        }
        let content = Content { digest: Digest::of(&manifest), size, form, modified_ns };
        Ok(Some(Scanned { content, manifest: Some(manifest), sources }))
    }
}
