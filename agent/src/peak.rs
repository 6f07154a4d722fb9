//! Works out an attempt's peak from its samples and the kernel's high-water marks. Pure.
//!
//! Samples are exact but miss spikes. A cgroup's high-water mark misses nothing, but includes page cache, even that
//! of a file which came and went between two samples. `ru_maxrss` has no such cache, but includes mapped files and
//! the launcher's own size. A spike therefore counts only as far as two of these sources agree.

use highwater_common::units::Bytes;

/// Programs and their libraries map less than this. If more is mapped, `ru_maxrss` says nothing about need.
const MAPPED_CODE: Bytes = Bytes::mib(48);
/// A spike between two samples is believed up to this many processes of the largest size.
const UNSEEN_PROCESSES: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Anonymous, shared, swapped and locked memory, and kernel memory that cannot be reclaimed.
    pub need: Bytes,
    /// The resident memory of processes that is not need.
    pub mapped_files: Bytes,
    pub charge: Option<Charge>,
}

/// The figures that only a cgroup gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    /// The part of the charge that is not need, such as page cache.
    pub other: Bytes,
    pub mark: Bytes,
    /// The high-water mark was reset after this sample.
    pub mark_reset: bool,
    /// Page faults so far.
    pub faults: u64,
}

/// What `wait4` reports for the leader and the descendants that it waited for, and the context needed to interpret
/// that.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub max_rss: Bytes,
    pub faults: u64,
    /// A child starts with its parent's `ru_maxrss`.
    pub launcher_size: Bytes,
    /// Under the watchdog, an upper bound on the memory that the task faulted in as huge pages.
    pub in_huge_pages: Bytes,
    pub out_of_memory: bool,
}

#[derive(Debug)]
pub struct Peak {
    page: Bytes,
    sampled: Bytes,
    mapped_files: Bytes,
    last_need: Bytes,
    last_charge: Option<Charge>,
    highest_mark: Bytes,
    /// The highest mark less the cache. It shows either need or a file that came and went.
    marked: Bytes,
    /// The part of `marked` that page faults account for. Writing a file causes no faults.
    faulted: Bytes,
    /// Like `faulted`, but only for the time between the last two samples.
    latest_spike: Bytes,
}

impl Peak {
    pub fn new(page: Bytes) -> Self {
        let zero = Bytes::ZERO;
        Self {
            page,
            sampled: zero,
            mapped_files: zero,
            last_need: zero,
            last_charge: None,
            highest_mark: zero,
            marked: zero,
            faulted: zero,
            latest_spike: zero,
        }
    }

    /// The most that the cgroup was ever charged.
    pub fn highest_mark(&self) -> Option<Bytes> {
        self.last_charge.map(|_| self.highest_mark)
    }

    pub fn latest_spike(&self) -> Bytes {
        self.latest_spike
    }

    pub fn add(&mut self, sample: Sample) {
        self.latest_spike = Bytes::ZERO;
        self.sampled = self.sampled.max(sample.need);
        self.mapped_files = self.mapped_files.max(sample.mapped_files);
        if let Some(now) = sample.charge {
            let before = self.last_charge.replace(now).unwrap_or_default();
            self.highest_mark = self.highest_mark.max(now.mark);
            // A mark that was reached in an earlier interval says nothing about this one.
            if before.mark_reset || now.mark > before.mark {
                let spike = now.mark - now.other.max(before.other);
                let touched = self.last_need + self.pages(now.faults.saturating_sub(before.faults));
                self.marked = self.marked.max(spike);
                self.latest_spike = spike.min(touched);
                self.faulted = self.faulted.max(self.latest_spike);
            }
        }
        self.last_need = sample.need;
    }

    /// Returns the peak, or `None` if nothing was measured.
    pub fn finish(&self, exit: Exit) -> Option<Bytes> {
        let touched = self.pages(exit.faults);
        let resident = if exit.max_rss <= exit.launcher_size + Bytes::mib(1) {
            // `ru_maxrss` shows only the launcher's size, so the task's own size must be taken from its faults.
            exit.max_rss.min(touched)
        } else if self.mapped_files > MAPPED_CODE {
            Bytes::ZERO
        } else {
            exit.max_rss - self.mapped_files
        };
        let spike = match self.last_charge {
            Some(_) if exit.out_of_memory => self.marked,
            Some(_) => {
                let several = self.sampled + Bytes(exit.max_rss.0.saturating_mul(UNSEEN_PROCESSES));
                self.faulted.min(several).max(resident.min(self.marked))
            }
            None => resident.min(touched + exit.in_huge_pages),
        };
        Some(self.sampled.max(spike)).filter(|peak| *peak > Bytes::ZERO)
    }

