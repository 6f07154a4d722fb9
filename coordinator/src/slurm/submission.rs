//! Builds the arguments and the script for `sbatch`. This module does no I/O.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use highwater_common::api::AllocationSize;

use super::config::SlurmConfig;
use super::folder::{OUTPUT_FILE, TOKEN_FILE};

/// Options that the coordinator gives itself, or with which it would lose track of the job.
const OWN_OPTIONS: [(&str, Option<char>); 21] = [
    ("array", Some('a')),
    ("chdir", Some('D')),
    ("cluster", None),
    ("clusters", Some('M')),
    ("cpus-per-task", Some('c')),
    ("error", Some('e')),
    ("job-name", Some('J')),
    ("mem", None),
    ("mem-per-cpu", None),
    ("mem-per-gpu", None),
    ("nodes", Some('N')),
    ("ntasks", Some('n')),
    ("output", Some('o')),
    ("quiet", Some('Q')),
    ("requeue", None),
    ("test-only", None),
    ("time", Some('t')),
    ("time-min", None),
    ("uid", None),
    ("wait", Some('W')),
    ("wrap", None),
];

/// Checks one further argument for `sbatch`.
pub fn check_argument(argument: &str) -> Result<(), String> {
    let Some(option) = argument.strip_prefix('-').filter(|option| !["", "-"].contains(option)) else {
        return Err(format!("`{argument}` is not an option. Give each with its value, such as --qos=long"));
    };
    let is_own = |(long, short): &(&str, Option<char>)| match option.strip_prefix('-') {
        Some(option) => option.split('=').next() == Some(long),
        None => short.is_some_and(|short| option.starts_with(short)),
    };
    match OWN_OPTIONS.into_iter().find(is_own) {
        Some((long, _)) => {
            Err(format!("sbatch's --{long} is for the coordinator to decide. Remove `{argument}`"))
        }
        None => Ok(()),
    }
}

/// `folder` is the allocation's own folder. Where an option is repeated the last one counts, so the coordinator's
/// options follow the operator's.
pub fn arguments(config: &SlurmConfig, name: &str, size: AllocationSize, folder: &Path) -> Vec<OsString> {
    let kind = config.gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
    let optional = [
        config.partition.as_ref().map(|partition| format!("--partition={partition}")),
        config.account.as_ref().map(|account| format!("--account={account}")),
        (size.gpus > 0).then(|| format!("--gpus-per-node={kind}{}", size.gpus)),
    ];
    let own = [
        format!("--job-name={name}"),
        format!("--mem={}M", size.memory_bytes.0 >> 20),
        format!("--cpus-per-task={}", size.cpus),
        format!("--time={}", size.time_limit_s / 60),
    ];
    let fixed = ["--nodes=1", "--ntasks=1", "--no-requeue", "--parsable"].map(String::from);
    // Slurm expands `%` patterns in the whole path, even in the part that comes from `--chdir`.
    let output = OsString::from_vec(replaced(folder.join(OUTPUT_FILE).as_os_str().as_bytes(), b'%', b"%%"));
    let paths =
        ["--chdir".into(), folder.into(), "--output".into(), output.clone(), "--error".into(), output];
    let all = config.arguments.iter().cloned().chain(optional.into_iter().flatten()).chain(own).chain(fixed);
    all.map(OsString::from).chain(paths).collect()
}

fn replaced(text: &[u8], byte: u8, with: &[u8]) -> Vec<u8> {
    text.split(|it| *it == byte).collect::<Vec<_>>().join(with)
}

fn quoted(word: &[u8]) -> Vec<u8> {
    [b"'", &replaced(word, b'\'', br"'\''")[..], b"'"].concat()
}

/// The script names the token's file and does not contain the token, because Slurm keeps scripts and shows them to
/// its operators.
pub fn script(config: &SlurmConfig, url: &str, folder: &Path) -> Vec<u8> {
    let (token, state) = (folder.join(TOKEN_FILE), super::folder::agent_state(folder));
    let words = [
        config.program.as_os_str().as_bytes(),
        b"agent",
        b"--slurm",
        b"--coordinator",
        url.as_bytes(),
        b"--token-file",
        token.as_os_str().as_bytes(),
        b"--state-dir",
        state.as_os_str().as_bytes(),
    ];
    let words = words.into_iter().chain(config.agent_arguments.iter().map(String::as_bytes));
    // The host's settings file is ignored, since it is meant for an agent that has the whole host.
    let start = b"#!/bin/sh\nexport HIGHWATER_CONFIG=/dev/null\nexec ";
    [start.as_slice(), &words.map(quoted).collect::<Vec<_>>().join(&b' '), b"\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_takes_any_word_as_it_is() {
        let word = "it's $(exit 3) `x` \"y\" \\ \n *";
        let text = [b"printf %s ".as_slice(), &quoted(word.as_bytes())].concat();
        let printed =
            std::process::Command::new("sh").arg("-c").arg(std::ffi::OsStr::from_bytes(&text)).output();
        assert_eq!(printed.unwrap().stdout, word.as_bytes());
    }

    #[test]
    fn options_that_would_hide_or_resize_the_job_are_refused() {
        for argument in ["--job-name=x", "-Jx", "--wait", "--mem=1G", "-t5", "long", "--", ""] {
            assert!(check_argument(argument).is_err(), "{argument}");
        }
        for argument in ["--qos=long", "-Cfast", "--mem-bind=local", "--exclusive", "--comment=a b"] {
            assert_eq!(check_argument(argument), Ok(()));
        }
    }
}
