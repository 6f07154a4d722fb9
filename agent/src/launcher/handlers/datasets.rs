//! Reserves and frees the memory of datasets, and admits and ends the attempts that use them.

use std::time::Instant;

use highwater_common::attempt::Outcome;
use highwater_common::datasets::BlockSet;
use highwater_common::ids::AttemptId;
use highwater_common::link::{AttemptResult, Launch, Share};
use highwater_common::units::Bytes;
use uuid::Uuid;

use crate::launcher::datasets::refuse_outputs;
use crate::launcher::state::Launcher;
use crate::protocol::{DatasetRoom, Event};

impl Launcher {
    pub fn keep_dataset(&mut self, share: &Share) {
        self.datasets.remove_unwanted(share);
        let refusal = if share.blocks.is_empty() { None } else { self.make_room_for_share(share).err() };
        self.fit_capacity();
        self.peer.send(&Event::Dataset(DatasetRoom { refusal, ..self.datasets.room_of(share.dataset) }));
    }

    /// The error is a phrase that follows the node's name.
    fn make_room_for_share(&mut self, share: &Share) -> Result<(), String> {
        let earlier = self.datasets.room_of(share.dataset).blocks;
        let blocks = earlier.with(&share.blocks);
        let extra = blocks.memory(share.size) - earlier.memory(share.size);
        let refusal = |free| format!("has only {free} free, and its share is {extra}");
        self.make_room_for_datasets(extra).map_err(refusal)?;
        self.datasets.make_files(share, extra)?;
        self.datasets.set_room(DatasetRoom {
            dataset: share.dataset,
            size: share.size,
            blocks,
            refusal: None,
        });
        Ok(())
    }

    /// The error is the memory that is free.
    fn make_room_for_datasets(&mut self, amount: Bytes) -> Result<(), Bytes> {
        if amount == Bytes::ZERO {
            return Ok(());
        }
        self.settle(Instant::now());
        let (ledger, mut caps) = self.ledger_and_caps();
        ledger.make_room_for_dataset(amount, &mut caps)
    }

    /// Has the agent look at a dataset's files again.
    fn report_dataset(&mut self, dataset: Uuid) {
        self.peer.send(&Event::Dataset(self.datasets.room_of(dataset)));
    }

    /// An input may have been replaced or damaged since the attempt was placed. The coordinator is then told what the
    /// node really has.
    pub fn lacks_datasets_of(&mut self, launch: &Launch) -> bool {
        let Some(datasets) = launch.datasets.as_deref().filter(|wanted| !self.datasets.has_inputs(wanted))
        else {
            return false;
        };
        datasets
            .inputs
            .iter()
            .filter_map(|(_, version)| *version)
            .for_each(|dataset| self.report_dataset(dataset));
        true
    }

    /// Call it when the ledger has admitted an attempt.
    pub fn register_datasets(&mut self, launch: &mut Launch) {
        if launch.datasets.is_some() {
            let runs_as_agent = launch.user.is_none() && self.settings.task_user.is_none();
            self.datasets.enter(launch, runs_as_agent && nix::unistd::geteuid().is_root());
        }
    }

    /// Call it when the attempt has left the ledger. Its outputs take over their part of its memory.
    pub fn end_datasets(&mut self, attempt: AttemptId, result: &mut AttemptResult) {
        let Some(views) = self.datasets.leave(attempt) else { return };
        result.reason = result.reason.as_deref().map(|reason| views.with_urls(reason));
        // The coordinator works out a sample's size from that of the whole inputs.
        result.input_size = result.input_size.map(|size| size + views.left_out_of_samples());
        views.inputs.iter().for_each(|input| self.report_dataset(input.dataset));
        let total: Bytes =
            result.datasets.iter().map(|made| BlockSet::whole(made.size).memory(made.size)).sum();
        if result.outcome == Outcome::Succeeded && total > Bytes::ZERO {
            // This comes ahead of attempts that wait for memory, since the outputs are in memory already.
            let (ledger, mut caps) = self.ledger_and_caps();
            if !ledger.make_room_for_outputs(total, &mut caps) {
                refuse_outputs(total, result);
            }
            // The watchdog does not see what a task writes to tmpfs.
            result.peak = result.peak.map(|peak| peak.max(total));
        }
        if result.outcome != Outcome::Succeeded {
            return self.discard_datasets(attempt, result);
        }
        for made in &result.datasets {
            self.datasets.set_room(DatasetRoom::whole(made.dataset, made.size));
        }
        self.fit_capacity();
    }

    /// For an attempt that has not succeeded, or whose jobs went on after it had been given up.
    pub fn discard_datasets(&mut self, attempt: AttemptId, result: &mut AttemptResult) {
        self.datasets.remove_folders_of(attempt);
        for made in result.datasets.drain(..) {
            self.datasets.remove_blocks(made.dataset);
        }
    }
}
