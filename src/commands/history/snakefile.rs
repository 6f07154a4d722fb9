//! Looks for the Snakefile that a benchmark belongs to.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

/// How many folders above a benchmark its Snakefile is looked for.
const LEVELS: usize = 5;
/// Where a project keeps its Snakefile and the files that it includes.
const PLACES: [&str; 4] = ["", "rules", "workflow", "workflow/rules"];

/// A cache of the rule names of each folder that has been searched.
#[derive(Default)]
pub struct Snakefiles(HashMap<PathBuf, BTreeSet<String>>);

impl Snakefiles {
    /// Returns the rule names of the nearest Snakemake project above the benchmark.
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
    let mut rules = BTreeSet::new();
    for path in entries.map(|entry| entry.path()).filter(is_snakefile) {
        if let Ok(text) = fs::read_to_string(path) {
            rules.extend(highwater_formats::rules_in_snakefile(&text).map(String::from));
        }
    }
    rules
}
