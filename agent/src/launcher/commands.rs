//! The last part of an attempt's preparation: makes its `TMPDIR`, and works out the command of each step.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::link::{Caller, Launch};
use highwater_common::text::OsText;

use super::tmpdir::{self, Spares};
use super::verdict::NotStarted;
use super::{environment, steps};
use crate::jvm::{self, Hints};
use crate::ledger::StepId;

/// One step, ready to be spawned.
#[derive(Debug)]
pub struct StepCommand {
    pub step: StepId,
    /// The step as if it were an attempt by itself.
    pub launch: Arc<Launch>,
    pub argv: Vec<OsText>,
    /// `None` if the step's JVMs are to be left alone.
    pub jvm_hints: Option<Hints>,
    /// The value for `TMPDIR`. `None` leaves the variable as it is.
    pub tmpdir: Option<PathBuf>,
}

pub struct Commands<'a> {
    pub launch: &'a Arc<Launch>,
    pub caller: &'a Caller,
    pub workdir: &'a Path,
    pub secrets: &'a [(String, Vec<u8>)],
    pub input_paths: &'a [String],
    /// The task has the open files of an `exec` caller, and keeps that caller's `TMPDIR`.
    pub is_attached: bool,
}

impl Commands<'_> {
    fn declared_tmpdir(&self) -> Option<&OsStr> {
        self.launch.env.iter().rfind(|(name, _)| name == "TMPDIR").map(|(_, folder)| folder.as_ref())
    }

    fn sets_tmpdir(&self) -> bool {
        let has_one = self.is_attached || self.declared_tmpdir().is_some();
        !has_one || self.launch.wrap.sandbox.is_some() || self.launch.wrap.spark.is_some()
    }

    fn has_long_text(&self) -> bool {
        steps::has_long_text(self.launch, self.input_paths)
    }

    /// Makes a temporary folder if the attempt needs one. `spares` is `None` for a task that runs as another user.
    pub fn make_tmpdir(&self, spares: Option<&Spares>) -> Option<PathBuf> {
        if !self.sets_tmpdir() && !self.has_long_text() {
            return None;
        }
        let inherited = self.declared_tmpdir().or_else(|| environment::find(self.caller, "TMPDIR"));
        match spares {
            Some(spares) => spares.take_or_create(inherited),
            None => tmpdir::create(inherited),
        }
    }

    /// `tmpdir` is what [`Self::make_tmpdir`] returned. Shell text that is too long for an argument is written there.
    pub fn for_steps(&self, tmpdir: Option<&Path>) -> Result<Vec<StepCommand>, NotStarted> {
        if tmpdir.is_none() && self.launch.wrap.spark.is_some() {
            return Err(NotStarted::node_trouble("no temporary folder could be made for Spark's event log"));
        }
        let text_folder = tmpdir.filter(|_| self.has_long_text());
        let mut commands = Vec::new();
        for step in steps::ids(self.launch) {
            let launch = steps::launch_of(self.launch, step.position);
            let text_file = text_folder.map(|it| it.join(format!(".highwater-step-{}", step.position)));
            let (argv, text) = steps::command(&launch, self.input_paths, text_file.as_deref());
            if let Some((file, text)) = text_file.zip(text) {
                std::fs::write(file, text).map_err(|error| {
                    NotStarted::node_trouble(format!("its list of paths cannot be written: {error}"))
                })?;
            }
            let variable = |name: &str| environment::of_task(self.caller, &launch, self.secrets, name);
            commands.push(StepCommand {
                step,
                argv: argv.into_owned(),
                jvm_hints: launch.jvm.then(|| jvm::find_hints(&launch, self.workdir, variable)),
                tmpdir: tmpdir.filter(|_| self.sets_tmpdir()).map(PathBuf::from),
                launch,
            });
        }
        Ok(commands)
    }
}
