//! The step of a fetch that gathers a task's datasets.

use std::time::Instant;

use highwater_common::link::{Blame, FetchFailure, WantedDataset};
use highwater_peers::datasets::BlockError;

use super::job::{Job, failure};
use crate::datasets::Keeper;

pub fn gather(datasets: &Keeper, job: &Job, wanted: &[WantedDataset]) -> Result<(), FetchFailure> {
    for WantedDataset { name, map } in wanted {
        let map = map.as_ref().map_err(|(blame, reason)| failure(*blame, reason))?;
        let began = Instant::now();
        let moved = datasets.gather(map, &|| job.is_cancelled()).map_err(|error| match error {
            BlockError::Local(cause) => failure(
                Blame::Node,
                format!("could not gather mem://{name} ({}) on its disk: {cause}", map.size),
            ),
            BlockError::Nodes(cause) => {
                failure(Blame::Source, format!("could not get mem://{name}: {cause}"))
            }
        })?;
        // The nodes sent at the same time, so each counts with its part of that time.
        let (time, total) =
            (began.elapsed(), moved.iter().map(|(_, bytes)| bytes.as_f64()).sum::<f64>().max(1.0));
        for (node, bytes) in moved {
            job.note_transfer(Some(&node), bytes, time.mul_f64(bytes.as_f64() / total));
        }
    }
    Ok(())
}