    fn pages(&self, count: u64) -> Bytes {
        Bytes(self.page.0.saturating_mul(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAULTS_PER_MIB: u64 = 256;

    /// In MiB: need, mapped files, cache, the mark, and all that has been faulted in.
    fn charged([need, mapped, other, mark, faulted]: [u64; 5], mark_reset: bool) -> Sample {
        let faults = faulted * FAULTS_PER_MIB;
        let charge = Charge { other: Bytes::mib(other), mark: Bytes::mib(mark), mark_reset, faults };
        Sample { charge: Some(charge), ..watched(need, mapped) }
    }

    fn v1(figures: [u64; 5]) -> Sample {
        charged(figures, true)
    }

    fn watched(need: u64, mapped: u64) -> Sample {
        Sample { need: Bytes::mib(need), mapped_files: Bytes::mib(mapped), charge: None }
    }

    fn exit(max_rss: u64, faulted: u64) -> Exit {
        let (max_rss, faults) = (Bytes::mib(max_rss), faulted * FAULTS_PER_MIB);
        Exit {
            max_rss,
            faults,
            launcher_size: Bytes::mib(4),
            in_huge_pages: Bytes::ZERO,
            out_of_memory: false,
        }
    }

    fn peak_mib(samples: &[Sample], exit: Exit) -> Option<u64> {
        let mut peak = Peak::new(Bytes::kib(4));
        samples.iter().for_each(|sample| peak.add(*sample));
        peak.finish(exit).map(|peak| peak.0 >> 20)
    }

    #[test]
    fn a_spike_between_samples_is_caught() {
        assert_eq!(peak_mib(&[v1([5, 0, 9, 14, 5]), v1([5, 0, 9, 214, 205])], exit(210, 205)), Some(205));
        assert_eq!(peak_mib(&[watched(5, 5)], exit(210, 205)), Some(205));
    }

    #[test]
    fn a_spike_in_huge_pages_is_caught_though_it_made_few_faults() {
        assert_eq!(peak_mib(&[v1([5, 0, 0, 5, 5]), v1([5, 0, 0, 205, 6])], exit(210, 6)), Some(205));
        assert_eq!(
            peak_mib(&[watched(5, 5)], Exit { in_huge_pages: Bytes::mib(900), ..exit(210, 6) }),
            Some(205)
        );
    }

    #[test]
    fn a_spike_of_several_children_is_their_sum() {
        assert_eq!(peak_mib(&[v1([2, 0, 0, 2, 2]), v1([0, 0, 0, 402, 402])], exit(100, 402)), Some(402));
    }

    #[test]
    fn a_file_written_and_deleted_between_samples_is_not_need() {
        assert_eq!(peak_mib(&[v1([2, 0, 0, 2, 2]), v1([1, 0, 0, 302, 2])], exit(4, 2)), Some(2));
    }

    #[test]
    fn a_mapped_file_is_not_need_even_if_it_is_deleted_before_it_is_seen_whole() {
        let samples = [v1([50, 500, 500, 550, 50]), v1([50, 0, 0, 1074, 51])];
        assert_eq!(peak_mib(&samples, exit(1074, 51)), Some(51));
        assert_eq!(peak_mib(&[watched(50, 500)], exit(1074, 114)), Some(50));
    }

    #[test]
    fn a_mark_that_cannot_be_reset_counts_once() {
        let samples = [[50, 0, 1000, 1050, 50], [50, 0, 0, 1050, 50], [50, 0, 0, 1050, 900]];
        assert_eq!(peak_mib(&samples.map(|figures| charged(figures, false)), exit(300, 900)), Some(50));
    }

    #[test]
    fn the_launchers_size_is_not_the_tasks() {
        assert_eq!(peak_mib(&[], Exit { launcher_size: Bytes::mib(300), ..exit(300, 1) }), Some(1));
    }

    #[test]
    fn nothing_measured_is_unknown_and_not_zero() {
        assert_eq!(peak_mib(&[watched(0, 0)], exit(0, 0)), None);
    }
}
