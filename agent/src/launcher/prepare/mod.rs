//! Prepares a task's files before it runs. This may hang on a network file system, so it is always run as a job.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use highwater_common::ids::NodeName;
use highwater_common::link::{
    AttemptResult, Caller, Feed, Filing, Launch, Notice, Topic, Workdir, part_file,
};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Secret};

use super::attempt_objects::{AttemptObjects, ProcessSetup};
use super::commands::{Commands, StepCommand};
use super::datasets::Views;
use super::finalize::{self, TaskFiles};
use super::installers::Installers;
use super::job_files::{self, ErrorFile};
use super::listed_attempt::ListedAttempt;
use super::named_values::{self, GlobMatches};
use super::tmpdir::Spares;
use super::verdict::{NotStarted, Stop, describe_file_error, unusable_workdir};
use super::{checkpoint, intervals, own_process};
use crate::files::{FileInspector, entry_of, is_absent};
use crate::objects::ObjectMakers;
use crate::outputs::{self, LeftoverSearch, Outputs, Records, Request, VisibilityLock};
use crate::state_dir::StateDir;
use crate::task_user::{TaskUser, acting_as};
use crate::{attach, mentions, remote_inputs};

/// The kernel accepts no variable that is longer than this.
const LONGEST_SECRET: Bytes = Bytes::kib(128);

#[derive(Default)]
pub struct Prepared {
    pub run_as: Option<TaskUser>,
    pub secrets: Vec<(String, Vec<u8>)>,
    pub files: TaskFiles,
    /// The paths of the inputs, with globs expanded.
    pub input_paths: Vec<String>,
    pub glob_matches: GlobMatches,
    pub commands: Vec<StepCommand>,
    pub attached: Option<(UnixStream, attach::Files)>,
    pub error_file: Option<ErrorFile>,
}

pub struct Preparation {
    pub launch: Arc<Launch>,
    pub node: NodeName,
    /// The launch with the variables of its active `environment`. Only its commands are made from this.
    pub activated: Option<Arc<Launch>>,
    pub state: Arc<StateDir>,
    pub spares: Arc<Spares>,
    pub datasets: Option<Arc<Views>>,
    /// It starts the S3 process. It is `None` for a task that names nothing in S3.
    pub installers: Option<Arc<Installers>>,
    /// The user that the task is to run as. `None` means the launcher's own user.
    pub user: Option<String>,
    pub caller: Arc<Caller>,
    /// The socket of a caller whose open files the task is to have.
    pub attach: Option<String>,
    /// Set when the attempt is stopped, which ends any wait here.
    pub is_stopped: Arc<AtomicBool>,
}

fn command<'a>(launch: &'a Launch, workdir: &'a Path, caller: &'a Caller) -> mentions::Command<'a> {
    let Launch { command_texts: texts, env, inputs, outputs, .. } = launch;
    mentions::Command {
        workdir,
        texts,
        param_variables: &[],
        env,
        caller,
        container: launch.wrap.container.as_ref(),
        has_packages: launch.environment.as_ref().is_some_and(|order| order.wanted.packages.is_some()),
        inputs,
        outputs,
    }
}

fn refusal(role: &str, name: impl Display) -> impl FnOnce(io::Error) -> NotStarted {
    move |error| NotStarted::because(describe_file_error(role, name, &error))
}

impl Preparation {
    /// Returns true if the attempt is known to need [`Self::run`], whatever its command says.
    pub fn declares_files(&self) -> bool {
        self.attach.is_some()
            || self.user.is_some()
            || self.datasets.is_some()
            || !matches!(self.launch.workdir, Workdir::At(_))
            || self.launch.checkpoint.is_some()
            || self.launch.filing.is_some()
            || self.launch.environment.is_some()
            || !self.launch.secrets.is_empty()
            || !self.launch.inputs.is_empty()
            || self.launch.job.as_deref().is_some_and(job_files::need_preparing)
    }

