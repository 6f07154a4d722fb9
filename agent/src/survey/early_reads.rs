//! Notes which reused tasks have read an output that their run does not reuse. If the run makes that output again,
//! its task then fails, as it would if the reader had run too early.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use highwater_common::ids::RunId;

use super::shelf::Shelf;
use crate::files::entry_of;
use crate::outputs;
use crate::successes::format::{Decoder, Depth};
use crate::successes::list::Slot;
use crate::successes::site::Site;
use crate::successes::{FileState, Success, Tracked};

/// Two states of one file have at least one of these in common, by whatever path or link the file was reached.
#[derive(PartialEq, Eq, Hash)]
enum Sign {
    Content(u64),
    Stamp { size: u64, modified_ns: i64 },
}

fn signs(file: &FileState) -> impl Iterator<Item = Sign> {
    let stamp = Sign::Stamp { size: file.size, modified_ns: file.modified_ns };
    file.content.map(Sign::Content).into_iter().chain([stamp])
}

/// `claimed` are the successes that the run reuses. The list picks out the few inputs whose records must be read,
/// unless `has_unlisted_outputs` is true.
pub fn note_all(shelf: &Shelf, run: RunId, claimed: &HashSet<Slot>, has_unlisted_outputs: bool) {
    let (list, mut decoder) = (&shelf.list, Decoder::default());
    let mut unclaimed = HashSet::new();
    for slot in list.successes().filter(|slot| !claimed.contains(slot)) {
        let outputs = list.decode(slot, &mut decoder, Depth::Outputs).map(|success| success.outputs);
        unclaimed.extend(outputs.iter().flatten().flat_map(|output| &output.files).flat_map(signs));
    }
    if unclaimed.is_empty() && !has_unlisted_outputs {
        return;
    }
    let records = shelf.records.clone().for_run(run);
    let may_be_unclaimed = |input: &&Tracked| {
        has_unlisted_outputs || input.files.iter().flat_map(signs).any(|sign| unclaimed.contains(&sign))
    };
    let note = |success: &Success| {
        let inputs = success.inputs.iter().map(|input| &**input).filter(may_be_unclaimed);
        let paths: Vec<_> = inputs.map(|input| path_of(&records.root, success, input)).collect();
        if !paths.is_empty() {
            outputs::note_reads(&records, run, &success.task, &paths);
        }
    };
    for success in claimed.iter().filter_map(|slot| list.decode(*slot, &mut decoder, Depth::Whole)) {
        note(&success);
    }
    shelf.added().values().for_each(note);
}

/// An input's name starts from its working directory, unless it was an absolute path into the run directory.
fn path_of(root: &Path, success: &Success, input: &Tracked) -> PathBuf {
    let workdir = root.join(&success.story.workdir);
    let from_workdir = Site::new(root, &workdir).project_path(Path::new(&input.name));
    let fits = input.files.first().is_none_or(|file| Path::new(&file.path).starts_with(&from_workdir));
    entry_of(root, if fits { &from_workdir } else { &input.name })
}
