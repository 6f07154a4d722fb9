//! The flags that several commands share, and the requests that are built from them.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use highwater_common::api::{Bounds, Queueing, Submission, Work, WorkflowText};
use highwater_common::link::Caller;
use highwater_common::units::{Bytes, Cpus, duration};
use highwater_common::workflow::{self, Listings, Policy, Workflow};
use nix::sys::stat::{Mode, umask};

use crate::failure::Failure;
use crate::remote::Trust;
use crate::text_file::{read_bounded, read_text};
use crate::{print, targets};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
struct TargetFlags {
    /// The local state directory [default: under XDG_STATE_HOME]
    #[arg(long, env = "HIGHWATER_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A cluster's coordinator, such as https://head:7420
    #[arg(long, env = "HIGHWATER_COORDINATOR", value_name = "URL")]
    coordinator: Option<String>,
    /// The file with the token for --coordinator
    #[arg(long, env = "HIGHWATER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
}

/// Which coordinator a client talks to.
#[derive(Clone, Debug)]
pub enum Target {
    Local { state_dir: Option<PathBuf> },
    Remote { url: String, token_file: PathBuf, trust: Trust },
}

impl FromArgMatches for Target {
    /// If both a directory and a URL are set, a flag wins over a variable, and a variable over the settings file.
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let TargetFlags { state_dir, coordinator, token_file, trust } =
            TargetFlags::from_arg_matches(matches)?;
        let (local, remote) = (matches.value_source("state_dir"), matches.value_source("coordinator"));
        let refuse = |kind, message| Err(clap::Error::raw(kind, message));
        match (coordinator.filter(|url| remote >= local && !url.is_empty()), token_file) {
            (Some(_), _) if local == Some(ValueSource::CommandLine) => refuse(
                ErrorKind::ArgumentConflict,
                "give --state-dir for this machine or --coordinator for a cluster, not both\n",
            ),
            (Some(url), Some(token_file)) => Ok(Self::Remote { url, token_file, trust }),
            (Some(_), None) => refuse(
                ErrorKind::MissingRequiredArgument,
                "--coordinator needs --token-file. The first token is admin.token in the coordinator's state directory\n",
            ),
            (None, _) => Ok(Self::Local { state_dir }),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for Target {
    fn augment_args(command: clap::Command) -> clap::Command {
        TargetFlags::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        TargetFlags::augment_args_for_update(command)
    }
}

#[derive(Args)]
pub struct ClientArgs {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

impl ClientArgs {
    /// Prints a result as JSON, or else in words.
    pub fn show<T: serde::Serialize>(&self, result: &T, print_text: impl FnOnce(&T)) {
        if self.json { crate::print::json(result) } else { print_text(result) }
    }
}

/// Lets a command's flags come before its subcommand as well as after it.
pub fn global_flags(flag: clap::Arg) -> clap::Arg {
    if flag.is_positional() { flag } else { flag.global(true) }
}

#[derive(Args)]
pub struct BoundArgs {
    /// The most memory that the run's tasks may have together, such as 8GiB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Bytes>,
    /// The most cpus that they may have together. Locally it may be more than the machine has
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,
}

impl BoundArgs {
    pub fn bounds(&self) -> Bounds {
        Bounds { memory_bytes: self.memory, cpus: self.cpus }
    }
}

#[derive(Args)]
pub struct FileArgs {
    /// The workflow file, YAML or JSON
    pub file: PathBuf,
    /// Sets one of the workflow's params
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Where the tasks run [default: the file's folder]
    #[arg(long, value_name = "DIR")]
    pub workdir: Option<PathBuf>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

/// Parses how long runs or logs are kept.
pub fn retention(text: &str) -> Result<Duration, String> {
    if text == "forever" {
        return Ok(Duration::MAX);
    }
    match duration::parse(text).map_err(|error| error.to_string())? {
        time if time.as_secs() == 0 => Err("the least is 1s. To keep them all, write forever".into()),
        time => Ok(time),
    }
}

/// A workflow file that has been read and validated.
pub struct WorkflowFile {
    pub workflow: Workflow,
    pub directory: PathBuf,
    pub source: WorkflowText,
}

impl WorkflowFile {
    /// Expands every `foreach` and `use` from the files on this machine. Returns the expanded workflow and the
    /// listings that were read.
    ///
    /// A group whose files cannot be read stays unexpanded, since a task may yet make them or only the nodes may
    /// have them.
    pub fn expand_all(&self) -> Result<(Workflow, Listings), Failure> {
        let (mut workflow, mut listings) = (self.workflow.clone(), Listings::new());
        let expanded = workflow.expand_all(|group, sources| {
            let read: Result<Vec<_>, _> = sources
                .iter()
                .map(|source| highwater_agent::list_for(group, &self.directory, source))
                .collect();
            let may_change = group.awaited().next().is_some();
            match read {
                Ok(read) if may_change && read.iter().any(|listing| listing.rows.is_empty()) => None,
                Ok(read) => Some(listings.entry(group.name().into()).or_insert(read).clone()),
                Err(_) if may_change => None,
                Err(cause) => {
                    print::note(format_args!("Note: {}: {}", group.name(), print::harmless(&cause)));
                    None
                }
            }
        });
        expanded.map_err(Failure::BadInput)?;
        Ok((workflow, listings))
    }
}

impl FileArgs {
    pub fn read(&self) -> Result<WorkflowFile, Failure> {
        let text = read_text(&self.file)?;
        // A pipe, such as /dev/stdin, has no folder of its own.
        let folder = self.file.parent().filter(|_| self.file.is_file() && !self.file.starts_with("/dev"));
        let directory = self.workdir.as_deref().or(folder).filter(|path| !path.as_os_str().is_empty());
        let directory =
            std::path::absolute(directory.unwrap_or(Path::new("."))).map_err(Failure::bad_input)?;
        if directory.to_str().is_none() {
            return Err(Failure::BadInput(format!(
                "the name of the folder {} is not UTF-8. Rename it",
                directory.display()
            )));
        }
        let set: BTreeMap<String, String> = self.set.iter().cloned().collect();
        let source =
            WorkflowText { text, file: Some(self.file.display().to_string()), set, files: BTreeMap::new() };
        let mut files = BTreeMap::new();
        let mut load = |path: &str| {
            if !files.contains_key(path) {
                files.insert(path.to_owned(), read_bounded(&folder.unwrap_or(Path::new("")).join(path))?);
            }
            Ok(files[path].clone())
        };
        let workflow =
            workflow::read_with(&source, Some(&directory), &mut load).map_err(Failure::bad_input)?;
        Ok(WorkflowFile { workflow, directory, source: WorkflowText { files, ..source } })
    }
}

#[derive(Args, Default)]
pub struct QueueArgs {
    /// From -10 to 10. Higher goes first, and above 0 needs an admin's token [default: the file's own, or 0]
    #[arg(long, value_name = "N", value_parser = workflow::parse_priority, allow_negative_numbers = true)]
    priority: Option<i8>,
    /// Wait for your earlier runs of the same name, and have later ones wait for this
    #[arg(long)]
    no_overlap: bool,
    /// Wait for this booking to open, and use its room
    #[arg(long, value_name = "ID")]
    booking: Option<String>,
}

impl QueueArgs {
    pub fn queueing(&self) -> Queueing {
        Queueing { priority: self.priority, no_overlap: self.no_overlap, booking: self.booking.clone() }
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub file: FileArgs,
    #[command(flatten)]
    pub bounds: BoundArgs,
    /// flow, c-idm, idm or full-parallel [default: the file's own, or flow]
    #[arg(long)]
    pub policy: Option<Policy>,
    #[command(flatten)]
    pub queueing: QueueArgs,
}

impl RunArgs {
    /// Reads the file and checks it against the bounds, before any server is started for it.
    pub fn read(&self) -> Result<WorkflowFile, Failure> {
        let file = self.file.read()?;
        highwater_scheduler::fit::check_bounds(&file.workflow, self.bounds.bounds())
            .map_err(Failure::bad_input)?;
        Ok(file)
    }

    pub fn submission(&self, file: &WorkflowFile) -> Submission {
        let (work, workdir) = (Work::Workflow(file.source.clone()), Some(file.directory.clone()));
        Submission {
            workdir,
            policy: self.policy,
            bounds: self.bounds.bounds(),
            queueing: self.queueing.queueing(),
            ..Submission::of(work)
        }
    }
}

/// The flags of the commands that start a run, beyond those that planning takes.
#[derive(Args)]
pub struct StartArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// Run only what these need: tasks, members such as 'align[s1]', or outputs' paths
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Cancel the other tasks as soon as one fails
    #[arg(long)]
    fail_fast: bool,
    /// Leave out each task that an earlier run has done, if nothing about it has changed
    #[arg(long, overrides_with = "no_resume")]
    resume: bool,
    /// Run every task, although the file has `resume: true`
    #[arg(long, conflicts_with = "force")]
    no_resume: bool,
    /// Run this task again with all that follows it, and resume the rest. It is written like a target
    #[arg(long, value_name = "TASK")]
    force: Vec<String>,
    /// Change nothing, and list what would run and why
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl StartArgs {
    pub fn submission(&self, file: &WorkflowFile) -> Submission {
        Submission {
            fail_fast: self.fail_fast,
            resume: (self.resume || self.no_resume).then_some(self.resume),
            targets: targets::from_here(&self.targets, &file.workflow, &file.directory),
            force: targets::from_here(&self.force, &file.workflow, &file.directory),
            dry_run: self.dry_run,
            ..self.run.submission(file)
        }
    }
}

/// Captures this process's environment, umask and limits, for its tasks to inherit.
pub fn caller() -> Caller {
    // The umask can only be read by setting it.
    let mask = umask(Mode::from_bits_truncate(0o077));
    umask(mask);
    let environment = std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect();
    Caller { environment, umask: mask.bits(), limits: Some(highwater_agent::own_limits()), attach: None }
}
