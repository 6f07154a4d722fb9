//! Puts a task's environment together. Pure.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use highwater_common::ids::NodeName;
use highwater_common::link::{Caller, Launch};
use highwater_common::sizing::{LIMIT_VARIABLE, MEMORY_VARIABLE};
use highwater_common::threads::{self, SET_BY_NODE_VARIABLE, THREADS_VARIABLE};
use highwater_common::units::Bytes;

use crate::jvm::{Jvms, MARK_VARIABLE, OPTIONS_VARIABLE, OVERRIDE_VARIABLE};
use crate::task_user::TaskUser;

/// What the node adds to the caller's environment.
pub struct Additions<'a> {
    pub node: &'a NodeName,
    /// The memory that the attempt is to size itself for.
    pub memory: Bytes,
    pub workdir: &'a Path,
    pub tmpdir: Option<&'a Path>,
    pub scratch: Option<&'a Path>,
    pub secrets: &'a [(String, Vec<u8>)],
    pub devices: &'a [(String, String)],
    pub jvms: Option<&'a Jvms>,
    pub run_as: Option<&'a TaskUser>,
}

pub fn find<'a>(caller: &'a Caller, wanted: &str) -> Option<&'a OsStr> {
    let found = caller.environment.iter().rfind(|(name, _)| name.as_bytes() == wanted.as_bytes());
    found.map(|(_, value)| value.as_os_str())
}

/// Looks a variable up in the task's `secrets`, then in its `env`, and then in its caller's environment.
pub fn of_task<'a>(
    caller: &'a Caller,
    launch: &'a Launch,
    secrets: &'a [(String, Vec<u8>)],
    wanted: &str,
) -> Option<&'a OsStr> {
    let secret = secrets.iter().find(|(name, _)| name == wanted).map(|(_, value)| OsStr::from_bytes(value));
    let own = launch.env.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_ref());
    secret.or(own).or_else(|| find(caller, wanted))
}

/// Returns the variables that a task has before its workflow and its node add any.
pub fn inherited<'a>(
    caller: &'a Caller,
    launch: &Launch,
    run_as: Option<&'a TaskUser>,
) -> BTreeMap<&'a [u8], &'a [u8]> {
    let mut variables = BTreeMap::<&[u8], &[u8]>::new();
    variables.extend(caller.environment.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    // The agent's own environment describes the agent's user.
    if let Some(TaskUser { name, home, .. }) = run_as.filter(|_| launch.caller.is_none()) {
        let own =
            [("HOME", home.as_os_str().as_bytes()), ("USER", name.as_bytes()), ("LOGNAME", name.as_bytes())];
        variables.extend(own.map(|(variable, value)| (variable.as_bytes(), value)));
    }
    variables
}

/// Returns the variables that tell libraries how many threads to start. `own` has all that the user has set.
fn thread_variables(launch: &Launch, own: &BTreeMap<&[u8], &[u8]>) -> Vec<(&'static str, String)> {
    if !launch.sets_thread_variables {
        return Vec::new();
    }
    let words = || launch.argv.iter().map(|word| word.as_bytes());
    let is_set = |name: &str| own.contains_key(name.as_bytes()) || threads::is_set_in_command(name, words());
    let wanted = threads::variables_to_set(launch.threads, is_set);
    let mut variables: Vec<_> = wanted.into_iter().map(|(name, count)| (name, count.to_string())).collect();
    let listed: Vec<String> = variables.iter().map(|(name, count)| format!("{name}={count}")).collect();
    variables.push((SET_BY_NODE_VARIABLE, listed.join(" ")));
    variables
}

/// Returns entries of the form `NAME=value`, with each name once.
pub fn build(caller: &Caller, launch: &Launch, additions: &Additions) -> Vec<Vec<u8>> {
    let facts = [
        ("HIGHWATER_TASK_NAME", launch.task_name.clone()),
        ("HIGHWATER_TASK_RUN", launch.attempt.run.to_string()),
        ("HIGHWATER_TASK_ATTEMPT", launch.attempt.number.to_string()),
        ("HIGHWATER_TASK_NODE", additions.node.to_string()),
        (MEMORY_VARIABLE, additions.memory.0.to_string()),
        (LIMIT_VARIABLE, launch.sizing.limit.unwrap_or(additions.memory).0.to_string()),
        (THREADS_VARIABLE, launch.threads.to_string()),
    ];
    let checkpoints = super::checkpoint::folder(launch, additions.workdir);
    let paths = [
        ("PWD", Some(additions.workdir)),
        ("TMPDIR", additions.tmpdir),
        ("HIGHWATER_TASK_SCRATCH", additions.scratch),
        ("HIGHWATER_TASK_CHECKPOINT", checkpoints.as_deref()),
        (MARK_VARIABLE, additions.jvms.map(Jvms::mark)),
    ];
    let mut variables = inherited(caller, launch, additions.run_as);
    variables.extend(
        additions.devices.iter().chain(&launch.env).map(|(name, value)| (name.as_bytes(), value.as_bytes())),
    );
    variables.extend(additions.secrets.iter().map(|(name, value)| (name.as_bytes(), value.as_slice())));
    let for_libraries = thread_variables(launch, &variables);
    variables.extend(for_libraries.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    variables.extend(facts.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    variables.extend(
        paths.iter().filter_map(|(name, path)| Some((name.as_bytes(), (*path)?.as_os_str().as_bytes()))),
    );
    let jvm_options = additions.jvms.and_then(Jvms::options);
    variables.extend(jvm_options.map(|value| (OPTIONS_VARIABLE.as_bytes(), value)));
    let overriding = additions.jvms.and_then(Jvms::overriding_options);
    variables.extend(overriding.map(|value| (OVERRIDE_VARIABLE.as_bytes(), value)));
    let entry = |(name, value): (&[u8], &[u8])| {
        // Leave room for the NUL that ends the entry as a C string.
        let mut entry = Vec::with_capacity(name.len() + value.len() + 2);
        entry.extend_from_slice(name);
        entry.push(b'=');
        entry.extend_from_slice(value);
        entry
    };
    variables.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::launch;

    #[test]
    fn later_layers_win_and_each_name_appears_once() {
        let inherited =
            ["A", "B", "C", "HIGHWATER_TASK_NAME", "PWD"].map(|name| (name.into(), "caller".into()));
        let caller = Caller { environment: inherited.into(), ..Caller::default() };
        let env = ["B", "C"].map(|name| (name.to_owned(), "task".to_owned()));
        let additions = Additions {
            node: &"n1".into(),
            memory: Bytes(7),
            workdir: Path::new("/w"),
            tmpdir: None,
            scratch: None,
            devices: &[],
            jvms: None,
            run_as: None,
            secrets: &[("C".into(), b"secret".into())],
        };
        let built = build(&caller, &Launch { env: env.into(), ..launch(1) }, &additions);
        let built: Vec<_> = built.iter().map(|entry| str::from_utf8(entry).unwrap()).collect();
        assert_eq!(built.len(), 11);
        for entry in ["A=caller", "B=task", "C=secret", "HIGHWATER_TASK_NAME=t1", "PWD=/w"] {
            assert!(built.contains(&entry), "{entry} is not in {built:?}");
        }
    }
}