    /// The brief preparation of an attempt that declares no files. Returns `None` if its command names a file.
    pub fn run_if_no_file_is_named(&self) -> Option<Result<Box<Prepared>, Box<AttemptResult>>> {
        let workdir = self.state.workdir(self.launch.attempt.run, &self.launch.workdir);
        let mut prepared = Box::<Prepared>::default();
        let scan = command(&self.launch, &workdir, &self.caller).quick_scan()?;
        prepared.files.listed = ListedAttempt::begin(&self.launch, &workdir, self.caller.umask);
        self.note_scan(&workdir, scan, &mut prepared.files);
        Some(match self.prepare_commands(&workdir, &mut prepared) {
            Ok(()) => Ok(prepared),
            Err(refusal) => Err(self.roll_back(&workdir, *prepared, refusal)),
        })
    }

    /// After an error, the outputs are as a failed attempt would leave them.
    pub fn run(&self) -> Result<Box<Prepared>, Box<AttemptResult>> {
        let workdir = self.state.workdir(self.launch.attempt.run, &self.launch.workdir);
        let mut prepared = Box::<Prepared>::default();
        match self.prepare(&workdir, &mut prepared) {
            Ok(()) => Ok(prepared),
            Err(refusal) => Err(self.roll_back(&workdir, *prepared, refusal)),
        }
    }

    fn roll_back(&self, workdir: &Path, prepared: Prepared, refusal: NotStarted) -> Box<AttemptResult> {
        let mut result = Box::new(refusal.into_result());
        finalize::finalize(
            &self.launch,
            &self.state,
            workdir,
            prepared.run_as.as_ref(),
            prepared.files,
            &mut result,
        );
        result
    }

    fn prepare_commands(&self, workdir: &Path, prepared: &mut Prepared) -> Result<(), NotStarted> {
        let launch = self.activated.as_ref().unwrap_or(&self.launch);
        let launch = named_values::apply(launch, &prepared.input_paths, &prepared.glob_matches)
            .map_err(NotStarted::because)?;
        let commands = Commands {
            launch: &launch,
            caller: launch.caller.as_ref().unwrap_or(&self.caller),
            workdir,
            secrets: &prepared.secrets,
            input_paths: &prepared.input_paths,
            is_attached: self.attach.is_some(),
        };
        prepared.error_file = launch.job.as_deref().and_then(|files| ErrorFile::of(files, workdir));
        prepared.files.tmpdir = commands.make_tmpdir(prepared.run_as.is_none().then_some(&self.spares));
        prepared.commands = commands.for_steps(prepared.files.tmpdir.as_deref())?;
        Ok(())
    }

    fn prepare(&self, workdir: &Path, prepared: &mut Prepared) -> Result<(), NotStarted> {
        let run_as =
            self.user.as_deref().map(TaskUser::find).transpose().map_err(NotStarted::because)?.flatten();
        prepared.run_as.clone_from(&run_as);
        if let Some(datasets) = &self.datasets {
            datasets.prepare(run_as.as_ref())?;
        }
        let run_with_folder = self.launch.workdir.run_with_folder(self.launch.attempt.run);
        let is_fresh = run_with_folder.is_some();
        if let Some(run) = run_with_folder {
            let made = self.state.make_fresh_folder(run, run_as.as_ref());
            made.map_err(NotStarted::node_trouble)?;
        }
        let entered = acting_as(run_as.as_ref(), || {
            prepared.files.listed = ListedAttempt::begin(&self.launch, workdir, self.caller.umask);
            let usable =
                if is_fresh { self.create_folders(workdir) } else { fs::metadata(workdir).map(drop) };
            usable.map_err(|error| unusable_workdir(workdir, &error))
        });
        entered.map_err(NotStarted::node_trouble)??;
        self.prepare_objects(workdir, prepared)?;
        acting_as(run_as.as_ref(), || self.prepare_files(workdir, prepared))
            .map_err(NotStarted::node_trouble)??;
        prepared.attached =
            self.attach.as_deref().map(attach::fetch).transpose().map_err(|_| Stop::CallerGone)?;
        acting_as(run_as.as_ref(), || self.prepare_commands(workdir, prepared))
            .map_err(NotStarted::node_trouble)?
    }

