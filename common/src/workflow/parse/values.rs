//! Reads one value as text, a number, a quantity, a choice or a map of names.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::document::{Entry, Value};
use super::error::Fault;
use crate::text::nearest;
use crate::units::{Bytes, Cpus, duration};
use crate::workflow::model::Memory;
use crate::workflow::names::{NameError, check_name};

/// Other tools' names for Highwater's keys. They differ too much to be suggested by their spelling.
const SYNONYMS: [(&str, &[&str]); 18] = [
    ("run", &["command", "cmd", "script"]),
    ("after", &["needs", "depends", "depends_on", "dependencies", "deps", "requires", "parents"]),
    ("memory", &["mem", "ram"]),
    ("cpus", &["cores", "threads"]),
    ("workdir", &["cwd", "dir"]),
    ("tasks", &["jobs", "steps", "rules"]),
    ("foreach", &["matrix", "scatter", "with_items", "loop"]),
    ("csv", &["tsv", "sheet", "table"]),
    ("app", &["application", "jar", "script", "main"]),
    ("executors", &["num_executors", "num-executors", "instances"]),
    ("container", &["image", "singularity", "apptainer"]),
    ("environment", &["conda", "venv", "modules", "envmodules", "software"]),
    ("modules", &["envmodules"]),
    ("venv", &["pip", "uv", "virtualenv", "requirements"]),
    ("if", &["condition", "only_if", "enabled"]),
    ("group_by", &["group", "by", "groupby"]),
    ("header", &["headers", "repeat_header", "header_lines"]),
    ("temp", &["temporary", "tmp"]),
];

