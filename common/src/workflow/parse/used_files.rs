//! Loads the files that `use` names. Each file is read afresh for every use, with that use's params.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::columns::Sheets;
use super::document::Value;
use super::error::{Fault, WorkflowError};
use super::params::Growth;
use crate::workflow::limits::{MAX_USE_DEPTH, MAX_USES, MAX_WORKFLOW_BYTES};
use crate::workflow::model::{Task, Workflow};
use crate::workflow::paths::resolve;

/// Returns the text of a file, given its path from the folder of the top-level file. An error is a phrase.
pub(super) type Load<'a> = &'a mut dyn FnMut(&str) -> Result<String, String>;

/// A workflow file to read.
#[derive(Clone, Copy)]
pub(super) struct File<'a> {
    pub name: Option<&'a str>,
    pub text: &'a str,
    pub set: &'a BTreeMap<String, String>,
    pub directory: Option<&'a Path>,
}

/// Reads one file, and calls back into [`UsedFiles::tasks`] for each `use` in it.
type ReadFile = fn(File, &mut UsedFiles) -> Result<Workflow, WorkflowError>;

pub(super) struct UsedFiles<'a> {
    read_file: ReadFile,
    /// All the files share this count, so that using more files does not raise the limit.
    pub growth: Growth,
    /// If this is set, the columns that the files name are checked against it.
    pub sheets: Option<&'a Sheets>,
    /// What stands before the names of the tasks that are being read, such as `report/`.
    pub prefix: String,
    load: Load<'a>,
    /// The top-level file's name, as messages give it.
    first: &'a Path,
    /// The files that are being read, outermost first.
    open: Vec<String>,
    uses: usize,
    bytes: usize,
    has_failed: bool,
}

impl<'a> UsedFiles<'a> {
    pub fn new(first: &'a Path, load: Load<'a>, read_file: ReadFile) -> Self {
        let name = first.file_name().unwrap_or_default().to_string_lossy().into();
        Self {
            read_file,
            growth: Growth::default(),
            sheets: None,
            prefix: String::new(),
            load,
            first,
            open: vec![name],
            uses: 0,
            bytes: 0,
            has_failed: false,
        }
    }

    pub fn depth(&self) -> usize {
        self.open.len() - 1
    }

    /// Returns the tasks of `file` for the task `step`, with `set` as its params. `at` is the value of the `use` key, for messages.
    pub fn tasks(
        &mut self,
        step: &str,
        file: &str,
        set: BTreeMap<String, String>,
        at: Value<'_>,
    ) -> Result<Arc<[Task]>, Fault> {
        // Only the first faulty use is reported. Others would repeat its faults at every level of nesting.
        if self.has_failed {
            return Ok(Arc::default());
        }
        let outer_length = self.prefix.len();
        self.prefix.extend([step, "/"]);
        let read = self.read(file, set, at);
        self.prefix.truncate(outer_length);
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
        let read =
            (self.read_file)(File { name: Some(&name), text: &text, set: &set, directory: None }, self);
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
        for task in &mut tasks {
            task.settings.inherit(&defaults);
        }
        Ok(tasks.into())
    }
}
