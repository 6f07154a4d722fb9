//! Lists the items of a `foreach` for a survey, which must know the rows of a glob that tasks have made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use highwater_common::link::Listed;
use highwater_common::workflow::{Source, normalize};

use super::shelf::Shelf;
use crate::files::is_absent;
use crate::listing::{self, glob};
use crate::successes::format::{Decoder, Depth};
use crate::successes::site::{Site, with_folders_above};
use crate::successes::states;

/// `reads_records` is true if there may be outputs that the list of successes lacks.
pub fn list(shelf: &Shelf, site: &Site, source: &Source, reads_records: bool) -> Result<Listed, String> {
    let mut listing = listing::list_on_node(site.workdir(), source)?;
    let Source::Glob(pattern) = source else { return Ok(Listed { listing, outputs: Vec::new() }) };
    let mut search = shelf.output_search(site);
    // Each row has the project path of the output that it belongs to.
    let mut rows = BTreeMap::<String, Option<String>>::new();
    for row in std::mem::take(&mut listing.rows).into_iter().flatten() {
        let path = site.project_path(Path::new(&row));
        // A file that its user has rewritten does not count as the output of a task.
        let output = shelf.known_outputs().output_around(&path).filter(|_| {
            states::find(site, &row).iter().all(|found| found.is_folder() || search.in_list(found).is_some())
        });
        let output = output.map(String::from).or_else(|| {
            let first = reads_records.then(|| states::find(site, &row))?.into_iter().next()?;
            search.in_records(&first).filter(|output| Path::new(&path).starts_with(output))
        });
        rows.insert(row, output);
    }
    for (row, output) in removed_matches(shelf, site, pattern) {
        rows.entry(row).or_insert(Some(output));
    }
    let mut outputs = Vec::new();
    for (index, (row, output)) in rows.into_iter().enumerate() {
        listing.rows.push(vec![row]);
        outputs.extend(output.map(|output| (index, normalize(&site.root().join(output)))));
    }
    Ok(Listed { listing, outputs })
}

/// Returns the paths that the pattern would match if no temporary output had been removed, each with its output.
fn removed_matches(shelf: &Shelf, site: &Site, pattern: &str) -> Vec<(String, String)> {
    let (start, wild) = glob::split_at_wildcard(pattern);
    let (folder, matches) = (site.project_path(Path::new(&start)), glob::matcher(wild));
    let (mut found, mut decoder) = (Vec::new(), Decoder::default());
    for (output, slot) in shelf.known_outputs().temporary() {
        if inside(&folder, output).is_none() && !Path::new(&folder).starts_with(output) {
            continue;
        }
        let Some(success) = shelf.list.decode(slot, &mut decoder, Depth::Outputs) else { continue };
        let files =
            success.outputs.iter().filter(|it| it.output_path() == Some(output)).flat_map(|it| &it.files);
        // Each path of the output comes with whether it is a folder.
        let mut paths = BTreeSet::new();
        for file in files {
            let own = with_folders_above(&file.path).take_while(|path| path.len() >= output.len());
            paths.extend(own.map(|path| (path, path != file.path)));
        }
        let only_folders = pattern.ends_with('/');
        for (path, _) in paths.into_iter().filter(|(_, is_folder)| *is_folder || !only_folders) {
            let Some(rest) = inside(&folder, path).filter(|rest| matches(rest)) else { continue };
            if is_absent(&site.root().join(path)) {
                found.push((format!("{start}{rest}{}", if only_folders { "/" } else { "" }), output.into()));
            }
        }
    }
    found
}

/// Returns the rest of a project path that lies in a folder.
fn inside<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    match folder {
        "." => (!path.starts_with('/') && !path.starts_with("../")).then_some(path),
        _ => path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/'),
    }
}
