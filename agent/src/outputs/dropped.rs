//! Finds the outputs of the items that a group had in an earlier run and does not have in this run.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use highwater_common::ids::RunId;

use super::record::Records;

/// How many answers are cached. Each takes a read of all the records, and many tasks may follow one group.
const CACHE_ENTRIES: usize = 16;

type CacheKey = (PathBuf, RunId, Vec<String>);

static CACHE: Mutex<VecDeque<(CacheKey, Arc<HashSet<PathBuf>>)>> = Mutex::new(VecDeque::new());

/// Returns true if `task` is one of `names`, or is a member of a group among them.
pub fn belongs_to(task: &str, names: &[String]) -> bool {
    let rest_after = |name: &String| task.strip_prefix(name.as_str());
    names.iter().filter_map(rest_after).any(|rest| rest.is_empty() || rest.starts_with(['[', '/']))
}

/// The outputs of those members of `groups` that have no output in this run. The groups must have ended.
pub fn outputs_of_dropped_items(records: &Records, run: RunId, groups: &[String]) -> Arc<HashSet<PathBuf>> {
    let answers = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let question = (records.folder.clone(), run, groups.to_vec());
    if let Some((_, answer)) = answers().iter().find(|(asked, _)| *asked == question) {
        return answer.clone();
    }
    let (mut present, mut others) = (HashSet::new(), Vec::new());
    for record in records.all().filter(|record| belongs_to(&record.task, groups)) {
        if record.runs.contains(&run) {
            present.insert(record.task);
        } else {
            others.push((record.task, records.absolute(&record.path)));
        }
    }
    let dropped = others.into_iter().filter(|(task, _)| !present.contains(task));
    let answer = Arc::new(dropped.map(|(_, path)| path).collect::<HashSet<_>>());
    let mut answers = answers();
    answers.truncate(CACHE_ENTRIES - 1);
    answers.push_front((question, answer.clone()));
    answer
}
