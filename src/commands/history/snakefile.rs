//! Looks for the Snakefile that a benchmark belongs to.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

/// How many folders above a benchmark its Snakefile is looked for.
const LEVELS: usize = 5;
/// Where a project keeps its Snakefile and the files that it includes.
const PLACES: [&str; 4] = ["", "rules", "workflow", "workflow/rules"];

/// The rules of each folder that has been looked at.
#[derive(Default)]
pub struct Snakefiles(HashMap<PathBuf, BTreeSet<String>>);

impl Snakefiles {
    /// Those of the nearest project above the file.
    pub fn rules_for(&mut self, benchmark: &Path) -> BTreeSet<String> {
        for folder in benchmark.ancestors().skip(1).take(LEVELS) {
            let rules = self.0.entry(folder.into()).or_insert_with(|| rules_of_project(folder));
            if !rules.is_empty() {
                return rules.clone();
            }
        }
        BTreeSet::new()
    }
}

fn rules_of_project(folder: &Path) -> BTreeSet<String> {
    let is_snakefile = |path: &PathBuf| {
        let is_named_so = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("snakefile"));
        (is_named_so || path.extension().is_some_and(|end| end == "smk")) && path.is_file()
    };
    let entries = PLACES.iter().flat_map(|place| fs::read_dir(folder.join(place))).flatten().flatten();
    let texts = entries.map(|entry| entry.path()).filter(is_snakefile).flat_map(fs::read_to_string);
    texts
        .flat_map(|text| highwater_formats::rules_in_snakefile(&text).map(String::from).collect::<Vec<_>>())
        .collect()
}
