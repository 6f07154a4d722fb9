//! Derives a command's task name from what decides its memory: the program, and its script or subcommand.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

/// Programs whose first operand is the real program. A version, as in `python3.12`, is ignored.
const RUNNERS: [&str; 22] = [
    "bash", "sh", "dash", "zsh", "ksh", "python", "pypy", "perl", "ruby", "node", "php", "lua", "julia",
    "Rscript", "java", "awk", "gawk", "tclsh", "env", "nice", "time", "xargs",
];

pub fn task_name(command: &[OsString], exists: impl Fn(&Path) -> bool) -> String {
    let words: Vec<Cow<str>> = command.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    name_of(&words, &exists, 0)
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn name_of(words: &[&str], exists: &dyn Fn(&Path) -> bool, depth: usize) -> String {
    let Some((program, rest)) = words.split_first() else { return String::new() };
    let program = base_name(program);
    let is_runner = RUNNERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let second = if is_runner && depth < 3 {
        // The operand is the first word that is not an option, a variable, a number, or the value of an option such
        // as `-cp`.
        let is_operand = |at: &usize| {
            let (word, before) = (rest[*at], words[*at]);
            let is_setting = word.split_whitespace().next().is_none_or(|first| first.contains('='));
            !word.starts_with('-')
                && !is_setting
                && word.parse::<f64>().is_err()
                && !matches!(before, "-cp" | "-classpath" | "-o")
        };
        (0..rest.len()).find(is_operand).map(|at| match rest[at].split_whitespace().collect::<Vec<_>>() {
            inline if inline.len() > 1 && !exists(Path::new(rest[at])) => name_of(&inline, exists, depth + 1),
            _ => name_of(&rest[at..], exists, depth + 1),
        })
    } else {
        let is_word = |word: &str| {
            word.starts_with(char::is_alphabetic)
                && word.chars().all(|c| c.is_alphabetic() || "-_".contains(c))
        };
        rest.first().filter(|word| is_word(word) && !exists(Path::new(word))).map(|word| (*word).to_owned())
    };
    second.map_or(program.into(), |second| format!("{program}:{second}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(command: &[&str]) -> String {
        task_name(&command.iter().map(OsString::from).collect::<Vec<_>>(), |path| path == Path::new("data"))
    }

    #[test]
    fn files_and_options_are_not_part_of_the_name() {
        assert_eq!(name(&["/usr/bin/sort", "-n", "a.txt"]), "sort");
        assert_eq!(name(&["xz", "b.txt"]), "xz");
        assert_eq!(name(&["xz", "data"]), "xz");
        assert_eq!(name(&["gcc", "-c", "main.c", "-o", "main.o"]), "gcc");
    }

    #[test]
    fn scripts_and_subcommands_are() {
        assert_eq!(name(&["samtools", "sort", "a.bam"]), "samtools:sort");
        assert_eq!(name(&["python3.12", "-u", "bin/train.py", "a.csv"]), "python3.12:train.py");
        assert_eq!(
            name(&["java", "-Xss4m", "-jar", "tools/picard.jar", "SortSam"]),
            "java:picard.jar:SortSam"
        );
        assert_eq!(name(&["java", "-cp", "lib/a.jar", "org.Main", "7"]), "java:org.Main");
        assert_eq!(name(&["sh", "-c", "gzip -9 < a > b"]), "sh:gzip");
        assert_eq!(name(&["env", "LC_ALL=C", "nice", "-n", "5", "sort", "a.txt"]), "env:nice:sort");
    }
}
