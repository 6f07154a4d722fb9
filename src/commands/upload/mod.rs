//! The `--upload` of `highwater submit`: works out which files a workflow needs, and sends those that the cluster
//! lacks.
//!
//! `items` expands the workflow, `requests` collects what its tasks name, `old_outputs` says what tasks will make
//! again, and `selection` walks the rest. `hashing` then names it by its content, and `sending` sends it.

mod flags;
mod hashing;
mod items;
mod notes;
mod old_outputs;
mod requests;
mod selection;
mod sending;

use highwater_common::content::Upload;
use highwater_common::workflow;

pub use self::flags::UploadArgs;
use self::hashing::Parcel;
use self::notes::Notes;
use self::old_outputs::OldOutputs;
use self::requests::Requests;
pub use self::sending::{preview, send};
use crate::args::WorkflowFile;
use crate::failure::Failure;

/// Finds and hashes the files that a run needs. With `has_targets`, some of its tasks may not run.
pub fn prepare(
    file: &WorkflowFile,
    flags: &UploadArgs,
    has_targets: bool,
) -> Result<(Vec<Upload>, Parcel), Failure> {
    let root = file.directory.canonicalize().map_err(|error| Failure::file(&file.directory, error))?;
    // The coordinator reads the workflow without a directory, which changes what some paths mean.
    let written = workflow::read(&file.source, None).map_err(Failure::bad_input)?;
    let (expanded, mut notes) = (items::expand(written, &root)?, Notes::default());
    let mut old_outputs = OldOutputs::of(&expanded, &root)?;
    let requests = Requests::gather(&expanded, &root, flags, has_targets, &old_outputs, &mut notes)?;
    let selected = selection::select(&root, &requests, &mut old_outputs, &mut notes)?;
    notes.print();
    hashing::hash(&root, selected)
}
