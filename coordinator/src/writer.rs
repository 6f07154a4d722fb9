//! The thread that commits. It takes writes in groups, since a sync costs about the same for one or a hundred.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{Store, StoreError, Write};

/// How long writes that nobody waits for are left to gather.
const GATHER: Duration = Duration::from_millis(50);
/// How often a disk that is full is looked at again.
pub const RETRY: Duration = Duration::from_millis(250);

/// Called once the writes before it are on disk.
pub type OnStored = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Group {
    pub writes: Vec<Write>,
    pub then: Vec<OnStored>,
    /// Called once reads show the writes before them, which they also do while those cannot be stored.
    pub readers: Vec<OnStored>,
    /// Somebody is waiting for it.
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
    news: Condvar,
    /// Why the last commit failed. It is tried again until it succeeds.
    failure: watch::Sender<Option<String>>,
    /// Why the disk has too little room left for the results of further tasks.
    shortage: watch::Sender<Option<String>>,
}

impl Writer {
    pub fn spawn(store: Arc<Store>) -> std::io::Result<(Arc<Self>, JoinHandle<()>)> {
        let writer = Arc::new(Self::default());
        writer.look_at_room(&store);
        let own = writer.clone();
        Ok((writer, std::thread::Builder::new().name("writer".into()).spawn(move || own.run(&store))?))
    }

    /// Never waits for the disk.
    pub fn push(&self, group: Group) {
        let mut inbox = self.inbox();
        let must_wake = inbox.group.is_empty() || group.urgent;
        inbox.group.append(group);
        if must_wake {
            self.news.notify_one();
        }
    }

    /// The thread ends when it has committed what it has.
    pub fn close(&self) {
        self.inbox().closed = true;
        self.news.notify_one();
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Why no task should start now, if its result might not be kept.
    pub fn obstacle(&self) -> Option<String> {
        self.failure().or_else(|| self.shortage.borrow().clone())
    }

    /// Gives the cause when commits next begin to fail, counting from this call.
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
            self.look_at_room(store);
            if self.failure.send_if_modified(|failure| failure.take().is_some()) {
                store.show_uncommitted(&[]);
                tracing::info!("the store takes writes again");
            }
            group.readers.into_iter().chain(group.then).for_each(|then| then());
        }
    }

    /// A full disk keeps its first wording while it lasts, whatever is free, so that clients show it once.
    fn note_failure(&self, error: &StoreError) {
        let is_known = self
            .failure()
            .is_some_and(|known| matches!(error, StoreError::Full { .. }) || known == error.to_string());
        if !is_known {
            tracing::error!("{error}");
            self.failure.send_replace(Some(error.to_string()));
        }
    }

    fn look_at_room(&self, store: &Store) {
        let shortage = store.require_room_for_starts().err().map(|error| error.to_string());
        if shortage.is_some() != self.shortage.borrow().is_some() {
            self.shortage.send_replace(shortage);
        }
    }

    /// After a failed commit: waits a while, or until somebody wants to read. Gives what has come meanwhile, or
    /// `None` if the writer has been closed.
    fn await_next_try(&self) -> Option<Group> {
        let is_quiet = |inbox: &mut Inbox| inbox.group.readers.is_empty() && !inbox.closed;
        let (mut inbox, _) = self.news.wait_timeout_while(self.inbox(), RETRY, is_quiet).ok()?;
        (!inbox.closed).then(|| std::mem::take(&mut inbox.group))
    }

    /// `None` once the writer has been closed and has nothing left. The group is empty where it is only time to look
    /// at a full disk again.
    fn next_group(&self) -> Option<Group> {
        let is_empty = |inbox: &mut Inbox| inbox.group.is_empty() && !inbox.closed;
        let is_short = self.shortage.borrow().is_some();
        let inbox = match is_short {
            true => self.news.wait_timeout_while(self.inbox(), RETRY, is_empty).ok()?.0,
            false => self.news.wait_while(self.inbox(), is_empty).ok()?,
        };
        let (mut inbox, _) =
            self.news.wait_timeout_while(inbox, GATHER, |inbox| !inbox.group.urgent && !inbox.closed).ok()?;
        Some(std::mem::take(&mut inbox.group)).filter(|group| !(group.is_empty() && inbox.closed))
    }
}
