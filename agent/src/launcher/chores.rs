//! Work on a task's files before and after it runs. It may hang on a network file system, so each piece
//! has a thread of its own.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use highwater_common::attempt::Outcome;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, FileFacts, Launch, Workdir};
use highwater_common::units::Bytes;
use highwater_common::workflow::{Input, Secret};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::verdict::{NotStarted, Stop};
use super::{checkpoint, own_process};
use crate::account::{Account, acting_as};
use crate::state_dir::StateDir;
use crate::{attach, files};

/// The kernel takes no longer variable.
const LONGEST_SECRET: Bytes = Bytes::kib(128);

pub enum Done {
    Prepared(AttemptId, Result<Prepared, NotStarted>),
    Concluded(AttemptId, Box<AttemptResult>),
}

#[derive(Default)]
pub struct Prepared {
    pub account: Option<Account>,
    pub secrets: Vec<(String, Vec<u8>)>,
    pub found: Found,
    /// With globs expanded.
    pub input_paths: Vec<String>,
    pub attached: Option<(UnixStream, attach::Files)>,
}

/// How a task's files stood before it ran.
#[derive(Debug, Default)]
pub struct Found {
    /// By position among the task's inputs. `None` for one that was missing.
    pub inputs: Vec<Option<FileFacts>>,
    /// By position among the task's outputs.
    pub absent_outputs: Vec<usize>,
}

impl Found {
    pub fn input_size(&self) -> Option<Bytes> {
        self.inputs.iter().flatten().map(|facts| facts.size).reduce(|total, size| total + size)
    }

    fn absent<'a>(&'a self, launch: &'a Launch) -> impl Iterator<Item = &'a String> {
        self.absent_outputs.iter().filter_map(|position| launch.outputs.get(*position))
    }
}

pub struct Workers {
    sender: mpsc::Sender<Done>,
    receiver: mpsc::Receiver<Done>,
    bell: Arc<EventFd>,
}

impl Workers {
    pub fn new() -> nix::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        Ok(Self { sender, receiver, bell })
    }

    /// Readable when a chore has finished.
    pub fn bell(&self) -> &EventFd {
        &self.bell
    }

    /// If no thread can be had, the chore is done here.
    pub fn run(&self, chore: impl Fn() -> Done + Send + Sync + 'static) {
        let (sender, bell) = (self.sender.clone(), self.bell.clone());
        let job = Arc::new(move || {
            let _ = sender.send(chore());
            let _ = bell.write(1);
        });
        let on_thread = job.clone();
        if thread::Builder::new().spawn(move || on_thread()).is_err() {
            job();
        }
    }

    pub fn finished(&self) -> Vec<Done> {
        let _ = self.bell.read();
        self.receiver.try_iter().collect()
    }
}

pub fn has_files(launch: &Launch) -> bool {
    matches!(launch.workdir, Workdir::Fresh(_))
        || launch.checkpoint.is_some()
        || !(launch.inputs.is_empty() && launch.outputs.is_empty() && launch.secrets.is_empty())
}

/// Without a trailing slash, which would lead through a link to what it points at.
fn itself(workdir: &Path, name: &str) -> PathBuf {
    workdir.join(name).components().collect()
}

fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// A phrase such as `its input a.csv is missing`.
fn trouble(role: &str, name: impl std::fmt::Display, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => format!("its {role} {name} is missing"),
        _ => format!("its {role} {name} cannot be used: {error}"),
    }
}

pub fn unusable_workdir(workdir: &Path, error: &io::Error) -> NotStarted {
    NotStarted::because(trouble("working directory", workdir.display(), error))
}

/// `user` is who the task is to run as, if that is not left to the launcher.
pub fn prepare(
    launch: &Launch,
    state: &StateDir,
    user: Option<&str>,
    umask: u32,
    attach: Option<&str>,
) -> Result<Prepared, NotStarted> {
    let account = user.map(Account::find).transpose().map_err(NotStarted::because)?.flatten();
    let workdir = state.workdir(launch.attempt.run, &launch.workdir);
    let is_fresh = matches!(launch.workdir, Workdir::Fresh(_));
    if is_fresh {
        state.make_fresh_folder(launch.attempt.run, account.as_ref()).map_err(NotStarted::node_trouble)?;
    }
    let prepared = acting_as(account.as_ref(), || {
        if is_fresh {
            create_folders(&workdir, umask).map_err(|error| unusable_workdir(&workdir, &error))?;
        }
        prepare_files(launch, &workdir, umask)
    });
    let prepared = prepared.map_err(NotStarted::node_trouble)??;
    let attached = attach.map(attach::fetch).transpose().map_err(|_| Stop::CallerGone)?;
    Ok(Prepared { account, attached, ..prepared })
}

