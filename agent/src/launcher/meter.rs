//! Measures and signals one step's processes, through its cgroup or through `/proc`.

use std::path::Path;
use std::time::Instant;

use highwater_common::attempt::Outcome;
use highwater_common::link::{AttemptResult, Launch};
use highwater_common::units::Bytes;
use nix::sys::eventfd::EventFd;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::reap::Exit;
use super::scratch::Written;
use super::verdict::Stop;
use super::watchdog::Watched;
use crate::cgroup::{CacheSample, CacheUse, Cgroup, Gauge, SLIGHT_KERNEL_MEMORY, Stat};
use crate::ledger::{Pressure, nearly_fills};
use crate::peak::{self, Charge, Peak, Sample};
use crate::proc;

/// If an attempt was never charged more than this, its cgroup's high-water mark is near enough to its peak.
const NEGLIGIBLE: Bytes = Bytes::mib(2);
/// A sample is skipped while the charge is steady, but at most this many times in a row.
const MOST_SKIPS: u8 = 15;

#[derive(Debug)]
pub struct Meter {
    backend: Backend,
    peak: Peak,
    need: Bytes,
}

#[derive(Debug)]
enum Backend {
    Cgroup(CgroupMeter),
    Watchdog(Watched),
}

#[derive(Debug)]
struct CgroupMeter {
    cgroup: Cgroup,
    removed: bool,
    /// The cgroup had no process left when its leader had exited.
    was_unused: bool,
    /// This and `alarm` are opened when first needed, since most attempts of a flood end before their first sample.
    gauge: Option<Gauge>,
    alarm: Option<EventFd>,
    /// The whole charge at the last full sample.
    charge: Option<Bytes>,
    skips: u8,
    shmem: Bytes,
    /// For a user of a scratch, the part of `shmem` that is known to lie outside the scratch. The rest is not need.
    own_shmem: Option<Bytes>,
    cache: CacheUse,
    /// The highest sum of the step's need and the cache that it needs.
    need_with_cache: Bytes,
    /// Kernel memory that is not counted as need takes more of the cap than is left free.
    is_filled_by_kernel: bool,
    /// The page cache at the last sample, and [`Stat::uncounted`].
    cached: Bytes,
    uncounted: Bytes,
    /// What the guard found the step to hold, which the next sample must not fall short of.
    expected: Bytes,
}

impl CgroupMeter {
    fn charge(&mut self) -> Option<Bytes> {
        if self.gauge.is_none() {
            self.gauge = self.cgroup.gauge().ok();
        }
        self.gauge.as_ref()?.read()
    }

