//! Tells the user of a failed task that it may have missed a file which stayed on another node.

use std::collections::HashSet;

use highwater_common::ids::TaskId;
use highwater_common::link::AttemptResult;

use super::ancestors::{Ancestors, leaves};
use super::words::possible_paths;
use crate::records::Home;
use crate::run::Run;

/// At most this many of the tasks before a failed task are looked at.
const MOST_ANCESTORS: usize = 200;
/// Programs say one of these, in some letter case, when they miss a file.
const SIGNS: [&str; 10] = [
    "no such file",
    "not found",
    "notfound",
    "missing",
    "not exist",
    "cannot open",
    "can't open",
    "could not open",
    "failed to open",
    "unable to open",
];

impl Run {
    /// Returns whole sentences to add to the reason of a task that has failed on this node.
    pub fn hint_at_files_elsewhere(&self, id: TaskId, result: &AttemptResult, node: &Home) -> Option<String> {
        let output = result.log_tail.clone().unwrap_or_default();
        let said = [output, result.reason.clone().unwrap_or_default()];
        let has_sign =
            said.iter().map(|text| text.to_lowercase()).any(|text| SIGNS.iter().any(|it| text.contains(it)));
        // A silent failure may be that of `test -f`.
        let may_have_missed = has_sign || (result.exit_code == Some(1) && said[0].trim().is_empty());
        if !may_have_missed || result.reason.as_ref().is_some_and(|reason| reason.contains("its output")) {
            return None;
        }
        self.hint_at_named_file(id, &said, node).or_else(|| self.hint_at_ancestor(id, node))
    }

    /// For a task that complains of a declared file which was not brought to it.
    fn hint_at_named_file(&self, id: TaskId, said: &[String], node: &Home) -> Option<String> {
        let needed: HashSet<&str> =
            self.needs(id, false).iter().map(|it| &it.found.file.placed.path[..]).collect();
        let mut hint = None;
        self.for_each_named(self.workflow.task(id).workdir(), &possible_paths(said, &[]), |hit| {
            for found in self.files_at(hit).filter(|found| found.is_current && found.maker != Some(id)) {
                let (file, path) = (found.file, hit.path);
                if needed.contains(path) || file.holders.contains(node) || !self.files.can_be_had(file) {
                    continue;
                }
                hint = Some(match found.maker.map(|maker| self.workflow.task(maker).name()) {
                    Some(maker) => format!(
                        "{path} is an output of {maker} on another node, and only declared files travel. Add it to \
                         this task's `inputs`"
                    ),
                    None => format!("The upload {path} goes only to the tasks that have it in their `inputs`. Add it"),
                });
            }
        });
        hint
    }

    fn hint_at_ancestor(&self, id: TaskId, node: &Home) -> Option<String> {
        let ancestors = Ancestors::of(&self.workflow, id).nearest(MOST_ANCESTORS);
        let mut earlier =
            ancestors.flat_map(|ancestor| leaves(&self.workflow, ancestor)).take(MOST_ANCESTORS);
        earlier.find_map(|other| {
            let ran_on = self.task(other).record.proof.as_ref()?.node.as_ref().filter(|it| **it != node.node)?;
            Some(format!(
                "It may have missed a file that {} left on {ran_on}, since only declared files travel. Declare that \
                 in `outputs` and `inputs`, or give the run a `workdir` that all nodes share",
                self.workflow.task(other).name()
            ))
        })
    }
}
