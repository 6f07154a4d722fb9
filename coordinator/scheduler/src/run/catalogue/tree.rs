//! Finds a run's files by path or by glob, at a cost that follows the matches and not the size of the run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use highwater_common::ids::TaskId;
use highwater_common::workflow::{Input, remote};

use super::wildcards::{fixed_ends, has_wildcards, matches};

const ANY_FOLDERS: &str = "**";

/// Says where the record of a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The position among the files that the run was given.
    Given(usize),
    Made(TaskId),
    /// The output of a part of a `split`, which only its join sees.
    Part(TaskId),
}

#[derive(Clone, Copy, Debug)]
struct Name<'a> {
    text: &'a str,
    is_pattern: bool,
}

/// A path or a glob, from the run's folder.
pub struct Query<'a> {
    names: Vec<Name<'a>>,
    /// Whether a folder that it matches stands for all the files beneath.
    pub takes_contents: bool,
}

impl<'a> Query<'a> {
    /// Returns `None` for a path that does not lie in the run's folder.
    pub fn new(workdir: &'a str, path: &'a str, is_glob: bool) -> Option<Self> {
        if workdir.starts_with('/') || path.starts_with('/') || remote::is_remote(path) {
            return None;
        }
        let in_workdir = workdir.split('/').map(|text| Name { text, is_pattern: false });
        let own = path.split('/').map(|text| Name { text, is_pattern: is_glob && has_wildcards(text) });
        let mut names = Vec::new();
        for name in in_workdir.chain(own) {
            match name.text {
                "" | "." => {}
                ".." => _ = names.pop()?,
                _ => names.push(name),
            }
        }
        Some(Self { names, takes_contents: true })
    }

    pub fn of(workdir: &'a str, input: &'a Input) -> Option<Self> {
        Self::new(workdir, input.text(), matches!(input, Input::Glob { .. }))
    }

    pub fn path(&self) -> String {
        join(&self.names)
    }

    /// Whether a search finds only what the node would match. Below a `**` it may find more.
    pub fn is_exact(&self) -> bool {
        !self.names.iter().any(|name| name.is_pattern && name.text == ANY_FOLDERS)
    }
}

fn join(names: &[Name]) -> String {
    names.iter().map(|name| name.text).collect::<Vec<_>>().join("/")
}

/// A path at which there are files, and which a query matches or leads into.
pub struct Hit<'tree, 'query> {
    pub path: &'tree str,
    /// There are several if tasks have replaced an upload or each other's output.
    pub origins: &'tree [Origin],
    rest: &'query [Name<'query>],
}

impl<'tree> Hit<'tree, '_> {
    pub fn whole(path: &'tree str, origins: &'tree [Origin]) -> Self {
        Self { path, origins, rest: &[] }
    }

    /// Whether the query names something inside this path, which must then be a folder.
    pub fn leads_inside(&self) -> bool {
        !self.rest.is_empty()
    }

    /// Returns what the query names inside the folder.
    pub fn part(&self) -> Option<Input> {
        let text = Some(join(self.rest)).filter(|text| !text.is_empty())?;
        let is_glob = self.rest.iter().any(|name| name.is_pattern);
        Some(if is_glob { Input::Glob { glob: text } } else { Input::Path(text) })
    }
}

#[derive(Debug, Default)]
pub struct PathTree {
    path: Box<str>,
    origins: Vec<Origin>,
    inside: Option<Box<Folder>>,
}

#[derive(Debug, Default)]
struct Folder {
    by_name: BTreeMap<Box<str>, PathTree>,
    /// The same names spelt backwards, so that those with one ending are adjacent.
    backwards: BTreeSet<Box<str>>,
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

impl Folder {
    /// Looks at the names with the pattern's start or at those with its end, whichever are fewer.
    fn matching(&self, pattern: &str) -> Vec<&PathTree> {
        let (start, end) = fixed_ends(pattern);
        let end = reversed(end);
        let by_start = self.by_name.range::<str, _>((Included(start), Unbounded));
        let by_start = by_start.take_while(|(name, _)| name.starts_with(start));
        let by_end = self.backwards.range::<str, _>((Included(&end[..]), Unbounded));
        let by_end = by_end.take_while(|name| name.starts_with(&end));
        let fewest = by_start.clone().zip(by_end.clone()).count();
        let candidates: Vec<_> = if by_start.clone().nth(fewest).is_none() {
            by_start.collect()
        } else {
            by_end.filter_map(|name| self.by_name.get_key_value(&reversed(name)[..])).collect()
        };
        candidates.into_iter().filter(|(name, _)| matches(pattern, name)).map(|(_, tree)| tree).collect()
    }
}

impl PathTree {
    pub fn is_empty(&self) -> bool {
        self.inside.is_none()
    }

