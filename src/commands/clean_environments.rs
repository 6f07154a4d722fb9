//! The part of `highwater clean` that lists and removes a run directory's environments.

use std::path::Path;

use highwater_agent::EnvironmentState;
use highwater_common::units::Bytes;
use serde::Serialize;

use crate::failure::Failure;
use crate::print;

#[derive(Serialize)]
pub struct Listed {
    path: String,
    /// The file that the environment was built from, or `None` if its build did not end.
    file: Option<String>,
    size_bytes: Bytes,
    state: EnvironmentState,
    #[serde(skip)]
    is_chosen: bool,
    removed: bool,
}

/// Removes the environments that cannot be used, or with `takes_all` every one that is not in use.
pub fn clean(root: &Path, takes_all: bool, is_dry_run: bool) -> Result<Vec<Listed>, Failure> {
    let mut listed = Vec::new();
    for environment in highwater_agent::environments_in(root) {
        let (path, mut state) = (environment.path.display().to_string(), environment.state);
        let is_wanted = takes_all || state == EnvironmentState::Unusable;
        let mut removed = false;
        if is_wanted && !is_dry_run {
            removed = highwater_agent::remove_environment(root, &environment)
                .map_err(|error| Failure::internal(format!("cannot remove {path}: {error}")))?;
            if !removed {
                state = EnvironmentState::InUse;
            }
        }
        let is_chosen = is_wanted && state != EnvironmentState::InUse;
        listed.push(Listed {
            path,
            file: environment.file,
            size_bytes: environment.size,
            state,
            is_chosen,
            removed,
        });
    }
    Ok(listed)
}

pub fn print_text(listed: &[Listed]) {
    if listed.is_empty() {
        return;
    }
    let row = |environment: &Listed| {
        let what = match (environment.state, &environment.file) {
            (EnvironmentState::InUse, _) => "in use",
            (EnvironmentState::Current, _) => "current",
            (EnvironmentState::Outdated, _) => "its file has changed since",
            (EnvironmentState::Unusable, Some(_)) => "built in another folder",
            (EnvironmentState::Unusable, None) => "its build did not end",
        };
        let fate = match (environment.removed, environment.is_chosen) {
            (true, _) => "removed",
            (false, true) => "to be removed",
            (false, false) => "kept",
        };
        let file = print::or_dash(environment.file.as_ref());
        [environment.path.clone(), environment.size_bytes.to_string(), file, what.into(), fate.into()]
    };
    print::line("");
    print::table(["ENVIRONMENT", ">SIZE", "FROM", "WHAT", ""], listed.iter().map(row));
    if listed.iter().any(|it| !it.is_chosen && !it.removed && it.state != EnvironmentState::InUse) {
        print::line("\nAn environment that can still be used is removed only with --environments or --all.");
    }
}
