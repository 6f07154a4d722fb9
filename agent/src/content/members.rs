//! The files, links and empty folders that one piece of content consists of, and which of them a task needs.

use std::collections::BTreeSet;
use std::ops::Range;

use highwater_common::content::{Content, Form, Item, Manifest, ManifestEntry};
use highwater_common::link::is_plain_path;
use highwater_common::workflow::Input;

use crate::listing::glob;

pub const MOST_MEMBERS: usize = 1_000_000;
pub const MOST_LEVELS: usize = 128;
pub const MOST_MANIFEST_BYTES: u64 = 256 << 20;

/// A file or a link has one member, whose path is empty. Members are sorted by the bytes of their paths, so two nodes
/// agree on their positions.
#[derive(Debug)]
pub struct Members {
    pub entries: Vec<ManifestEntry>,
}

/// Joins two paths, either of which may be empty.
pub fn join(outer: &str, inner: &str) -> String {
    if outer.is_empty() || inner.is_empty() { [outer, inner].concat() } else { format!("{outer}/{inner}") }
}

/// Lists the folders above a path, from the outermost on.
pub fn folders_above(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..slash])
}

/// Returns the path of `path` from `folder`, which is empty if they are the same.
pub fn inside<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if rest.is_empty() || folder.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Follows a relative path from a folder by its spelling. Returns `None` if it is absolute or leads out of the top.
pub fn resolve(folder: &str, path: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            name => names.push(name),
        }
    }
    (!path.starts_with('/')).then(|| names.join("/"))
}