    fn prepare_objects(&self, workdir: &Path, prepared: &mut Prepared) -> Result<(), NotStarted> {
        let Some((order, installers)) = self.launch.objects.as_deref().zip(self.installers.clone()) else {
            return Ok(());
        };
        let (caller, run_as, is_stopped) =
            (self.caller.clone(), prepared.run_as.clone(), self.is_stopped.clone());
        let (setup, project) = (
            ProcessSetup { installers, caller, run_as, is_stopped },
            self.state.workdir(self.launch.attempt.run, &order.project),
        );
        let objects = AttemptObjects::prepare(setup, &self.launch, order, (&project, workdir))?;
        prepared.files.notices.extend(ObjectMakers::notice(&objects.supplied.leftovers));
        if let Some(listed) = &prepared.files.listed {
            listed.add_objects(objects.supplied.found.clone());
        }
        prepared.files.objects = Some(Box::new(objects));
        Ok(())
    }

    fn prepare_files(&self, workdir: &Path, prepared: &mut Prepared) -> Result<(), NotStarted> {
        let (launch, checkpoints) = (&*self.launch, checkpoint::folder(&self.launch, workdir));
        if let Some(filing) = launch.filing.as_deref() {
            let project = self.state.workdir(launch.attempt.run, &filing.project);
            let records = Records::new(&project, workdir, &filing.workflow, self.caller.umask);
            let records = records.for_run(launch.attempt.run);
            self.await_inputs(workdir, filing, &records)?;
            if self.has_joined_already(workdir, &records) {
                return Err(NotStarted::nothing_to_do());
            }
            self.claim_outputs(workdir, filing, &records, &mut prepared.files)?;
            self.hide_leftovers(workdir, filing, &records, &mut prepared.files)?;
            prepared.files.records = Some(records);
        }
        if let Some(files) = &launch.job {
            job_files::remove_earlier_outputs(files, workdir)?;
        }
        self.look_at_inputs(workdir, prepared)?;
        for (name, Secret::File(file)) in &launch.secrets {
            let value = read_secret(&workdir.join(file)).map_err(refusal("secret file", file))?;
            prepared.secrets.push((name.clone(), value));
        }
        if let Some(folder) = &checkpoints {
            self.create_folders(folder).map_err(refusal("checkpoint folder", folder.display()))?;
        }
        for output in &launch.outputs {
            if let Some(parent) = entry_of(workdir, output).parent().filter(|parent| !parent.is_dir()) {
                self.create_folders(parent).map_err(refusal("folder for the output", output))?;
            }
        }
        let files = &mut prepared.files;
        if !launch.command_texts.is_empty() || files.listed.is_some() {
            let mut cache = mentions::Cache::new(&self.caller);
            let scan = command(launch, workdir, &self.caller).scan(files.records.as_ref(), &mut cache, None);
            self.note_scan(workdir, scan, files);
        }
        if let Some(outputs) = &mut files.outputs {
            outputs.begin(&files.input_files).map_err(NotStarted::because)?;
        }
        Ok(())
    }

    fn note_scan(&self, workdir: &Path, scan: mentions::Scan, files: &mut TaskFiles) {
        let command = command(&self.launch, workdir, &self.caller);
        files.input_files.named = scan.data_files(workdir);
        if let Some(listed) = &mut files.listed {
            listed.look(&self.launch, &self.node, &command, scan, &files.withheld);
        }
    }

    /// Calls `ask` until it returns an answer, or the attempt is stopped.
    fn wait_for<T>(&self, mut ask: impl FnMut() -> Option<T>) -> Result<T, NotStarted> {
        let began = Instant::now();
        loop {
            match ask() {
                Some(answer) => return Ok(answer),
                None if self.is_stopped.load(Ordering::Relaxed) => return Err(Stop::Cancelled.into()),
                None => std::thread::sleep(intervals::recheck(began.elapsed()).max(Duration::from_millis(5))),
            }
        }
    }

