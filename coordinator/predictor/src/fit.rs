//! Fitting a kind's stacked trees, as a job that the caller can run on another thread.

use highwater_common::history::Kind;

use crate::forecast::{Sample, StackedTrees};

/// A fit of one kind's stacked trees, which is too slow for the scheduler's thread. It owns its data, so it can run
/// on any thread.
#[derive(Clone, Debug)]
pub struct Fit {
    pub(crate) kind: Kind,
    pub(crate) ticket: u64,
    pub(crate) samples: Vec<Sample>,
    pub(crate) first_serial: u64,
}

/// The result of a [`Fit`], for [`Predictor::install`](crate::Predictor::install).
#[derive(Clone, Debug)]
pub struct Fitted {
    pub(crate) kind: Kind,
    pub(crate) ticket: u64,
    pub(crate) trees: Option<StackedTrees>,
}

impl Fit {
    /// Fits the trees, which takes some milliseconds. The same fit always gives the same result.
    pub fn run(self) -> Fitted {
        Fitted {
            trees: StackedTrees::fit(&self.samples, self.first_serial),
            kind: self.kind,
            ticket: self.ticket,
        }
    }
}
