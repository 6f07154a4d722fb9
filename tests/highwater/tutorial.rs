//! Follows `docs/tutorial.md` in one shell, and compares what each command prints with what the page shows.
//!
//! A block that starts with a comment such as `# flow.yaml` is saved as that file. In a `console` block, commands
//! start with `$ `, and a line `…` stands for any lines. A command must succeed, unless `echo $?` follows it.

use highwater_common::text::single_quoted;
use highwater_common::units::{Bytes, duration};

use crate::harness::*;

crate::trials! {
    [Program("curl")] => [every_command_prints_what_the_page_shows],
    [Nothing] => [only_ids_sizes_and_times_may_differ_from_the_page],
}

const PAGE: &str = include_str!("../../docs/tutorial.md");
const END_OF_STEP: &str = "-- the step ended with status ";
/// Lines that start like this depend on the machine, or on how fast it is.
const INCIDENTAL: [&str; 2] = ["Note: ", "estimate "];

struct Step {
    command: String,
    shown: Vec<String>,
}

fn steps_of(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language != "console" {
            let file = text.lines().next().unwrap().strip_prefix("# ").expect("a block names its file");
            steps.push(Step {
                command: format!("printf %s {} > {file}", single_quoted(text)),
                shown: Vec::new(),
            });
            continue;
        }
        for line in text.lines() {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (Some(command), _) => steps.push(Step { command: command.into(), shown: Vec::new() }),
                (None, Some(step)) if step.command.ends_with('\\') => step.command += &format!("\n{line}"),
                (None, step) => step.unwrap().shown.push(line.into()),
            }
        }
    }
    steps
}

/// Replaces the ids, sizes, times and nodes of a line, which differ from one run to the next.
fn steady(line: &str) -> String {
    // Whether a brief task counts as less than one cpu depends on how busy the machine is.
    let before_cpus = line.strip_suffix(" cpus (learned)").and_then(|rest| rest.rsplit_once(' '));
    let line = before_cpus.map_or(line, |(rest, _)| rest);
    let mut words: Vec<&str> = Vec::new();
    for word in line.split([' ', ',', '(', ')']).filter(|word| !word.is_empty()) {
        let word = word.trim_end_matches(['.', ':']);
        let is_id = word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_date = word.len() >= 5 && word.bytes().all(|byte| b"0123456789-:TZ".contains(&byte));
        let is_unit = word.ends_with("iB") && format!("1 {word}").parse::<Bytes>().is_ok();
        if is_unit {
            words.pop();
        }
        let is_node = ["n1", "n2"].contains(&word);
        words.push(if is_id || is_date || is_unit || is_node || duration::parse(word).is_ok() {
            "_"
        } else {
            word
        });
    }
    words.join(" ")
}

fn steady_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let lasting = lines.filter(|line| !INCIDENTAL.iter().any(|start| line.starts_with(start)));
    lasting.map(steady).filter(|line| !line.is_empty()).collect()
}

fn matches(shown: &[String], printed: &[String]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [gap, rest @ ..] if gap == "…" => {
            (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..]))
        }
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

fn every_command_prints_what_the_page_shows(machine: &mut Machine) {
    machine.set("HIGHWATER_NODE_NAME", "laptop").set("LC_ALL", "C.UTF-8").set("no_proxy", "*");
    // The page's ports may be taken on the usual address.
    let address = free_address();
    let page = PAGE.replace("127.0.0.1", address.split_once(':').unwrap().0);
    let steps = steps_of(&page.replace("/home/ada", machine.root().to_str().unwrap()));
    let mut script = "exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\n".to_owned();
    for Step { command, .. } in &steps {
        script += &format!("{command}\nstatus=$?; echo \"{END_OF_STEP}$status\"; (exit $status)\n");
    }
    let output = machine.shell(&script).stdout;

    let mut rest = output.as_str();
    for (index, Step { command, shown }) in steps.iter().enumerate() {
        let (printed, status);
        (printed, rest) =
            rest.split_once(END_OF_STEP).unwrap_or_else(|| panic!("`{command}` ended the shell: {rest}"));
        (status, rest) = rest.split_once('\n').unwrap();
        let may_fail = steps.get(index + 1).is_some_and(|next| next.command == "echo $?");
        let is_as_shown =
            matches(&steady_lines(shown.iter().map(String::as_str)), &steady_lines(printed.lines()));
        assert!(
            is_as_shown && (may_fail || status == "0"),
            "`{command}` gave status {status}, and:\n{printed}"
        );
    }
}

fn only_ids_sizes_and_times_may_differ_from_the_page(_: &mut Machine) {
    let agree =
        |shown: &str, printed: &str| matches(&steady_lines(shown.lines()), &steady_lines(printed.lines()));
    assert!(agree("…\nRun 3f2a91c0 took 12ms, 1.5 MiB", "started\nRun 0badcafe took 1.2s,  800 KiB"));
    assert!(!agree("7 tasks: 7 succeeded.", "7 tasks: 6 succeeded."));
    assert!(!agree("a\nc", "a\nb\nc") && !agree("…\nb", "b\nc"));
}
