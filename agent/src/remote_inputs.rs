//! Waits for inputs that another node has just made, and that a network file system does not show here yet.

use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use highwater_common::link::Awaited;
use highwater_common::workflow::remote::is_object;
use highwater_common::workflow::{Input, normalize};

/// Returns the awaited outputs that are one of these inputs, contain one, or lie inside one.
pub fn wanted(awaited: &Awaited, workdir: &Path, inputs: &[Input]) -> Vec<PathBuf> {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let made: std::collections::BTreeSet<&Path> = awaited.paths.iter().map(Path::new).collect();
    let mut wanted = Vec::new();
    for input in inputs.iter().filter(|input| !is_object(input.text())) {
        let path = normalize(&workdir.join(input.text()));
        wanted.extend(path.ancestors().filter(|folder| made.contains(folder)).map(PathBuf::from));
        if let Input::Glob { glob } = input {
            let base = PathBuf::from(Pattern::escape(&workdir.to_string_lossy()));
            let Ok(pattern) = Pattern::new(&normalize(&base.join(glob)).to_string_lossy()) else { continue };
            let is_matched =
                |output: &&&Path| output.ancestors().any(|it| pattern.matches_path_with(it, options));
            wanted.extend(made.iter().filter(is_matched).map(PathBuf::from));
        } else {
            wanted.extend(
                made.range(&*path..).take_while(|output| output.starts_with(&path)).map(PathBuf::from),
            );
        }
    }
    wanted
}

/// Removes the paths that exist by now from the list.
///
/// An NFS client remembers what a name led to, or that it led nowhere, until it finds that the folder has changed.
/// Opening a folder makes it ask the server, so each folder on the way is opened first.
pub fn drop_visible(paths: &mut Vec<PathBuf>) {
    let folders: std::collections::BTreeSet<&Path> =
        paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    for folder in folders {
        _ = fs::read_dir(folder);
    }
    paths.retain(|path| fs::symlink_metadata(path).is_err());
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_outputs_that_the_task_reads_are_waited_for() {
        let paths =
            ["/w/a.txt", "/w/a.txt.tmp", "/w/calls/1.vcf", "/w/calls/1.log", "/w/index", "/w/plots/p"];
        let awaited = Awaited { paths: paths.map(String::from).into(), patience: Duration::ZERO };
        let inputs = [
            "./a.txt".into(),
            Input::Glob { glob: "calls/*.vcf".into() },
            "index/part".into(),
            "plots/".into(),
        ];
        let mut found = wanted(&awaited, Path::new("/w"), &inputs);
        found.dedup();
        assert_eq!(found, ["/w/a.txt", "/w/calls/1.vcf", "/w/index", "/w/plots/p"].map(PathBuf::from));
    }
}
