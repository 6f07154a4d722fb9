//! Runs tasks in real folders, and then asks about them as a coordinator would.

mod findings;
mod records;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process;
use std::sync::Arc;

use highwater_common::attempt::Outcome;
use highwater_common::ids::{AttemptId, RunId};
use highwater_common::link::{
    AttemptResult, Caller, Done, Examinee, Filing, Finding, Inquiry, Launch, Project, Provenance, Question,
    Recipe, ResultId, Workdir,
};
use highwater_common::workflow::Input;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use uuid::Uuid;

use super::Surveys;
use crate::fixtures::{attempt, launch};
use crate::launcher::pretence::pretend;
use crate::outputs::Records;

/// A project, and the run that is under way in it.
struct Bench {
    top: TempDir,
    project: Project,
    surveys: Surveys,
}

fn task(name: &str, command: &str, inputs: &[&str], outputs: &[&str]) -> Examinee {
    let input = |text: &&str| match text.contains('*') {
        true => Input::Glob { glob: text.to_string() },
        false => Input::from(*text),
    };
    Examinee {
        name: name.into(),
        recipe: Recipe::default(),
        workdir: String::new(),
        inputs: inputs.iter().map(input).collect(),
        outputs: outputs.iter().map(ToString::to_string).collect(),
        temporary: Vec::new(),
        takes_leftovers: false,
        command_texts: vec![command.into()],
        env: Vec::new(),
        container: None,
        access: None,
        environment_files: Vec::new(),
    }
}

impl Bench {
    fn new(set_up: &str) -> Self {
        let top = tempfile::tempdir().unwrap();
        let directory = top.path().join("project");
        std::fs::create_dir(&directory).unwrap();
        let project = Project {
            survey: Uuid::new_v4(),
            run: RunId(Uuid::new_v4()),
            directory,
            workflow: "flow".into(),
            params: BTreeMap::new(),
            user: None,
            caller: None,
            is_dry_run: false,
        };
        let bench = Self { top, project, surveys: Surveys::new(None, Caller::default()) };
        bench.shell(set_up);
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.directory.join(name)
    }

    fn shell(&self, text: &str) -> String {
        let output =
            process::Command::new("sh").args(["-ec", text]).current_dir(self.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Goes on in a copy of the project. `program` is `cp -r` or `mv`.
    fn relocate(&mut self, program: &str) {
        let new = self.top.path().join(Uuid::new_v4().to_string());
        self.shell(&format!("{program} \"$PWD\" {}", new.display()));
        self.project.directory = new;
    }

    fn next_run(&mut self) {
        self.ask::<()>(Question::Close);
        self.project.survey = Uuid::new_v4();
        self.project.run = RunId(Uuid::new_v4());
    }

    fn records(&self) -> Records {
        Records::new(&self.project.directory, &self.project.directory, "flow", 0o022)
            .for_run(self.project.run)
    }

    fn provenance(&self, task: &Examinee) -> Provenance {
        Provenance {
            project: self.project.directory.clone(),
            workflow: "flow".into(),
            command: task.command_texts.join(" "),
            recipe: task.recipe,
            result: ResultId(Uuid::new_v4().as_u64_pair().1),
            upstream: ResultId(7),
            temporary: task.temporary.clone(),
            group: None,
        }
    }

    fn launch(&self, task: &Examinee) -> Launch {
        let filing = Filing {
            project: Workdir::At(self.project.directory.clone()),
            workflow: "flow".into(),
            task: task.name.clone(),
            updated: Vec::new(),
            may_fail: false,
            takes_leftovers: task.takes_leftovers,
            has_temporary_files: false,
            gathered: Vec::new(),
            doubtful_tasks: Vec::new(),
            awaited: None,
        };
        let params = self.project.params.iter().map(|(name, value)| (format!("param_{name}"), value.clone()));
        Launch {
            attempt: AttemptId { run: self.project.run, ..attempt(1) },
            task_name: task.name.clone(),
            workdir: Workdir::At(self.path(&task.workdir)),
            caller: self.project.caller.clone(),
            env: params.chain(task.env.clone()).collect(),
            inputs: task.inputs.clone(),
            outputs: task.outputs.clone(),
            filing: Some(Box::new(filing)),
            command_texts: task.command_texts.clone(),
            provenance: Some(Box::new(self.provenance(task))),
            ..launch(1)
        }
    }

    /// Runs the command of a launch. Without an outcome, the launcher dies.
    fn attempt(&self, launch: Launch, outcome: Option<Outcome>) -> Option<AttemptResult> {
        let Workdir::At(workdir) = &launch.workdir else { unreachable!() };
        let mut shell = process::Command::new("sh");
        shell.arg("-ec").args(&launch.command_texts).current_dir(workdir).envs(launch.env.clone());
        pretend(launch, || {
            let output = shell.output().unwrap();
            assert!(output.status.success(), "{output:?}");
            outcome
        })
    }

    fn run(&self, tasks: &[Examinee]) {
        for task in tasks {
            let result = self.attempt(self.launch(task), Some(Outcome::Succeeded)).unwrap();
            assert_eq!(result.outcome, Outcome::Succeeded, "{result:?}");
        }
    }

    fn ask<T: DeserializeOwned>(&self, question: Question) -> T {
        let inquiry = Inquiry { project: Arc::new(self.project.clone()), question };
        serde_json::from_slice(&self.surveys.answer_here(inquiry).unwrap()).unwrap()
    }

    /// Begins a new run, and examines the tasks for it.
    fn examine(&mut self, tasks: &[Examinee]) -> Vec<Finding> {
        self.next_run();
        self.ask(Question::Examine(tasks.into()))
    }

    /// Returns the reason of each task that is stale.
    fn reasons(&mut self, tasks: &[Examinee]) -> Vec<String> {
        let reason = |finding| match finding {
            Finding::Stale(stale) => Some(stale.because),
            Finding::Done(_) => None,
        };
        self.examine(tasks).into_iter().filter_map(reason).collect()
    }

    fn all_done(&mut self, tasks: &[Examinee]) -> Vec<Done> {
        let done = |(finding, task): (Finding, &Examinee)| match finding {
            Finding::Done(done) => done,
            Finding::Stale(stale) => panic!("{}: {stale:?}", task.name),
        };
        self.examine(tasks).into_iter().zip(tasks).map(done).collect()
    }

    /// Begins a new run that reuses the tasks.
    fn reuse(&mut self, tasks: &[Examinee]) {
        let done = self.all_done(tasks);
        let claims = tasks.iter().zip(done).map(|(task, done)| (task.name.clone(), done.result));
        self.ask::<()>(Question::Claim(claims.collect()));
    }

    /// Returns the name, times and size of everything in the project.
    fn snapshot(&self) -> String {
        self.shell("find . -printf '%p %T@ %C@ %s\\n' | sort")
    }
}
