//! Gets blocks from other nodes: to restore a dataset's copies, or to gather all of it on the disk for a task.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use highwater_common::datasets::BlockSet;
use highwater_common::ids::NodeName;
use highwater_common::link::BlockMap;
use highwater_common::units::Bytes;
use highwater_peers::datasets::{BlockClient, BlockError, Checksum};

use super::files::Blocks;
use super::keeper::Keeper;
use crate::blocking::pool;

/// A repair that has failed is not tried again sooner than this, however often orders ask for it.
const REPAIR_PAUSE: Duration = Duration::from_secs(1);
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Keeper {
    pub(super) fn start_repair(self: &Arc<Self>, map: BlockMap) {
        let (keeper, dataset) = (self.clone(), map.dataset);
        if !self.state().repairing.insert(dataset) {
            return;
        }
        pool::spawn(move || {
            if let Err(error) = keeper.repair(map) {
                tracing::warn!("some blocks of a dataset could not be copied to this node: {error}");
                std::thread::sleep(REPAIR_PAUSE);
            }
            // The report brings new orders, which must find the repair ended.
            keeper.state().repairing.remove(&dataset);
            keeper.look_at(dataset);
        });
    }

    fn repair(&self, map: BlockMap) -> Result<(), BlockError> {
        let dataset = map.dataset;
        let room = self.state().holdings.get(dataset).map(|holding| holding.room.clone()).unwrap_or_default();
        let blocks = Blocks::open_for_writing(&self.paths, dataset).map_err(BlockError::Local)?;
        let add =
            |block, bytes: &[u8]| self.add_block(&blocks, block, bytes, Checksum::of(dataset, block, bytes));
        BlockClient::new(self.dialer.clone(), map).read(&room.without(&blocks.present()), &add)
    }

    /// Makes sure that the node has the whole dataset in one file. Returns the bytes that came from each node.
    pub fn gather(
        &self,
        map: &BlockMap,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<(NodeName, Bytes)>, BlockError> {
        let mut state = self.state();
        while !state.gathering.insert(map.dataset) {
            if is_cancelled() {
                return Err(BlockError::Local(io::ErrorKind::Interrupted.into()));
            }
            let waited = self.gathering_ended.wait_timeout(state, CANCEL_CHECK_INTERVAL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(state);
        let (own, path) = (Blocks::open(&self.paths, map.dataset).ok(), self.paths.gathered(map.dataset));
        let mut gathered = Ok(Vec::new());
        if !own.as_ref().is_some_and(Blocks::is_whole) && !path.exists() {
            let (client, draft) =
                (BlockClient::new(self.dialer.clone(), map.clone()), path.with_extension("part"));
            gathered = (self.fill_draft(&client, own.as_ref(), &draft, is_cancelled))
                .and_then(|()| fs::rename(&draft, path).map_err(BlockError::Local))
                .map(|()| client.moved().into_iter().collect());
            _ = fs::remove_file(draft);
        }
        self.look_at(map.dataset);
        self.state().gathering.remove(&map.dataset);
        self.gathering_ended.notify_all();
        gathered
    }

    fn fill_draft(
        &self,
        client: &BlockClient,
        own: Option<&Blocks>,
        draft: &Path,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), BlockError> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.paths.all_gathered())?;
            File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(draft)
        };
        let file = create().map_err(BlockError::Local)?;
        let blocks = client.prepare_file(&file).map_err(BlockError::Local)?;
        let write = |block, bytes: &[u8]| {
            if is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { blocks.write(block, bytes) }
        };
        let (mut copied, mut buffer) = (BlockSet::default(), Vec::new());
        for block in own.map(Blocks::present).unwrap_or_default().iter() {
            if let Some(bytes) = own.and_then(|own| own.read_checked(block, &mut buffer)) {
                write(block, bytes).map_err(BlockError::Local)?;
                copied.insert(block);
            }
        }
        client.read(&BlockSet::whole(client.map().size).without(&copied), &write)
    }
}
