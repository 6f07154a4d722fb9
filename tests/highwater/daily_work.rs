//! A day's work on `examples/cohort/`: after each change, a dry run names exactly the tasks that then run, those are
//! no more than the change needs, and the results are those of a fresh run.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::*;

crate::trials! {
    [Program("python3")] => [each_change_runs_only_what_it_needs_and_gives_the_results_of_a_fresh_run],
    [Nothing] => [the_example_has_its_full_size_with_no_glob_and_no_after],
}

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cohort");
const LANES: [&str; 2] = ["L1", "L2"];
const CHROMOSOMES: [&str; 2] = ["chr2", "chr10"];

/// Copies a project without anything that a run has made.
fn copy_sources(machine: &Machine, from: &str, to: &str) {
    let script = r#"mkdir "$2"; cp -r "$1"/{cohort.yaml,samples.csv,chromosomes.txt,scripts,envs} "$2""#;
    Printed::from(machine.program("bash", &["-ec", script, "copy", from, to]).output().unwrap()).succeeded();
}

struct Project<'a> {
    machine: &'a Machine,
    folder: &'static str,
    /// The flags of every run.
    flags: Vec<&'static str>,
    /// The results of a sample that has been dropped stay, in case it comes back.
    dropped: Option<&'static str>,
}

impl Project<'_> {
    fn edit(&self, file: &str, old: &str, new: &str) {
        let path = format!("{}/{file}", self.folder);
        let text = self.machine.read(&path);
        assert!(text.contains(old), "{file} has no `{old}`");
        self.machine.write(&path, text.replace(old, new));
    }

    fn set_samples(&self, samples: &[&str]) {
        let rows = samples.iter().flat_map(|sample| LANES.map(|lane| format!("{sample},{lane}\n")));
        self.machine.write(
            &format!("{}/samples.csv", self.folder),
            format!("sample,lane\n{}", String::from_iter(rows)),
        );
    }

    fn run(&self, folder: &str, flags: &[&str]) -> Value {
        self.machine.json(&[&["run", &format!("{folder}/cohort.yaml")], &self.flags[..], flags].concat())
    }

    /// Returns the content of each file that runs have made in a folder, temporary files included.
    fn made_in(&self, folder: &str) -> BTreeMap<String, String> {
        let paths = self.machine.shell(&format!("cd {folder}; find data work results -type f")).stdout;
        paths.lines().map(|path| (path.into(), self.machine.read(&format!("{folder}/{path}")))).collect()
    }

    /// Runs the project, checks which tasks ran and what they made, and returns the cohort's table.
    #[track_caller]
    fn expect(&self, mut needed: Vec<String>) -> String {
        needed.sort();
        assert_eq!(would_run(&self.run(self.folder, &["-n"])), needed, "the dry run");
        assert_eq!(started(&self.run(self.folder, &[])), needed, "the run");

        copy_sources(self.machine, self.folder, "fresh");
        assert_state(&self.run("fresh", &[]), "succeeded");
        let mut made = self.made_in(self.folder);
        made.retain(|path, _| self.dropped.is_none_or(|sample| !path.contains(sample)));
        assert_eq!(made, self.made_in("fresh"));
        assert!(!made.keys().any(|path| path.starts_with("work/")), "temporary files are left");
        self.machine.shell("rm -r fresh").succeeded();
        made["results/cohort.tsv"].clone()
    }
}

/// Names the tasks from the calls of these samples on.
fn from_calls(samples: &[&str]) -> Vec<String> {
    let mut names = vec!["cohort".to_owned()];
    for sample in samples {
        names.extend(CHROMOSOMES.map(|chromosome| format!("call[{sample},{chromosome}]")));
        names.push(format!("gather[{sample}]"));
    }
    names
}

/// Names the tasks from the reads of these samples on.
fn from_reads(samples: &[&str]) -> Vec<String> {
    let mut names = from_calls(samples);
    for sample in samples {
        for lane in LANES {
            names.extend([format!("sequence[{sample},{lane}]"), format!("align[{sample},{lane}]")]);
        }
        names.push(format!("merge[{sample}]"));
    }
    names
}

fn each_change_runs_only_what_it_needs_and_gives_the_results_of_a_fresh_run(machine: &mut Machine) {
    copy_sources(machine, EXAMPLE, "project");
    let mut project = Project { machine, folder: "project", flags: Vec::new(), dropped: None };
    project.edit("cohort.yaml", "defaults:\n  environment: { conda: envs/tools.yaml }\n", "");
    machine.write("project/chromosomes.txt", CHROMOSOMES.join("\n"));
    project.set_samples(&["s01", "s03"]);
    let mut tables = vec![project.expect([from_reads(&["s01", "s03"]), vec!["reference".into()]].concat())];
    assert!(machine.read("project/results/samples/s01.tsv").starts_with("chr2\t"));

    project.set_samples(&["s01", "s02", "s03"]);
    tables.push(project.expect(from_reads(&["s02"])));

    project.set_samples(&["s02", "s03"]);
    project.dropped = Some("s01");
    tables.push(project.expect(from_calls(&[])));

    project.edit("scripts/call.py", "position + 1", "position");
    tables.push(project.expect(from_calls(&["s02", "s03"])));

    project.edit("cohort.yaml", "min_carriers: 2", "min_carriers: 1");
    tables.push(project.expect(from_calls(&[])));

    project.flags = vec!["--set", "min_depth=7"];
    tables.push(project.expect(from_calls(&["s02", "s03"])));
    assert!(tables.windows(2).all(|pair| pair[0] != pair[1]), "a change had no effect: {tables:#?}");

    machine.shell("mv project moved").succeeded();
    project.folder = "moved";
    project.flags.extend(["--state-dir", "another-state"]);
    project.expect(Vec::new());

    // The lanes were removed after use, so they are made again for the one task that needs them.
    machine.shell("rm moved/results/aligned/s03.tsv").succeeded();
    project.flags.truncate(2);
    project.expect(from_reads(&["s03"]).into_iter().filter(|name| !name.starts_with("sequence")).collect());
}

fn the_example_has_its_full_size_with_no_glob_and_no_after(machine: &mut Machine) {
    copy_sources(machine, EXAMPLE, "project");
    let workflow = machine.read("project/cohort.yaml");
    assert!(!["*", "glob", "after:"].iter().any(|word| workflow.contains(word)));
    let names = would_run(&machine.json(&["run", "project/cohort.yaml", "-n"]));
    let count = |task: &str| names.iter().filter(|name| name.starts_with(task)).count();
    assert_eq!([count("align["), count("call["), count("gather[")], [20 * 3, 20 * 24, 20]);
    assert!(workflow.contains(&format!("{} tasks", names.len())));
}
