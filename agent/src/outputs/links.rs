//! Notes which outputs are the targets of links among other outputs, since those must not be removed as temporary.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use highwater_common::workflow::normalize;

use super::contents;
use super::record::Records;

/// The file that lists the links to an output. Each path ends with a NUL.
fn list_for(records: &Records, output: &Path) -> PathBuf {
    records.file(output).with_extension("links")
}

/// Returns the recorded output, other than `own`, that a link leads to or into.
fn output_behind(records: &Records, link: &Path, own: &Path) -> Option<PathBuf> {
    let as_written = normalize(&link.parent()?.join(fs::read_link(link).ok()?));
    let targets = [as_written].into_iter().chain(fs::canonicalize(link).ok());
    targets
        .filter(|target| !target.starts_with(own))
        .find_map(|target| target.ancestors().find(|path| records.file(path).exists()).map(PathBuf::from))
}

/// Call it for each output of an attempt that has succeeded.
pub fn note_links_in(records: &Records, output: &Path) {
    let links = contents::list(output, false).into_iter().filter(|(_, found)| found.is_symlink());
    for (name, _) in links {
        let link: PathBuf = output.join(name).components().collect();
        let Some(target) = output_behind(records, &link, output) else { continue };
        let entry = [records.name(&link).as_os_str().as_bytes(), b"\0"].concat();
        let list = list_for(records, &target);
        let append = |_| fs::File::options().append(true).open(&list)?.write_all(&entry);
        _ = records.open(&list).and_then(append);
    }
}

/// Returns an output of a task that would be a broken link without this output.
pub fn link_to(records: &Records, output: &Path) -> Option<PathBuf> {
    let (list, target) = (fs::read(list_for(records, output)).ok()?, fs::canonicalize(output).ok()?);
    let mut links = list.split(|byte| *byte == 0).map(|name| PathBuf::from(OsStr::from_bytes(name)));
    links.find(|name| {
        let link = records.root.join(name);
        link.is_symlink() && fs::canonicalize(&link).is_ok_and(|it| it.starts_with(&target))
    })
}
