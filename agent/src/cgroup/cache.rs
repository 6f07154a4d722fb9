//! Tells the page cache that an attempt needs from cache that it has only read once. Pure.
//!
//! The kernel counts a refault for each page that is read again after it was evicted. That alone proves little: a
//! file that its writer's cap pushed out refaults when it is first read. So refaults at a full cap earn a loan,
//! and the cache counts as need only if the attempt then uses more of it over again than it had room for.

use highwater_common::units::Bytes;

/// Less cache than this is ignored.
const SLIGHT: Bytes = Bytes::mib(4);
/// Readahead spares a scan of a mapped file nearly all its major faults, so this many mean random access.
const RANDOM_FAULTS: u64 = 64;

/// One sample of a cgroup's page cache, without shared memory and locked pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheSample {
    pub size: Bytes,
    pub mapped: Bytes,
    /// The cache that the kernel has seen used more than once.
    pub active: Bytes,
    /// The total that has been read again after an eviction. It is `None` where the kernel does not count refaults.
    pub refaulted: Option<Bytes>,
    pub major_faults: u64,
    /// The cgroup is at its limit, so each page that comes in pushes another out.
    pub is_full: bool,
}

/// What has been read again since the cgroup last had room under its cap.
#[derive(Clone, Copy, Debug, Default)]
struct Thrashing {
    refaulted: Bytes,
    major_faults: u64,
}

#[derive(Debug, Default)]
pub struct CacheUse {
    /// The attempt's reservation, if its kind is known to read files again.
    reserved: Option<Bytes>,
    last: CacheSample,
    /// Whether the attempt's first reads were already refaults, of pages that other cgroups had evicted.
    began_with_refaults: Option<bool>,
    /// The least cache that the attempt had while it was refaulting at its cap.
    thrashed_at: Option<Bytes>,
    thrashing: Thrashing,
    has_random_faults: bool,
    has_shown_need: bool,
    needed: Bytes,
    is_short: bool,
    /// The attempt has been short of cache, and its cache is still growing into the loan.
    is_refilling: bool,
}

impl CacheUse {
    pub fn new(reserved: Option<Bytes>) -> Self {
        Self { reserved, ..Self::default() }
    }

    pub fn add(&mut self, now: CacheSample) {
        let before = std::mem::replace(&mut self.last, now);
        let refaulted = now.refaulted.unwrap_or_default() - before.refaulted.unwrap_or_default();
        if now.size > SLIGHT {
            self.began_with_refaults.get_or_insert(now.refaulted >= Some(now.size.times(0.5)));
        }
        // Where refaults are not counted, any cache that fills the cap may be too small.
        let may_refault = now.refaulted.map_or(now.size > SLIGHT, |_| refaulted > Bytes::ZERO);
        self.is_short = now.is_full && may_refault;
        if self.is_short {
            self.thrashed_at = Some(self.thrashed_at.map_or(now.size, |least| least.min(now.size)));
            self.thrashing.refaulted += refaulted;
            self.thrashing.major_faults += now.major_faults.saturating_sub(before.major_faults);
        } else if !now.is_full {
            self.thrashing = Thrashing::default();
        }
        self.is_refilling = self.thrashed_at.is_some() && now.size > before.size;
        self.has_random_faults |= self.thrashed_at.is_some() && now.major_faults >= RANDOM_FAULTS;

        let shown = self.need_from_thrashing().or_else(|| self.need_from_growth());
        self.has_shown_need |= shown.is_some();
        // A file that is written and then read back is active too, so active cache counts only up to the reservation.
        let usual = self.reserved.map(|reserved| now.mapped.max(now.active.min(reserved)));
        self.needed = shown.max(usual).unwrap_or_default();
    }

    /// Detects an attempt that has no room to grow, and reads the same pages over and over. How much it lacks is
    /// unknown, so this returns twice its cache.
    fn need_from_thrashing(&self) -> Option<Bytes> {
        let CacheSample { size, active, refaulted, .. } = self.last;
        let is_random = self.thrashing.major_faults >= RANDOM_FAULTS;
        let has_turned_over = refaulted.is_none() || self.thrashing.refaulted >= size.max(SLIGHT).times(2.0);
        let is_reused = is_random || (refaulted.is_some() && active >= size.times(0.25));
        (self.is_short && has_turned_over && is_reused).then(|| size.max(SLIGHT).times(2.0))
    }

    /// Detects an attempt that was short of cache, and has since used more than it then had room for.
    fn need_from_growth(&self) -> Option<Bytes> {
        let evicted_own_pages = self.last.refaulted.is_some() && self.began_with_refaults != Some(true);
        let mapped = if evicted_own_pages || self.has_random_faults { self.last.mapped } else { Bytes::ZERO };
        let in_use = mapped.max(self.last.active);
        (in_use > self.thrashed_at? + SLIGHT).then_some(in_use)
    }

