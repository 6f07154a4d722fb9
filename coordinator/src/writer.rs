//! The thread that commits. It takes writes in groups, since a sync costs about the same for one or a hundred.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{Store, Write};

/// How long writes that nobody waits for are left to gather.
const GATHER: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);

/// Called once the writes before it are on disk.
pub type OnStored = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Group {
    pub writes: Vec<Write>,
    pub then: Vec<OnStored>,
    /// Somebody is waiting for it.
    pub urgent: bool,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.then.is_empty()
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
}

impl Writer {
    pub fn spawn(store: Arc<Store>) -> std::io::Result<(Arc<Self>, JoinHandle<()>)> {
        let writer = Arc::new(Self::default());
        let own = writer.clone();
        Ok((writer, std::thread::Builder::new().name("writer".into()).spawn(move || own.run(&store))?))
    }

    /// Never waits for the disk.
    pub fn push(&self, mut group: Group) {
        let mut inbox = self.inbox();
        let must_wake = inbox.group.is_empty() || group.urgent;
        inbox.group.writes.append(&mut group.writes);
        inbox.group.then.append(&mut group.then);
        inbox.group.urgent |= group.urgent;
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
        while let Some(group) = self.next_group() {
            while !group.writes.is_empty()
                && let Err(error) = store.commit(&group.writes)
            {
                if self.failure.send_if_modified(|failure| failure.replace(error.to_string()).is_none()) {
                    tracing::error!("{error}");
                }
                let inbox = self.inbox();
                if inbox.closed {
                    return;
                }
                drop(self.news.wait_timeout_while(inbox, RETRY, |inbox| !inbox.closed));
            }
            if self.failure.send_if_modified(|failure| failure.take().is_some()) {
                tracing::info!("the store takes writes again");
            }
            group.then.into_iter().for_each(|then| then());
        }
    }

    fn next_group(&self) -> Option<Group> {
        let inbox =
            self.news.wait_while(self.inbox(), |inbox| inbox.group.is_empty() && !inbox.closed).ok()?;
        let (mut inbox, _) =
            self.news.wait_timeout_while(inbox, GATHER, |inbox| !inbox.group.urgent && !inbox.closed).ok()?;
        Some(std::mem::take(&mut inbox.group)).filter(|group| !group.is_empty())
    }
}
