//! Decides which of the node's paths a container gets, and chooses the program that creates the container.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use highwater_common::workflow::{Container, Root, normalize};
use nix::unistd::{AccessFlags, access};

use super::container_view::View;
use super::failure::{Failure, cannot};
use super::{apptainer, bubblewrap, confinement};
use crate::gpus::{self, Maker};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Returns the command that runs `argv` in the container. Relative paths start from the real working directory.
pub fn command(
    container: &Container,
    workdir: &Path,
    sandbox_dir: Option<&Path>,
    is_sample: bool,
    argv: &[OsString],
) -> Result<Command, Failure> {
    let own =
        ["PWD", "TMPDIR", "HIGHWATER_TASK_SCRATCH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let own = own.chain(["/tmp".into(), workdir.into()]).filter(|path| path.is_absolute() && path.exists());
    let mut paths = Vec::new();
    for path in own.chain(container.binds.iter().map(|bind| workdir.join(bind))) {
        // If the path is a link, the container needs both the link and its target.
        paths.push(fs::canonicalize(&path).map_err(cannot("give the container", path.display()))?);
        let unresolved = normalize(&path);
        if unresolved.exists() {
            paths.push(unresolved);
        }
    }
    let (mut shared, mut read_only) = (outermost(paths), Vec::new());
    if is_sample {
        let disposable = confinement::disposable_places(workdir);
        read_only
            .extend(shared.iter().filter(|path| !disposable.iter().any(|it| path.starts_with(it))).cloned());
        let own = env::var_os("TMPDIR").and_then(|own| fs::canonicalize(own).ok());
        read_only.retain(|path| Some(path) != own.as_ref());
        let is_covered = |own: &PathBuf| read_only.iter().any(|path| own.starts_with(path));
        shared.extend(own.filter(is_covered));
    }
    let view = View {
        shared,
        read_only,
        start: sandbox_dir.unwrap_or(workdir).into(),
        gpus: gpus::visible().filter(|ids| !ids.is_empty()).map(|_| Maker::here()),
    };
    if view.shared == [Path::new("/")] {
        return Err(Failure::new(
            "the node's / would hide all of the container. Use another folder as `workdir` and in `binds`",
        ));
    }
    let mut command = match &container.root {
        Root::Image(image) => apptainer::command(find("apptainer", "Apptainer")?, image, workdir, &view)?,
        Root::Folder(root) => bubblewrap::command(find("bwrap", "bubblewrap")?, &workdir.join(root), &view)?,
    };
    command.args(argv);
    Ok(command)
}

fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

fn find(program: &str, package: &str) -> Result<Command, Failure> {
    let path = env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(program));
    let found = candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
    found.map(Command::new).ok_or_else(|| Failure {
        message: format!(
            "this container needs `{program}`, which is not on the task's PATH. Install {package} on this node"
        ),
        status: 127,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_within_another_is_not_shared_again() {
        let paths = ["/a/b/c", "/a/b-c", "/tmp", "/a/b", "/a/b/d", "/tmp"].map(PathBuf::from);
        assert_eq!(outermost(paths.into()), ["/a/b", "/a/b-c", "/tmp"].map(PathBuf::from));
    }
}