impl<'a> Value<'a> {
    pub fn text(self, wanted: &str) -> Result<&'a str, Fault> {
        self.scalar().ok_or_else(|| self.expected(wanted))
    }

    pub fn parsed<T, E: Display>(
        self,
        wanted: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<T, Fault> {
        let text = self.text(wanted)?;
        parse(text).map_err(|error| {
            if text.contains("{{") {
                self.fault("{{ … }} is not filled in here. Write the value itself")
            } else {
                self.fault(error)
            }
        })
    }

    /// Reads an amount of memory, which is never zero.
    pub fn memory(self) -> Result<Bytes, Fault> {
        match self.parsed("a size, such as 2GiB", str::parse)? {
            Bytes::ZERO => Err(self.fault("nothing can run in zero memory. Write a size like 512MiB")),
            size => Ok(size),
        }
    }

    /// Reads a fixed size, or the bounds of a learned size. The second value is `min`.
    pub fn sizing(self) -> Result<(Memory, Option<Bytes>), Fault> {
        let is_auto =
            |value: Value<'_>| value.scalar().is_some_and(|text| text.trim().eq_ignore_ascii_case("auto"));
        if is_auto(self) {
            return Ok((Memory::AUTO, None));
        }
        if self.scalar().is_some() {
            return Ok((Memory::Fixed(self.memory()?), None));
        }
        if !self.is_map() {
            return Err(self.expected("a size, `auto` or { start: SIZE, max: SIZE }"));
        }
        let size = |value: Option<Value<'_>>| value.filter(|it| !is_auto(*it)).map(Value::memory).transpose();
        let [min, start, max] = self.fields(["min", "start", "max"])?;
        let (min, start, max) = (size(min)?, size(start)?, size(max)?);
        for (lower, low, upper, high) in
            [("start", start, "max", max), ("min", min, "max", max), ("min", min, "start", start)]
        {
            if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
                return Err(self.fault(format!(
                    "`{lower}` ({low}) is above `{upper}` ({high}). Lower `{lower}`, or raise `{upper}`"
                )));
            }
        }
        Ok((Memory::Learned { start, max }, min))
    }

    pub fn cpus(self) -> Result<Cpus, Fault> {
        self.parsed("a number of cpus", str::parse)
    }

    pub fn duration(self) -> Result<Duration, Fault> {
        self.parsed("a duration, such as 10m", duration::parse)
    }

    pub fn timeout(self) -> Result<Duration, Fault> {
        match self.duration()? {
            Duration::ZERO => Err(self.fault("zero leaves no time to run. For no limit, leave it out")),
            timeout => Ok(timeout),
        }
    }

    pub fn count<T: TryFrom<u64>>(self) -> Result<T, Fault> {
        self.parsed("a whole number", |text| {
            // Programs that write JSON often give whole numbers as `2.0`.
            let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
            match digits.parse::<u64>().ok().map(T::try_from) {
                Some(Ok(count)) => Ok(count),
                Some(Err(_)) => Err(format!("`{text}` is too large. Write a smaller number")),
                None => Err(format!("`{text}` is not a count. Write a whole number, 0 or more")),
            }
        })
    }

    pub fn positive(self) -> Result<u32, Fault> {
        self.count().and_then(|count| if count > 0 { Ok(count) } else { Err(self.fault("write 1 or more")) })
    }

    /// Reads a map that may have only these keys, and returns the value given for each.
    pub fn fields<const N: usize>(self, keys: [&str; N]) -> Result<[Option<Self>; N], Fault> {
        let mut values = [None; N];
        for entry in self.entries(&format!("a map with {}", keys.join(", ")))? {
            let position =
                keys.iter().position(|key| *key == entry.name).ok_or_else(|| entry.unknown(&keys))?;
            values[position] = entry.value.is_given().then_some(entry.value);
        }
        Ok(values)
    }

    /// Reads one of `words`, in any letter case. `wanted` lists them for messages.
    pub fn choice<T: Copy>(self, wanted: &str, words: &[(&str, T)]) -> Result<T, Fault> {
        let text = self.text(wanted)?.trim();
        let chosen = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| self.expected(wanted))
    }

    pub fn flag(self) -> Result<bool, Fault> {
        let words =
            [("true", true), ("yes", true), ("on", true), ("false", false), ("no", false), ("off", false)];
        self.choice("true or false", &words)
    }

    pub fn name(self, check: fn(&str) -> Result<(), NameError>) -> Result<&'a str, Fault> {
        self.parsed("a name", |name| check(name).map(|()| name))
    }

    /// Reads a map whose keys the user chooses. An entry for which `read` returns `None` is left out.
    pub fn named<T>(
        self,
        wanted: &str,
        check: fn(&str) -> Result<(), NameError>,
        mut read: impl FnMut(Value<'a>) -> Result<Option<T>, Fault>,
    ) -> Result<BTreeMap<String, T>, Fault> {
        let mut map = BTreeMap::new();
        for Entry { name, key, value } in self.entries(wanted)? {
            key.name(check)?;
            if let Some(value) = read(value).map_err(|fault| fault.within(format_args!("`{name}`")))? {
                map.insert(name.to_owned(), value);
            }
        }
        Ok(map)
    }

    pub fn if_given<T>(self, read: impl FnOnce(Self) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        self.is_given().then(|| read(self)).transpose()
    }

    pub fn resources(self) -> Result<BTreeMap<String, u64>, Fault> {
        self.named("a map of counts, such as { gpu: 1 }", check_name, |count| count.if_given(Value::count))
    }
}

impl Entry<'_> {
    /// Returns true for a top-level key that only holds anchors or is meant for an editor.
    pub fn is_extension(self) -> bool {
        self.name.starts_with("x-") || self.name == "$schema"
    }

    pub fn unknown(self, known: &[&str]) -> Fault {
        let name = self.name;
        let synonym = SYNONYMS.iter().find(|(key, others)| known.contains(key) && others.contains(&name));
        let advice = match synonym.map(|(key, _)| *key).or_else(|| nearest(name, known.iter().copied())) {
            _ if name.contains(':') => "Put a space after the colon".into(),
            Some(key) => format!("Did you mean `{key}`?"),
            None => format!("The keys here are {}", known.join(", ")),
        };
        self.key.fault(format!("unknown key `{name}`. {advice}"))
    }
}
