//! Chooses a task's retry ladder: the rising reservations, or rungs, that it is given until one is enough.
//!
//! A dynamic programme minimises the expected wastage plus a price for each failure. Sizes are natural logs of
//! bytes, unless their type is `Bytes`.

use std::ops::RangeInclusive;

use highwater_common::units::Bytes;

use super::doubt::Doubt;
use crate::forecast::{Bin, Mixture};

/// The least step from a failed rung to the next. If the failed rung was above all likely needs, the step grows by
/// that distance.
const MIN_STEP: f64 = 0.2;
/// The longest step that is ever required, a factor of four.
const LONG_STEP: f64 = 2.0 * std::f64::consts::LN_2;
/// Rungs are optimised up to this far above the likely needs. Beyond that, every step is [`LONG_STEP`].
const HORIZON: f64 = 2.0;
/// The first rung has at most this chance of being too small, because users also read it as an estimate.
const MAX_FIRST_RISK: f64 = 0.4;
/// Whatever the price of failure, the first rung takes no margin wider than this over the typical need to avoid a
/// risk below [`SMALL_RISK`], unless the user requested that much.
const WIDE_MARGIN: f64 = 0.18;
const SMALL_RISK: f64 = 0.02;
/// While a kind has kept within its requests, the chance of a need above the request is multiplied by this.
const ABOVE_REQUEST_SHARE: f64 = 0.01;
/// Candidates for rungs lie this many kernel widths above a bin of the forecast.
const MARGINS: [f64; 3] = [0.7, 2.0, 4.0];

/// Everything that the choice of one ladder depends on.
pub struct Problem<'a> {
    pub need: &'a Mixture,
    pub doubt: Doubt,
    pub requested: Option<Bytes>,
    /// Whether the kind has always kept within its requests.
    pub trusts_request: bool,
    /// A size that is known to be too small.
    pub exceeded: Option<Bytes>,
    /// An upper limit on the first rung. It gives way if `exceeded` calls for more.
    pub max_first_rung: Option<f64>,
    pub largest: Bytes,
    /// What a failure costs besides its wastage, in bytes held for as long as the task takes.
    pub failure_price: f64,
}

/// A size that may become a rung.
struct Candidate {
    size: f64,
    bytes: f64,
    /// The chance that this size is too small.
    risk: f64,
    /// The least expected cost of the attempts that follow if this size fails.
    later_cost: f64,
    /// The candidate to try next, which gives `later_cost`.
    next: Option<usize>,
}