    pub fn insert(&mut self, path: &str, origin: Origin) {
        let mut tree = self;
        for name in path.split('/') {
            let folder = tree.inside.get_or_insert_default();
            tree = folder.by_name.entry(name.into()).or_insert_with(|| {
                folder.backwards.insert(reversed(name).into());
                Self::default()
            });
        }
        if !tree.origins.contains(&origin) {
            tree.path = path.into();
            tree.origins.reserve_exact(1);
            tree.origins.push(origin);
        }
    }

    pub fn at(&self, path: &str) -> &[Origin] {
        let found = path.split('/').try_fold(self, |tree, name| tree.inside.as_ref()?.by_name.get(name));
        found.map_or(&[], |tree| &tree.origins)
    }

    /// Lists the paths that the query matches, those that it leads into, and those inside the folders that it matches.
    pub fn search<'tree, 'query>(&'tree self, query: &'query Query<'query>) -> Vec<Hit<'tree, 'query>> {
        let mut hits = Vec::new();
        let mut due = vec![(self, &query.names[..])];
        while let Some((tree, rest)) = due.pop() {
            let is_any_depth = rest.first().is_some_and(|name| name.is_pattern && name.text == ANY_FOLDERS);
            if !tree.origins.is_empty() {
                hits.push(Hit { path: &tree.path, origins: &tree.origins, rest });
            }
            let Some(folder) = &tree.inside else { continue };
            match rest {
                [] if query.takes_contents => due.extend(folder.by_name.values().map(|inner| (inner, rest))),
                [] => {}
                // The names between `**` and the last name are not compared.
                [.., last] if is_any_depth => {
                    for (name, inner) in &folder.by_name {
                        if matches(last.text, name) {
                            due.push((inner, &[]));
                        }
                        let is_taken_whole = query.takes_contents && matches(last.text, name);
                        if !name.starts_with('.') && !is_taken_whole {
                            due.push((inner, rest));
                        }
                    }
                }
                [name, rest @ ..] if name.is_pattern => {
                    due.extend(folder.matching(name.text).into_iter().map(|inner| (inner, rest)));
                }
                [name, rest @ ..] => due.extend(folder.by_name.get(name.text).map(|inner| (inner, rest))),
            }
        }
        hits
    }

    /// Lists the paths beside `path` that have its name and a further ending, as `ref.fa.fai` has for `ref.fa`.
    pub fn companions(&self, path: &str) -> Vec<Hit<'_, 'static>> {
        let mut names = path.split('/');
        let start = format!("{}.", names.next_back().unwrap_or_default());
        let parent = names.try_fold(self, |tree, name| tree.inside.as_ref()?.by_name.get(name));
        let Some(folder) = parent.and_then(|parent| parent.inside.as_ref()) else { return Vec::new() };
        let later = folder.by_name.range::<str, _>((Included(&start[..]), Unbounded));
        let found = later.take_while(|(name, _)| name.starts_with(&start));
        found.map(|(_, tree)| Hit::whole(&tree.path, &tree.origins)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(workdir: &str, glob: &str) -> Vec<String> {
        let mut tree = PathTree::default();
        for path in ["a/1.txt", "a/2.txt", "a/2.txt.gz", "a/.3.txt", "a/b/4.txt", "ref", "z.txt"] {
            tree.insert(path, Origin::Given(0));
        }
        let query = Query::new(workdir, glob, true).unwrap();
        let hits = tree.search(&query).into_iter().filter(|hit| !hit.leads_inside() || hit.path == "ref");
        let describe = |hit: Hit| {
            format!("{}{}", hit.path, hit.part().map_or(String::new(), |it| format!(":{}", it.text())))
        };
        BTreeSet::from_iter(hits.map(describe)).into_iter().collect()
    }

    #[test]
    fn a_glob_finds_its_matches_by_their_start_or_their_end() {
        assert_eq!(found("", "a/*.txt"), ["a/1.txt", "a/2.txt"]);
        assert_eq!(found("", "a/2*"), ["a/2.txt", "a/2.txt.gz"]);
        assert_eq!(found("a/b", "../*.gz"), ["a/2.txt.gz"]);
        assert_eq!(found("", "a/**/*.txt"), ["a/1.txt", "a/2.txt", "a/b/4.txt"]);
    }

    #[test]
    fn a_path_finds_the_files_beneath_it_and_the_folder_around_it() {
        assert_eq!(found("", "./a/b/"), ["a/b/4.txt"]);
        assert_eq!(found("ref", "hg/*.fa"), ["ref:hg/*.fa"]);
    }

    #[test]
    fn nothing_outside_the_folder_is_looked_for() {
        for (workdir, path) in [("", "/a"), ("/w", "a"), ("a", "../../a"), ("", ".highwater/s3/b/k")] {
            assert!(Query::new(workdir, path, false).is_none(), "{path}");
        }
    }
}
