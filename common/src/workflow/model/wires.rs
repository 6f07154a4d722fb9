//! The entries of an `inputs` key that has names or a `from`.

use serde::{Deserialize, Serialize};

use super::input::Input;

/// The first parts of the placeholders for named paths, as in `{{ inputs.reads }}`.
pub(crate) const INPUTS: &str = "inputs";
pub(crate) const OUTPUTS: &str = "outputs";

/// Returns true for the name of a placeholder that stands for named inputs or outputs.
pub(crate) fn names_paths(placeholder: &str) -> bool {
    matches!(placeholder.split_once('.'), Some((INPUTS | OUTPUTS, _)))
}

/// One entry of `inputs`. Several entries may have the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wire {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub reads: Reads,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reads {
    /// The path is empty for a name that has an empty list.
    File(Input),
    From(Origin),
}

/// A `from`: the task or group whose outputs are read. It is among the reader's parents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The origin's id minus the reader's own. Unlike an id, this stays the same under `use`.
    pub offset: i32,
    /// The name of the one output to read.
    pub output: Option<String>,
    /// Each item of the reader gets only the members that share its axes.
    pub is_by_item: bool,
    /// The reader runs even if the origin gives it nothing.
    pub is_optional: bool,
}

impl Wire {
    pub fn origin(&self) -> Option<&Origin> {
        if let Reads::From(origin) = &self.reads { Some(origin) } else { None }
    }
}

/// What one name stands for in a command: named inputs or outputs, or a column of an item that has several rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedValue {
    /// The name as it stands in `{{ … }}`, such as `inputs.reads` or `s.lane`.
    pub name: String,
    /// A glob stands for its matches. Anything else is passed as it is.
    pub values: Vec<Input>,
}

/// Returns the variable for a name in `{{ … }}`, such as `input_reads` or `s_lane`.
pub fn variable_for(name: &str) -> String {
    match name.split_once('.') {
        Some((INPUTS, name)) => format!("input_{name}"),
        Some((OUTPUTS, name)) => format!("output_{name}"),
        _ => name.replace('.', "_"),
    }
}
