//! Reads the `#SBATCH` lines of a script. Pure.

use std::ffi::OsString;

use super::table;
use crate::shims::complaint::Complaint;
use crate::shims::getopt::{self, Given, Operands};

/// Returns the comments before the script's first command, with their line numbers.
fn header(script: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment = |line: &str| line.trim_start().is_empty() || line.trim_start().starts_with('#');
    (1..).zip(script.lines()).take_while(move |(_, line)| is_comment(line))
}

/// Returns the mark of another scheduler's directives, if the script has only such. Slurm would translate them.
pub fn foreign_mark(script: &str) -> Option<&'static str> {
    let has = |mark: &str| header(script).any(|(_, line)| line.starts_with(mark));
    ["#PBS ", "#BSUB "].into_iter().find(|mark| has(mark) && !has("#SBATCH")).map(str::trim_end)
}

/// The words of all the lines are read as one command line. `file` names the script in messages.
pub fn read(script: &str, file: &str) -> Result<Given, Complaint> {
    let mut words = Vec::new();
    for (number, line) in header(script) {
        let Some(text) = line.strip_prefix("#SBATCH").or(line.strip_prefix("#SLURM")) else { continue };
        let unmatched = |(quote, rest)| {
            Complaint::Fatal(format!("{file}: line {number}: Unmatched `{quote}` in [{rest}]"))
        };
        words.extend(split(text).map_err(unmatched)?);
    }
    match getopt::parse(&words, &table::all(), Operands::EndOptions)? {
        (given, operands) if operands.is_empty() => Ok(given),
        (_, operands) if operands[0] == "hetjob" || operands[0] == "packjob" => {
            Err(Complaint::unsupported("#SBATCH hetjob", "Submit each part as a job of its own"))
        }
        (_, operands) => Err(Complaint::BadValue(format!(
            "Invalid directive found in batch script: {}",
            operands[0].display()
        ))),
    }
}

/// Splits a line as Slurm does, which is not quite as a shell would. A `#` starts a comment even inside a word, a
/// backslash does not protect a space, and an empty word ends the line. The error has a quote that is not closed, and
/// the text from its word on.
fn split(line: &str) -> Result<Vec<OsString>, (char, &str)> {
    let (mut words, mut rest) = (Vec::new(), line);
    loop {
        let (mut word, mut quote, mut is_escaped) = (String::new(), None, false);
        let mut letters = rest.trim_start().chars();
        while let Some(letter) = letters.clone().next() {
            if quote.is_none() && (letter.is_whitespace() || (letter == '#' && !is_escaped)) {
                break;
            }
            letters.next();
            match letter {
                _ if std::mem::take(&mut is_escaped) => word.push(letter),
                '\\' => is_escaped = true,
                _ if quote == Some(letter) => quote = None,
                '"' | '\'' if quote.is_none() => quote = Some(letter),
                _ => word.push(letter),
            }
        }
        if let Some(quote) = quote {
            return Err((quote, rest));
        }
        if word.is_empty() {
            return Ok(words);
        }
        words.push(word.into());
        rest = letters.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(lines: &str) -> Result<Option<String>, Complaint> {
        read(&format!("#!/bin/sh\n{lines}\n"), "s.sh").map(|given| given.get("job-name").map(String::from))
    }

    #[test]
    fn quotes_comments_and_backslashes_are_read_as_slurm_reads_them() {
        for (lines, wanted) in [
            (r#"#SBATCH -J "a b" # c"#, "a b"),
            ("#SBATCH -J a#b", "a"),
            (r"#SBATCH -J a\#b", "a#b"),
            (r#"#SBATCH -J "a#b"x'y z'"#, "a#bxy z"),
            (r#"#SBATCH -J "a\"b""#, "a\"b"),
            ("#SBATCH -J\n  \n # note\n#SBATCH x", "x"),
            ("#SBATCH -J a\n #SBATCH -J b\n##SBATCH -J c\ntrue\n#SBATCH -J d", "a"),
        ] {
            assert_eq!(name(lines), Ok(Some(wanted.into())), "{lines}");
        }
    }

    #[test]
    fn a_stray_word_and_an_open_quote_are_errors() {
        assert_eq!(
            name("#SBATCH -J a b"),
            Err(Complaint::BadValue("Invalid directive found in batch script: b".into()))
        );
        assert_eq!(
            name("#SBATCH -J \"ab"),
            Err(Complaint::Fatal("s.sh: line 2: Unmatched `\"` in [ \"ab]".into()))
        );
    }
}
