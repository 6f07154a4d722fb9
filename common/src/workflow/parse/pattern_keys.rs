//! Reads the keys that make a task a group: `foreach`, `tune`, `split`, `use` and `sample`.

use std::collections::BTreeMap;

use super::document::{Entry, Value, given};
use super::error::Fault;
use super::foreach::ForeachKeys;
use super::settings::SettingsReader;
use crate::workflow::limits::{MAX_PARAMETERS, MAX_PARTS, MAX_SETTINGS};
use crate::workflow::listing::Source;
use crate::workflow::model::{
    Axis, Command, Cut, Each, Foreach, Header, Input, Reads, Sampling, Settings, Split, TASK_NAME,
    TEXT_OVERHEAD, Wire, range_items,
};
use crate::workflow::names::check_param;
use crate::workflow::paths::{check_inside, resolve};
use crate::workflow::placeholders::has_placeholders;

/// Refuses keys that cannot be combined, and keys that lack the key they depend on.
pub(super) fn check_combinations(entries: &[Entry<'_>]) -> Result<(), Fault> {
    const EXCLUSIVE: [(&str, &[&str]); 3] = [
        ("use", &["run", "pipe", "spark", "split", "tune", "sample", "kind", "shell"]),
        ("split", &["tune", "sample", "outputs", "spark"]),
        ("sample", &["tune", "pipe"]),
    ];
    for (one, others) in
        EXCLUSIVE.into_iter().filter(|(one, _)| given(entries, one).is_some_and(|it| !it.is_off()))
    {
        if let Some((other, value)) = others.iter().find_map(|other| Some((other, given(entries, other)?))) {
            return Err(
                value.fault(format!("`{other}` cannot go with `{one}`. Remove one, or make two tasks"))
            );
        }
    }
    for (key, needed) in [
        ("allow_empty", &["foreach"][..]),
        ("params", &["use"]),
        ("max_parallel", &["foreach", "split", "use"]),
    ] {
        if let Some(value) =
            given(entries, key).filter(|_| needed.iter().all(|it| given(entries, it).is_none()))
        {
            return Err(value
                .fault(format!("`{key}` goes with `{}`. Add that, or remove this", needed.join("` or `"))));
        }
    }
    Ok(())
}

impl Value<'_> {
    /// Returns true for `false`, `no` and `off`.
    pub fn is_off(self) -> bool {
        self.scalar().is_some() && self.flag().is_ok_and(|is_on| !is_on)
    }
}

fn cut(by: Option<Value<'_>>, record: Option<Value<'_>>) -> Result<Cut, Fault> {
    let by_lines =
        by.map_or(Ok(true), |by| by.choice("lines or bytes", &[("lines", true), ("bytes", false)]))?;
    match record {
        None => Ok(if by_lines { Cut::Lines(1) } else { Cut::Bytes }),
        Some(lines) if by_lines => lines.positive().map(Cut::Lines),
        Some(lines) => Err(lines.fault("`record` counts lines. Remove it, or write `by: lines`")),
    }
}

