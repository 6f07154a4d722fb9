//! Hands out the ids of a node's resources, such as its GPUs.

use std::collections::{BTreeMap, HashMap};

use highwater_common::ids::AttemptId;

use crate::gpus::Maker;

/// The ids of devices, by the name of their resource.
pub type Ids = BTreeMap<String, Vec<String>>;

const GPU: &str = "gpu";

#[derive(Debug, Default)]
pub struct Devices(HashMap<AttemptId, Ids>);

impl Devices {
    /// Chooses the least used ids of each resource. Those are unused unless a `full-parallel` stage wants more than
    /// there are.
    pub fn assign(&mut self, attempt: AttemptId, wanted: &BTreeMap<String, u64>, node: &Ids) -> &Ids {
        let choose = |(name, count): (&String, &u64)| {
            let mut ids = node.get(name)?.clone();
            let users = |id: &String| {
                self.0.values().filter(|given| given.get(name).is_some_and(|ids| ids.contains(id))).count()
            };
            ids.sort_by_cached_key(users);
            ids.truncate(usize::try_from(*count).unwrap_or(usize::MAX));
            Some((name.clone(), ids))
        };
        let given = wanted.iter().filter_map(choose).collect();
        self.0.entry(attempt).or_insert(given)
    }

    pub fn release(&mut self, attempt: AttemptId) {
        self.0.remove(&attempt);
    }
}

/// Returns the variables that tell a task its devices. With `hides`, a task that has no GPU sees none of the node's.
pub fn variables(given: &Ids, node: &Ids, hides: bool) -> Vec<(String, String)> {
    let own = given.iter().map(|(name, ids)| {
        let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("HIGHWATER_TASK_RESOURCE_{name}"), ids.join(","))
    });
    let mut variables: Vec<_> = own.collect();
    if let Some(ids) = given.get(GPU) {
        variables.extend(Maker::here().variables(ids));
    } else if hides && node.contains_key(GPU) {
        variables.extend(Maker::here().variables(&[]));
    }
    variables
}
