//! Lets a test take an attempt's files through all their steps, with a function in place of the command.

use std::sync::Arc;

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Launch};

use super::finalize::finalize;
use super::prepare::Preparation;
use crate::state_dir::StateDir;

/// `command` returns `None` if the launcher is to die before it has finalized the attempt.
pub fn pretend(launch: Launch, command: impl FnOnce() -> Option<Outcome>) -> Option<AttemptResult> {
    let folder = tempfile::tempdir().unwrap();
    let state = Arc::new(StateDir::open(folder.path()).unwrap());
    let workdir = state.workdir(launch.attempt.run, &launch.workdir);
    let preparation = Preparation {
        installers: None,
        caller: launch.caller.clone().unwrap_or_default(),
        launch: Arc::new(launch),
        activated: None,
        node: "n1".into(),
        state,
        spares: Arc::default(),
        datasets: None,
        user: None,
        attach: None,
        is_stopped: Arc::default(),
    };
    let mut prepared = match preparation.run() {
        Ok(prepared) => prepared,
        Err(result) => return Some(*result),
    };
    if let Some(tmpdir) = prepared.files.tmpdir.take() {
        super::tmpdir::remove(&tmpdir);
    }
    let mut result = AttemptResult::unmeasured(command()?, "");
    finalize(&preparation.launch, &preparation.state, &workdir, None, prepared.files, &mut result);
    Some(result)
}