fn prepare_files(launch: &Launch, workdir: &Path, umask: u32) -> Result<Prepared, NotStarted> {
    let refuse = |role, name: &str, error| NotStarted::because(trouble(role, name, &error));
    fs::metadata(workdir).map_err(|error| unusable_workdir(workdir, &error))?;
    let mut prepared = Prepared::default();
    for input in &launch.inputs {
        let (facts, paths) = match (files::look(workdir, input), input) {
            (Ok((facts, paths)), _) => (Some(facts), paths),
            (Err(error), Input::Path(path)) if launch.inputs_required => {
                return Err(refuse("input", path, error));
            }
            (Err(error), Input::Glob { glob }) if launch.inputs_required => {
                return Err(NotStarted::because(format!("its input {glob} cannot be used: {error}")));
            }
            (Err(_), Input::Path(path)) => (None, vec![path.clone()]),
            (Err(_), Input::Glob { .. }) => (None, Vec::new()),
        };
        prepared.found.inputs.push(facts);
        prepared.input_paths.extend(paths);
    }
    for (name, Secret::File(file)) in &launch.secrets {
        let value = read_secret(&workdir.join(file)).map_err(|error| refuse("secret file", file, error))?;
        prepared.secrets.push((name.clone(), value));
    }
    for (position, output) in launch.outputs.iter().enumerate() {
        let path = itself(workdir, output);
        if launch.stale_outputs.contains(output) {
            remove(&path).map_err(|error| refuse("partial output", output, error))?;
        }
        if is_absent(&path) {
            prepared.found.absent_outputs.push(position);
        }
    }
    if let Some(folder) = checkpoint::folder(launch, workdir) {
        let name = folder.to_string_lossy();
        create_folders(&folder, umask).map_err(|error| refuse("checkpoint folder", &name, error))?;
    }
    for output in prepared.found.absent(launch) {
        if let Some(parent) = itself(workdir, output).parent() {
            create_folders(parent, umask).map_err(|error| refuse("folder for the output", output, error))?;
        }
    }
    Ok(prepared)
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

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Makes the missing folders of a path as the task itself would, under its umask.
fn create_folders(path: &Path, umask: u32) -> io::Result<()> {
    let mode = 0o777 & !umask;
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| is_absent(folder)).collect();
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    for folder in missing.into_iter().filter(|_| mode & own_process::UMASK != 0) {
        fs::set_permissions(
            folder,
            Permissions::from_mode(fs::metadata(folder)?.permissions().mode() | mode),
        )?;
    }
    Ok(())
}

/// Fails a success that lacks an output, and notes which outputs a failure has left.
pub fn inspect_outputs(launch: &Launch, workdir: &Path, found: &Found, result: &mut AttemptResult) {
    if result.outcome == Outcome::Succeeded {
        let facts = |name| files::facts(&workdir.join(name)).map_err(|error| trouble("output", name, &error));
        match launch.outputs.iter().map(facts).collect::<Result<Vec<FileFacts>, _>>() {
            Ok(outputs) => return result.outputs = outputs,
            Err(trouble) => {
                result.outcome = Outcome::Failed;
                result.reason = Some(format!("exited with status 0, but {trouble}"));
            }
        }
    }
    let created = found.absent(launch).filter(|name| !is_absent(&itself(workdir, name)));
    result.created_outputs = created.cloned().collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{launch, tree};

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_retry_removes_only_the_declared_outputs_that_the_failure_created() {
        let root = tree(&[("old", ""), ("precious/data", "")]);
        let at = |name| root.path().join(name);
        let first = Launch { outputs: names(&["old", "deep/new", "link/", "never"]), ..launch(1) };
        let prepared = prepare_files(&first, root.path(), 0o022).unwrap();
        fs::write(at("deep/new"), "half").unwrap();
        std::os::unix::fs::symlink("precious", at("link")).unwrap();
        let mut result = AttemptResult::unmeasured(Outcome::Succeeded, "");
        inspect_outputs(&first, root.path(), &prepared.found, &mut result);
        assert_eq!(result.reason.unwrap(), "exited with status 0, but its output never is missing");
        assert_eq!(result.created_outputs, ["deep/new", "link/"]);

        let stale_outputs = [result.created_outputs, names(&["precious"])].concat();
        prepare_files(&Launch { stale_outputs, ..first }, root.path(), 0o022).unwrap();
        assert_eq!(
            ["old", "precious/data", "deep/new", "link"].map(|name| at(name).exists()),
            [true, true, false, false]
        );
    }

    #[test]
    fn a_missing_input_stops_only_a_task_that_requires_it() {
        let root = tree(&[("here", "12345")]);
        let required = Launch { inputs: vec!["here".into(), "gone".into()], ..launch(1) };
        let failure = prepare_files(&required, root.path(), 0).err().unwrap();
        assert_eq!(failure.reason, "could not start: its input gone is missing");
        let prepared = prepare_files(&Launch { inputs_required: false, ..required }, root.path(), 0).unwrap();
        assert_eq!(prepared.found.input_size(), Some(Bytes(5)));
        assert_eq!(prepared.input_paths, ["here", "gone"]);
    }

    #[test]
    fn a_glob_gives_its_matches_and_is_never_passed_as_it_is_written() {
        let root = tree(&[("b.txt", "12"), ("a b.txt", "345")]);
        let inputs = ["*.txt", "*.csv"].map(|glob| Input::Glob { glob: glob.into() });
        let required = Launch { inputs: inputs.into(), ..launch(1) };
        let failure = prepare_files(&required, root.path(), 0).err().unwrap();
        assert_eq!(failure.reason, "could not start: its input *.csv cannot be used: nothing matches it");
        let prepared = prepare_files(&Launch { inputs_required: false, ..required }, root.path(), 0).unwrap();
        assert_eq!(prepared.input_paths, ["a b.txt", "b.txt"]);
        let sizes: Vec<_> = prepared.found.inputs.iter().map(|facts| facts.map(|it| it.size)).collect();
        assert_eq!(sizes, [Some(Bytes(5)), None]);
    }

    #[test]
    fn a_secret_loses_one_final_newline_and_cannot_be_endless() {
        assert_eq!(read_secret(&tree(&[("key", "a\n\n")]).path().join("key")).unwrap(), b"a\n");
        assert!(read_secret(Path::new("/dev/zero")).is_err());
    }
}
