//! Whether a task fits beside the claims as their memory rises and falls, though all the peaks would not fit together.

use std::cell::Ref;

use highwater_common::units::Time;

use super::future_use::{FutureUse, Uncertain};
use super::present::Load;
use super::{Claim, Timeline};
use crate::amount::Amount;
use crate::memory_forecast::MemoryForecast;

impl Timeline {
    /// A quick test that looks only at the memory and the cpus that are free just now.
    pub fn may_fit_over_time(&self, amount: &Amount, forecast: Option<&MemoryForecast>) -> bool {
        (self.has_forecasts() || forecast.is_some())
            && forecast.map_or(amount.memory, MemoryForecast::at_start) <= self.unguaranteed()
            && amount.memory <= self.capacity().memory
            && amount.cpus <= self.free().cpus
    }

    /// `wanted` would start now. What it is guaranteed must be free. For as long as it may run, the sum of all memory
    /// must stay `caution` standard deviations below the capacity.
    pub fn fits_over_time(&self, wanted: &Claim, caution: f64) -> bool {
        let forecast = wanted.following.map(|following| following.forecast);
        if !self.may_fit_over_time(&wanted.amount, forecast.as_ref())
            || !self.free().has_resources(&wanted.amount.resources)
        {
            return false;
        }
        let (load, capacity) = (self.load(wanted.since), self.capacity().memory.as_f64());
        let own = FutureUse::of(wanted, wanted.since);
        let mut intervals = own.by_interval().zip(&load.by_interval);
        intervals.all(|(own, others)| own.plus(*others).plus_deviations(caution) <= capacity)
            && self.can_all_finish_with(wanted)
    }

    /// Whether the claims could reach their peaks and end one after another. A sum of forecasts counts on some having
    /// ended, although the first of them to reach its peak does so beside all the others.
    fn can_all_finish_with(&self, wanted: &Claim) -> bool {
        let lack_and_share = |claim: &Claim| (claim.amount.memory - claim.guaranteed(), claim.guaranteed());
        let mut claims: Vec<_> = self.claims().values().chain([wanted]).map(lack_and_share).collect();
        claims.sort_unstable();
        let mut free = self.unguaranteed() - wanted.guaranteed();
        for (lacks, guaranteed) in claims {
            if lacks > free {
                return false;
            }
            free += guaranteed;
        }
        true
    }

    /// Adds up the claims. The sum is kept until the time or a claim changes.
    fn load(&self, now: Time) -> Ref<'_, Load> {
        let mut load = self.kept_load().borrow_mut();
        if load.at != Some(now) {
            load.at = Some(now);
            load.by_interval.clear();
            for claim in self.claims().values() {
                for (interval, memory) in FutureUse::of(claim, now).by_interval().enumerate() {
                    if interval == load.by_interval.len() {
                        load.by_interval.push(Uncertain::default());
                    }
                    load.by_interval[interval] = load.by_interval[interval].plus(memory);
                }
            }
        }
        drop(load);
        self.kept_load().borrow()
    }
}
