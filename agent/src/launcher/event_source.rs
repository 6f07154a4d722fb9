//! The tokens by which epoll says which file is ready.

use std::os::fd::AsFd;

use nix::sys::epoll::{EpollEvent, EpollFlags};

/// A file that epoll watches. The files of an attempt or a step carry its serial number, which is never used again.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Signals,
    Listener,
    Agent,
    Workers,
    Output(u64),
    OomAlarm(u64),
    Caller(u64),
}

impl Source {
    pub fn token(self) -> u64 {
        match self {
            Self::Signals => 0,
            Self::Listener => 1,
            Self::Agent => 2,
            Self::Workers => 3,
            Self::Output(serial) => serial << 3 | 4,
            Self::OomAlarm(serial) => serial << 3 | 5,
            Self::Caller(serial) => serial << 3 | 6,
        }
    }

    pub fn from_token(token: u64) -> Self {
        match token & 7 {
            0 => Self::Signals,
            1 => Self::Listener,
            2 => Self::Agent,
            3 => Self::Workers,
            4 => Self::Output(token >> 3),
            5 => Self::OomAlarm(token >> 3),
            _ => Self::Caller(token >> 3),
        }
    }

    /// Watches a file until it is closed.
    pub fn watch(self, epoll: &nix::sys::epoll::Epoll, file: impl AsFd) -> nix::Result<()> {
        epoll.add(file, EpollEvent::new(EpollFlags::EPOLLIN, self.token()))
    }
}
