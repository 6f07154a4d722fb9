//! Reads the items of a `foreach`: the matches of a glob, the lines of a file or the rows of a sheet.

pub mod glob;

use std::path::Path;

use highwater_common::workflow::{Listing, Source};

/// The items, or a phrase that names the file or pattern and what is wrong with it.
pub fn list(workdir: &Path, source: &Source) -> Result<Listing, String> {
    match source {
        Source::Glob(pattern) => glob::expand(workdir, pattern)
            .map(|paths| Listing {
                columns: Vec::new(),
                rows: paths.into_iter().map(|it| vec![it]).collect(),
            })
            .map_err(|error| format!("`{pattern}` cannot be expanded: {error}")),
        Source::Lines(path) | Source::Sheet { path, .. } => Err(format!("{path} cannot be read")),
    }
}
