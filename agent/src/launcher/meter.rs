//! Measures and signals one step's processes, through its cgroup or through `/proc`.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use highwater_common::units::Bytes;
use nix::sys::eventfd::EventFd;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::reap::Exit;
use super::scratch::Written;
use super::verdict::Stop;
use super::watchdog::Watched;
use crate::cgroup::{Cgroup, Gauge, Stat};
use crate::ledger::crowds;
use crate::peak::{self, Charge, Peak, Sample};
use crate::proc;

/// For an attempt that was never charged more than this, the mark is near enough to its peak.
const NEGLIGIBLE: Bytes = Bytes::mib(2);
/// A steady charge spares the other reads, but at most this many times in a row.
const MOST_SKIPS: u8 = 15;

static HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
        .is_ok_and(|modes| modes.contains("[always]"))
});

#[derive(Debug)]
pub struct Meter {
    hold: Hold,
    peak: Peak,
    need: Bytes,
}

#[derive(Debug)]
enum Hold {
    Cgroup(Held),
    Watchdog(Watched),
}

#[derive(Debug)]
struct Held {
    cgroup: Cgroup,
    removed: bool,
    /// Opened when first needed, like `alarm`: most attempts of a flood never live to be sampled.
    gauge: Option<Gauge>,
    alarm: Option<EventFd>,
    /// The whole charge at the last full sample.
    charge: Option<Bytes>,
    skips: u8,
    shmem: Bytes,
    /// For a user of a scratch, the part of `shmem` that is known not to be there. The rest is not need.
    own_shmem: Option<Bytes>,
}

impl Held {
    fn charge(&mut self) -> Option<Bytes> {
        if self.gauge.is_none() {
            self.gauge = self.cgroup.gauge().ok();
        }
        self.gauge.as_ref()?.read()
    }

    fn sample(&mut self, mark: Option<Bytes>, mark_reset: bool) -> Option<Sample> {
        let (stat, charge) = (self.cgroup.stat()?, self.charge()?);
        // Until the scratch is next weighed, what has been freed is taken to have been its own.
        self.own_shmem = self.own_shmem.map(|own| own - (self.shmem - stat.shmem));
        (self.charge, self.skips, self.shmem) = (Some(charge), 0, stat.shmem);
        let stat = Stat { shmem: stat.shmem.min(self.own_shmem.unwrap_or(Bytes::MAX)), ..stat };
        let other = charge - stat.anon - stat.shmem;
        Some(Sample {
            need: stat.need(),
            // The kernel counts mapped shmem among the mapped files.
            mapped_files: stat.mapped - stat.shmem,
            charge: mark.map(|mark| Charge { other, mark, mark_reset, faults: stat.faults }),
        })
    }
}

/// Near its cap a cgroup trades cache for need, and its whole charge no longer shows growth.
fn is_saturated(charge: Bytes, cap: Bytes) -> bool {
    charge + Bytes(cap.0 / 16) + NEGLIGIBLE > cap
}

impl Meter {
    pub fn new(cgroup: Option<Cgroup>, leader: Pid, scratch: Option<&Path>) -> Self {
        let hold = match cgroup {
            Some(cgroup) => Hold::Cgroup(Held {
                cgroup,
                removed: false,
                gauge: None,
                alarm: None,
                charge: None,
                skips: 0,
                shmem: Bytes::ZERO,
                own_shmem: scratch.map(|_| Bytes::ZERO),
            }),
            None => Hold::Watchdog(Watched::new(leader, scratch)),
        };
        Self { hold, peak: Peak::new(proc::page_size()), need: Bytes::ZERO }
    }

    fn held(&mut self) -> Option<&mut Held> {
        match &mut self.hold {
            Hold::Cgroup(held) => Some(held),
            Hold::Watchdog(_) => None,
        }
    }

    pub fn cgroup(&mut self) -> Option<&mut Cgroup> {
        self.held().map(|held| &mut held.cgroup)
    }

    /// Its cgroup, if that is still there.
    pub fn into_cgroup(self) -> Option<Cgroup> {
        match self.hold {
            Hold::Cgroup(held) if !held.removed => Some(held.cgroup),
            _ => None,
        }
    }

    /// Under the watchdog, the launcher's children that are taken to be this attempt's.
    pub fn strays(&mut self) -> Option<&mut Vec<Pid>> {
        match &mut self.hold {
            Hold::Cgroup(_) => None,
            Hold::Watchdog(watched) => Some(&mut watched.strays),
        }
    }

    /// How many things a sample has to read.
    pub fn cost(&self) -> usize {
        match &self.hold {
            Hold::Cgroup(_) => 1,
            Hold::Watchdog(watched) => watched.processes(),
        }
    }

    /// As of the last sample.
    pub fn need(&self) -> Bytes {
        self.need
    }

    /// The cgroup's whole charge, now. It is never less than the need in RAM.
    pub fn charge(&mut self) -> Option<Bytes> {
        self.held()?.charge()
    }

    /// Whether it is near its cgroup's limit even without its page cache.
    pub fn is_cramped(&mut self) -> bool {
        let Some(held) = self.held() else { return false };
        let (Some(charge), Some(stat)) = (held.charge(), held.cgroup.stat()) else { return false };
        held.cgroup.limit().is_some_and(|limit| crowds(charge - (stat.cache - stat.shmem), limit))
    }

