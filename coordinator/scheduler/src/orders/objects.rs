//! What a node is told about a task's objects in S3.

use std::collections::HashSet;
use std::sync::Arc;

use highwater_common::ids::TaskId;
use highwater_common::link::{Caller, ObjectAccess, ObjectOrder, is_s3_variable};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::is_object;

use super::files::{doubtful_tasks, project};
use crate::run::Run;

/// Returns `None` for a task that names nothing in S3.
pub fn object_order(run: &Run, id: TaskId) -> Option<Box<ObjectOrder>> {
    let task = run.workflow.task(id);
    let access = *ObjectAccess::of(task)?;
    let inputs: Vec<Input> = task.remote_inputs().filter(|input| is_object(input.text())).cloned().collect();
    let outputs: Vec<String> =
        task.remote_outputs().filter(|path| is_object(path)).map(String::from).collect();
    let updated = task.updated_objects();
    let read: HashSet<&str> =
        inputs.iter().map(Input::text).chain(updated.iter().map(String::as_str)).collect();
    let in_place = outputs.iter().filter(|output| read.contains(output.as_str())).cloned().collect();
    let caller = run.caller.as_ref().map(|caller| {
        let all = caller.environment.iter();
        let environment = all.filter(|(name, _)| name.as_os_str().to_str().is_some_and(is_s3_variable));
        Arc::new(Caller {
            environment: environment.cloned().collect(),
            umask: caller.umask,
            ..Caller::default()
        })
    });
    Some(Box::new(ObjectOrder {
        access,
        caller,
        project: project(run, id),
        workflow: run.workflow.name.clone(),
        inputs,
        inputs_required: !task.is_handler(),
        outputs,
        in_place,
        takes_leftovers: task.takes_leftovers(),
        doubtful_tasks: doubtful_tasks(run, task),
    }))
}
