//! Finds the text of a task's command, and of the scripts that it runs, such as a Java program's launcher. Unlike
//! [`crate::mentions`], which must miss no file of the project, this follows only words that are run as programs, and
//! also into system folders. A file that is merely named must not change a JVM's options.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::text::OsText;

/// These bound the work that the start of one task can cause.
const MOST_LOOKUPS: usize = 48;
const LONGEST_TEXT: u64 = 64 << 10;

/// A program that was found to be compiled is not looked up again for this long.
const MEMORY_SPAN: Duration = Duration::from_secs(1);

const SHELLS: [&str; 7] = ["bash", "sh", "dash", "ksh", "zsh", "source", "."];
const OTHER_INTERPRETERS: [&str; 5] = ["python", "python3", "perl", "ruby", "Rscript"];
/// Words that stand before a command.
const PREFIXES: [&str; 16] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "{", "exec", "command", "env", "time", "nice",
    "nohup", "timeout",
];
/// Words that name no file.
const BUILTINS: [&str; 22] = [
    "true", "false", ":", "[", "[[", "test", "echo", "printf", "cd", "set", "export", "local", "read",
    "shift", "exit", "return", "wait", "for", "done", "case", "esac", "fi",
];

/// A word that may name a script.
#[derive(Debug, PartialEq, Eq)]
struct Mention<'a> {
    word: &'a str,
    /// The interpreter that is told to run the file, which then need not start with `#!`.
    interpreter: Option<&'a str>,
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Returns the program of each command in shell text, or the script that an interpreter is given. Quoting is ignored.
fn mentions(text: &str) -> impl Iterator<Item = Mention<'_>> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split([';', '|', '&', '(', ')', '`'])).filter_map(|command| {
        let is_preamble = |word: &&str| {
            let is_duration = word.trim_end_matches(['s', 'm', 'h']).parse::<f64>().is_ok();
            word.is_empty()
                || word.starts_with('-')
                || word.contains('=')
                || is_duration
                || PREFIXES.contains(word)
        };
        let mut words = command
            .split_whitespace()
            .map(|word| word.trim_matches(['"', '\'']))
            .filter(|word| !is_preamble(word));
        let word = words.next().filter(|word| !BUILTINS.contains(word))?;
        match SHELLS.iter().chain(&OTHER_INTERPRETERS).find(|name| **name == file_name(word)) {
            Some(interpreter) => Some(Mention { word: words.next()?, interpreter: Some(interpreter) }),
            None => Some(Mention { word, interpreter: None }),
        }
    })
}

/// The command as shell text.
fn command_text(argv: &[OsText]) -> String {
    let words: Vec<_> = argv.iter().map(|word| String::from_utf8_lossy(word.as_bytes())).collect();
    let is_shell = words.first().is_some_and(|program| SHELLS.contains(&file_name(program)));
    let takes_text = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    match words.iter().skip_while(|word| !takes_text(word)).nth(1) {
        Some(text) if is_shell => text.to_string(),
        _ => words.join(" "),
    }
}

/// Where a task's commands are looked for.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub workdir: &'a Path,
    pub search_path: &'a OsStr,
}

impl Places<'_> {
    /// A script often names another by a variable and a file name, so its own `folder` is tried for that name.
    fn find(self, mention: &Mention, folder: &Path) -> Option<PathBuf> {
        let has_folder = mention.word.contains('/');
        let direct = (has_folder || mention.interpreter.is_some()).then(|| self.workdir.join(mention.word));
        let beside = has_folder.then(|| folder.join(file_name(mention.word)));
        let on_path = std::env::split_paths(self.search_path).filter(|_| !has_folder);
        let on_path = on_path.map(|folder| self.workdir.join(folder).join(mention.word));
        direct.into_iter().chain(beside).chain(on_path).find(|path| path.is_file())
    }
}

/// The programs that were recently found not to be scripts. This saves a flood of similar tasks all its lookups.
#[derive(Default)]
struct Compiled {
    forget_at: Option<Instant>,
    /// Each entry is a working directory, a search path and a program's name.
    programs: HashSet<(PathBuf, OsString, String)>,
}

thread_local! {
    static COMPILED: RefCell<Compiled> = RefCell::default();
}

impl Compiled {
    /// The path and text of the script that is mentioned, if it is one.
    fn look_up(&mut self, mention: &Mention, places: Places, folder: &Path) -> Option<(PathBuf, String)> {
        let now = Instant::now();
        if self.forget_at.is_none_or(|at| at <= now) {
            *self = Self { forget_at: Some(now + MEMORY_SPAN), programs: HashSet::new() };
        }
        let program = (places.workdir.into(), places.search_path.into(), mention.word.into());
        if mention.interpreter.is_none() && self.programs.contains(&program) {
            return None;
        }
        let path = places.find(mention, folder)?;
        let script = read_script(&path, mention.interpreter.is_none());
        if script.is_none() {
            self.programs.insert(program);
        }
        Some((path, script?))
    }
}

/// Returns the start of a script, or `None` for a compiled program.
fn read_script(path: &Path, needs_shebang: bool) -> Option<String> {
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut text = vec![0; 2];
    file.read_exact(&mut text).ok().filter(|()| !needs_shebang || text == b"#!")?;
    file.take(LONGEST_TEXT).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

fn is_shell_script(text: &str, interpreter: Option<&str>) -> bool {
    let shebang = text.lines().next().unwrap_or_default().split_whitespace().map(file_name);
    interpreter.into_iter().chain(shebang).any(|name| SHELLS.contains(&name))
}

/// Calls `read` with the text of the command, and then with each script that the command or one of its shell scripts
/// runs.
pub fn visit(argv: &[OsText], places: Places, mut read: impl FnMut(&str)) {
    let command = command_text(argv);
    read(&command);
    let mut shell_texts = VecDeque::from([(command, places.workdir.to_path_buf())]);
    let mut looked_up: Vec<String> = Vec::new();
    while let Some((text, folder)) = shell_texts.pop_front() {
        for mention in mentions(&text) {
            if looked_up.len() == MOST_LOOKUPS {
                return;
            }
            if looked_up.iter().any(|word| word == mention.word) {
                continue;
            }
            looked_up.push(mention.word.into());
            let found = COMPILED.with_borrow_mut(|compiled| compiled.look_up(&mention, places, &folder));
            let Some((path, script)) = found else { continue };
            read(&script);
            if is_shell_script(&script, mention.interpreter) {
                // A launcher is often linked into a `bin` folder, away from its parts.
                let mut folder = fs::canonicalize(&path).unwrap_or(path);
                folder.pop();
                shell_texts.push_back((script, folder));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::tree;

    #[test]
    fn scripts_are_found_on_the_path_behind_an_interpreter_and_beside_one_another() {
        let root = tree(&[
            ("bin/tool", "#!/usr/bin/env bash\n# one\n. \"$(dirname \"$0\")/parts.sh\"; tool"),
            ("bin/parts.sh", "#!/bin/sh\n# two"),
            ("bin/compiled", "\x7fELF # no"),
            ("wrap.py", "# three\ntool2"),
            ("bin/tool2", "#!/bin/sh\n# no"),
            ("data.sh", "#!/bin/sh\n# no"),
        ]);
        let command = "if A=1 timeout 5m tool data.sh; then compiled | python3 -u wrap.py; fi";
        let argv = ["bash", "-euo", "pipefail", "-c", command, "name"].map(OsText::from);
        let mut found = Vec::new();
        visit(&argv, Places { workdir: root.path(), search_path: "/nowhere:bin".as_ref() }, |text| {
            found.extend(text.split("# ").nth(1).and_then(|rest| rest.lines().next()).map(String::from));
        });
        assert_eq!(found, ["one", "three", "two"]);
    }

    #[test]
    fn a_command_of_builtins_causes_no_lookup() {
        assert_eq!(mentions("true; for n in 1 2; do echo $n; done").count(), 0);
    }
}