impl SettingsReader<'_> {
    /// `offset` is the position of the followed group relative to this task. `settings` are the task's own, and show
    /// which columns of a sheet it uses.
    pub fn foreach(
        &self,
        keys: &ForeachKeys,
        offset: Option<i32>,
        allow_empty: bool,
        settings: &Settings,
    ) -> Result<Foreach, Fault> {
        let (placeholders, mut axes) = (settings.placeholders(), Vec::new());
        for (name, value) in &keys.axes {
            let mut axis = self.axis(*value)?;
            match &mut axis {
                Axis::Read(Source::Sheet { columns, .. }) => {
                    let own = placeholders
                        .iter()
                        .filter(|(depth, name)| *depth == self.scope.depth && name != TASK_NAME);
                    *columns = own
                        .filter_map(|(_, placeholder)| {
                            Some(placeholder.strip_prefix(name)?.strip_prefix('.')?.into())
                        })
                        .collect();
                    columns.sort();
                    columns.dedup();
                }
                Axis::Given(listing) if listing.rows.is_empty() && !allow_empty => {
                    return Err(no_items(*value));
                }
                Axis::Range { count: 0, .. } if !allow_empty => return Err(no_items(*value)),
                _ => {}
            }
            axes.push(((*name).into(), axis));
        }
        let each = offset.map(|offset| Each { offset, waits_for_all: false });
        Ok(Foreach { each, gathers: Vec::new(), axes, allow_empty })
    }

    pub fn tune(&self, value: Value<'_>) -> Result<Vec<(String, Vec<String>)>, Fault> {
        let (mut tune, mut settings) = (Vec::new(), 1usize);
        for Entry { key, value, .. } in value.entries("a map of candidates, such as { level: [1, 6, 9] }")? {
            let candidates = match self.axis(value)? {
                Axis::Given(list) if list.columns.is_empty() => list.rows.into_iter().flatten().collect(),
                Axis::Range { first, step, count, width } => {
                    if let Err(limit) = self.scope.params.growth.add(count as usize * TEXT_OVERHEAD) {
                        return Err(value
                            .fault(format!("the ranges to tune take more than {limit}. Use larger steps")));
                    }
                    range_items(first, step, count, width).collect()
                }
                _ => Vec::new(),
            };
            if candidates.is_empty()
                || candidates.iter().any(|it: &String| it.contains(char::is_control) || it.len() > 64)
            {
                return Err(
                    value.fault("list one or more values of up to 64 bytes, each on one line, or a `range`")
                );
            }
            settings = settings.saturating_mul(candidates.len());
            tune.push((key.name(check_param)?.to_owned(), candidates));
            if tune.len() > MAX_PARAMETERS || settings > MAX_SETTINGS {
                return Err(key.fault(format!(
                    "there can be {MAX_PARAMETERS} parameters, with {MAX_SETTINGS} combinations. Keep those that matter"
                )));
            }
        }
        Ok(tune)
    }

    /// Reads `split`, and adds its input and output to the task's `settings`.
    pub fn split(&self, value: Value<'_>, settings: &mut Settings) -> Result<Split, Fault> {
        let [input, output, parts, by, record, join, header, output_header] =
            value.fields(["input", "output", "parts", "by", "record", "join", "header", "output_header"])?;
        let (Some(input), Some(output)) = (input, output) else {
            return Err(value.fault("name the `input` to split, and the `output` to join the parts in"));
        };
        let reads = if input.is_map() {
            Reads::From(self.origin(input)?)
        } else {
            Reads::File(Input::Path(self.file_path(input)?))
        };
        self.outputs(output, settings)?;
        let is_input =
            |path| matches!(&reads, Reads::File(input) if resolve("", input.text()) == resolve("", path));
        if !matches!(settings.outputs.as_deref(), Some([path]) if !is_input(path) && !path.ends_with('/')) {
            return Err(output.fault("the output must be a file, and not the input. Name another"));
        }
        self.add_last_input(reads, settings);
        let count = |value: Value<'_>| {
            let text = self.item(value)?;
            match text.trim().parse() {
                Ok(count @ 1..=MAX_PARTS) => Ok(Some(count)),
                _ if text.trim().eq_ignore_ascii_case("auto") => Ok(None),
                _ => Err(value.expected(format_args!("`auto`, or a number from 1 to {MAX_PARTS}"))),
            }
        };
        let join: Option<Command> = join.map(|join| self.command(join)).transpose()?;
        let by = cut(by, record)?;
        if let Some(header) = header.filter(|header| by == Cut::Bytes && !header.is_off()) {
            return Err(header.fault("`header` is made of lines. Remove it, or write `by: lines`"));
        }
        Ok(Split {
            parts: parts.map(count).transpose()?.flatten(),
            by,
            join,
            header: header.map(|it| self.header(it)).transpose()?.filter(|it| *it != Header::Lines(0)),
            output_header: output_header.map(|it| self.header(it)).transpose()?,
        })
    }

    /// Makes the file to split the last of the task's inputs.
    fn add_last_input(&self, reads: Reads, settings: &mut Settings) {
        let declaring = if settings.inputs.is_some() { &*settings } else { self.defaults };
        let (mut inputs, mut wires) =
            (declaring.inputs.as_deref().unwrap_or_default().to_vec(), declaring.wires().to_vec());
        if let Reads::File(file) = &reads {
            inputs.retain(|other| other != file);
            inputs.push(file.clone());
        } else if wires.is_empty() {
            wires.extend(inputs.iter().map(|file| Wire { name: None, reads: Reads::File(file.clone()) }));
        }
        if !wires.is_empty() || matches!(reads, Reads::From(_)) {
            wires.push(Wire { name: None, reads });
            settings.extras_mut().wires = wires;
        }
        settings.inputs = Some(inputs.into());
    }

    fn header(&self, value: Value<'_>) -> Result<Header, Fault> {
        let wanted = "true, a number of lines, or { starts_with: \"#\" }";
        if value.is_map() {
            let [start] = value.fields(["starts_with"])?;
            let start = start.map(|start| self.item(start)).transpose()?;
            let start = start.filter(|start| !start.is_empty() && !start.contains('\n'));
            return start.map(Header::StartsWith).ok_or_else(|| value.fault(format!("write {wanted}")));
        }
        let lines = value.flag().map(u32::from).ok().or_else(|| self.item(value).ok()?.trim().parse().ok());
        lines.map(Header::Lines).ok_or_else(|| value.expected(wanted))
    }

    /// Reads `sample`. By default all inputs are sampled.
    pub fn sample(&self, value: Value<'_>, settings: &Settings) -> Result<Option<Sampling>, Fault> {
        if !value.is_map() && !value.flag()? {
            return Ok(None);
        }
        let [chosen, by, record] =
            if value.is_map() { value.fields(["inputs", "by", "record"])? } else { [None; 3] };
        let all = settings.inputs.as_deref().or(self.defaults.inputs.as_deref()).unwrap_or_default();
        let position = |item: Value<'_>| {
            let path = self.file_path(item)?;
            let found = all.iter().position(|input| input.text() == path);
            found.ok_or_else(|| item.fault("this is not among the task's `inputs`. Spell it as it is there"))
        };
        let has_origin = settings.wires().iter().any(|wire| wire.origin().is_some());
        let inputs: Vec<usize> = match chosen {
            None if has_origin => return Ok(Some(Sampling { inputs: Vec::new(), by: cut(by, record)? })),
            Some(chosen) => chosen.given_items().map(position).collect::<Result<_, _>>()?,
            None => (0..all.len()).collect(),
        };
        let is_file = |position: &usize| matches!(&all[*position], Input::Path(path) if !path.ends_with('/'));
        if inputs.is_empty() || !inputs.iter().all(is_file) {
            return Err(value
                .fault("only files can be sampled. List them in `inputs`, and here as { inputs: [FILE] }"));
        }
        let outputs = settings.outputs.as_deref().or(self.defaults.outputs.as_deref()).unwrap_or_default();
        let paths =
            inputs.iter().map(|position| all[*position].text()).chain(outputs.iter().map(String::as_str));
        check_inside(paths).map_err(|cause| value.fault(cause))?;
        Ok(Some(Sampling { inputs, by: cut(by, record)? }))
    }

    pub fn use_params(&self, value: Option<Value<'_>>) -> Result<BTreeMap<String, String>, Fault> {
        let fill = |value: Value<'_>| {
            (!value.is_null()).then(|| self.scope.fill_late(value, "text or a number")).transpose()
        };
        value.map_or(Ok(BTreeMap::new()), |value| {
            value.named("a map of values, such as { size: 10 }", check_param, fill)
        })
    }

    /// Reads the name of the file to `use`.
    pub fn used_file(&self, value: Value<'_>) -> Result<String, Fault> {
        let path = self.plain_path(value)?;
        if has_placeholders(&path) {
            return Err(value.fault("the file cannot depend on an item. Pass the item in `params`"));
        }
        Ok(path)
    }
}

fn no_items(value: Value<'_>) -> Fault {
    value.fault("there are no items. Set `allow_empty: true` if that is in order")
}
