//! Walks the requested files and folders, and chooses what is sent.
//!
//! Links are followed, so that the nodes get what they lead to. A folder is sent as one upload, unless tasks write in
//! it or only a part of it is for all tasks.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_agent::project::is_own_folder;
use highwater_common::api::{MOST_UPLOADED_FILES, link_stays_inside};
use highwater_common::workflow::normalize;

use super::notes::{Notes, Remark};
use super::old_outputs::{OldOutputs, Verdict};
use super::requests::{Request, Requests};
use crate::failure::Failure;
use crate::transfer_records::Stamp;

/// One upload.
pub struct Selected {
    /// The path from the project's folder.
    pub path: String,
    pub is_for_all: bool,
    pub shape: Shape,
}

pub enum Shape {
    File(LocalFile),
    /// The paths of the members start from the folder.
    Folder(Vec<(String, Member)>),
}

pub enum Member {
    File(LocalFile),
    EmptyFolder,
    Link(String),
}

pub struct LocalFile {
    /// The path from the project's folder.
    pub path: String,
    pub stamp: Stamp,
    pub is_executable: bool,
}

pub fn select(
    root: &Path,
    requests: &Requests,
    old_outputs: &mut OldOutputs,
    notes: &mut Notes,
) -> Result<Vec<Selected>, Failure> {
    let (selected, sent, open_folders) = (Vec::new(), HashSet::new(), Vec::new());
    let mut walk = Walk { root, requests, old_outputs, notes, selected, sent, open_folders, count: 0 };
    for (path, request) in &requests.by_path {
        if !path.ancestors().any(|around| walk.sent.contains(around)) {
            walk.place(path, request)?;
        }
    }
    let entered: HashSet<&Path> = walk.sent.iter().flat_map(|path| path.ancestors()).collect();
    for folder in &requests.named_folders {
        let is_used = entered.contains(folder.as_path())
            || folder.ancestors().any(|around| walk.sent.contains(around))
            || walk.old_outputs.touches(&(*folder.to_string_lossy()).into());
        if !is_used {
            walk.notes.add(Remark::Folder, folder.display());
        }
    }
    Ok(walk.selected)
}

struct Walk<'a, 'w> {
    root: &'a Path,
    requests: &'a Requests,
    old_outputs: &'a mut OldOutputs<'w>,
    notes: &'a mut Notes,
    selected: Vec<Selected>,
    /// The paths in `selected`.
    sent: HashSet<PathBuf>,
    /// The device and inode of each folder that the walk is in.
    open_folders: Vec<(u64, u64)>,
    count: usize,
}

