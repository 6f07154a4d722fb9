//! The thread that commits writes to the store. It commits them in groups, since a sync costs about the same for
//! one write as for a hundred.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{Store, StoreError, Write};

/// How long the writer collects further writes before a commit that nobody waits for.
const GATHER: Duration = Duration::from_millis(50);
/// How often a full disk is checked again.
pub const RETRY: Duration = Duration::from_millis(250);

/// A callback that runs when the writes before it have been handled.
pub type OnStored = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Group {
    pub writes: Vec<Write>,
    /// These run once the writes are on disk.
    pub then: Vec<OnStored>,
    /// These run once reads of the store show the writes. That happens even if the commit fails.
    pub readers: Vec<OnStored>,
    /// A request is waiting for this group, so it is committed without delay.
    pub urgent: bool,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.then.is_empty() && self.readers.is_empty()
    }

    fn append(&mut self, mut later: Self) {
        self.writes.append(&mut later.writes);
        self.then.append(&mut later.then);
        self.readers.append(&mut later.readers);
        self.urgent |= later.urgent;
    }
}

#[derive(Default)]
struct Inbox {
    group: Group,
    closed: bool,
}

#[derive(Default)]
pub struct Writer {
    inbox: Mutex<Inbox>,
    wake_up: Condvar,
    /// Why the last commit failed. A failed commit is repeated until it succeeds.
    failure: watch::Sender<Option<String>>,
    /// Why the disk has too little room left for the results of further tasks.
    shortage: watch::Sender<Option<String>>,
}

impl Writer {
    pub fn spawn(store: Arc<Store>) -> std::io::Result<(Arc<Self>, JoinHandle<()>)> {
        let writer = Arc::new(Self::default());
        writer.check_free_space(&store);
        let own = writer.clone();
        Ok((writer, std::thread::Builder::new().name("writer".into()).spawn(move || own.run(&store))?))
    }

    /// Queues a group, without waiting for the disk.
    pub fn push(&self, group: Group) {
        let mut inbox = self.inbox();
        let must_wake = inbox.group.is_empty() || group.urgent;
        inbox.group.append(group);
        if must_wake {
            self.wake_up.notify_one();
        }
    }

    /// Tells the thread to commit what is queued, and then to end.
    pub fn close(&self) {
        self.inbox().closed = true;
        self.wake_up.notify_one();
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Returns the reason to start no task, if there is a risk that its result could not be stored.
    pub fn obstacle(&self) -> Option<String> {
        self.failure().or_else(|| self.shortage.borrow().clone())
    }

    /// Returns a future that yields the cause of the first failure after this call.
    pub fn next_failure(&self) -> impl Future<Output = Option<String>> + use<> {
        let mut failure = self.failure.subscribe();
        async move {
            loop {
                failure.changed().await.ok()?;
                if let Some(cause) = failure.borrow_and_update().clone() {
                    return Some(cause);
                }
            }
        }
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, store: &Store) {
        while let Some(mut group) = self.next_group() {
            while !group.writes.is_empty()
                && let Err(error) = store.commit(&group.writes)
            {
                store.show_uncommitted(&group.writes);
                self.note_failure(&error);
                group.readers.drain(..).for_each(|reader| reader());
                let Some(later) = self.await_next_try() else { return };
                group.append(later);
            }
            self.check_free_space(store);
            if self.failure.send_if_modified(|failure| failure.take().is_some()) {
                store.show_uncommitted(&[]);
                tracing::info!("the store takes writes again");
            }
            group.readers.into_iter().chain(group.then).for_each(|then| then());
        }
    }

    /// Records a failed commit. A full disk keeps its first message although the free space changes, so that
    /// clients show it only once.
    fn note_failure(&self, error: &StoreError) {
        let is_known = self
            .failure()
            .is_some_and(|known| matches!(error, StoreError::Full { .. }) || known == error.to_string());
        if !is_known {
            tracing::error!("{error}");
            self.failure.send_replace(Some(error.to_string()));
        }
    }

    fn check_free_space(&self, store: &Store) {
        let shortage = store.require_room_for_starts().err().map(|error| error.to_string());
        if shortage.is_some() != self.shortage.borrow().is_some() {
            self.shortage.send_replace(shortage);
        }
    }

    /// Waits after a failed commit, until it is time to try again or a request wants to read. Returns the writes
    /// that were queued meanwhile, or `None` if the writer has been closed.
    fn await_next_try(&self) -> Option<Group> {
        let is_quiet = |inbox: &mut Inbox| inbox.group.readers.is_empty() && !inbox.closed;
        let (mut inbox, _) = self.wake_up.wait_timeout_while(self.inbox(), RETRY, is_quiet).ok()?;
        (!inbox.closed).then(|| std::mem::take(&mut inbox.group))
    }

    /// Waits for the next group. Returns an empty group when it is only time to check a full disk again, and `None`
    /// once the writer is closed and has nothing left.
    fn next_group(&self) -> Option<Group> {
        let is_empty = |inbox: &mut Inbox| inbox.group.is_empty() && !inbox.closed;
        let is_short = self.shortage.borrow().is_some();
        let inbox = match is_short {
            true => self.wake_up.wait_timeout_while(self.inbox(), RETRY, is_empty).ok()?.0,
            false => self.wake_up.wait_while(self.inbox(), is_empty).ok()?,
        };
        let (mut inbox, _) = self
            .wake_up
            .wait_timeout_while(inbox, GATHER, |inbox| !inbox.group.urgent && !inbox.closed)
            .ok()?;
        if inbox.closed && inbox.group.is_empty() {
            return None;
        }
        Some(std::mem::take(&mut inbox.group))
    }
}
