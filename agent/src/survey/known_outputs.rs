//! An index of the outputs in a list of successes. It shows which of a task's files other tasks have made.

use std::collections::{HashMap, HashSet};

use crate::files::entry_of;
use crate::outputs::{RecordSearch, Records};
use crate::successes::Success;
use crate::successes::format::{Decoder, Depth};
use crate::successes::list::{List, Slot};
use crate::successes::site::{Site, with_folders_above};
use crate::successes::states::{Found, Likeness, likeness};

/// The latest success that has an output.
#[derive(Clone, Copy)]
struct Maker {
    slot: Slot,
    is_temporary: bool,
}

#[derive(Default)]
pub struct KnownOutputs {
    makers: HashMap<String, Maker>,
    /// The folders that outputs lie in.
    folders: HashSet<String>,
}

impl KnownOutputs {
    pub fn of(list: &List) -> Self {
        let (mut known, mut decoder) = (Self::default(), Decoder::default());
        for slot in list.successes() {
            let Some(success) = list.decode(slot, &mut decoder, Depth::Outputs) else { continue };
            for output in &success.outputs {
                let Some(path) = output.output_path() else { continue };
                let maker = Maker { slot, is_temporary: output.is_temporary() };
                let latest = known.makers.entry(path.into()).or_insert(maker);
                if list.rank(slot) > list.rank(latest.slot) {
                    *latest = maker;
                }
                for folder in with_folders_above(path).skip(1) {
                    if known.folders.contains(folder) {
                        break;
                    }
                    known.folders.insert(folder.into());
                }
            }
        }
        known
    }

    pub fn is_temporary(&self, path: &str) -> bool {
        self.makers.get(path).is_some_and(|maker| maker.is_temporary)
    }

    /// Returns the project path of each temporary output, with the success that made it.
    pub fn temporary(&self) -> impl Iterator<Item = (&str, Slot)> {
        self.makers.iter().filter(|(_, maker)| maker.is_temporary).map(|(path, it)| (path.as_str(), it.slot))
    }

    pub fn has_outputs_in(&self, folder: &str) -> bool {
        self.folders.contains(folder.trim_end_matches('/'))
    }

    /// Returns the innermost output that a project path is or lies in.
    pub fn output_around<'a>(&self, path: &'a str) -> Option<&'a str> {
        with_folders_above(path).find(|it| self.makers.contains_key(*it))
    }
}

/// Finds the output that a file belongs to.
pub struct OutputSearch<'a> {
    list: &'a List,
    known: &'a KnownOutputs,
    records: &'a Records,
    site: &'a Site,
    /// The success that was last decoded, since the next file is likely to be in the same folder.
    last: Option<(Slot, Success)>,
    record_search: RecordSearch,
}

impl<'a> OutputSearch<'a> {
    pub fn new(list: &'a List, known: &'a KnownOutputs, records: &'a Records, site: &'a Site) -> Self {
        Self { list, known, records, site, last: None, record_search: RecordSearch::default() }
    }

    /// Returns the project path of the output that a file is or lies in, if the list shows that the file is as its
    /// task left it.
    pub fn in_list(&mut self, found: &Found) -> Option<String> {
        let path = self.known.output_around(&found.path)?;
        let slot = self.known.makers.get(path)?.slot;
        if self.last.as_ref().is_none_or(|(last, _)| *last != slot) {
            self.last = Some((slot, self.list.decode(slot, &mut Decoder::default(), Depth::Outputs)?));
        }
        let output = self.last.as_ref()?.1.outputs.iter().find(|it| it.output_path() == Some(path))?;
        let listed = output.file(&found.path)?;
        (likeness(self.site, listed, &found.full, &found.stat) != Likeness::Different).then(|| path.into())
    }

    /// Works like [`Self::in_list`], by the records. They also have what runs without a list have made.
    pub fn in_records(&mut self, found: &Found) -> Option<String> {
        let full = entry_of(&self.records.root, &found.path);
        let output = self.record_search.output_with(self.records, &full)?;
        Some(self.records.name(output).to_string_lossy().into())
    }
}
