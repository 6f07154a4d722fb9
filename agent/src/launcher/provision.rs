//! Gets an attempt its `environment`, before its files are prepared. This may take minutes, so it is always run as a
//! job.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use highwater_common::link::{Caller, EnvironmentOrder, Launch, Notice, Topic};
use highwater_common::text::OsText;
use highwater_common::units::duration;
use highwater_common::workflow::Packages;

use super::environment;
use super::installers::{Call, Installers, Refusal};
use super::prepare::Preparation;
use super::verdict::{NotStarted, describe_file_error, unusable_workdir};
use crate::environments::{
    Action, Definition, Place, Reply, Request, Unavailable, Variables, interpreter_installation,
};
use crate::outputs::{Lock, Records};
use crate::task_user::{TaskUser, acting_as};

/// A build starts again if the environment's file is edited meanwhile, but not for ever.
const MOST_BUILDS: usize = 5;
/// Apptainer puts this variable's value ahead of the image's own `PATH`.
const PATH_HEAD: &str = "APPTAINERENV_PREPEND_PATH";

/// What an attempt keeps of its environment until it ends.
#[derive(Debug, Default)]
pub struct Held {
    /// Keeps `highwater clean` from removing the environment.
    pub lock: Option<Lock>,
    pub notice: Option<Notice>,
}

pub struct Provision<'a> {
    pub preparation: &'a Preparation,
    pub order: &'a EnvironmentOrder,
    pub installers: &'a Installers,
    pub run_as: Option<&'a TaskUser>,
}

impl Provision<'_> {
    /// Returns the launch as it is to be spawned, with the variables of the active environment.
    pub fn run(&self) -> Result<(Launch, Held), Refusal> {
        let Preparation { launch, caller, .. } = self.preparation;
        let workdir = self.workdir();
        self.as_user(|| std::fs::metadata(&workdir))?.map_err(|error| unusable_workdir(&workdir, &error))?;
        let mut inherited = environment::inherited(caller, launch, self.run_as);
        inherited
            .extend(self.order.variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        inherited.insert(b"PWD", workdir.as_os_str().as_bytes());
        let text = |bytes: &[u8]| OsText::from(std::ffi::OsStr::from_bytes(bytes).to_owned());
        let variables: Variables =
            inherited.into_iter().map(|(name, value)| (text(name), text(value))).collect();

        let (place, held) = match &self.order.wanted.packages {
            Some(packages) => self.build(packages, &variables).map(|(place, held)| (Some(place), held))?,
            None => (None, Held::default()),
        };
        let (Reply::Activated(active), _) = self.call(Action::Activate, place.clone(), &variables)? else {
            return Err(Unavailable::because("its environment was not activated").into());
        };
        let mut activated = with_variables(launch, caller, &self.order.variables, active);
        if let Some(place) = place.filter(|_| launch.wrap.container.is_some()) {
            let installation = self.as_user(|| interpreter_installation(&place.prefix))?;
            show_to_container(&mut activated, &place.prefix, installation.as_deref());
        }
        Ok((activated, held))
    }

    fn workdir(&self) -> PathBuf {
        let Preparation { launch, state, .. } = self.preparation;
        state.workdir(launch.attempt.run, &launch.workdir)
    }

    fn as_user<T>(&self, work: impl FnOnce() -> T) -> Result<T, NotStarted> {
        acting_as(self.run_as, work).map_err(NotStarted::node_trouble)
    }

    fn call(
        &self,
        action: Action,
        place: Option<Place>,
        variables: &Variables,
    ) -> Result<(Reply, bool), Refusal> {
        let Preparation { launch, caller, is_stopped, .. } = self.preparation;
        self.installers.call(&Call {
            request: Request { action, environment: self.order.wanted.clone(), place },
            run: launch.attempt.run,
            queued_at: self.order.queued_at,
            attempt_number: launch.attempt.number,
            workdir: self.workdir(),
            variables,
            caller,
            run_as: self.run_as,
            is_stopped,
        })
    }

    /// Has the environment built unless it is ready.
    fn build(&self, packages: &Packages, variables: &Variables) -> Result<(Place, Held), Refusal> {
        let (Packages::Conda(file) | Packages::Venv(file)) = packages;
        let (began, mut notice) = (Instant::now(), None);
        for _ in 0..MOST_BUILDS {
            let definition = self.as_user(|| Definition::read(&self.workdir(), packages))?;
            let definition = definition.map_err(|error| {
                NotStarted::because(describe_file_error("environment file", file, &error))
            })?;
            let place = self.as_user(|| self.make_place(packages, &definition))?.map_err(|error| {
                NotStarted::because(format!("its environment cannot be kept in .highwater/: {error}"))
            })?;
            if let Some(character) = place.unusable_character(packages) {
                return Err(NotStarted::because(format!(
                    "its environment cannot work in {}, because of the `{character}` in that path. Move the project",
                    place.folder().display()
                ))
                .into());
            }
            if let Some(lock) = self.as_user(|| place.try_use())? {
                return Ok((place, Held { lock: Some(lock), notice }));
            }
            let action = Action::Build { digest: definition.digest };
            if let (Reply::Built { tool }, true) = self.call(action, Some(place), variables)? {
                let took = duration::human(began.elapsed());
                let text = format!("its environment {file} was built by {tool} in {took}.");
                notice = Some(Notice { topic: Topic::Environments, text });
            }
        }
        Err(NotStarted::because(format!("its environment file {file} kept changing while it was built"))
            .into())
    }

    fn make_place(&self, packages: &Packages, definition: &Definition) -> io::Result<Place> {
        let Preparation { launch, caller, state, .. } = self.preparation;
        let project = state.workdir(launch.attempt.run, &self.order.project);
        let records = Records::new(&project, &self.workdir(), "", caller.umask);
        records.make_folders(&records.own.join(Place::FOLDER))?;
        Place::of(&records.own, packages, definition, &self.order.wanted.modules)
    }
}

/// Gives a launch the variables of its active environment. Those of the task's `env` that activation has changed, such
/// as `PATH`, are not set back.
fn with_variables(
    launch: &Launch,
    caller: &Caller,
    declared: &[(String, String)],
    active: Variables,
) -> Launch {
    let is_kept = |(name, value): &&(String, String)| {
        active
            .iter()
            .any(|(other, now)| other.as_bytes() == name.as_bytes() && now.as_bytes() == value.as_bytes())
    };
    let changed: Vec<&String> = declared.iter().filter(|it| !is_kept(it)).map(|(name, _)| name).collect();
    let mut activated = launch.clone();
    activated.env.retain(|(name, _)| !changed.contains(&name));
    activated.caller = Some(Arc::new(Caller {
        environment: active,
        umask: caller.umask,
        limits: caller.limits.clone(),
        attach: caller.attach.clone(),
    }));
    activated
}

/// Mounts an environment in the task's container, with the Python that it links to, and puts it first on the `PATH`.
fn show_to_container(launch: &mut Launch, prefix: &Path, installation: Option<&Path>) {
    let Some(container) = &mut launch.wrap.container else { return };
    container.binds.extend([prefix].into_iter().chain(installation).map(|path| path.display().to_string()));
    let given = launch.env.iter().rfind(|(name, _)| name == PATH_HEAD).map(|(_, rest)| format!(":{rest}"));
    launch.env.push((PATH_HEAD.into(), format!("{}/bin{}", prefix.display(), given.unwrap_or_default())));
}