    fn sample(&mut self, mark: Option<Bytes>, mark_reset: bool) -> Option<Sample> {
        let (stat, charge) = (self.cgroup.stat()?, self.charge()?);
        // Until the scratch is next measured, freed shmem is assumed to have been the step's own.
        self.own_shmem = self.own_shmem.map(|own| own - (self.shmem - stat.shmem));
        self.charge = Some(charge);
        self.skips = 0;
        self.shmem = stat.shmem;
        self.cached = stat.cache - stat.shmem - stat.locked;
        let (in_kernel, kernel) = (stat.in_kernel(charge), self.cgroup.kernel_memory(stat, charge));
        let limit = self.cgroup.limit().unwrap_or(Bytes::MAX);
        let uncounted = in_kernel - kernel.unwrap_or_default();
        self.is_filled_by_kernel =
            uncounted > SLIGHT_KERNEL_MEMORY && uncounted > limit - (stat.anon + stat.shmem + in_kernel);
        self.cache.add(CacheSample {
            size: self.cached,
            mapped: stat.mapped - stat.shmem - stat.locked,
            active: stat.active,
            refaulted: stat.refaults.map(|pages| Bytes(proc::page_size().0.saturating_mul(pages))),
            major_faults: stat.major_faults,
            is_full: is_saturated(charge, limit),
        });

        let stat = Stat { shmem: stat.shmem.min(self.own_shmem.unwrap_or(Bytes::MAX)), kernel, ..stat };
        self.uncounted = stat.uncounted(charge).max(std::mem::take(&mut self.expected) - stat.need());
        if self.cache.needed() > Bytes::ZERO {
            self.need_with_cache = self.need_with_cache.max(stat.need() + self.cache.needed());
        }
        let other = charge - (stat.need() - stat.swap);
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
    pub fn new(cgroup: Option<Cgroup>, scratch: Option<&Path>, launch: &Launch) -> Self {
        let backend = match cgroup {
            Some(cgroup) => Backend::Cgroup(CgroupMeter {
                cgroup,
                removed: false,
                was_unused: false,
                gauge: None,
                alarm: None,
                charge: None,
                skips: 0,
                shmem: Bytes::ZERO,
                own_shmem: scratch.map(|_| Bytes::ZERO),
                cache: CacheUse::new(launch.sizing.habits.rereads_files.then_some(launch.reservation)),
                need_with_cache: Bytes::ZERO,
                is_filled_by_kernel: false,
                cached: Bytes::ZERO,
                uncounted: Bytes::ZERO,
                expected: Bytes::ZERO,
            }),
            None => Backend::Watchdog(Watched::new(scratch)),
        };
        Self { backend, peak: Peak::new(proc::page_size()), need: Bytes::ZERO }
    }

    /// Call it once the leader runs the task's program. Until then it has the launcher's memory.
    pub fn watch(&mut self, leader: Pid) {
        if let Backend::Watchdog(watched) = &mut self.backend {
            watched.watch(leader);
        }
    }

    fn metered(&mut self) -> Option<&mut CgroupMeter> {
        match &mut self.backend {
            Backend::Cgroup(metered) => Some(metered),
            Backend::Watchdog(_) => None,
        }
    }

    pub fn cgroup(&mut self) -> Option<&mut Cgroup> {
        self.metered().map(|metered| &mut metered.cgroup)
    }

    /// Returns the step's cgroup, unless that has been removed.
    pub fn into_cgroup(self) -> Option<Cgroup> {
        match self.backend {
            Backend::Cgroup(metered) if !metered.removed => Some(metered.cgroup),
            _ => None,
        }
    }

    /// Under the watchdog, returns the orphans among the launcher's children that are assumed to be this step's.
    pub fn strays(&mut self) -> Option<&mut Vec<Pid>> {
        match &mut self.backend {
            Backend::Cgroup(_) => None,
            Backend::Watchdog(watched) => Some(&mut watched.strays),
        }
    }

    /// Returns how many cgroups or processes a sample has to read.
    pub fn cost(&self) -> usize {
        match &self.backend {
            Backend::Cgroup(_) => 1,
            Backend::Watchdog(watched) => watched.processes(),
        }
    }

    /// Returns the need as of the last sample.
    pub fn need(&self) -> Bytes {
        self.need
    }

    /// Returns the need that the kernel's high-water mark showed between the last two samples.
    pub fn latest_spike(&self) -> Bytes {
        self.peak.latest_spike()
    }

    /// Returns the pressure as of the last sample. There is none under the watchdog, where no cap limits cache or
    /// kernel memory.
    pub fn pressure(&self) -> Pressure {
        let Backend::Cgroup(metered) = &self.backend else { return Pressure::default() };
        Pressure {
            cache: metered.cache.needed(),
            wants_loan: metered.cache.wants_loan() || metered.is_filled_by_kernel,
            cached: metered.cached,
            uncounted: metered.uncounted,
            speed: Bytes::ZERO,
        }
    }

    /// Returns the memory that the kernel could not have taken from the step at the last sample.
    pub fn held(&self) -> Bytes {
        self.need + self.pressure().uncounted
    }

    /// The kernel's counts lag a little, so this makes the next sample agree with the guard that a step holds so much.
    pub fn expect_held(&mut self, held: Bytes) {
        if let Some(metered) = self.metered() {
            metered.expected = held;
        }
    }

    /// Returns the whole charge at the last sample.
    pub fn sampled_charge(&mut self) -> Bytes {
        self.metered().and_then(|metered| metered.charge).unwrap_or_default()
    }

    /// Returns true if the charge has fallen by more than `step` since the last sample.
    pub fn has_shrunk(&mut self, step: Bytes) -> bool {
        self.charge().is_some_and(|charge| charge + step < self.sampled_charge())
    }

    /// Adds the page cache that the step needed to the need in its result.
    pub fn add_cache_to(&self, result: &mut AttemptResult) {
        let Backend::Cgroup(metered) = &self.backend else { return };
        result.memory_evidence.habits.rereads_files = metered.cache.rereads_files();
        if let Some(peak) = result.peak.filter(|_| result.outcome == Outcome::Succeeded)
            && metered.need_with_cache > peak
        {
            result.need = Some(result.need.unwrap_or(peak) + (metered.need_with_cache - peak));
        }
    }

    /// Reads the cgroup's whole charge, which is never less than the need that is in RAM.
    pub fn charge(&mut self) -> Option<Bytes> {
        self.metered()?.charge()
    }

    /// Returns true if the step is near its cgroup's limit even without its page cache.
    pub fn is_near_limit(&mut self) -> bool {
        let Some(metered) = self.metered() else { return false };
        let (Some(charge), Some(stat)) = (metered.charge(), metered.cgroup.stat()) else { return false };
        metered.cgroup.limit().is_some_and(|limit| nearly_fills(charge - (stat.cache - stat.shmem), limit))
    }

    /// Returns true if the need may have risen by more than `step` since the last sample.
    pub fn may_have_grown(&mut self, step: Bytes, cap: Bytes) -> bool {
        let Some(metered) = self.metered() else { return true };
        metered.charge().is_none_or(|charge| {
            is_saturated(charge, cap) || charge > metered.charge.unwrap_or_default() + step
        })
    }

    /// Returns true if a sample can be skipped, because the charge has not changed since the last.
    pub fn skip_if_steady(&mut self, cap: Bytes) -> bool {
        let Some(metered) = self.metered().filter(|metered| metered.skips < MOST_SKIPS) else { return false };
        metered.skips += 1;
        metered.charge().is_some_and(|charge| metered.charge == Some(charge) && !is_saturated(charge, cap))
    }

    /// Takes a sample and returns the need. `attempts` is the number on the node, which share the time for costly
    /// reads.
    pub fn sample(&mut self, cap: Bytes, attempts: usize, now: Instant) -> Bytes {
        let sample = match &mut self.backend {
            Backend::Cgroup(metered) => {
                let mark = metered.cgroup.high_water_mark();
                metered.sample(mark, metered.cgroup.reset_high_water_mark())
            }
            Backend::Watchdog(watched) => watched.sample(cap, attempts, now),
        };
        if let Some(sample) = sample {
            self.peak.add(sample);
            self.need = sample.need;
        }
        self.need
    }

    /// Sets the OOM alarm before the first sample, and returns it for the caller to watch.
    pub fn arm(&mut self) -> Option<&EventFd> {
        let metered = self.metered().filter(|metered| metered.charge.is_none() && metered.alarm.is_none())?;
        metered.alarm = metered.cgroup.oom_alarm();
        metered.alarm.as_ref()
    }

    pub fn silence_alarm(&mut self) {
        if let Some(alarm) = self.metered().and_then(|metered| metered.alarm.as_ref()) {
            let _ = alarm.read();
        }
    }

    pub fn saw_oom_kill(&mut self) -> bool {
        self.cgroup().and_then(|cgroup| cgroup.oom_kills()).is_some_and(|kills| kills > 0)
    }

    pub fn processes(&self) -> Vec<Pid> {
        match &self.backend {
            Backend::Cgroup(metered) => metered.cgroup.processes(),
            Backend::Watchdog(watched) => watched.family(),
        }
    }

    /// Returns true if the leader is known to have been the step's last process.
    pub fn on_leader_exit(&mut self) -> bool {
        match &mut self.backend {
            Backend::Cgroup(metered) => {
                metered.was_unused = metered.cgroup.is_unused();
                metered.was_unused
            }
            Backend::Watchdog(watched) => {
                watched.forget_leader();
                false
            }
        }
    }

    /// Takes a last sample after the leader's exit, and returns the peak.
    pub fn finish(&mut self, exit: Exit, stop: Option<Stop>) -> Option<Bytes> {
        let mut in_huge_pages = Bytes::ZERO;
        match &mut self.backend {
            Backend::Cgroup(metered) => {
                let mark = metered.cgroup.high_water_mark();
                let small = mark.filter(|mark| *mark <= NEGLIGIBLE && *mark > Bytes::ZERO);
                if let (Some(mark), None, None) = (small, metered.charge, metered.own_shmem) {
                    // The shmem was never read. This guess is enough to have it measured at the next housekeeping,
                    // but not at once.
                    metered.shmem = Bytes::kib(512).min(mark);
                    metered.cgroup.is_reusable =
                        stop.is_none() && metered.alarm.is_none() && metered.was_unused;
                    return Some(mark);
                }
                if let Some(sample) = metered.sample(mark, false) {
                    self.peak.add(sample);
                }
            }
            Backend::Watchdog(watched) => in_huge_pages = watched.on_exit(),
        }
        self.peak.finish(peak::Exit {
            max_rss: exit.max_rss,
            faults: exit.faults,
            launcher_size: proc::resident(Pid::this()).map_or(Bytes::MAX, |own| own.high_water_mark),
            in_huge_pages,
            out_of_memory: stop == Some(Stop::OutOfMemory),
        })
    }

    pub fn highest_mark(&self) -> Option<Bytes> {
        self.peak.highest_mark()
    }

    /// Returns the shmem that the step had at its end, which may be files in tmpfs that outlast it.
    pub fn shmem_left(&mut self) -> Bytes {
        self.metered().map_or(Bytes::ZERO, |metered| metered.shmem)
    }

    /// Returns the step's shared memory and files in tmpfs or, under the watchdog, all that it has written anywhere.
    pub fn written(&self) -> Option<Written> {
        match &self.backend {
            Backend::Cgroup(metered) => metered.cgroup.stat().map(|stat| {
                let may_map = stat.shmem.min(stat.mapped) > NEGLIGIBLE;
                let processes = if may_map { metered.cgroup.processes() } else { Vec::new() };
                let mapped = processes.into_iter().filter_map(proc::resident).map(|it| it.shared).sum();
                Written { total: stat.shmem, mapped }
            }),
            Backend::Watchdog(watched) => {
                watched.written().map(|total| Written { total, mapped: Bytes::ZERO })
            }
        }
    }

    pub fn own_shmem(&mut self) -> Bytes {
        self.metered().and_then(|metered| metered.own_shmem).unwrap_or_default()
    }

    /// Records that `own` of the step's present `shmem` lies outside its scratch.
    pub fn set_own_shmem(&mut self, own: Bytes, shmem: Bytes) {
        if let Some(metered) = self.metered() {
            metered.own_shmem = Some(own);
            metered.shmem = shmem;
        }
    }

    pub fn signal(&self, signal: Signal) {
        match &self.backend {
            Backend::Cgroup(metered) => metered.cgroup.signal(signal),
            Backend::Watchdog(watched) => watched.signal(signal),
        }
    }

    /// Returns true if no process is left after the leader's exit. The cheapest proof that a cgroup is empty is to
    /// remove it.
    pub fn is_empty(&mut self) -> bool {
        match &mut self.backend {
            Backend::Cgroup(metered) if metered.cgroup.is_reusable => true,
            Backend::Cgroup(metered) => {
                metered.removed = metered.cgroup.remove_if_empty();
                metered.removed || metered.cgroup.processes().is_empty()
            }
            Backend::Watchdog(watched) => watched.strays.is_empty(),
        }
    }
}
