//! A seeded property: whatever has happened in a folder before, a run that succeeds leaves what a fresh run in an
//! empty folder would, and no file that the user made is ever gone.
//!
//! `HIGHWATER_TEST_SEEDS=0..100` chooses other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Nothing] => [a_run_that_succeeds_leaves_what_a_fresh_one_would_and_loses_nothing],
}

const STEPS: usize = 12;
const ITEMS: [&str; 4] = ["a", "b", "c", "d"];
/// Every output of the workflow.
const OUTPUTS: &str = "parts chunks all.txt upper.txt report";

/// Every task sources this script between its first and its last write. The script causes the fault that is planned
/// for the task, once. The plans are kept outside the project, so `--resume` does not see them.
const FAULT: &str = r#"plan=$FAULTS/$HIGHWATER_TASK_NAME
if [ -e "$plan" ]; then
    what=$(cat "$plan"); rm "$plan"
    case $what in
        fail) exit 1 ;;
        memory) helper touch 200 sleep 60 ;;
        hang) helper mark "$FAULTS/hanging" await never ;;
    esac
fi"#;

/// The inputs and settings from which a fresh run starts.
#[derive(Clone, Debug)]
struct Project {
    /// Each item's source holds a number of chunks to make. With 0 the item fails.
    sources: BTreeMap<&'static str, u32>,
    items: BTreeSet<&'static str>,
    script_version: u32,
    tag: u32,
    gather_style: usize,
    allows_failure: bool,
    retries: u32,
    record: u32,
}

impl Project {
    fn random(random: &mut Rng) -> Self {
        Self {
            sources: ITEMS.map(|item| (item, random.u32(1..4))).into(),
            items: ITEMS[..random.usize(2..=4)].iter().copied().collect(),
            script_version: 0,
            tag: 0,
            gather_style: random.usize(..4),
            allows_failure: random.bool(),
            retries: random.u32(..2),
            record: 1,
        }
    }

    fn edit(&mut self, random: &mut Rng) {
        let item = ITEMS[random.usize(1..ITEMS.len())];
        match random.u32(..9) {
            0 | 1 if self.items.contains(item) => _ = self.items.remove(item),
            0 | 1 => _ = self.items.insert(item),
            2 | 3 => _ = self.sources.insert(item, random.u32(..4)),
            4 => self.script_version += 1,
            5 => self.tag += 1,
            6 => self.gather_style = random.usize(..4),
            7 => self.record = random.u32(1..4),
            _ => self.allows_failure ^= true,
        }
    }

    fn workflow(&self) -> String {
        let (read, declared) = [
            (r#"cat "${inputs[@]}""#, r#"inputs: "chunks/*/*""#),
            ("cat chunks/*/*", r#"inputs: "chunks/*/*""#),
            ("find chunks -type f | sort | xargs cat", "inputs: chunks/"),
            ("cat chunks/*/*", "cpus: 1"),
        ][self.gather_style];
        let Self { tag, allows_failure, retries, record, .. } = self;
        format!(
            r#"params: {{ tag: {tag} }}
defaults: {{ memory: 48MiB, retries: {retries}, grace: 1s }}
tasks:
  each:
    foreach: {{ lines: items }}
    run: echo "$item" >>"${{outputs[0]}}"; . fault; grep -v '^0$' "${{inputs[0]}}" >>"${{outputs[0]}}"
    inputs: "sources/{{{{ item }}}}"
    outputs: "parts/{{{{ item }}}}"
    allow_failure: {allows_failure}
  cut:
    foreach: {{ each: each }}
    run: mkdir "chunks/$item"; bash cut.sh
    inputs: "parts/{{{{ item }}}}"
    outputs: "chunks/{{{{ item }}}}/"
  gather:
    run: echo all >>all.txt; . fault; {read} >>all.txt
    after: cut
    {declared}
    outputs: all.txt
  upper:
    split: {{ input: all.txt, output: upper.txt, parts: 2, record: {record} }}
    run: echo part; . fault; tr a-z A-Z
  report:
    run: mkdir -p report; echo "$param_tag" >>report/summary; . fault; cp upper.txt "report/$(wc -l <upper.txt)-lines"
    inputs: upper.txt
    outputs: report/"#
        )
    }

    /// Writes the project. Files that already have the right content are not touched, so that `--resume` has
    /// something to reuse.
    fn write(&self, machine: &Machine, folder: &str) {
        let script = format!(
            r#"set -e; for n in $(seq "$(tail -n 1 "parts/$item")"); do
                echo "$item $n version {} tag $param_tag" >>"chunks/$item/$n"; . fault
            done"#,
            self.script_version
        );
        let items = self.items.iter().map(|item| format!("{item}\n")).collect();
        let fixed =
            [("flow.yaml".to_owned(), self.workflow()), ("cut.sh".into(), script), ("items".into(), items)];
        let sources =
            self.sources.iter().map(|(item, count)| (format!("sources/{item}"), format!("{count}\n")));
        for (name, content) in fixed.into_iter().chain(sources) {
            let name = format!("{folder}/{name}");
            if fs::read_to_string(machine.path(&name)).ok().as_ref() != Some(&content) {
                machine.write(&name, content);
            }
        }
    }
}

/// Returns each file under [`OUTPUTS`] with its content.
fn outputs(machine: &Machine, folder: &str) -> BTreeMap<String, String> {
    let names = machine.shell(&format!("cd {folder}; find {OUTPUTS} -type f")).stdout;
    names.lines().map(|name| (name.into(), machine.read(&format!("{folder}/{name}")))).collect()
}

fn failed_tasks(run: &Value) -> Vec<&String> {
    tasks(run).filter(|(_, task)| task["state"] == "failed").map(|(name, _)| name).collect()
}

struct Trial<'a> {
    machine: &'a Machine,
    random: Rng,
    folder: String,
    project: Project,
    /// One line in each file that the user has written.
    users_lines: Vec<String>,
    /// What has been done so far, to show with a failure.
    steps_taken: Vec<String>,
}

impl Trial<'_> {
    fn write_as_user(&mut self) {
        let line = format!("user's line {}", self.users_lines.len());
        let note = format!("report/note-{}", self.users_lines.len());
        let name = self.random.choice([note.as_str(), "all.txt", "upper.txt", "chunks/a/1"]).unwrap();
        let path = format!("{}/{name}", self.folder);
        // The user adds to a file, and so keeps any line of theirs that it has.
        let before = fs::read_to_string(self.machine.path(&path)).ok();
        if before.is_some() || !name.starts_with("chunks") {
            self.machine.write(&path, format!("{}{line}\n", before.unwrap_or_default()));
            self.steps_taken.push(format!("write {name}"));
            self.users_lines.push(line);
        }
    }

