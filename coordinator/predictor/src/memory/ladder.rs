//! Chooses the reservations to try, for the least expected wastage plus a price for each failure.
//!
//! Sizes are logarithms of bytes, unless their type is `Bytes`.

use std::ops::RangeInclusive;

use highwater_common::units::Bytes;

use crate::forecast::{Atom, Mixture};

/// A rung is at least this far above a failed one, and as far again as that lay above the likely needs.
const LEAST_STEP: f64 = 0.2;
/// Four times: no step need be longer.
const LONG_STEP: f64 = 2.0 * std::f64::consts::LN_2;
/// The plan ends this far above the likely needs. From there on, steps are long.
const HORIZON: f64 = 2.0;
/// A reservation is also an estimate, so the first is not a gamble at worse odds than this.
const MOST_FIRST_RISK: f64 = 0.4;
/// Nor, whatever the price of failure, does it take a margin wider than this to avoid so small a risk,
/// unless the user asked for that much.
const WIDE_MARGIN: f64 = 0.18;
const SMALL_RISK: f64 = 0.02;
/// The share of its chance that a need above the request keeps, while the kind has never exceeded one.
const ABOVE_REQUEST_SHARE: f64 = 0.01;
/// Rungs are tried this many kernel widths above an atom.
const MARGINS: [f64; 3] = [0.7, 2.0, 4.0];

pub struct Problem<'a> {
    pub need: &'a Mixture,
    pub requested: Option<Bytes>,
    /// Whether the kind has always kept within its requests.
    pub trusts_request: bool,
    /// The need is known to be above this.
    pub exceeded: Option<Bytes>,
    /// The first rung is no higher, unless it has to be.
    pub most_at_first: Option<f64>,
    pub largest: Bytes,
    /// What a failure costs besides its wastage, in bytes held for as long as the task takes.
    pub failure_price: f64,
}

/// A size that may become a rung.
struct Candidate {
    size: f64,
    bytes: f64,
    /// The chance that it is too small.
    risk: f64,
    /// The least expected cost of what follows it, and the candidate to try next for that.
    later_cost: f64,
    next: Option<usize>,
}

