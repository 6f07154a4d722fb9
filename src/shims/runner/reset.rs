//! Puts the folder of an engine's job back to how it was at submission, before the job is restarted.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    pub folders: Vec<Folder>,
    /// A tree of links that was made at submission, and the folder that is to hold the same again.
    pub restored: Option<(PathBuf, PathBuf)>,
}

/// A folder that only this job writes to. All that is in it is removed, except these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    pub kept: BTreeSet<String>,
}

impl Folder {
    /// Keeps what the folder holds at present, and these further names.
    pub fn as_it_is(path: &Path, also_kept: &[&str]) -> io::Result<Self> {
        let present = names_in(path)?.into_iter().map(|name| name.to_string_lossy().into_owned());
        Ok(Self {
            path: path.into(),
            kept: present.chain(also_kept.iter().map(|name| (*name).into())).collect(),
        })
    }
}

impl Reset {
    pub fn apply(&self) -> io::Result<()> {
        for Folder { path, kept } in &self.folders {
            for name in names_in(path)?.iter().filter(|name| !kept.contains(&*name.to_string_lossy())) {
                remove(&path.join(name))?;
            }
        }
        if let Some((links, folder)) = &self.restored {
            remove(folder)?;
            link_tree(links, folder)?;
        }
        Ok(())
    }
}

/// A folder that does not exist counts as empty.
pub fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name())).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Removes a file, a link, or a folder with all that is in it, even if it is read-only. No link is followed.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => {
            _ = fs::set_permissions(path, Permissions::from_mode(found.mode() | 0o700));
            names_in(path)?.iter().try_for_each(|name| remove(&path.join(name)))?;
            fs::remove_dir(path)
        }
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Makes `to` a tree with the folders of `from`, and with further links to its files.
pub fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    if !found.is_dir() {
        return fs::hard_link(from, to);
    }
    fs::create_dir(to)?;
    names_in(from)?.iter().try_for_each(|name| link_tree(&from.join(name), &to.join(name)))?;
    fs::set_permissions(to, found.permissions())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_attempt_left_goes_but_not_what_its_links_lead_to() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for folder in ["job", "data", "inputs"] {
            fs::create_dir(at(folder)).unwrap();
        }
        for file in ["job/script", "data/reads", "inputs/reads"] {
            fs::write(at(file), file).unwrap();
        }
        link_tree(&at("inputs"), &at("links")).unwrap();
        let folders = vec![Folder::as_it_is(&at("job"), &["log"]).unwrap()];
        let reset = Reset { folders, restored: Some((at("links"), at("inputs"))) };

        std::os::unix::fs::symlink(at("data"), at("job/staged")).unwrap();
        fs::create_dir(at("job/out")).unwrap();
        fs::rename(at("inputs/reads"), at("job/out/reads")).unwrap();
        fs::write(at("inputs/reads.index"), "").unwrap();
        fs::write(at("job/log"), "").unwrap();
        reset.apply().unwrap();

        assert_eq!(Folder::as_it_is(&at("job"), &[]).unwrap(), reset.folders[0]);
        assert_eq!(names_in(&at("inputs")).unwrap(), ["reads"]);
        assert_eq!(fs::read_to_string(at("inputs/reads")).unwrap(), "inputs/reads");
        assert!(at("data/reads").exists());
    }
}