    /// Whether its need may have risen by more than `step` since the last sample.
    pub fn may_have_grown(&mut self, step: Bytes, cap: Bytes) -> bool {
        let Some(held) = self.held() else { return true };
        held.charge()
            .is_none_or(|charge| is_saturated(charge, cap) || charge > held.charge.unwrap_or_default() + step)
    }

    /// Whether a sample can be left out, because nothing seems to have happened since the last.
    pub fn skip_if_steady(&mut self, cap: Bytes) -> bool {
        let Some(held) = self.held().filter(|held| held.skips < MOST_SKIPS) else { return false };
        held.skips += 1;
        held.charge().is_some_and(|charge| held.charge == Some(charge) && !is_saturated(charge, cap))
    }

    /// Gives the need. `attempts` is the number on the node, which share the time for costly reads.
    pub fn sample(&mut self, cap: Bytes, attempts: usize, now: Instant) -> Bytes {
        let sample = match &mut self.hold {
            Hold::Cgroup(held) => {
                let mark = held.cgroup.high_water_mark();
                held.sample(mark, held.cgroup.reset_high_water_mark())
            }
            Hold::Watchdog(watched) => watched.sample(cap, attempts, now),
        };
        if let Some(sample) = sample {
            self.peak.add(sample);
            self.need = sample.need;
        }
        self.need
    }

    /// Sets the OOM alarm before the first sample, and gives it for the caller to watch.
    pub fn arm(&mut self) -> Option<&EventFd> {
        let held = self.held().filter(|held| held.charge.is_none() && held.alarm.is_none())?;
        held.alarm = held.cgroup.oom_alarm();
        held.alarm.as_ref()
    }

    pub fn silence_alarm(&mut self) {
        if let Some(alarm) = self.held().and_then(|held| held.alarm.as_ref()) {
            let _ = alarm.read();
        }
    }

    pub fn saw_oom_kill(&mut self) -> bool {
        self.cgroup().and_then(|cgroup| cgroup.oom_kills()).is_some_and(|kills| kills > 0)
    }

    /// Takes a last sample after the leader's exit, and gives the peak.
    pub fn finish(&mut self, exit: Exit, stop: Option<Stop>) -> Option<Bytes> {
        match &mut self.hold {
            Hold::Cgroup(held) => {
                let mark = held.cgroup.high_water_mark();
                let small = mark.filter(|mark| *mark <= NEGLIGIBLE && *mark > Bytes::ZERO);
                if let (Some(mark), None, None) = (small, held.charge, held.own_shmem) {
                    // Unread, so taken to be enough for the next survey to look, but not for one at once.
                    held.shmem = Bytes::kib(512).min(mark);
                    held.cgroup.is_reusable =
                        stop.is_none() && held.alarm.is_none() && held.cgroup.is_vacant();
                    return Some(mark);
                }
                held.sample(mark, false).into_iter().for_each(|sample| self.peak.add(sample));
            }
            Hold::Watchdog(watched) => watched.on_exit(),
        }
        self.peak.finish(peak::Exit {
            max_rss: exit.max_rss,
            faults: exit.faults,
            launcher_size: proc::resident(Pid::this()).map_or(Bytes::MAX, |own| own.high_water_mark),
            huge_pages: *HUGE_PAGES,
            out_of_memory: stop == Some(Stop::OutOfMemory),
        })
    }

    pub fn highest_mark(&self) -> Option<Bytes> {
        self.peak.highest_mark()
    }

    /// The shmem that it had at its end, which may be files in tmpfs that outlast it.
    pub fn shmem_left(&mut self) -> Bytes {
        self.held().map_or(Bytes::ZERO, |held| held.shmem)
    }

    /// Its shared memory and files in tmpfs now or, under the watchdog, all that it has written anywhere.
    pub fn written(&self) -> Option<Written> {
        match &self.hold {
            Hold::Cgroup(held) => held.cgroup.stat().map(|stat| {
                let may_map = stat.shmem.min(stat.mapped) > NEGLIGIBLE;
                let processes = if may_map { held.cgroup.processes() } else { Vec::new() };
                let mapped = processes.into_iter().filter_map(proc::resident).map(|it| it.shared).sum();
                Written { total: stat.shmem, mapped }
            }),
            Hold::Watchdog(watched) => watched.written().map(|total| Written { total, mapped: Bytes::ZERO }),
        }
    }

    pub fn own_shmem(&mut self) -> Bytes {
        self.held().and_then(|held| held.own_shmem).unwrap_or_default()
    }

    /// Says how much of the `shmem` that it has now lies outside its scratch.
    pub fn set_own_shmem(&mut self, own: Bytes, shmem: Bytes) {
        if let Some(held) = self.held() {
            (held.own_shmem, held.shmem) = (Some(own), shmem);
        }
    }

    pub fn signal(&self, signal: Signal) {
        match &self.hold {
            Hold::Cgroup(held) => held.cgroup.signal(signal),
            Hold::Watchdog(watched) => watched.signal(signal),
        }
    }

    /// After the leader's exit. The cheapest proof that a cgroup is empty is to remove it.
    pub fn is_empty(&mut self) -> bool {
        match &mut self.hold {
            Hold::Cgroup(held) if held.cgroup.is_reusable => true,
            Hold::Cgroup(held) => {
                held.removed = held.cgroup.remove_if_empty();
                held.removed || held.cgroup.processes().is_empty()
            }
            Hold::Watchdog(watched) => watched.strays.is_empty(),
        }
    }
}
