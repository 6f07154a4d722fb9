//! What a kind with little or no history borrows from related kinds.
//!
//! Two kinds are related if they are in one pipeline, or if they are namesakes: the same step of different pipelines
//! or sub-workflows. A default kind borrows from its owner's kinds and from shared kinds, and a shared kind only from
//! shared kinds.

mod name;
mod profile;

use std::collections::BTreeMap;

use highwater_common::history::Kind;
use highwater_common::units::Bytes;

use crate::{Borrowed, Lender, Query};
use name::NameParts;
use profile::Largest;
pub use profile::{Expectation, FIRST_RUNS, Profile, excess};

/// Only the kinds that were learned from last are kept: this many of one pipeline, and this many of one owner.
const MOST_PER_PIPELINE: usize = 48;
const MOST_PER_OWNER: usize = 256;
/// A pipeline says nothing of a new kind's size until this many of its kinds have been measured.
const LEAST_KINDS: usize = 3;
/// A borrowed size is this many times what the relatives point to.
const MARGIN: f64 = 1.25;
/// However little its relatives need, a task gets this share of its request or of its fair share.
const LEAST_SHARE: f64 = 0.25;

#[derive(Clone, Debug)]
struct Relative {
    name: String,
    parts: NameParts,
    profile: Profile,
}

/// The profiles of the latest kinds, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Relatives {
    by_owner: BTreeMap<Option<String>, Vec<Relative>>,
}

impl Relatives {
    fn of_owner(&self, owner: &Option<String>) -> &[Relative] {
        self.by_owner.get(owner).map_or(&[], Vec::as_slice)
    }

    fn in_pipeline(&self, kind: &Kind, parts: NameParts) -> impl Iterator<Item = &Relative> {
        let is_related = move |other: &&Relative| {
            other.parts.pipeline == parts.pipeline && other.parts.whole != parts.whole
        };
        self.of_owner(&kind.owner).iter().filter(is_related)
    }

    fn namesakes(&self, kind: &Kind, parts: NameParts) -> impl Iterator<Item = &Relative> {
        let shared = if kind.owner.is_some() { self.of_owner(&None) } else { &[] };
        let visible = self.of_owner(&kind.owner).iter().chain(shared);
        visible.filter(move |other| parts.step.is_some() && other.parts.step == parts.step)
    }

    /// Records a kind's profile. Returns whether sizes that were borrowed earlier should be worked out again. In a
    /// flood of new kinds, that is so only for one that needs more than the others.
    pub fn note(&mut self, kind: &Kind, profile: Profile) -> bool {
        let parts = NameParts::of(kind);
        let others = || self.in_pipeline(kind, parts).map(|other| other.profile.largest);
        let is_full = others().count() >= MOST_PER_PIPELINE;
        let is_within_others = others().any(|other| other.need >= profile.largest.need)
            && others().any(|other| other.share_of_request >= profile.largest.share_of_request);

        let relatives = match self.by_owner.get_mut(&kind.owner) {
            Some(relatives) => relatives,
            None => self.by_owner.entry(kind.owner.clone()).or_default(),
        };
        let same = relatives.iter().position(|other| other.parts.whole == parts.whole);
        let is_as_before = same.is_some_and(|index| relatives[index].profile.largest == profile.largest);
        let replaced = match same {
            Some(_) => same,
            None if is_full => relatives.iter().position(|other| other.parts.pipeline == parts.pipeline),
            None => (relatives.len() >= MOST_PER_OWNER).then_some(0),
        };
        if let Some(index) = replaced {
            relatives.remove(index);
        }
        relatives.push(Relative { name: kind.name.clone(), parts, profile });
        !(is_as_before || (is_full && is_within_others))
    }

    /// Returns whether the kind was known.
    pub fn forget(&mut self, kind: &Kind) -> bool {
        let Some(relatives) = self.by_owner.get_mut(&kind.owner) else { return false };
        let Some(index) = relatives.iter().position(|other| other.name == kind.name) else { return false };
        relatives.remove(index);
        if relatives.is_empty() {
            self.by_owner.remove(&kind.owner);
        }
        true
    }

    /// Returns a copy with only the kinds that this owner may borrow from.
    pub fn visible_to(&self, owner: &str) -> Self {
        let is_visible = |other: &Option<String>| other.as_deref().is_none_or(|other| other == owner);
        let visible = self.by_owner.iter().filter(|(other, _)| is_visible(other));
        Self { by_owner: visible.map(|(owner, relatives)| (owner.clone(), relatives.clone())).collect() }
    }

    /// Lists the kinds with their profiles, each owner's oldest first.
    pub fn profiles(&self) -> impl Iterator<Item = (Kind, Profile)> {
        self.by_owner.iter().flat_map(|(owner, relatives)| {
            relatives.iter().map(|it| (Kind { owner: owner.clone(), name: it.name.clone() }, it.profile))
        })
    }

    pub fn expectation(&self, kind: &Kind) -> Expectation {
        Expectation::of(self.in_pipeline(kind, NameParts::of(kind)).map(|other| &other.profile))
    }

    /// Sizes the first tasks of a new kind. `guess` is what they would get otherwise.
    pub fn borrow(&self, kind: &Kind, query: &Query, guess: Bytes) -> Option<Borrowed> {
        let parts = NameParts::of(kind);
        let (bytes, lender) = match self.by_namesakes(kind, parts, query, guess) {
            Some(bytes) => (bytes, Lender::Namesake),
            None => (self.by_pipeline(kind, parts, query)?.min(guess), Lender::Pipeline),
        };
        let bytes = bytes.max(guess.times(LEAST_SHARE)).min(query.largest);
        (bytes != guess.min(query.largest)).then_some(Borrowed { bytes, lender })
    }

    /// A namesake's need is scaled up to a larger input. What it has really needed can raise a task above a fair
    /// share, but never above a request.
    fn by_namesakes(&self, kind: &Kind, parts: NameParts, query: &Query, guess: Bytes) -> Option<Bytes> {
        let size_by = |namesake: &Relative| {
            let Largest { need, input, .. } = namesake.profile.largest;
            let growth = query.input.zip(input).map_or(1.0, |(new, seen)| new.as_f64() / seen.as_f64());
            let with_margin = need.times(MARGIN);
            with_margin.times(growth.max(1.0)).min(query.requested.unwrap_or(guess.max(with_margin)))
        };
        self.namesakes(kind, parts).map(size_by).max()
    }

    /// A task with a request may need as large a share of it as any kind in its pipeline has. A task without one may
    /// need as much as any of them. Either may need as much as another step that runs the same tool.
    fn by_pipeline(&self, kind: &Kind, parts: NameParts, query: &Query) -> Option<Bytes> {
        let size_by = |other: &Relative| {
            let Largest { need, share_of_request, .. } = other.profile.largest;
            let Some(request) = query.requested else { return Some(need) };
            let by_share = request.times(share_of_request?);
            Some(if other.parts.tool == parts.tool { by_share.max(need) } else { by_share })
        };
        let sizes = self.in_pipeline(kind, parts).filter_map(size_by);
        let (count, most) = sizes.fold((0, Bytes::ZERO), |(count, most), size| (count + 1, most.max(size)));
        (count >= LEAST_KINDS).then(|| most.times(MARGIN))
    }
}
