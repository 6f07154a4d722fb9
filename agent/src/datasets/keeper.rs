//! The agent's side of datasets: it passes the coordinator's orders on to the launcher, and reports what the files hold.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use highwater_common::ids::AttemptId;
use highwater_common::link::{DatasetOrders, DatasetReport, End, Ended, Holding, Orders, REVISION, Stamp};
use highwater_common::units::Bytes;
use highwater_peers::Dialer;
use tokio::sync::Notify;
use uuid::Uuid;

use super::files::{Blocks, Paths};
use super::holdings::Holdings;
use crate::protocol::{Command, DatasetRoom, Event, Snapshot};
use crate::state_dir::StateDir;

#[derive(Default)]
pub(super) struct State {
    pub holdings: Holdings,
    /// The outputs of attempts whose results the coordinator may not have yet. It would take them for strays.
    unacknowledged: HashMap<AttemptId, Vec<Uuid>>,
    /// An older launcher would misread a command about datasets.
    is_launcher_current: bool,
    pub repairing: HashSet<Uuid>,
    pub gathering: HashSet<Uuid>,
}

pub struct Keeper {
    pub(super) paths: Paths,
    pub(super) dialer: Dialer,
    state: Mutex<State>,
    /// Wakes the fetches that wait for another to gather the same dataset.
    pub(super) gathering_ended: Condvar,
    news: Notify,
}

impl Keeper {
    pub fn new(state: &StateDir, dialer: Dialer) -> Self {
        let (paths, gathering_ended, news) = (Paths::of(state), Condvar::new(), Notify::new());
        Self { paths, dialer, state: Mutex::default(), gathering_ended, news }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the state of a launcher that the agent has just connected to.
    pub fn on_launcher(&self, snapshot: &Snapshot) {
        let mut state = self.state();
        *state = State {
            is_launcher_current: snapshot.revision >= REVISION,
            repairing: std::mem::take(&mut state.repairing),
            gathering: std::mem::take(&mut state.gathering),
            ..State::default()
        };
        drop(state);
        snapshot.ended.iter().for_each(|ended| self.on_ended(ended));
        snapshot.datasets.iter().for_each(|room| self.on_room(room));
        Paths::list(&self.paths.all_gathered()).for_each(|dataset| self.look_at(dataset));
    }

    pub fn on_event(&self, event: &Event) {
        match event {
            Event::Dataset(room) => self.on_room(room),
            Event::Ended(ended) => self.on_ended(ended),
            _ => {}
        }
    }

    fn on_room(&self, DatasetRoom { dataset, size, blocks, refusal }: &DatasetRoom) {
        self.update(*dataset, |holding| {
            (holding.size, holding.room, holding.refusal) = (*size, blocks.clone(), refusal.clone());
        });
    }

    /// An attempt's outputs are reported together with its result.
    fn on_ended(&self, ended: &Ended) {
        let End::Ran(result) = &ended.end else { return };
        for made in &result.datasets {
            self.state().unacknowledged.entry(ended.attempt).or_default().push(made.dataset);
            self.on_room(&DatasetRoom::whole(made.dataset, made.size));
        }
    }

    /// Finds out what has arrived of a dataset, or has been damaged.
    pub(super) fn look_at(&self, dataset: Uuid) {
        self.update(dataset, |_| {});
    }

    /// The files are read under the lock, so that an earlier look cannot overwrite a later one.
    fn update(&self, dataset: Uuid, change: impl FnOnce(&mut Holding)) {
        let mut state = self.state();
        let mut holding =
            state.holdings.get(dataset).cloned().unwrap_or(Holding { dataset, ..Holding::default() });
        change(&mut holding);
        let blocks = Blocks::open(&self.paths, dataset).ok().filter(|_| !holding.room.is_empty());
        holding.blocks = blocks.map(|blocks| blocks.present()).unwrap_or_default();
        let gathered = fs::metadata(self.paths.gathered(dataset)).ok();
        holding.is_gathered = gathered.is_some();
        if let Some(gathered) = gathered.filter(|_| holding.room.is_empty()) {
            holding.size = Bytes(gathered.len());
        }
        if state.holdings.set(holding) {
            self.news.notify_one();
        }
    }

    /// Call it for all orders, even for those that have been overtaken. `answered` is the stamp of their report.
    pub fn on_answer(&self, answered: Stamp, orders: &Orders) {
        let mut state = self.state();
        if !orders.resend {
            state.holdings.on_heard(answered);
        }
        if orders.resend || orders.datasets.wants_all {
            state.holdings.owe_list();
        }
        for attempt in &orders.acknowledged {
            state.unacknowledged.remove(attempt);
        }
    }

    /// Starts the repairs, and returns the commands for the launcher. Those must go ahead of any start, which may need
    /// the memory that they free.
    pub fn follow(
        self: &Arc<Self>,
        DatasetOrders { mut shares, repairs, .. }: DatasetOrders,
    ) -> Vec<Command> {
        repairs.into_iter().for_each(|map| self.start_repair(map));
        let state = self.state();
        let is_new_output = |dataset: &Uuid| state.unacknowledged.values().any(|made| made.contains(dataset));
        shares.retain(|share| state.is_launcher_current && !is_new_output(&share.dataset));
        shares.sort_by_key(|share| !share.blocks.is_empty());
        shares.into_iter().map(Command::KeepDataset).collect()
    }

    pub fn has_news(&self) -> bool {
        self.state().holdings.has_news()
    }

    /// Completes when another thread may have brought news.
    pub async fn changed(&self) {
        self.news.notified().await;
    }

    pub fn report(&self, stamp: Stamp) -> DatasetReport {
        self.state().holdings.report(stamp)
    }
}
