//! Picks the words out of a command or a script that could name a file, a variable or a param. Pure.
//!
//! No language is parsed. A word that names no file costs only a lookup, so this errs towards too many words.

use std::collections::BTreeSet;
use std::path::Path;

const SCRIPT_ENDINGS: [&str; 34] = [
    "awk", "bash", "class", "do", "groovy", "ipynb", "jar", "java", "jl", "jq", "js", "ksh", "lua", "m",
    "mjs", "mk", "nf", "php", "pl", "pm", "py", "qmd", "r", "rb", "rmd", "sas", "scala", "sed", "sh", "smk",
    "sql", "tcl", "ts", "zsh",
];
/// No path is longer than this.
const LONGEST_WORD: usize = 4095;

fn has_ending(word: &str, endings: &[&str]) -> bool {
    word.rsplit_once('.')
        .is_some_and(|(_, own)| endings.iter().any(|ending| ending.eq_ignore_ascii_case(own)))
}

pub fn is_script_name(word: &str) -> bool {
    has_ending(word, &SCRIPT_ENDINGS) || word.ends_with("Makefile") || word.ends_with("makefile")
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Returns every word that could be the name of a variable.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_name_char(c)).filter(|word| !word.is_empty())
}

pub fn is_shell_script(path: &str, text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    Path::new(path).extension().is_some_and(|ending| ending.as_encoded_bytes().ends_with(b"sh"))
        || (first_line.starts_with("#!") && first_line.split(' ').any(|word| word.ends_with("sh")))
}

/// Returns the name in each `$NAME` and `${NAME…}`.
pub fn expanded_names(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.split('$').skip(1).map(|piece| piece.strip_prefix('{').unwrap_or(piece));
    starts.filter_map(|start| start.split(|c| !is_name_char(c)).next()).filter(|name| !name.is_empty())
}

/// Returns the text without the lines that expand a chosen variable, and then those lines. Their quotes stay in the
/// first text too, so that its other quotes still pair up.
pub fn divide_lines(text: &str, is_chosen: impl Fn(&str) -> bool) -> (String, String) {
    let (mut others, mut chosen) = (String::new(), String::new());
    for line in text.split_inclusive('\n') {
        if expanded_names(line).any(&is_chosen) {
            chosen.push_str(line);
            others.extend(line.matches(['"', '\'', '\n']));
        } else {
            others.push_str(line);
        }
    }
    (others, chosen)
}

/// Fills in each `$NAME` and `${NAME}` that `value` knows.
fn expanded(text: &str, value: &impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = piece.strip_prefix('{').unwrap_or(piece);
        let (name, rest) = bare.split_at(bare.find(|c| !is_name_char(c)).unwrap_or(bare.len()));
        let rest = if bare.len() < piece.len() { rest.strip_prefix('}') } else { Some(rest) };
        match value(name).zip(rest) {
            Some((value, rest)) => filled.extend([&value, rest]),
            None => filled.extend(["$", piece]),
        }
    }
    filled
}

/// The words of a command that could be paths, without those that it redirects its output to.
pub fn paths(text: &str, value: &impl Fn(&str) -> Option<String>) -> BTreeSet<String> {
    let text = expanded(text, value);
    // What follows `:-` is the default of a variable.
    let unquoted = text.replace(['"', '\'', '\\'], "").replace(":-", " ");
    let (mut words, mut written, mut is_target) = (vec![&*text], Vec::new(), false);
    let is_break = |c: char| c.is_whitespace() || ";|&()<>`=,:[]{}".contains(c);
    for piece in unquoted.split_inclusive(is_break) {
        let word = piece.trim_end_matches(is_break);
        if !word.is_empty() {
            if is_target {
                written.push(word);
            } else {
                words.push(word);
            }
            is_target = false;
        }
        is_target = piece.ends_with('>') || (is_target && piece.ends_with([' ', '\t', '|']));
    }
    // A path with spaces in it stands in quotes.
    for quote in ['"', '\''] {
        let spans: Vec<&str> = text.split(quote).collect();
        for pair in spans.chunks_exact(2) {
            if pair[0].trim_end_matches([' ', '|']).ends_with('>') {
                written.push(pair[1]);
            } else {
                words.push(pair[1]);
            }
        }
    }
    let written: BTreeSet<&str> = written.into_iter().collect();
    words.into_iter().filter(|word| !written.contains(word)).filter_map(|word| path_in(word, value)).collect()
}

fn path_in(word: &str, value: &impl Fn(&str) -> Option<String>) -> Option<String> {
    // A variable that is not known most often stands for the script's own folder.
    let word = if word.contains('$') { word.rsplit_once('$')?.1.split_once('/')?.1 } else { word };
    let is_plausible = (1..=LONGEST_WORD).contains(&word.len())
        && !word.starts_with('-')
        && !word.contains(['\n', '\0'])
        && word.contains(char::is_alphanumeric);
    match word.strip_prefix("~/") {
        Some(rest) => Some(format!("{}/{rest}", value("HOME")?)),
        None => is_plausible.then(|| word.into()),
    }
}