    /// Waits for inputs that another node has just made, and for inputs and old outputs that another task has hidden
    /// as leftovers.
    fn await_inputs(&self, workdir: &Path, filing: &Filing, records: &Records) -> Result<(), NotStarted> {
        if let Some(awaited) = &filing.awaited {
            let (mut unseen, began) =
                (remote_inputs::wanted(awaited, workdir, &self.launch.inputs), Instant::now());
            self.wait_for(|| {
                remote_inputs::drop_visible(&mut unseen);
                (unseen.is_empty() || began.elapsed() >= awaited.patience).then_some(())
            })?;
            if let Some(path) = unseen.first().filter(|_| self.launch.inputs_required) {
                return Err(NotStarted::because(format!(
                    "{} was made on another node, and has not appeared on this one. Nodes must share the file \
                     system of a run's `workdir`",
                    records.name(path).display()
                )));
            }
        }
        let named =
            self.launch.inputs.iter().filter(|input| matches!(input, Input::Path(_))).map(Input::text);
        let own = named.chain(self.launch.outputs.iter().map(String::as_str)).map(|name| workdir.join(name));
        self.wait_for(|| {
            (VisibilityLock::restore_hidden(records) || !VisibilityLock::hides_any_of(records, own.clone()))
                .then_some(())
        })
    }

    /// The join of a `split` removes its parts, so it cannot be run again if only its result was lost.
    fn has_joined_already(&self, workdir: &Path, records: &Records) -> bool {
        let Launch { wrap, outputs, attempt, .. } = &*self.launch;
        let (Some(Feed::Parts { folder, .. }), Some(output)) = (&wrap.stdin, outputs.first()) else {
            return false;
        };
        is_absent(&workdir.join(part_file(folder, 0)))
            && outputs::has_made(records, attempt.run, &entry_of(workdir, output))
    }

    fn claim_outputs(
        &self,
        workdir: &Path,
        filing: &Filing,
        records: &Records,
        files: &mut TaskFiles,
    ) -> Result<(), NotStarted> {
        let Launch { attempt, task_name: task, inputs, outputs, .. } = &*self.launch;
        let outputs =
            &Vec::from_iter(outputs.iter().filter(|name| !self.is_dataset(Path::new(name))).cloned());
        if outputs.is_empty() {
            return Ok(());
        }
        let request = Request { attempt: *attempt, task, workdir, inputs, outputs, filing };
        let began = Instant::now();
        let claim = || match Outputs::try_claim(records, &request, began.elapsed()) {
            Some(claimed) => Some(Ok(claimed)),
            None => self.refuse_output_of_enclosing_task(workdir, records).map(Err),
        };
        let claimed = files.outputs.insert(self.wait_for(claim)??);
        let has_saved = |folder: &_| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        let mut saved = checkpoint::folder(&self.launch, workdir).filter(has_saved);
        let brought = saved.as_ref().map(|folder| folder.join(outputs::UNFINISHED));
        if let Some(brought) = brought.filter(|folder| folder.is_dir()) {
            claimed.set_aside(&request, false).map_err(NotStarted::because)?;
            return claimed.take_unfinished(&request, &brought).map_err(NotStarted::because);
        }
        if let Some(folder) = saved.take_if(|_| !claimed.can_resume()) {
            super::tmpdir::remove(&folder);
            let text = "it starts afresh, as what it had written up to its checkpoint is gone.".into();
            files.notices.push(Notice { topic: Topic::KeptFiles, text });
        }
        claimed.set_aside(&request, saved.is_some()).map_err(NotStarted::because)
    }

    /// A task that this run is part of would hold such an output for as long as this attempt waited for it.
    fn refuse_output_of_enclosing_task(&self, workdir: &Path, records: &Records) -> Option<NotStarted> {
        self.launch.outputs.iter().find_map(|name| {
            let holder = records.read(&entry_of(workdir, name))?.pending?;
            self.caller.is_inside(holder.attempt.run).then(|| {
                NotStarted::because(format!(
                    "its output {name} is also an output of the task {}, which this run is inside. Give one of the \
                     two workflows another `name`",
                    holder.task
                ))
            })
        })
    }