impl Problem<'_> {
    pub fn solve(&self) -> Vec<Bytes> {
        let bins = self.bins();
        let (top, exceeded) = (bins[0].value, self.exceeded.map(log));
        let trusted = self.requested.filter(|_| self.trusts_request).map(log);
        let step_from = |size: f64| {
            let next = size + (MIN_STEP + (size - top).max(0.0)).min(LONG_STEP);
            // A request that has always been enough may be the next rung, however short the step.
            trusted.filter(|request| *request > size).map_or(next, |request| next.min(request))
        };
        let lowest = exceeded.map_or(f64::MIN, step_from);
        let highest = (top.max(lowest) + HORIZON).min(log(self.largest));

        let risk = self.risk();

        let mut sizes = self.sizes(&bins, highest);
        sizes.extend(exceeded.map(step_from));
        sizes.extend(self.max_first_rung);
        sizes.retain(|size| (lowest..highest).contains(size));
        sizes.sort_unstable_by(f64::total_cmp);
        sizes.dedup();
        let candidate =
            |size: f64, risk| Candidate { size, bytes: size.exp(), risk, later_cost: 0.0, next: None };
        let mut candidates: Vec<_> = sizes.into_iter().map(|size| candidate(size, risk(size))).collect();
        candidates.push(candidate(highest, 0.0));

        // From the largest candidate down, find the best rung to follow each one.
        let last = candidates.len() - 1;
        for index in (0..last).rev() {
            let Candidate { size, risk, .. } = candidates[index];
            let from = candidates.partition_point(|next| next.size < step_from(size)).min(last);
            let (next, cost) = self.cheapest(&candidates, from..=last, risk);
            (candidates[index].next, candidates[index].later_cost) = (Some(next), cost);
        }
        let (first, _) = match exceeded {
            Some(exceeded) => self.cheapest(&candidates, 0..=last, risk(exceeded)),
            None => self.cheapest(&candidates, self.allowed_first(&candidates), 1.0),
        };

        let chosen = std::iter::successors(Some(first), |index| candidates[*index].next);
        let rungs = chosen.map(|index| self.to_bytes(&candidates[index]));
        complete(rungs, self.exceeded, self.largest)
    }

    /// Returns the indices of the candidates that may be the first rung.
    fn allowed_first(&self, candidates: &[Candidate]) -> RangeInclusive<usize> {
        let up_to = |size: f64| candidates.partition_point(|first| first.size <= size).saturating_sub(1);
        let within = |risk: f64| candidates.partition_point(|first| first.risk > risk);
        let request = self.requested.map(|size| up_to(log(size)));
        let most = within(SMALL_RISK).max(up_to(self.need.typical() + WIDE_MARGIN)).max(request.unwrap_or(0));
        let most = self.max_first_rung.map_or(most, |size| most.min(up_to(size)));
        // A request that has always been enough is worth a try, whatever a trend says.
        let trusted = request.filter(|_| self.trusts_request).unwrap_or(most);
        within(MAX_FIRST_RISK).min(trusted).min(most)..=most
    }

    /// Returns the index and the expected cost of the best candidate in `among`, for an attempt that is made with
    /// probability `chance`.
    fn cheapest(&self, all: &[Candidate], among: RangeInclusive<usize>, chance: f64) -> (usize, f64) {
        let (mut best, mut least_cost) = (*among.start(), f64::MAX);
        for index in among {
            let cost = chance * (all[index].bytes + self.failure_price) + all[index].later_cost;
            if cost < least_cost {
                (best, least_cost) = (index, cost);
            }
        }
        (best, least_cost)
    }

    /// Returns the bins of all experts, highest first.
    fn bins(&self) -> Vec<Bin> {
        let mut bins = Vec::new();
        for (share, distribution) in self.need.parts() {
            let weighted = |bin: &Bin| Bin { weight: bin.weight * share, ..*bin };
            bins.extend(distribution.histogram.bins.iter().map(weighted));
        }
        bins.sort_unstable_by(|a, b| b.value.total_cmp(&a.value));
        bins
    }

    /// Returns the candidate sizes: some just above the bins, some at growing distances above the highest bin, and
    /// the request.
    fn sizes(&self, bins: &[Bin], highest: f64) -> Vec<f64> {
        let width = self.need.mean_of(|distribution| distribution.width);
        let mut sizes = Vec::with_capacity(64);
        let (mut above, mut next_at) = (0.0, 0.0);
        for bin in bins {
            above += bin.weight;
            if above >= next_at && above - bin.weight < 0.85 {
                next_at = above + (0.004 + 0.5 * above).min(0.1);
                sizes.extend(MARGINS.map(|widths| bin.value + widths * width));
            }
        }
        let margins =
            std::iter::successors(Some(6.0 * width), |margin| Some(margin + (margin / 2.0).min(0.5)));
        sizes.extend(margins.map(|margin| bins[0].value + margin).take_while(|size| *size < highest));
        sizes.sort_unstable_by(|a, b| b.total_cmp(a));
        sizes.dedup_by(|lower, higher| *higher - *lower < width / 4.0);
        sizes.extend(self.requested.map(log));
        sizes
    }

    fn chance_above(&self, size: f64) -> f64 {
        self.doubt.chance_above(size, self.need.chance_above(size))
    }

    /// Returns a function from a size to the chance that it is too small, with the request taken as evidence.
    fn risk(&self) -> impl Fn(f64) -> f64 {
        let trusted = self.requested.filter(|_| self.trusts_request);
        let above_request = trusted.map_or(0.0, |request| self.chance_above(log(request)));
        let discount = 1.0 - ABOVE_REQUEST_SHARE;
        move |size| {
            let chance = self.chance_above(size);
            (chance - discount * chance.min(above_request)) / (1.0 - discount * above_request)
        }
    }

    /// Converts a candidate to bytes. The request and the largest size come back exactly, because a task that is
    /// capped at its request peaks at exactly that size.
    fn to_bytes(&self, candidate: &Candidate) -> Bytes {
        let mut given = self.requested.into_iter().chain([self.largest]);
        given.find(|bytes| log(*bytes) == candidate.size).unwrap_or(Bytes::from_f64(candidate.bytes))
    }
}

/// Builds the ladder for a kind with no success yet. It starts at twice the size that failed, or at the request if
/// that is more.
pub fn without_forecast(exceeded: Bytes, requested: Option<Bytes>, largest: Bytes) -> Vec<Bytes> {
    let first = exceeded.times(2.0).max(requested.unwrap_or_default());
    complete([first, first.times(2.0)].into_iter(), Some(exceeded), largest)
}

/// Keeps the rungs that rise from above `exceeded`, and extends them to `largest` in long steps.
fn complete(mut rungs: impl Iterator<Item = Bytes>, exceeded: Option<Bytes>, largest: Bytes) -> Vec<Bytes> {
    let (mut ladder, mut last) = (Vec::with_capacity(8), exceeded.unwrap_or_default());
    while last < largest {
        let long_step = || last.times(LONG_STEP.exp().round()).max(Bytes(1));
        last = rungs.find(|rung| *rung > last).unwrap_or_else(long_step).min(largest);
        ladder.push(last);
    }
    if ladder.is_empty() {
        // Even the largest size is known to be too small, so report a size that might be enough.
        ladder.push(last.times(2.0).max(Bytes(1)));
    }
    ladder
}

pub fn log(bytes: Bytes) -> f64 {
    bytes.as_f64().max(1.0).ln()
}
