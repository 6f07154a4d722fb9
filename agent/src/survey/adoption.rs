//! Takes a task as having succeeded, with its files as they are now.

use highwater_common::ids::RunId;
use highwater_common::link::Provenance;
use highwater_common::workflow::remote::is_object;

use super::worker::{Case, Worker};
use crate::objects::ObjectMakers;
use crate::outputs;
use crate::successes::Success;
use crate::successes::draft::Subject;

impl Case<'_> {
    /// Returns the success that the task would have if it had just run.
    pub fn present_success(&self, worker: &mut Worker, run: RunId, provenance: &Provenance) -> Success {
        let Self { task, command, site, shelf } = self;
        let scan = &command.scan(Some(&shelf.records), &mut worker.mentions, None);
        let environment_files = &task.environment_files;
        let subject =
            Subject { task: &task.name, run, provenance, command, scan, environment_files, withheld: &[] };
        let mut success = subject.draft(site);
        success.complete(site, &task.outputs, |index| task.temporary.contains(&index));
        success
    }

    /// Writes the records of the task's outputs.
    pub fn adopt_outputs(&self, run: RunId) -> Result<(), String> {
        let Self { task, site, shelf, .. } = self;
        for name in task.outputs.iter().filter(|_| !shelf.is_dry_run) {
            if is_object(name) {
                ObjectMakers::new(&shelf.records, run).note(
                    &task.name,
                    name,
                    &site.objects_at(&name.as_str().into()),
                );
                continue;
            }
            outputs::adopt(&shelf.records, run, &task.name, site.workdir(), name)
                .map_err(|error| format!("the output {name} of {} cannot be adopted: {error}", task.name))?;
        }
        Ok(())
    }
}
