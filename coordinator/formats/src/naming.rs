//! Decides the kind of each imported row.

use std::sync::Arc;

use highwater_common::history::Kind;
use highwater_common::text::excerpt;
use highwater_common::workflow::MAX_NAME_BYTES;

use crate::error::Fault;

/// A kind without its owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindName {
    pub name: Arc<str>,
    /// False for a default kind, which goes to whoever imports it.
    pub shared: bool,
}

impl KindName {
    pub fn for_owner(&self, owner: &str) -> Kind {
        Kind { owner: (!self.shared).then(|| owner.into()), name: self.name.to_string() }
    }

    /// A default kind's name is a workflow's, a slash and a task's.
    pub(crate) fn is_too_long(&self) -> bool {
        self.name.len() > if self.shared { MAX_NAME_BYTES } else { 2 * MAX_NAME_BYTES + 1 }
    }
}

impl From<&Kind> for KindName {
    fn from(kind: &Kind) -> Self {
        Self { name: kind.name.as_str().into(), shared: kind.owner.is_none() }
    }
}

/// What the user says about a file.
#[derive(Clone, Debug, Default)]
pub struct Naming {
    /// The file's path. It appears in messages, and gives a kind to rows that name none.
    pub file: Option<String>,
    /// Replaces the kind of every row.
    pub kind: Option<String>,
    /// Makes each kind the default kind of the task of that name in this workflow.
    pub workflow: Option<String>,
}

impl Naming {
    pub fn of_file(file: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    pub fn file_label(&self) -> &str {
        self.file.as_deref().unwrap_or("the input")
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        let is_unfit = |name: &&String| {
            name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        };
        if let Some(name) = self.kind.iter().chain(&self.workflow).find(is_unfit) {
            return Err(Fault::new(format!(
                "it cannot be imported as {}. A name has 1 to {MAX_NAME_BYTES} bytes, and no control characters",
                excerpt(name)
            )));
        }
        Ok(())
    }

    /// Returns the kind for a row. `written` is the name that the file gives the row, if any.
    pub(crate) fn kind(&self, written: Option<&str>, shared: bool) -> Result<KindName, Fault> {
        let name = self.kind.as_deref().or(written).or_else(|| name_in_path(self.file.as_deref()?));
        let name = name.ok_or_else(|| Fault::new("the row does not name its kind. Give one with --kind"))?;
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Fault::new(format!(
                "the name {} is not UTF-8. Save the file as UTF-8",
                excerpt(name)
            )));
        }
        let (name, shared) = (name.replace(char::is_control, " "), shared || self.kind.is_some());
        let Some(workflow) = &self.workflow else { return Ok(KindName { name: name.into(), shared }) };
        let task = match shared {
            true => name.strip_prefix(&format!("{workflow}/")),
            false => name.rsplit('/').next(),
        };
        Ok(KindName { name: format!("{workflow}/{}", task.unwrap_or(&name)).into(), shared: false })
    }
}

fn is_benchmark_word(word: &str) -> bool {
    ["benchmark", "benchmarks"].iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// Finds the rule in the paths that Snakefiles usually give: `benchmarks/RULE/SAMPLE.tsv`,
/// `SAMPLE.RULE.benchmark.txt` and `RULE.tsv`.
pub(crate) fn name_in_path(path: &str) -> Option<&str> {
    let parts: Vec<&str> = path.rsplit('/').filter(|part| !["", ".", ".."].contains(part)).take(4).collect();
    if let Some(marker @ 2..) = parts.iter().position(|part| is_benchmark_word(part)) {
        return Some(parts[marker - 1]);
    }
    stem_of_file(parts.first()?).or(parts.get(1).copied())
}

/// Strips a file's name of its extension and the word `benchmark`. Returns `None` if that leaves nothing.
pub(crate) fn stem_of_file(file: &str) -> Option<&str> {
    let (stem, extension) = file.rsplit_once('.').unwrap_or((file, ""));
    let name = match stem.rsplit_once(['.', '_']) {
        Some((rest, last)) if is_benchmark_word(last) => rest.rsplit('.').next(),
        _ if is_benchmark_word(extension) => stem.rsplit('.').next(),
        _ if is_benchmark_word(stem) => None,
        _ => Some(stem),
    };
    name.map(str::trim).filter(|name| !name.is_empty())
}
