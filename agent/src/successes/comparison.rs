//! Compares the files that a success lists for one path or glob with those that are there now.

use super::entry::{FileState, Tracked};
use super::site::Site;
use super::states::{Found, Likeness, likeness};

/// Says which differences are no change.
pub trait Excuses {
    /// Returns true if the listed file may be missing.
    fn may_be_gone(&mut self, file: &FileState) -> bool;
    /// Returns true if the file does not count, although it is not listed.
    fn may_be_new(&mut self, found: &Found) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Unchanged {
        /// False if a file is missing, with an excuse.
        is_whole: bool,
        /// The files with their present times and inodes, if any of those differ.
        restamped: Option<Tracked>,
    },
    Changed,
    /// Nothing is there.
    Missing,
}

/// `now` is sorted by path.
pub fn compare(site: &Site, then: &Tracked, now: &[Found], excuses: &mut impl Excuses) -> Comparison {
    let (mut is_whole, mut restamped) = (true, None::<Tracked>);
    let mut unmatched = now.iter().peekable();
    for (index, file) in then.files.iter().enumerate() {
        while let Some(new) = unmatched.next_if(|found| found.path < file.path) {
            if !excuses.may_be_new(new) {
                return Comparison::Changed;
            }
        }
        let Some(found) = unmatched.next_if(|found| found.path == file.path) else {
            // The files that have appeared in an empty folder are judged by themselves.
            if file.is_folder() && unmatched.peek().is_some_and(|found| lies_in(&found.path, &file.path)) {
                continue;
            } else if !excuses.may_be_gone(file) {
                return if now.is_empty() { Comparison::Missing } else { Comparison::Changed };
            }
            is_whole = false;
            continue;
        };
        match likeness(site, file, &found.full, &found.stat) {
            Likeness::Untouched => {}
            Likeness::Different => return Comparison::Changed,
            Likeness::Alike => {
                let state = &mut restamped.get_or_insert_with(|| then.clone()).files[index];
                state.modified_ns = found.stat.modified_ns;
                state.changed_ns = found.stat.changed_ns;
                state.inode = found.stat.inode;
                state.target = site.target(&found.full, &found.path);
            }
        }
    }
    match unmatched.all(|new| excuses.may_be_new(new)) {
        true => Comparison::Unchanged { is_whole, restamped },
        false => Comparison::Changed,
    }
}

/// `folder` ends with a slash.
fn lies_in(path: &str, folder: &str) -> bool {
    folder == "./" || path.starts_with(folder)
}
