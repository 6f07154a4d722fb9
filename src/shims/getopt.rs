//! Reads a command line as GNU's `getopt_long` does, which Slurm's commands use. Pure.
//!
//! clap cannot do that: Slurm takes options from three places, and scripts match the text of its errors.

use std::ffi::OsString;

use super::complaint::Complaint;

/// A command's options, each written like `-A --account=`. A trailing `=` means that the option needs a value, and
/// `[=]` that it may have one.
pub type Table<'a> = &'a [&'static str];

#[derive(Clone, Copy, PartialEq)]
enum Value {
    None,
    Needed,
    Optional,
}

#[derive(Clone, Copy)]
struct Known {
    short: Option<char>,
    long: &'static str,
    value: Value,
}

impl Known {
    fn read(entry: &'static str) -> Self {
        let (short, long) = entry.split_once("--").unwrap_or(("", entry));
        let (long, value) = match (long.strip_suffix("[=]"), long.strip_suffix('=')) {
            (Some(long), _) => (long, Value::Optional),
            (None, Some(long)) => (long, Value::Needed),
            (None, None) => (long, Value::None),
        };
        Self { short: short.chars().nth(1), long, value }
    }
}

/// Returns the long name in an entry of a table.
pub fn long_name(entry: &'static str) -> &'static str {
    Known::read(entry).long
}

/// The options that were given, by their long names and in their order. An option without a value has an empty one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Given(pub Vec<(&'static str, String)>);

impl Given {
    /// Returns the option's last value.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.last_of(&[name]).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Returns whichever of these options came last, with its value.
    pub fn last_of(&self, names: &[&str]) -> Option<(&'static str, &str)> {
        self.0.iter().rfind(|(name, _)| names.contains(name)).map(|(name, value)| (*name, value.as_str()))
    }

    /// Returns the items of an option whose value is a list with commas. An empty list counts as not given.
    pub fn list(&self, name: &str) -> Option<Vec<&str>> {
        let items: Vec<&str> = self.get(name)?.split(',').filter(|item| !item.is_empty()).collect();
        (!items.is_empty()).then_some(items)
    }

    /// Fails if one of the table's options was given.
    pub fn refuse(&self, table: Table, advice: &str) -> Result<(), Complaint> {
        let given = table.iter().copied().map(long_name).find(|name| self.has(name));
        given.map_or(Ok(()), |name| Err(Complaint::unsupported(&format!("--{name}"), advice)))
    }

    /// Gives each option the value of its variable, unless the option itself was given.
    pub fn default_to(
        &mut self,
        variables: &[(&str, &'static str)],
        value_of: impl Fn(&str) -> Option<String>,
    ) {
        let found = variables.iter().filter_map(|(variable, option)| Some((*option, value_of(variable)?)));
        self.0.splice(0..0, found);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    /// The first operand is a program, and all that follows belongs to it.
    EndOptions,
    Anywhere,
}

/// Returns the options and the operands.
pub fn parse(words: &[OsString], table: Table, place: Operands) -> Result<(Given, Vec<OsString>), Complaint> {
    let known: Vec<Known> = table.iter().copied().map(Known::read).collect();
    let (mut given, mut operands, mut words) = (Given::default(), Vec::new(), words.iter());
    while let Some(word) = words.next() {
        if word == "--" {
            break;
        }
        if word == "-" || !word.as_encoded_bytes().starts_with(b"-") {
            operands.push(word.clone());
            if place == Operands::EndOptions {
                break;
            }
            continue;
        }
        let (word, next) = (as_text(word)?, || words.next().map(as_text).transpose());
        match word.strip_prefix("--") {
            Some(option) => given.0.push(long_option(option, &known, next)?),
            None => given.0.extend(short_options(&word[1..], &known, next)?),
        }
    }
    operands.extend(words.cloned());
    Ok((given, operands))
}

fn as_text(word: &OsString) -> Result<&str, Complaint> {
    word.to_str().ok_or_else(|| Complaint::Usage(format!("the option '{}' is not UTF-8", word.display())))
}

/// A name may be cut short, as long as only one option starts with it.
fn long_option<'a>(
    option: &'a str,
    known: &[Known],
    next_word: impl FnOnce() -> Result<Option<&'a str>, Complaint>,
) -> Result<(&'static str, String), Complaint> {
    let (name, attached) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
    let starting: Vec<&Known> = known.iter().filter(|known| known.long.starts_with(name)).collect();
    let Known { long, value, .. } = match (starting.iter().find(|known| known.long == name), &starting[..]) {
        (Some(found), _) | (None, [found]) => **found,
        (None, []) => return Err(Complaint::Usage(format!("unrecognized option '--{option}'"))),
        (None, several) => {
            let names: Vec<String> = several.iter().map(|known| format!("'--{}'", known.long)).collect();
            let names = names.join(" ");
            return Err(Complaint::Usage(format!(
                "option '--{option}' is ambiguous; possibilities: {names}"
            )));
        }
    };
    let refuse = |cause: &str| Complaint::Usage(format!("option '--{long}' {cause}"));
    let value = match (value, attached) {
        (Value::None, Some(_)) => return Err(refuse("doesn't allow an argument")),
        (Value::Needed, None) => next_word()?.ok_or_else(|| refuse("requires an argument"))?,
        (_, attached) => attached.unwrap_or_default(),
    };
    Ok((long, value.into()))
}

fn short_options<'a>(
    letters: &'a str,
    known: &[Known],
    next_word: impl FnOnce() -> Result<Option<&'a str>, Complaint>,
) -> Result<Vec<(&'static str, String)>, Complaint> {
    let mut found = Vec::new();
    for (at, letter) in letters.char_indices() {
        let Some(option) = known.iter().find(|known| known.short == Some(letter)) else {
            return Err(Complaint::Usage(format!("invalid option -- '{letter}'")));
        };
        if option.value == Value::None {
            found.push((option.long, String::new()));
            continue;
        }
        let value = match &letters[at + letter.len_utf8()..] {
            "" if option.value == Value::Needed => next_word()?
                .ok_or_else(|| Complaint::Usage(format!("option requires an argument -- '{letter}'")))?,
            attached => attached,
        };
        found.push((option.long, value.into()));
        break;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: Table = &["-W --wait", "--wait-all-nodes=", "-c --cpus=", "--exclusive[=]"];

    fn read(line: &str, place: Operands) -> Result<String, Complaint> {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let (given, operands) = parse(&words, TABLE, place)?;
        let options = given.0.iter().map(|(name, value)| format!("{name}={value}"));
        Ok(options
            .chain(operands.iter().map(|word| word.display().to_string()))
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn values_are_attached_or_follow_and_names_may_be_cut_short() {
        let line = "-Wc2 -c -3 --cp 4 --wait --exclusive s.sh -c5";
        assert_eq!(
            read(line, Operands::EndOptions).unwrap(),
            "wait= cpus=2 cpus=-3 cpus=4 wait= exclusive= s.sh -c5"
        );
        assert_eq!(read("7 -c5 -- -W", Operands::Anywhere).unwrap(), "cpus=5 7 -W");
    }

    #[test]
    fn a_wrong_option_is_named() {
        for (line, text) in [
            ("--wai", "option '--wai' is ambiguous; possibilities: '--wait' '--wait-all-nodes'"),
            ("--wait=1", "option '--wait' doesn't allow an argument"),
            ("--x=1", "unrecognized option '--x=1'"),
            ("-Wz", "invalid option -- 'z'"),
            ("-c", "option requires an argument -- 'c'"),
        ] {
            assert_eq!(read(line, Operands::Anywhere), Err(Complaint::Usage(text.into())));
        }
    }
}