/// The words of a script that could be paths. In a shell script, any word may be a program.
pub fn paths_in_script(
    text: &str,
    is_shell: bool,
    value: &impl Fn(&str) -> Option<String>,
) -> BTreeSet<String> {
    let quoted: BTreeSet<&str> = text.split(['"', '\'']).collect();
    let is_wanted = |word: &String| is_shell || is_script_name(word) || quoted.contains(word.as_str());
    let mut found: BTreeSet<String> = paths(text, value).into_iter().filter(is_wanted).collect();
    // JavaScript names a module without its ending, and Perl also writes `::` for the slashes.
    let required = found.iter().filter(|word| word.starts_with("./") || word.starts_with("../"));
    let required =
        required.flat_map(|word| [".js", ".ts", "/index.js"].map(|ending| format!("{word}{ending}")));
    let used = text.split([';', '\n']).filter_map(|it| it.trim().strip_prefix("use ")?.split(' ').next());
    let modules: Vec<String> = required.chain(used.map(|name| name.replace("::", "/") + ".pm")).collect();
    found.extend(modules);
    // What follows `$(dirname "$0")` looks like an absolute path.
    let beside: Vec<String> =
        found.iter().filter_map(|word| word.strip_prefix('/')).map(String::from).collect();
    found.extend(beside);
    found
}

/// The files of the Python modules that a text imports, or runs with `-m`.
pub fn python_modules(text: &str) -> BTreeSet<String> {
    let mut modules = Vec::new();
    // A list of names in brackets may go over several lines.
    let on_one_line = |piece: &str| match piece.split_once(')') {
        Some((names, rest)) => format!("{}){rest}", names.replace('\n', " ")),
        None => piece.into(),
    };
    let mut pieces = text.split("import (");
    let first = pieces.next().map(String::from);
    let text = first.into_iter().chain(pieces.map(on_one_line)).collect::<Vec<_>>().join("import (");
    for statement in text.split(['\n', ';', '"', '\'']) {
        let words: Vec<&str> =
            statement.split([' ', '\t', ',', '(', ')']).filter(|it| !it.is_empty()).collect();
        match words.as_slice() {
            ["import", names @ ..] => modules.extend(names.iter().map(ToString::to_string)),
            ["from", package, "import", names @ ..] => {
                modules.push(package.to_string());
                modules.extend(names.iter().map(|name| format!("{package}.{name}")));
            }
            _ => modules.extend(words.windows(2).filter(|pair| pair[0] == "-m").map(|pair| pair[1].into())),
        }
    }
    let mut files = BTreeSet::new();
    for module in modules.iter().filter(|module| module.chars().all(|c| is_name_char(c) || c == '.')) {
        let name = module.trim_start_matches('.');
        let mut path = "../".repeat((module.len() - name.len()).saturating_sub(1));
        for part in name.split('.').filter(|part| !part.is_empty()) {
            path += part;
            files.extend([".py", "/__init__.py", "/__main__.py"].map(|ending| format!("{path}{ending}")));
            path += "/";
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> BTreeSet<String> {
        paths(text, &|name| (name == "tools").then(|| "opt/bin".into()))
    }

    #[test]
    fn paths_are_found_behind_quotes_options_and_variables() {
        let text =
            r#"Rscript -e 'source("a.R")'; "$tools"/b.sh --config=c.yaml <d.txt; sh "my e.sh" $HERE/f.py"#;
        for path in ["a.R", "opt/bin/b.sh", "c.yaml", "d.txt", "my e.sh", "f.py"] {
            assert!(found(text).contains(path), "{path} is not in {:?}", found(text));
        }
    }

    #[test]
    fn what_a_command_redirects_to_is_not_read_but_a_process_substitution_is() {
        let all = found(r#"cat a > b; echo >>c 2>&1 d; wc c >| "e f"; tee >(./g.sh > h)"#);
        assert!(["a", "d", "./g.sh"].iter().all(|path| all.contains(*path)), "{all:?}");
        assert!(["b", "c", "e f", "h"].iter().all(|path| !all.contains(*path)), "{all:?}");
    }

    #[test]
    fn imports_lead_to_modules_and_packages() {
        let all =
            python_modules("import os, lib.io as io\n  from ..shared import (\n  model,\n)\npython -m tool");
        for path in ["lib/__init__.py", "lib/io.py", "../shared.py", "../shared/model.py", "tool/__main__.py"]
        {
            assert!(all.contains(path), "{path} is not in {all:?}");
        }
    }
}