    /// Returns the cache that the attempt needs, as of the last sample. That may be more than it has.
    pub fn needed(&self) -> Bytes {
        self.needed
    }

    /// Returns true if a higher cap might save the attempt from reading pages again.
    pub fn wants_loan(&self) -> bool {
        self.is_short || self.is_refilling
    }

    /// Returns true if the attempt, or an earlier task of its kind, has shown that it needs its cache.
    pub fn rereads_files(&self) -> bool {
        self.has_shown_need || self.reserved.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In MiB: the cache, the mapped and the active part of it, and the refaults. Then the major faults.
    fn with_margin([size, mapped, active, refaulted]: [u64; 4], major_faults: u64) -> CacheSample {
        let [size, mapped, active, refaulted] = [size, mapped, active, refaulted].map(Bytes::mib);
        CacheSample { size, mapped, active, refaulted: Some(refaulted), major_faults, is_full: false }
    }

    fn full(sizes: [u64; 4], major_faults: u64) -> CacheSample {
        CacheSample { is_full: true, ..with_margin(sizes, major_faults) }
    }

    /// The MiB that are needed after the last sample, and whether it wants a loan.
    fn after(reserved: Option<u64>, samples: &[CacheSample]) -> (u64, bool) {
        let mut cache = CacheUse::new(reserved.map(Bytes::mib));
        samples.iter().for_each(|sample| cache.add(*sample));
        (cache.needed().0 >> 20, cache.wants_loan())
    }

    #[test]
    fn a_file_that_is_read_or_mapped_once_is_neither_need_nor_lent_for() {
        assert_eq!(after(None, &[with_margin([50, 0, 0, 0], 0), full([100, 0, 0, 0], 0)]), (0, false));
        assert_eq!(after(None, &[full([100, 100, 0, 0], 1), with_margin([900, 900, 0, 0], 2)]), (0, false));
    }

    #[test]
    fn refaults_at_a_full_cap_earn_a_loan_and_what_is_then_used_again_is_need() {
        let squeezed = [with_margin([50, 0, 0, 0], 0), full([100, 0, 0, 20], 0)];
        assert_eq!(after(None, &squeezed), (0, true));
        for grown in [with_margin([300, 290, 0, 60], 0), with_margin([300, 0, 290, 60], 0)] {
            assert_eq!(after(None, &[squeezed[0], squeezed[1], grown, grown]), (290, false));
        }
    }

    #[test]
    fn one_pass_over_a_file_that_another_task_evicted_is_not_need() {
        let start = [with_margin([50, 50, 0, 50], 1), full([100, 100, 0, 150], 2)];
        assert_eq!(after(None, &[start[0], start[1], with_margin([900, 900, 0, 950], 3)]).0, 0);
        assert_eq!(after(None, &[start[0], start[1], full([100, 100, 0, 950], 3)]).0, 0);
        assert_eq!(after(None, &[start[0], start[1], with_margin([900, 900, 0, 950], 7000)]).0, 900);
    }

    #[test]
    fn thrashing_with_no_room_to_grow_asks_for_double() {
        assert_eq!(after(None, &[full([100, 90, 0, 10], 80), full([100, 90, 0, 900], 7000)]), (200, true));
        assert_eq!(after(None, &[full([100, 0, 50, 10], 0), full([100, 0, 50, 900], 0)]), (200, true));
    }

    #[test]
    fn a_kind_that_is_known_to_reread_keeps_its_cache_without_being_squeezed_again() {
        assert_eq!(after(Some(320), &[with_margin([290, 290, 0, 0], 0)]).0, 290);
        assert_eq!(after(Some(320), &[with_margin([900, 0, 800, 0], 0)]).0, 320);
        assert_eq!(after(Some(320), &[with_margin([900, 0, 0, 0], 0)]).0, 0);
    }

    #[test]
    fn a_kernel_that_counts_no_refaults_lends_to_any_full_cache_and_learns_from_major_faults() {
        let blind = |sample| CacheSample { refaulted: None, ..sample };
        let squeezed = blind(full([100, 100, 0, 0], 1));
        assert_eq!(after(None, &[squeezed]), (0, true));
        assert_eq!(after(None, &[squeezed, blind(with_margin([290, 290, 0, 0], 2))]).0, 0);
        assert_eq!(after(None, &[squeezed, blind(with_margin([290, 290, 0, 0], 2000))]).0, 290);
    }
}
