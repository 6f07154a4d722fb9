//! The files that `use` names. Each is read afresh for every use, with that use's params.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::document::Value;
use super::error::Fault;
use super::files::resolve;
use super::limits::{MAX_USE_DEPTH, MAX_USES, MAX_WORKFLOW_BYTES};
use super::model::{Task, Workflow};
use super::read::{File, read_file};

/// Gives the text of a file, by its path from the folder of the first file; or else a phrase that says why not.
pub(super) type Load<'a> = &'a mut dyn FnMut(&str) -> Result<String, String>;

pub(super) struct Library<'a> {
    load: Load<'a>,
    /// The first file's name, as messages give it.
    first: &'a Path,
    /// The files that are being read, outermost first.
    open: Vec<String>,
    uses: usize,
    bytes: usize,
    has_failed: bool,
}

impl<'a> Library<'a> {
    pub fn new(first: &'a Path, load: Load<'a>) -> Self {
        let name = first.file_name().unwrap_or_default().to_string_lossy().into();
        Self { load, first, open: vec![name], uses: 0, bytes: 0, has_failed: false }
    }

    pub fn depth(&self) -> usize {
        self.open.len() - 1
    }

    /// `at` is where the file is named.
    pub fn tasks(
        &mut self,
        file: &str,
        set: BTreeMap<String, String>,
        at: Value<'_>,
    ) -> Result<Arc<[Task]>, Fault> {
        // The faults of one file are enough. Those of its users would repeat them, level by level.
        if self.has_failed {
            return Ok(Arc::default());
        }
        let read = self.read(file, set, at);
        self.has_failed |= read.is_err();
        read
    }

    fn read(
        &mut self,
        file: &str,
        set: BTreeMap<String, String>,
        at: Value<'_>,
    ) -> Result<Arc<[Task]>, Fault> {
        let folder = self.open.last().and_then(|user| Path::new(user).parent()?.to_str()).unwrap_or_default();
        let path = resolve(folder, file).to_string_lossy().into_owned();
        if self.open.contains(&path) {
            return Err(at.fault(format!(
                "the files use each other: {} -> {path}. Remove one use",
                self.open.join(" -> ")
            )));
        }
        self.uses += 1;
        if self.depth() == MAX_USE_DEPTH || self.uses > MAX_USES || self.bytes > MAX_WORKFLOW_BYTES {
            return Err(at.fault(format!(
                "files may be used {MAX_USE_DEPTH} deep, {MAX_USES} times and for {} MiB in all. Use `foreach` to repeat one",
                MAX_WORKFLOW_BYTES >> 20
            )));
        }
        let text = (self.load)(&path).map_err(|cause| at.fault(format!("cannot read {path}: {cause}")))?;
        self.bytes += text.len();
        let name = self.first.with_file_name(&path).to_string_lossy().into_owned();
        self.open.push(path);
        let read = read_file(File { name: Some(&name), text: &text, set: &set, directory: None }, self);
        self.open.pop();
        let Workflow { mut tasks, mut defaults, params, .. } =
            read.map_err(|faults| at.fault(format!("{file} cannot be used")).because_of(faults))?;
        for (name, value) in params {
            defaults.env.entry(format!("param_{name}")).or_insert(value);
        }
        self.bytes += tasks.len() * serde_json::to_vec(&defaults).map_or(0, |json| json.len());
        if self.bytes > MAX_WORKFLOW_BYTES {
            return Err(at.fault(format!(
                "the `defaults` and `params` of {file} are too large to give to all its tasks"
            )));
        }
        tasks.iter_mut().for_each(|task| task.settings.inherit(&defaults));
        Ok(tasks.into())
    }
}