pub fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl Members {
    fn single(item: Item) -> Self {
        Self { entries: vec![ManifestEntry { path: String::new(), item }] }
    }

    /// Returns `None` for a folder or a link, whose members are known only from its manifest.
    pub fn of_file(content: &Content) -> Option<Self> {
        let (digest, size_bytes, executable) =
            (content.digest, content.size, content.form == Form::Executable);
        matches!(content.form, Form::File | Form::Executable)
            .then(|| Self::single(Item::File { digest, size_bytes, executable }))
    }

    /// Reads a manifest, which for a link is just its target. The error is a phrase that says what is wrong with it.
    pub fn parse(form: Form, manifest: &[u8]) -> Result<Self, String> {
        if form == Form::Link {
            let target = str::from_utf8(manifest).map_err(|_| "its target is not UTF-8")?;
            return Ok(Self::single(Item::Link { target: target.into() }));
        }
        let Manifest { mut entries } = serde_json::from_slice(manifest)
            .map_err(|error| format!("its manifest cannot be read: {error}"))?;
        if entries.len() > MOST_MEMBERS {
            return Err(format!("it has more than {MOST_MEMBERS} files"));
        }
        entries.sort_by(|one, other| one.path.cmp(&other.path));
        let members = Self { entries };
        for (position, ManifestEntry { path, .. }) in members.entries.iter().enumerate() {
            let is_no_folder = |above: &str| members.find(above).is_some_and(|item| *item != Item::Folder);
            let fault = if !is_plain_path(path) {
                "does not stay inside the folder"
            } else if position > 0 && members.entries[position - 1].path == *path {
                "is listed twice"
            } else if folders_above(path).any(is_no_folder) {
                "lies beneath a file or a link"
            } else {
                continue;
            };
            return Err(format!("its manifest has the path {path:?}, which {fault}"));
        }
        Ok(members)
    }

    fn position(&self, path: &str) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.path.as_str().cmp(path)).ok()
    }

    pub fn find(&self, path: &str) -> Option<&Item> {
        self.position(path).map(|position| &self.entries[position].item)
    }

    fn beneath(&self, folder: &str) -> Range<usize> {
        if folder.is_empty() {
            return 0..self.entries.len();
        }
        // `0` is the character after the slash.
        let first_from = |start: String| self.entries.partition_point(|entry| entry.path < start);
        first_from(format!("{folder}/"))..first_from(format!("{folder}0"))
    }

    /// Returns the positions of the members that make up these parts of a folder, or of all if there are no parts. A
    /// link brings along what it leads to.
    pub fn select(&self, parts: &[Input]) -> Vec<usize> {
        let leads_up = |part: &Input| part.text().split('/').any(|name| name == "..");
        if parts.is_empty() || parts.iter().any(leads_up) || self.position("").is_some() {
            return (0..self.entries.len()).collect();
        }
        let mut pending = Vec::new();
        for part in parts {
            let plain = resolve("", part.text()).unwrap_or_default();
            match part {
                Input::Glob { .. } if !plain.is_empty() => pending.extend(self.matching(&plain)),
                _ => pending.extend(self.at(&plain)),
            }
        }
        let mut selected = BTreeSet::new();
        while let Some(position) = pending.pop() {
            let ManifestEntry { path, item } = &self.entries[position];
            if selected.insert(position)
                && let Item::Link { target } = item
                && let Some(target) = resolve(parent_of(path), target)
            {
                pending.extend(self.at(&target));
            }
        }
        selected.into_iter().collect()
    }

    /// Lists the members at or beneath a path, and any link that the path leads through.
    fn at(&self, path: &str) -> Vec<usize> {
        let on_the_way = folders_above(path).chain([path]).filter_map(|path| self.position(path));
        on_the_way.chain(self.beneath(path)).collect()
    }

    /// Lists the members that a pattern matches, those in folders that it matches, and links that it may lead through.
    fn matching(&self, pattern: &str) -> Vec<usize> {
        let is_match = glob::matcher(pattern);
        let starts: Vec<_> = folders_above(pattern).map(glob::matcher).collect();
        let is_wanted = |ManifestEntry { path, item }: &ManifestEntry| {
            is_match(path)
                || folders_above(path).any(&is_match)
                || (matches!(item, Item::Link { .. }) && starts.iter().any(|is_match| is_match(path)))
        };
        // Each item of a `foreach` may ask for a pattern of its own, so only paths with its fixed start are tried.
        let fixed = pattern.split(['*', '?', '[']).next().unwrap_or_default();
        let first = self.entries.partition_point(|entry| entry.path.as_str() < fixed);
        let near = (first..self.entries.len()).take_while(|at| self.entries[*at].path.starts_with(fixed));
        let on_the_way = folders_above(fixed).filter_map(|path| self.position(path));
        on_the_way.chain(near).filter(|position| is_wanted(&self.entries[*position])).collect()
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::content::Digest;
    use highwater_common::units::Bytes;

    use super::*;

    /// `a>b` stands for a link from `a` to `b`.
    fn parse(paths: &[&str]) -> Result<Members, String> {
        let entry = |text: &&str| match text.split_once('>') {
            Some((path, target)) => {
                ManifestEntry { path: path.into(), item: Item::Link { target: target.into() } }
            }
            None => ManifestEntry {
                path: (*text).into(),
                item: Item::File { digest: Digest::of(b""), size_bytes: Bytes::ZERO, executable: false },
            },
        };
        let manifest = Manifest { entries: paths.iter().map(entry).collect() };
        Members::parse(Form::Folder, &serde_json::to_vec(&manifest).unwrap())
    }

    #[test]
    fn a_manifest_that_could_lead_out_of_its_folder_is_refused() {
        for paths in [&["../x"][..], &["/etc/x"], &["a//b"], &[""], &["a", "a"], &["a>/etc", "a.b", "a/x"]] {
            assert!(parse(paths).is_err(), "{paths:?}");
        }
    }

    #[test]
    fn parts_bring_their_folders_contents_and_the_targets_of_their_links() {
        let members =
            parse(&["a.txt", "d.log", "d/1.txt", "d/e/2.txt", "last>v2", "one>d/1.txt", "v2/m.bin"]).unwrap();
        let select = |part: Input| -> Vec<&str> {
            members.select(&[part]).into_iter().map(|at| members.entries[at].path.as_str()).collect()
        };
        let glob = |text: &str| Input::Glob { glob: text.into() };
        assert_eq!(select("./d/".into()), ["d/1.txt", "d/e/2.txt"]);
        assert_eq!(select("one".into()), ["d/1.txt", "one"]);
        assert_eq!(select("last/m.bin".into()), ["last", "v2/m.bin"]);
        assert_eq!(select(glob("*.txt")), ["a.txt"]);
        assert_eq!(select(glob("d/?")), ["d/e/2.txt"]);
        assert_eq!(select(glob("l*/*.bin")), ["last", "v2/m.bin"]);
        assert_eq!(select(glob("last/m.*")), ["last", "v2/m.bin"]);
        assert_eq!(select(glob("d/1.*")), ["d/1.txt"]);
        assert!(select("none".into()).is_empty());
    }
}