    /// Runs a command, sometimes with a planned fault, and cancels the run if a task hangs.
    fn run(&mut self, command: &[&str]) -> Value {
        let machine = self.machine;
        let victims = ["each[a]", "each[b]", "cut[a]", "cut[c]", "gather", "upper[2]", "report"];
        let (victim, fault) =
            (self.random.choice(victims).unwrap(), self.random.choice(["fail", "memory", "hang"]));
        let fault = fault.filter(|_| self.random.bool());
        fault.iter().for_each(|what| machine.write(&format!("faults/{victim}"), what));
        self.steps_taken.push(format!("{command:?} with {fault:?} for {victim}, on {:?}", self.project));
        let mut client = machine.command(&[command, &["--json"]].concat());
        let printed = std::thread::scope(|scope| {
            let client = scope.spawn(move || Printed::from(client.output().unwrap()));
            eventually("the run has ended or hangs", || {
                client.is_finished() || machine.has("faults/hanging")
            });
            if !client.is_finished() {
                machine.json(&["cancel", "last"]);
            }
            client.join().unwrap()
        });
        machine.shell("rm -f faults/*");
        for line in &self.users_lines {
            let found = machine.program("grep", &["-rqxF", line, &self.folder]).status().unwrap();
            assert!(found.success(), "`{line}` is gone after {:#?}", self.steps_taken);
        }
        // A retry is refused where it could not give a right result.
        if printed.stderr.contains("Start a new run, with --resume") { Value::Null } else { printed.json() }
    }

    /// Compares the outputs with those of a fresh run. Returns false if that is impossible, because a fault made an
    /// item fail under `allow_failure`.
    fn compare_with_fresh_run(&self, run: &Value) -> bool {
        let machine = self.machine;
        _ = fs::remove_dir_all(machine.path("fresh"));
        self.project.write(machine, "fresh");
        let fresh = machine.json(&["run", "fresh/flow.yaml"]);
        assert_eq!(fresh["state"], "succeeded", "only a fresh run fails after {:#?}", self.steps_taken);
        if failed_tasks(run) != failed_tasks(&fresh) {
            return false;
        }
        let (expected, mut found) = (outputs(machine, "fresh"), outputs(machine, &self.folder));
        // The files of items that are gone or have failed may stay, as may the user's notes.
        let is_left = |name: &str| {
            let item =
                name.split('/').nth(1).filter(|_| name.starts_with("parts/") || name.starts_with("chunks/"));
            item.is_some_and(|item| !expected.contains_key(&format!("parts/{item}")))
        };
        found.retain(|name, _| !is_left(name) && !name.starts_with("report/note-"));
        assert_eq!(found, expected, "after {:#?}", self.steps_taken);
        true
    }

    /// Plays one seeded sequence of edits and runs, and returns the number of runs that were compared.
    fn play(mut self) -> usize {
        let (file, mut compared) = (format!("{}/flow.yaml", self.folder), 0);
        for _ in 0..STEPS {
            (0..self.random.u32(..3)).for_each(|_| self.project.edit(&mut self.random));
            self.project.write(self.machine, &self.folder);
            if self.random.u32(..3) == 0 {
                self.write_as_user();
            }
            let command =
                if self.random.u32(..3) == 0 { &["run", &file][..] } else { &["run", &file, "--resume"] };
            let mut run = self.run(command);
            if (run["state"] != "succeeded" || run["counts"]["failed"] != 0) && self.random.bool() {
                run = self.run(&["retry", "last"]);
            }
            compared += usize::from(run["state"] == "succeeded" && self.compare_with_fresh_run(&run));
        }
        compared
    }
}

fn a_run_that_succeeds_leaves_what_a_fresh_one_would_and_loses_nothing(machine: &mut Machine) {
    let chosen = std::env::var("HIGHWATER_TEST_SEEDS").unwrap_or("0..3".into());
    let (first, end) = chosen.split_once("..").unwrap();
    let faults = machine.path("faults");
    fs::create_dir(&faults).unwrap();
    machine.set("FAULTS", faults).write("bin/fault", FAULT);
    let mut compared = 0;
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut random = Rng::with_seed(seed);
        let (project, folder) = (Project::random(&mut random), format!("seed-{seed}"));
        let steps_taken = vec![folder.clone()];
        compared += Trial { machine, random, folder, project, users_lines: Vec::new(), steps_taken }.play();
    }
    println!("{compared} runs were compared with fresh ones");
    assert!(compared > 0);
}
