//! Spells the targets on a command line as a coordinator takes them.

use std::path::Path;

use highwater_common::workflow::remote::{is_remote, local_path};
use highwater_common::workflow::{Workflow, normalize};

fn names_a_task(target: &str, workflow: &Workflow) -> bool {
    workflow.tasks.iter().any(|task| {
        target.strip_prefix(&task.name).is_some_and(|rest| {
            let is_used_task =
                rest.starts_with('/') && task.patterns.as_ref().is_some_and(|it| it.used.is_some());
            rest.is_empty() || rest.starts_with('[') || is_used_task
        })
    })
}

/// A coordinator takes a path from the run directory. A user may also give it from the current folder, as the shell
/// completes it. That reading wins if it leads into the run directory.
pub fn from_here(targets: &[String], workflow: &Workflow, directory: &Path) -> Vec<String> {
    let (here, directory) = (std::env::current_dir().unwrap_or_default(), real(directory));
    let spell = |target: &String| {
        let inside = normalize(&here.join(target)).strip_prefix(&directory).map(Path::to_owned);
        match inside {
            Ok(inside)
                if here != directory
                    && !is_remote(&local_path(target))
                    && !names_a_task(target, workflow) =>
            {
                format!("./{}", inside.display())
            }
            _ => target.clone(),
        }
    };
    targets.iter().map(spell).collect()
}

/// The current folder is known only with its links followed.
fn real(directory: &Path) -> std::path::PathBuf {
    directory.canonicalize().unwrap_or_else(|_| directory.into())
}