impl Problem<'_> {
    pub fn solve(&self) -> Vec<Bytes> {
        let atoms = self.atoms();
        let (top, exceeded) = (atoms[0].value, self.exceeded.map(log));
        let trusted = self.requested.filter(|_| self.trusts_request).map(log);
        let step_from = |size: f64| {
            let next = size + (LEAST_STEP + (size - top).max(0.0)).min(LONG_STEP);
            // A request that has always been enough may be the next rung, however short the step.
            trusted.filter(|request| *request > size).map_or(next, |request| next.min(request))
        };
        let lowest = exceeded.map_or(f64::MIN, step_from);
        let highest = (top.max(lowest) + HORIZON).min(log(self.largest));

        let risk = self.risk();

        let mut sizes = self.sizes(&atoms, highest);
        sizes.extend(exceeded.map(step_from).into_iter().chain(self.most_at_first));
        sizes.retain(|size| (lowest..highest).contains(size));
        sizes.sort_unstable_by(f64::total_cmp);
        sizes.dedup();
        let candidate =
            |size: f64, risk| Candidate { size, bytes: size.exp(), risk, later_cost: 0.0, next: None };
        let mut candidates: Vec<_> = sizes.into_iter().map(|size| candidate(size, risk(size))).collect();
        candidates.push(candidate(highest, 0.0));

        let last = candidates.len() - 1;
        for index in (0..last).rev() {
            let Candidate { size, risk, .. } = candidates[index];
            let from = candidates.partition_point(|next| next.size < step_from(size)).min(last);
            let (next, cost) = self.cheapest(&candidates, from..=last, risk);
            (candidates[index].next, candidates[index].later_cost) = (Some(next), cost);
        }
        let (first, _) = match exceeded {
            Some(exceeded) => self.cheapest(&candidates, 0..=last, risk(exceeded)),
            None => self.cheapest(&candidates, self.fit_to_be_first(&candidates), 1.0),
        };

        let chosen = std::iter::successors(Some(first), |index| candidates[*index].next);
        let rungs = chosen.map(|index| self.exact(&candidates[index]));
        complete(rungs, self.exceeded, self.largest)
    }

    fn fit_to_be_first(&self, candidates: &[Candidate]) -> RangeInclusive<usize> {
        let up_to = |size: f64| candidates.partition_point(|first| first.size <= size).saturating_sub(1);
        let within = |risk: f64| candidates.partition_point(|first| first.risk > risk);
        let request = self.requested.map(|size| up_to(log(size)));
        let most = within(SMALL_RISK).max(up_to(self.need.typical() + WIDE_MARGIN)).max(request.unwrap_or(0));
        let most = self.most_at_first.map_or(most, |size| most.min(up_to(size)));
        // A request that has always been enough is worth a try, whatever a trend says.
        let trusted = request.filter(|_| self.trusts_request).unwrap_or(most);
        within(MOST_FIRST_RISK).min(trusted).min(most)..=most
    }

    /// The best of some candidates for an attempt that has this chance of being made, and its cost.
    fn cheapest(&self, all: &[Candidate], among: RangeInclusive<usize>, chance: f64) -> (usize, f64) {
        let cost = |index: usize| chance * (all[index].bytes + self.failure_price) + all[index].later_cost;
        let start = (*among.start(), f64::MAX);
        among
            .map(|index| (index, cost(index)))
            .fold(start, |best, next| if next.1 < best.1 { next } else { best })
    }

    /// Every expert's atoms, highest first.
    fn atoms(&self) -> Vec<Atom> {
        let mut atoms = Vec::new();
        for (share, distribution) in self.need.parts() {
            let weighted = |atom: &Atom| Atom { weight: atom.weight * share, ..*atom };
            atoms.extend(distribution.histogram.atoms.iter().map(weighted));
        }
        atoms.sort_unstable_by(|a, b| b.value.total_cmp(&a.value));
        atoms
    }

    /// Sizes worth trying: just above the atoms, ever further above the highest, and the request.
    fn sizes(&self, atoms: &[Atom], highest: f64) -> Vec<f64> {
        let width = self.need.mean_of(|distribution| distribution.width);
        let mut sizes = Vec::with_capacity(64);
        let (mut above, mut next_at) = (0.0, 0.0);
        for atom in atoms {
            above += atom.weight;
            if above >= next_at && above - atom.weight < 0.85 {
                next_at = above + (0.004 + 0.5 * above).min(0.1);
                sizes.extend(MARGINS.map(|widths| atom.value + widths * width));
            }
        }
        let margins =
            std::iter::successors(Some(6.0 * width), |margin| Some(margin + (margin / 2.0).min(0.5)));
        sizes.extend(margins.map(|margin| atoms[0].value + margin).take_while(|size| *size < highest));
        sizes.sort_unstable_by(|a, b| b.total_cmp(a));
        sizes.dedup_by(|lower, higher| *higher - *lower < width / 4.0);
        sizes.extend(self.requested.map(log));
        sizes
    }

    /// The chance that a size is too small, with the request as evidence.
    fn risk(&self) -> impl Fn(f64) -> f64 {
        let trusted = self.requested.filter(|_| self.trusts_request);
        let above_request = trusted.map_or(0.0, |request| self.need.chance_above(log(request)));
        let discount = 1.0 - ABOVE_REQUEST_SHARE;
        move |size| {
            let chance = self.need.chance_above(size);
            (chance - discount * chance.min(above_request)) / (1.0 - discount * above_request)
        }
    }

    /// A task that is held to its request peaks at exactly that, so rounding must not move such a rung.
    fn exact(&self, candidate: &Candidate) -> Bytes {
        let mut given = self.requested.into_iter().chain([self.largest]);
        given.find(|bytes| log(*bytes) == candidate.size).unwrap_or(Bytes::from_f64(candidate.bytes))
    }
}

/// For a kind with no success yet: twice what was too small, or else the request if that is more.
pub fn blind(exceeded: Bytes, requested: Option<Bytes>, largest: Bytes) -> Vec<Bytes> {
    let first = exceeded.times(2.0).max(requested.unwrap_or_default());
    complete([first, first.times(2.0)].into_iter(), Some(exceeded), largest)
}

/// Keeps the rungs that rise from above `exceeded`, and goes on to `largest` in long steps.
fn complete(mut rungs: impl Iterator<Item = Bytes>, exceeded: Option<Bytes>, largest: Bytes) -> Vec<Bytes> {
    let (mut ladder, mut last) = (Vec::with_capacity(8), exceeded.unwrap_or_default());
    while last < largest {
        let long_step = || last.times(LONG_STEP.exp().round()).max(Bytes(1));
        last = rungs.find(|rung| *rung > last).unwrap_or_else(long_step).min(largest);
        ladder.push(last);
    }
    if ladder.is_empty() {
        // Nothing that it can be given will do. This says how much might.
        ladder.push(last.times(2.0).max(Bytes(1)));
    }
    ladder
}

pub fn log(bytes: Bytes) -> f64 {
    bytes.as_f64().max(1.0).ln()
}
