//! Counts a node's connections, so that those which have shown no valid grant can neither cost much nor crowd out the
//! rest.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

const MOST_CONNECTIONS: usize = 256;
/// A stranger is a connection that has yet to show a valid grant.
const MOST_STRANGERS_FROM_ONE_ADDRESS: usize = 32;
/// Strangers on the port leave room for the coordinator's tunnels.
const MOST_STRANGERS_ON_PORT: usize = 128;

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Address(IpAddr),
    /// A tunnel, or the socket in a local server's state directory. Only a token's holder can open either.
    Vouched,
}

#[derive(Default)]
struct Counts {
    all: usize,
    strangers: HashMap<IpAddr, usize>,
}

impl Counts {
    fn is_full_for(&self, origin: Origin) -> bool {
        self.all >= MOST_CONNECTIONS
            || (origin != Origin::Vouched && self.strangers.values().sum::<usize>() >= MOST_STRANGERS_ON_PORT)
    }
}

#[derive(Default)]
pub struct Admission {
    counts: Mutex<Counts>,
    room: Condvar,
}

/// A connection's place in the counts, which is given up when this is dropped.
pub struct Seat {
    admission: Arc<Admission>,
    stranger_from: Option<IpAddr>,
}

impl Admission {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until there is room for a connection. Further callers meanwhile wait in the kernel's queue.
    pub fn wait_for_room(&self, origin: Origin) {
        drop(self.room.wait_while(self.counts(), |counts| counts.is_full_for(origin)));
    }

    /// Returns `None` if the connection is over a limit. Loopback has no share of its own, as many agents may use it.
    pub fn admit(self: &Arc<Self>, origin: Origin) -> Option<Seat> {
        let mut counts = self.counts();
        if counts.is_full_for(origin) {
            return None;
        }
        let mut stranger_from = None;
        if let Origin::Address(address) = origin {
            let strangers = counts.strangers.entry(address).or_default();
            if *strangers >= MOST_STRANGERS_FROM_ONE_ADDRESS && !address.is_loopback() {
                return None;
            }
            *strangers += 1;
            stranger_from = Some(address);
        }
        counts.all += 1;
        Some(Seat { admission: self.clone(), stranger_from })
    }
}

impl Seat {
    /// Notes that the connection has shown a valid grant.
    pub fn trust(&mut self) {
        let Some(address) = self.stranger_from.take() else { return };
        let mut counts = self.admission.counts();
        if let Some(count @ 2..) = counts.strangers.remove(&address) {
            counts.strangers.insert(address, count - 1);
        }
        self.admission.room.notify_all();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.trust();
        self.admission.counts().all -= 1;
        self.admission.room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> Origin {
        Origin::Address(IpAddr::from([192, 0, 2, number]))
    }

    fn fill(admission: &Arc<Admission>, origin: Origin) -> Vec<Seat> {
        std::iter::from_fn(|| admission.admit(origin)).collect()
    }

    #[test]
    fn strangers_from_one_host_shut_out_no_other_and_a_valid_grant_frees_their_share() {
        let admission = Arc::new(Admission::default());
        let mut seats = fill(&admission, host(1));
        assert_eq!(seats.len(), 32);
        assert!(admission.admit(host(2)).is_some());
        seats[0].trust();
        assert_eq!(fill(&admission, host(1)).len(), 1);
    }

    #[test]
    fn strangers_from_many_hosts_leave_room_for_tunnels() {
        let admission = Arc::new(Admission::default());
        let strangers: Vec<Seat> = (1..=20).flat_map(|number| fill(&admission, host(number))).collect();
        assert_eq!((strangers.len(), fill(&admission, Origin::Vouched).len()), (128, 128));
        drop(strangers);
        assert_eq!(fill(&admission, Origin::Vouched).len(), 256);
    }
}
