//! Values and folders that the crate's tests share.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::ids::{AttemptId, RunId, TaskId};
use highwater_common::link::{Cap, Group, Launch, Step, Workdir};
use highwater_common::units::Bytes;
use highwater_peers::Dialer;
use tempfile::TempDir;
use uuid::Uuid;

use crate::content::Store;
use crate::fetching::Means;
use crate::state_dir::StateDir;

pub fn attempt(task: u32) -> AttemptId {
    AttemptId { run: RunId(Uuid::nil()), task: TaskId(task), number: 1, epoch: 1, serial: task.into() }
}

pub fn launch(task: u32) -> Launch {
    Launch {
        attempt: attempt(task),
        task_name: format!("t{task}"),
        argv: vec!["true".into()],
        workdir: Workdir::At("/".into()),
        user: None,
        caller: None,
        env: Vec::new(),
        secrets: BTreeMap::new(),
        inputs: Vec::new(),
        passes_inputs: false,
        wrap: Default::default(),
        pipe: Vec::new(),
        scratch: None,
        checkpoint: None,
        environment: None,
        log: None,
        job: None,
        inputs_required: true,
        outputs: Vec::new(),
        named_values: Vec::new(),
        jvm: true,
        filing: None,
        command_texts: Vec::new(),
        provenance: None,
        objects: None,
        publishing: None,
        datasets: None,
        reservation: Bytes::mib(100),
        cap: Cap::Learned { max: None },
        sizing: Default::default(),
        filling: Default::default(),
        group: Group { stage: None, cap: None },
        threads: 1,
        sets_thread_variables: false,
        resources: BTreeMap::new(),
        timeout: None,
        grace: Duration::from_secs(1),
    }
}

/// Returns a `pipe` whose steps have these reservations and caps.
pub fn pipe(task: u32, steps: &[(Bytes, Cap)]) -> Launch {
    let step = |&(reservation, cap): &(Bytes, Cap)| Step {
        argv: vec!["cat".into()],
        passes_inputs: false,
        env: Vec::new(),
        reservation,
        cap,
        sizing: Default::default(),
        threads: 1,
        sets_thread_variables: false,
    };
    let reservation = steps.iter().map(|(reservation, _)| *reservation).sum();
    Launch { argv: Vec::new(), pipe: steps.iter().map(step).collect(), reservation, ..launch(task) }
}

/// A temporary folder with these files and contents.
pub fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

/// What an agent with this state directory needs in order to fetch from other nodes.
pub fn means(state_dir: &Path, cache_size: Option<Bytes>) -> Arc<Means> {
    let state = Arc::new(StateDir::create(state_dir).unwrap());
    let store = Arc::new(Store::new(&state, cache_size));
    Arc::new(Means::new(state, store, Dialer::default(), None))
}
