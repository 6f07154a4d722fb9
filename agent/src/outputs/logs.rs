//! Keeps a task's `log` from replacing a file that was never a log.

use std::fs;
use std::io;
use std::path::Path;

use highwater_common::ids::RunId;
use highwater_common::link::{Notice, Topic};

use super::aside;
use super::leftovers::has_made;
use super::record::Records;

/// Call it before a log is emptied. The first time that a path is used for a log, a file that is there is set aside,
/// and a notice says where. An empty file beside the records marks the path as a log's from then on.
pub fn claim_log(records: &Records, run: RunId, log: &Path) -> io::Result<Option<Notice>> {
    let mark = records.file(log).with_extension("log");
    if mark.exists() {
        return Ok(None);
    }
    let mut notice = None;
    // A log that has been fetched from the node of an earlier attempt is on record.
    if fs::metadata(log).is_ok_and(|found| found.len() > 0) && !has_made(records, run, log) {
        let mut places = aside::places(records, run, "earlier", log, log);
        let place = places.find(|place| place.take(records, log, &place.path).is_ok());
        let place = place.ok_or_else(|| io::Error::other("the file that is there cannot be set aside"))?;
        let (from, to) = (records.name(log), records.name(&place.path));
        let text =
            format!("the file that was at its log's path {} is kept in {}.", from.display(), to.display());
        notice = Some(Notice { topic: Topic::KeptFiles, text });
    }
    // Without the mark, the next attempt only keeps this log too.
    _ = records.open(&mark);
    Ok(notice)
}
