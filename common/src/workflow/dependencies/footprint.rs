//! The paths that a run may write and read. The scheduler keeps runs apart whose paths overlap.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::declared::{declared_paths, inputs_within, is_all_item, outputs_within};
use crate::ids::RunId;
use crate::workflow::matching::{PathIndex, PathPattern};
use crate::workflow::model::Workflow;
use crate::workflow::paths::RunDirectory;

/// After this many comparisons of two paths, two runs are assumed to overlap.
const MAX_STEPS: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Footprint {
    outputs: PathIndex<()>,
    /// The inputs that are globs or folders. These are compared only between runs of one workflow.
    gathered: PathIndex<()>,
    /// The workflow's name and its run directory, if it has outputs.
    project: Option<(String, PathBuf)>,
    /// Some output has no fixed text, such as `{{ s.bam }}`, and so could be anything.
    has_unknown_outputs: bool,
}

fn index_of(patterns: impl Iterator<Item = PathPattern>) -> PathIndex<()> {
    let distinct: BTreeSet<_> = patterns.collect();
    distinct.into_iter().map(|pattern| (pattern, ())).collect()
}

fn overlap(one: &PathIndex<()>, other: &PathIndex<()>) -> bool {
    let (few, many) = if one.patterns().len() < other.patterns().len() { (one, other) } else { (other, one) };
    let mut steps = 0;
    for pattern in few.patterns() {
        let matches = many.search(pattern);
        steps += matches.excess_work;
        if !matches.values.is_empty() || steps > MAX_STEPS {
            return true;
        }
    }
    false
}

/// Returns how the patterns start, or only the start that all have in common if there are more than `most`.
fn starts(index: &PathIndex<()>, most: usize) -> Vec<&str> {
    let mut starts = index.patterns().iter().map(PathPattern::fixed_start);
    if starts.len() <= most {
        return starts.collect();
    }
    let mut common = starts.next().unwrap_or_default();
    for start in starts {
        let equal = common.chars().zip(start.chars()).take_while(|(one, other)| one == other);
        common = &common[..equal.map(|(character, _)| character.len_utf8()).sum()];
    }
    vec![common]
}

impl Footprint {
    /// A run with no `directory` has fresh folders, which no other run shares.
    pub fn of(workflow: &Workflow, run: RunId, directory: Option<&Path>) -> Self {
        if workflow.is_tuning() || workflow.all_settings().all(|settings| settings.outputs.is_none()) {
            return Self::default();
        }
        let directory = directory.map_or_else(|| format!("/\0/\0/\0/{run}").into(), PathBuf::from);
        let keys = RunDirectory::new(Some(&directory));
        // The paths of a group already cover those of its members.
        let patterns = |within| {
            let written = declared_paths(workflow, &keys, within)
                .filter(|(_, path)| workflow.task(path.task).group().is_none());
            written.map(|(pattern, _)| pattern)
        };
        let mut all_outputs = workflow.all_settings().flat_map(|settings| settings.outputs.iter().flatten());
        Self {
            outputs: index_of(patterns(outputs_within)),
            gathered: index_of(patterns(inputs_within).filter(PathPattern::is_many)),
            has_unknown_outputs: all_outputs.any(|path| is_all_item(path)),
            project: Some((workflow.name.clone(), directory)),
        }
    }

    /// Returns at most `most` texts, such that each path that the run may write starts with one of them.
    pub fn written_starts(&self, most: usize) -> Vec<&str> {
        if self.has_unknown_outputs { vec![""] } else { starts(&self.outputs, most) }
    }

    /// Like [`Self::written_starts`], for the paths that the run may gather.
    pub fn gathered_starts(&self, most: usize) -> Vec<&str> {
        starts(&self.gathered, most)
    }

    /// Returns true if the two runs could write the same file, or one could gather what the other writes.
    pub fn meets(&self, other: &Self) -> bool {
        let is_same_project = self.project.is_some() && self.project == other.project;
        let gathers = || overlap(&self.gathered, &other.outputs) || overlap(&other.gathered, &self.outputs);
        let is_unknown = self.has_unknown_outputs || other.has_unknown_outputs;
        overlap(&self.outputs, &other.outputs) || (is_same_project && (is_unknown || gathers()))
    }
}
