//! An observation with its place in its kind's history, and the compact form in which imported ones are kept.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::history::{Features, Observation};
use highwater_common::ids::NodeName;
use highwater_common::sizing::{Habits, is_default};
use highwater_common::units::{Bytes, Time};
use highwater_formats::Fingerprint;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Compact", into = "Compact")]
pub struct Record {
    /// What the history is ordered by: the time of ending, or one that stands in for it.
    pub place: Time,
    pub fingerprint: Fingerprint,
    pub observation: Observation,
}

impl Record {
    /// Its key tells it from the others here, and its time from those of other stores.
    pub fn measured(key: &[u8], observation: Observation) -> Self {
        let place = observation.ended_at.unwrap_or_default();
        Self {
            place,
            fingerprint: Fingerprint::of([key, &micros(place).to_be_bytes()].concat()),
            observation,
        }
    }
}

fn micros(time: Time) -> u64 {
    u64::try_from((time - Time::EPOCH).as_micros()).unwrap_or(u64::MAX)
}

/// A JSON array, a third the size of the object. A new field goes at the end, with `#[serde(default)]`.
#[derive(Serialize, Deserialize)]
struct Compact(
    Fingerprint,
    Outcome,
    /// The place and the time of ending, in microseconds.
    (u64, Option<u64>),
    /// Input, peak, need, request and reservation.
    [Option<Bytes>; 5],
    /// Duration and cpu time, as seconds and nanoseconds.
    [Option<(u64, u32)>; 2],
    Features,
    Option<NodeName>,
    Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")] Habits,
);

impl From<Record> for Compact {
    fn from(Record { place, fingerprint, observation: seen }: Record) -> Self {
        let sizes =
            [seen.input_bytes, seen.peak_bytes, seen.need_bytes, seen.requested_bytes, seen.reserved_bytes];
        let lengths =
            [seen.duration, seen.cpu_time].map(|time| time.map(|time| (time.as_secs(), time.subsec_nanos())));
        let times = (micros(place), seen.ended_at.map(micros));
        Self(
            fingerprint,
            seen.outcome,
            times,
            sizes,
            lengths,
            seen.features,
            seen.node,
            seen.co_running,
            seen.habits,
        )
    }
}

impl From<Compact> for Record {
    fn from(
        Compact(fingerprint, outcome, (place, end), sizes, lengths, features, node, co_running, habits): Compact,
    ) -> Self {
        let time = |micros| Time::EPOCH + Duration::from_micros(micros);
        let [input_bytes, peak_bytes, need_bytes, requested_bytes, reserved_bytes] = sizes;
        let [duration, cpu_time] =
            lengths.map(|time| time.map(|(seconds, nanos)| Duration::new(seconds, nanos)));
        let observation = Observation {
            ended_at: end.map(time),
            outcome,
            input_bytes,
            peak_bytes,
            need_bytes,
            requested_bytes,
            reserved_bytes,
            duration,
            cpu_time,
            features,
            node,
            co_running,
            habits,
        };
        Self { place: time(place), fingerprint, observation }
    }
}
