//! The paths that a run may write and read, by which two runs are kept from getting in each other's way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::RunDirectory;
use super::holes::has_holes;
use super::likely::{Shape, inputs_within, outputs_within, shapes};
use super::model::Workflow;
use crate::ids::RunId;

/// Past so many comparisons of two paths, the runs are taken to meet.
const MOST_STEPS: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Footprint {
    outputs: Shapes,
    /// What its globs and folders may take in. These are compared only between runs of one workflow.
    gathered: Shapes,
    /// The workflow's name and its run directory, if it has outputs.
    project: Option<(String, PathBuf)>,
    /// An output is all item, such as `{{ s.bam }}`, and so could be anything.
    has_unknown_outputs: bool,
}

/// Sorted by their starts.
#[derive(Debug, Default)]
struct Shapes {
    sorted: Vec<Shape>,
    start_lengths: BTreeSet<usize>,
}

impl Shapes {
    fn new(shapes: impl Iterator<Item = Shape>) -> Self {
        let mut sorted: Vec<Shape> = shapes.collect();
        sorted.sort_unstable_by(|one, other| (one.start(), &one.key).cmp(&(other.start(), &other.key)));
        sorted.dedup_by(|one, other| one.key == other.key);
        Self { start_lengths: sorted.iter().map(|shape| shape.start().len()).collect(), sorted }
    }

    fn at_or_after(&self, start: &str) -> impl Iterator<Item = &Shape> {
        self.sorted[self.sorted.partition_point(|shape| shape.start() < start)..].iter()
    }

    /// Two paths can meet only if the start of one begins with the start of the other.
    fn candidates<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a Shape> {
        let beginnings = self.start_lengths.range(..start.len()).filter_map(|length| start.get(..*length));
        let shorter = beginnings
            .flat_map(|beginning| self.at_or_after(beginning).take_while(move |it| it.start() == beginning));
        shorter.chain(self.at_or_after(start).take_while(move |it| it.start().starts_with(start)))
    }

    fn meet(&self, other: &Self) -> bool {
        let (few, many) = if self.sorted.len() < other.sorted.len() { (self, other) } else { (other, self) };
        let pairs = few.sorted.iter().flat_map(|one| many.candidates(one.start()).map(move |it| (one, it)));
        pairs.enumerate().any(|(step, (one, other))| step == MOST_STEPS || one.meets(other))
    }
}

impl Footprint {
    /// A run with no `directory` has fresh folders, which no other run shares.
    pub fn of(workflow: &Workflow, run: RunId, directory: Option<&Path>) -> Self {
        if workflow.is_tuning() || workflow.all_settings().all(|settings| settings.outputs.is_none()) {
            return Self::default();
        }
        let directory = directory.map_or_else(|| format!("/\0/\0/\0/{run}").into(), PathBuf::from);
        let keys = RunDirectory::new(Some(&directory));
        let is_in_file = |shape: &Shape| workflow.task(shape.task).group().is_none();
        let outputs = Shapes::new(shapes(workflow, &keys, outputs_within).filter(is_in_file));
        let inputs = shapes(workflow, &keys, inputs_within).filter(is_in_file);
        let mut all_outputs = workflow.all_settings().flat_map(|settings| settings.outputs.iter().flatten());
        Self {
            outputs,
            gathered: Shapes::new(inputs.filter(Shape::is_many)),
            has_unknown_outputs: all_outputs.any(|path| has_holes(path) && Shape::is_all_item(path)),
            project: Some((workflow.name.clone(), directory)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.project.is_none()
    }

    /// Whether the two runs could write the same file, or one could gather what the other writes.
    pub fn meets(&self, other: &Self) -> bool {
        let is_same_project = !self.is_empty() && self.project == other.project;
        let gathers = || self.gathered.meet(&other.outputs) || other.gathered.meet(&self.outputs);
        let is_unknown = self.has_unknown_outputs || other.has_unknown_outputs;
        self.outputs.meet(&other.outputs) || (is_same_project && (is_unknown || gathers()))
    }
}
