//! Builders of observations, and a predictor that follows one kind.

use std::time::Duration;

use fastrand::Rng;
use highwater_common::attempt::Outcome;
use highwater_common::history::{Kind, Observation};
use highwater_common::units::Bytes;
use highwater_predictor::backtest::NODE_MEMORY;
use highwater_predictor::{MemoryEstimate, Predictor, Query};

pub fn mib(count: f64) -> Bytes {
    Bytes::mib(1).times(count)
}

pub fn in_mib(bytes: Bytes) -> f64 {
    bytes.as_f64() / Bytes::mib(1).as_f64()
}

/// A factor around one, whose log is about normal with this deviation.
pub fn noise(random: &mut Rng, deviation: f64) -> f64 {
    (deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).exp()
}

/// Even on a log scale.
pub fn between(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

/// An observation under construction. Sizes are in MiB.
#[derive(Clone)]
pub struct Run(pub Observation);

/// A success that took ten seconds.
pub fn peak(size: f64) -> Run {
    Run(Observation { peak_bytes: Some(mib(size)), ..Observation::of(Outcome::Succeeded) }).seconds(10.0)
}

/// A task to ask about.
pub fn task() -> Run {
    Run(Observation::of(Outcome::Succeeded))
}

impl Run {
    pub fn input(self, size: f64) -> Self {
        Self(Observation { input_bytes: Some(mib(size)), ..self.0 })
    }

    pub fn seconds(self, seconds: f64) -> Self {
        Self(Observation { duration: Some(Duration::from_secs_f64(seconds)), ..self.0 })
    }

    pub fn requested(self, size: f64) -> Self {
        Self(Observation { requested_bytes: Some(mib(size)), ..self.0 })
    }

    pub fn outcome(self, outcome: Outcome) -> Self {
        Self(Observation { outcome, ..self.0 })
    }

    pub fn on(self, node: &str, co_running: f64) -> Self {
        Self(Observation { node: Some(node.into()), co_running: Some(co_running), ..self.0 })
    }

    pub fn feature(mut self, name: &str, value: f64) -> Self {
        self.0.features.insert(name.into(), value);
        self
    }

    pub fn query(&self) -> Query<'_> {
        Query::before(&self.0, NODE_MEMORY)
    }
}

pub fn kind(name: &str) -> Kind {
    Kind { owner: None, name: name.into() }
}

#[derive(Clone)]
pub struct Learner {
    pub predictor: Predictor,
    pub kind: Kind,
}

impl Learner {
    pub fn after(runs: impl IntoIterator<Item = Run>) -> Self {
        let mut learner = Self { predictor: Predictor::default(), kind: kind("step") };
        runs.into_iter().for_each(|run| learner.see(run));
        learner
    }

    /// Observes the run as if it had had the reservation that is now predicted for it.
    pub fn see(&mut self, run: Run) {
        let reserved_bytes = self.memory(&run).map(|estimate| estimate.ladder[0]);
        self.predictor.observe(&self.kind, &Observation { reserved_bytes, ..run.0 });
    }

    pub fn memory(&mut self, task: &Run) -> Option<MemoryEstimate> {
        self.predictor.memory(&self.kind, &task.query())
    }

    /// The first reservation, in MiB.
    pub fn first(&mut self, task: &Run) -> f64 {
        self.memory(task).map_or(f64::NAN, |estimate| in_mib(estimate.ladder[0]))
    }

    pub fn seconds(&mut self, task: &Run) -> f64 {
        let estimate = self.predictor.duration(&self.kind, &task.query());
        estimate.map_or(f64::NAN, |estimate| estimate.mean.as_secs_f64())
    }

    pub fn revision(&self) -> u64 {
        self.predictor.revision(&self.kind)
    }
}

/// A predictor that has seen large, long tasks fail often, so that the price of failure is at its highest.
pub fn wary() -> Learner {
    let mut learner = Learner::after([]);
    let overrun = Observation { reserved_bytes: Some(mib(1.0)), ..peak(60_000.0).seconds(9000.0).0 };
    (0..100).for_each(|_| learner.predictor.observe(&kind("giant"), &overrun));
    learner
}

#[track_caller]
pub fn assert_within(value: f64, least: f64, most: f64) {
    assert!((least..=most).contains(&value), "{value} is not within {least} to {most}");
}
