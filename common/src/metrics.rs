//! Builds the page of metrics for Prometheus, afresh for each scrape.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Figure = Gauge<f64, AtomicU64>;
type Label = [(&'static str, String); 1];

pub struct Metrics(Registry);

impl Metrics {
    /// The name of every metric starts with the prefix.
    pub fn new(prefix: &str) -> Self {
        let mut metrics = Self(Registry::with_prefix(prefix));
        metrics.gauges("build", "Always 1, with the version", "version", [(crate::VERSION, 1)]);
        metrics
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) -> &mut Self {
        let gauge = Figure::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
        self
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl ToString, u64)>,
    ) -> &mut Self {
        let family = Family::<Label, Figure>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key.to_string())]).inc_by(value as f64);
        }
        self.0.register(name, help, family);
        self
    }

    /// Adds a counter. The encoder appends `_total` to its name.
    pub fn counter(&mut self, name: &str, help: &str, value: f64) -> &mut Self {
        let counter = Counter::<f64, AtomicU64>::default();
        counter.inc_by(value);
        self.0.register(name, help, counter);
        self
    }

    /// Adds a family of counters. The encoder appends `_total` to their name.
    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl ToString, u64)>,
    ) -> &mut Self {
        let family = Family::<Label, Counter>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key.to_string())]).inc_by(value);
        }
        self.0.register(name, help, family);
        self
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.0);
        text
    }
}
