//! The options by which the shims choose jobs.

use nix::unistd::{User, getuid};

use crate::failure::Failure;
use crate::shims::getopt::Given;
use crate::shims::notation::job_id::JobId;
use crate::shims::spool::{Batch, Entry, Spool, Standing};

/// The ids on a command line. `None` stands for all jobs.
pub struct Ids(pub Option<Vec<JobId>>);

impl Ids {
    /// Returns the batches that the ids name, or else those from `all`.
    pub fn entries(
        &self,
        spool: &Spool,
        all: impl FnOnce() -> Result<Vec<u64>, Failure>,
    ) -> Result<Vec<Entry>, Failure> {
        match &self.0 {
            Some(ids) => spool.entries_with(ids.iter().map(|id| id.number)),
            None => spool.entries(all()?),
        }
    }

    /// Returns the positions of a batch's jobs that the ids name, in rising order.
    pub fn positions(&self, batch: &Batch) -> Vec<usize> {
        let Some(ids) = &self.0 else { return (0..batch.size()).collect() };
        let mut positions: Vec<usize> = ids.iter().flat_map(|id| batch.positions(id)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// Whether only some of a batch's elements were named.
    pub fn name_elements(&self) -> bool {
        self.0.iter().flatten().any(|id| id.indices.is_some())
    }
}

/// Returns true if the list of users has this one, or else the first name that is no user's. The spool has only
/// this user's jobs.
pub fn names_own_user<'a>(users: &[&'a str]) -> Result<bool, &'a str> {
    let mut is_named = false;
    for user in users {
        let by_name = || User::from_name(user).ok().flatten().map(|found| found.uid.as_raw());
        is_named |= user.parse().ok().or_else(by_name).ok_or(*user)? == getuid().as_raw();
    }
    Ok(is_named)
}

/// Applies the options that choose batches by name, partition, account and quality of service.
pub fn admits_batch(given: &Given, batch: &Batch) -> bool {
    let admits = |options: &[&str], values: &[&str]| {
        let list = given.last_of(options).and_then(|(name, _)| given.list(name));
        list.is_none_or(|list| list.iter().any(|item| values.contains(item)))
    };
    // A job's own name may have a comma.
    let is_named = given.last_of(&["name", "jobname"]).is_some_and(|(_, name)| name == batch.name);
    (is_named || admits(&["name", "jobname"], &[&batch.name]))
        && admits(&["partition", "partitions"], &batch.partition.split(',').collect::<Vec<_>>())
        && admits(&["account", "accounts"], batch.account.as_deref().as_slice())
        && admits(&["qos"], &[&batch.qos])
}

pub fn admits_node(given: &Given, standing: &Standing) -> bool {
    given
        .list("nodelist")
        .is_none_or(|nodes| standing.node.as_deref().is_some_and(|node| nodes.contains(&node)))
}