    fn hide_leftovers(
        &self,
        workdir: &Path,
        filing: &Filing,
        records: &Records,
        files: &mut TaskFiles,
    ) -> Result<(), NotStarted> {
        let (run, inputs) = (self.launch.attempt.run, &self.launch.inputs);
        if (inputs.is_empty() && filing.gathered.is_empty()) || !records.exist() {
            return Ok(());
        } else if filing.takes_leftovers {
            files.visibility = Some(self.wait_for(|| VisibilityLock::try_keep_visible(records))?);
            return Ok(());
        }
        let is_many =
            |input: &Input| matches!(input, Input::Glob { .. }) || workdir.join(input.text()).is_dir();
        let may_meet_any =
            !filing.gathered.is_empty() || !filing.doubtful_tasks.is_empty() || inputs.iter().any(is_many);
        files.visibility = may_meet_any.then(|| VisibilityLock::keep_hidden(records));
        let mut search = LeftoverSearch::new(records, run, filing);
        search.search(workdir, inputs);
        if let Some(conflict) = search.conflict.take() {
            return Err(NotStarted::because(conflict));
        }
        search.note_reads().map_err(NotStarted::because)?;
        files.notices.extend(search.notice());
        files.withheld = std::mem::take(&mut search.withheld);
        let Some(visibility) = &files.visibility else { return Ok(()) };
        let hidden = self.wait_for(|| match visibility.try_hide(run, &search.found) {
            Ok(false) => None,
            Ok(true) => Some(Ok(())),
            Err(error) => Some(Err(error)),
        })?;
        hidden.map_err(|error| {
            NotStarted::because(format!(
                "what an earlier run left cannot be moved out of its sight: {error}. Remove that, or set \
                 `leftovers: true`"
            ))
        })
    }

    fn look_at_inputs(&self, workdir: &Path, prepared: &mut Prepared) -> Result<(), NotStarted> {
        let mut inspector = FileInspector::new(workdir);
        inspector.seen = Some(Vec::new());
        inspector
            .known_matches
            .extend(prepared.files.objects.iter().flat_map(|it| it.supplied.glob_matches()));
        inspector.left_out.extend(prepared.files.withheld.iter().cloned());
        for input in &self.launch.inputs {
            let (facts, paths) = match (inspector.look(input), input) {
                (Ok((facts, paths)), _) => (Some(facts), paths),
                (Err(error), Input::Path(path)) if self.launch.inputs_required => {
                    return Err(refusal("input", path)(error));
                }
                (Err(error), Input::Glob { glob }) if self.launch.inputs_required => {
                    return Err(NotStarted::because(format!("its input {glob} cannot be used: {error}")));
                }
                (Err(_), Input::Path(path)) => (None, vec![path.clone()]),
                (Err(_), Input::Glob { .. }) => (None, Vec::new()),
            };
            prepared.files.inputs.push(facts);
            if let Input::Glob { glob } = input {
                let first = prepared.input_paths.len();
                prepared.glob_matches.insert(glob.clone(), first..first + paths.len());
            }
            prepared.input_paths.extend(paths);
        }
        prepared.files.input_files.declared = inspector.seen.unwrap_or_default();
        prepared.files.input_files.declared.retain(|(path, _)| !self.is_dataset(path));
        Ok(())
    }

    /// A dataset has another path in each attempt, so it is left out of all records.
    fn is_dataset(&self, path: &Path) -> bool {
        self.datasets.as_ref().is_some_and(|datasets| datasets.holds(path))
    }

    /// Makes the missing folders of a path as the task itself would, under its umask.
    pub fn create_folders(&self, path: &Path) -> io::Result<()> {
        let mode = 0o777 & !self.caller.umask;
        let missing: Vec<&Path> = path.ancestors().take_while(|folder| is_absent(folder)).collect();
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        for folder in missing.into_iter().filter(|_| mode & own_process::UMASK != 0) {
            let mode = fs::metadata(folder)?.permissions().mode() | mode;
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
        Ok(())
    }
}

fn read_secret(path: &Path) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    File::open(path)?.take(LONGEST_SECRET.0).read_to_end(&mut value)?;
    if value.len() as u64 == LONGEST_SECRET.0 {
        return Err(io::Error::other(format!("a variable holds less than {LONGEST_SECRET}")));
    }
    value.pop_if(|last| *last == b'\n');
    Ok(value)
}

#[cfg(test)]
mod tests;
