//! Gives a command its named inputs and outputs, once the globs among them have been expanded. Pure.
//!
//! A name becomes a variable such as `input_reads`, an array if shell text uses it as one, and the value of each
//! `{{ inputs.reads }}` that is left in the arguments and in `env`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use highwater_common::link::Launch;
use highwater_common::text::{OsText, single_quoted};
use highwater_common::workflow::{Input, fill_arguments, fill_one, variable_for};

/// This stays well below the kernel's limit of 128 KiB for one variable.
const LONGEST_VARIABLE: usize = 64 << 10;

/// For each glob among the inputs, where its matches are in the list of all input paths.
pub type GlobMatches = HashMap<String, Range<usize>>;

/// The values of each name, such as `inputs.reads`.
struct Values<'a>(BTreeMap<&'a str, Vec<String>>);

/// Returns the text of a variable for these values, or why they cannot be one text.
fn as_one_text(values: &[String]) -> Result<String, &'static str> {
    if values.iter().all(|value| *value == values[0]) {
        Ok(values.first().cloned().unwrap_or_default())
    } else if values.iter().any(|value| value.contains(char::is_whitespace)) {
        Err("some of them have spaces")
    } else {
        Some(values.join(" "))
            .filter(|text| text.len() <= LONGEST_VARIABLE)
            .ok_or("they are too long for a variable")
    }
}

/// Returns whether the text uses the variable without an index, and whether it uses it as an array.
fn uses(text: &str, variable: &str) -> (bool, bool) {
    let (mut is_plain, mut is_array) = (false, false);
    for (at, _) in text.match_indices(variable) {
        let (before, after) = (&text[..at], &text[at + variable.len()..]);
        if after.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_') {
            continue;
        }
        let is_braced = ["${", "${#", "${!"].iter().any(|start| before.ends_with(start));
        if is_braced && after.starts_with('[') {
            is_array = true;
        } else {
            is_plain |= is_braced || before.ends_with('$');
        }
    }
    (is_plain, is_array)
}

impl Values<'_> {
    fn of(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    fn fill_env(&self, env: &mut [(String, String)]) -> Result<(), String> {
        for (_, value) in env {
            *value = fill_one(value, &|name| self.of(name))?;
        }
        Ok(())
    }

    /// `has_arrays` says that `argv` ends with the text of a shell that has arrays, and its `$0`.
    fn fill_command(&self, argv: &mut Vec<OsText>, has_arrays: bool) -> Result<(), String> {
        let words: Vec<_> = argv.iter().map(|word| String::from_utf8_lossy(word.as_bytes())).collect();
        let (command, mut arrays) = (words.join("\n"), String::new());
        for (name, values) in &self.0 {
            let variable = variable_for(name);
            let (is_plain, is_array) = uses(&command, &variable);
            let obstacle = match as_one_text(values) {
                Err(obstacle) => Some(obstacle),
                Ok(text) if is_array && values.first().is_some_and(|first| *first != text) => {
                    Some("beside its use as an array it would give only the first")
                }
                Ok(_) => None,
            };
            if let Some(obstacle) = obstacle.filter(|_| is_plain) {
                return Err(format!(
                    "`${variable}` stands for {} values, and {obstacle}. Write \"${{{variable}[@]}}\"",
                    values.len()
                ));
            }
            if is_array {
                let quoted: Vec<String> = values.iter().map(|value| single_quoted(value)).collect();
                arrays += &format!("{variable}=({}); ", quoted.join(" "));
            }
        }
        *argv = fill_arguments(argv, &|name| self.of(name))?;
        if let (true, [.., OsText::Text(text), _name]) = (has_arrays, argv.as_mut_slice()) {
            text.insert_str(0, &arrays);
        }
        Ok(())
    }
}

/// Refuses shell text in which `$inputs` or `$outputs` would stand for only the first of several paths.
fn check_whole_lists(launch: &Launch, inputs: usize) -> Result<(), String> {
    let steps = launch.pipe.iter().map(|step| (&step.argv, step.passes_inputs));
    for (argv, has_arrays) in [(&launch.argv, launch.passes_inputs)].into_iter().chain(steps) {
        let (true, [.., OsText::Text(text), _name]) = (has_arrays, argv.as_slice()) else { continue };
        for (array, length) in [("inputs", inputs), ("outputs", launch.outputs.len())] {
            // The text starts with one assignment to each array. With a second, the command uses the name for itself.
            if length > 1 && uses(text, array).0 && text.matches(&format!("{array}=")).count() <= 1 {
                return Err(format!(
                    "`${array}` would give only the first of its {length} {array}. Write \"${{{array}[@]}}\""
                ));
            }
        }
    }
    Ok(())
}

/// Returns the order with its named values in place. An error says why the command cannot take them.
pub fn apply(
    launch: &Arc<Launch>,
    input_paths: &[String],
    globs: &GlobMatches,
) -> Result<Arc<Launch>, String> {
    check_whole_lists(launch, input_paths.len())?;
    if launch.named_values.is_empty() {
        return Ok(launch.clone());
    }
    let expand = |value: &Input| match value {
        Input::Path(path) => vec![path.clone()],
        Input::Glob { glob } => {
            globs.get(glob).map(|range| input_paths[range.clone()].to_vec()).unwrap_or_default()
        }
    };
    let named = launch.named_values.iter();
    let values =
        Values(named.map(|it| (it.name.as_str(), it.values.iter().flat_map(expand).collect())).collect());

    let mut filled = Launch::clone(launch);
    values.fill_command(&mut filled.argv, filled.passes_inputs)?;
    values.fill_env(&mut filled.env)?;
    for step in &mut filled.pipe {
        values.fill_command(&mut step.argv, step.passes_inputs)?;
        values.fill_env(&mut step.env)?;
    }
    // These come first, so that the task's own `env` wins.
    let variables =
        values.0.iter().filter_map(|(name, values)| Some((variable_for(name), as_one_text(values).ok()?)));
    filled.env.splice(0..0, variables);
    Ok(Arc::new(filled))
}