fn identity(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn text_of(path: &Path) -> Result<String, Failure> {
    let refusal = || Failure::BadInput(format!("the name of {} is not UTF-8. Rename it", path.display()));
    path.to_str().map(String::from).ok_or_else(refusal)
}

impl Walk<'_, '_> {
    fn is_barred(&self, path: &Path) -> bool {
        self.requests.is_excluded(path)
            || path.iter().any(|name| is_own_folder(name) || name == "__pycache__")
    }

    /// Returns what a path leads to, if that is a file or a folder that may be sent.
    fn look(&mut self, path: &Path) -> Result<Option<Metadata>, Failure> {
        let full = self.root.join(path);
        if self.is_barred(path) {
            return Ok(None);
        }
        let found = match fs::metadata(&full) {
            Ok(found) if found.is_file() || found.is_dir() => found,
            Err(error)
                if error.kind() != ErrorKind::NotFound && error.raw_os_error() != Some(libc::ELOOP) =>
            {
                return Err(Failure::file(&full, error));
            }
            _ => {
                self.notes.add(Remark::Irregular, path.display());
                return Ok(None);
            }
        };
        if self.requests.secrets.contains(&identity(&found)) {
            self.notes.add(Remark::Secret, path.display());
            return Ok(None);
        } else if self.open_folders.contains(&identity(&found)) {
            return Err(Failure::BadInput(format!(
                "the link {0} leads back to a folder that holds it. Remove it, or give --exclude {0}",
                path.display()
            )));
        }
        if full.is_symlink() && full.canonicalize().is_ok_and(|real| !real.starts_with(self.root)) {
            self.notes.add(Remark::LinkOut, path.display());
        }
        self.count += usize::from(found.is_file());
        if self.count > MOST_UPLOADED_FILES {
            return Err(Failure::BadInput(format!(
                "a run takes at most {MOST_UPLOADED_FILES} uploaded files. Pack some into an archive"
            )));
        }
        Ok(Some(found))
    }

    /// Calls `visit` with the path of each thing in a folder, in order of their names.
    fn enter(
        &mut self,
        folder: &Path,
        found: &Metadata,
        mut visit: impl FnMut(&mut Self, &Path) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let full = self.root.join(folder);
        let names =
            fs::read_dir(&full).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(|error| Failure::file(&full, error))?;
        names.sort_unstable();
        self.open_folders.push(identity(found));
        names.iter().try_for_each(|name| visit(self, &folder.join(name)))?;
        self.open_folders.pop();
        Ok(())
    }

    fn place(&mut self, path: &Path, request: &Request) -> Result<(), Failure> {
        let verdict = self.old_outputs.judge(path, request.is_named, &request.readers);
        match verdict {
            Verdict::ProbablyOld => self.notes.add(Remark::MayBeOldOutput, path.display()),
            Verdict::Old if request.is_included => self.notes.add(Remark::OldOutput, path.display()),
            Verdict::Old | Verdict::Needed => {}
        }
        if verdict != Verdict::Needed {
            return Ok(());
        }
        let Some(found) = self.look(path)? else { return Ok(()) };
        let shape = if found.is_file() {
            Shape::File(local_file(path, &found)?)
        } else if self.must_be_split(path, request) {
            return self
                .enter(path, &found, |walk, inner| walk.place(inner, &walk.request_within(request, inner)));
        } else {
            let mut members = Vec::new();
            self.enter(path, &found, |walk, inner| {
                walk.pack(path, inner, request.is_container, &mut members)
            })?;
            Shape::Folder(members)
        };
        self.sent.insert(path.into());
        self.selected.push(Selected { path: text_of(path)?, is_for_all: request.is_for_all, shape });
        Ok(())
    }

    fn must_be_split(&self, folder: &Path, request: &Request) -> bool {
        let after = self.requests.by_path.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        let mut inside = after.take_while(|(path, _)| path.starts_with(folder)).map(|(_, inner)| inner);
        folder.as_os_str().is_empty()
            || self.old_outputs.touches(&(*folder.to_string_lossy()).into())
            || inside.any(|inner| inner.is_container || (inner.is_for_all && !request.is_for_all))
    }

    /// Returns the request for something in a requested folder.
    fn request_within(&self, folder: &Request, inner: &Path) -> Request {
        let mut request = self.requests.by_path.get(inner).cloned().unwrap_or_default();
        request.is_for_all |= folder.is_for_all;
        request.readers.extend(&folder.readers);
        request
    }

    /// Adds what is at `path` to the members of the upload `folder`.
    fn pack(
        &mut self,
        folder: &Path,
        path: &Path,
        keeps_links: bool,
        members: &mut Vec<(String, Member)>,
    ) -> Result<(), Failure> {
        let name = text_of(path.strip_prefix(folder).unwrap_or(path))?;
        if keeps_links
            && !self.is_barred(path)
            && let Ok(target) = fs::read_link(self.root.join(path))
        {
            let target = link_in_container(&name, &text_of(&target)?);
            members.push((name, Member::Link(target)));
            return Ok(());
        }
        match self.look(path)? {
            Some(found) if found.is_file() => members.push((name, Member::File(local_file(path, &found)?))),
            Some(found) => {
                let before = members.len();
                self.enter(path, &found, |walk, inner| walk.pack(folder, inner, keeps_links, members))?;
                members.extend((members.len() == before).then_some((name, Member::EmptyFolder)));
            }
            None => {}
        }
        Ok(())
    }
}

fn local_file(path: &Path, found: &Metadata) -> Result<LocalFile, Failure> {
    Ok(LocalFile { path: text_of(path)?, stamp: Stamp::of(found), is_executable: found.mode() & 0o100 != 0 })
}

/// Spells the target of a link at `path` in a container's root so that it means the same in the container, and stays
/// inside the root on a node.
fn link_in_container(path: &str, target: &str) -> String {
    if link_stays_inside(path, target) {
        return target.into();
    }
    let inside = normalize(&Path::new("/").join(path).join("..").join(target));
    let relative = "../".repeat(path.matches('/').count()) + inside.to_string_lossy().trim_start_matches('/');
    if relative.is_empty() { ".".into() } else { relative }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_link_keeps_its_meaning_and_stays_inside_its_root() {
        let cases =
            [("bin/sh", "bash", "bash"), ("lib64/ld", "/lib/ld", "../lib/ld"), ("a/b", "../../../c", "../c")];
        for (path, target, sent) in cases.into_iter().chain([("top", "/", ".")]) {
            assert_eq!(link_in_container(path, target), sent);
            assert!(link_stays_inside(path, sent));
        }
    }
}
