//! An observation with the time by which it is sorted, and the compact form in which imported observations are
//! stored.

use std::time::Duration;

use highwater_common::attempt::Outcome;
use highwater_common::history::{Features, Observation};
use highwater_common::ids::NodeName;
use highwater_common::shape::Shape;
use highwater_common::sizing::Habits;
use highwater_common::units::{Bytes, Time};
use highwater_formats::Fingerprint;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Compact", into = "Compact")]
pub struct Record {
    /// The time by which the history is sorted: the attempt's end, or a substitute if that is unknown.
    pub sort_time: Time,
    pub fingerprint: Fingerprint,
    pub observation: Observation,
}

impl Record {
    /// Wraps an observation that was made here. Its fingerprint has the key, which is unique in this store, and the
    /// time, which tells it from those of other stores.
    pub fn measured(key: &[u8], observation: Observation) -> Self {
        let sort_time = observation.ended_at.unwrap_or_default();
        Self {
            sort_time,
            fingerprint: Fingerprint::of([key, &micros(sort_time).to_be_bytes()].concat()),
            observation,
        }
    }
}

fn micros(time: Time) -> u64 {
    u64::try_from((time - Time::EPOCH).as_micros()).unwrap_or(u64::MAX)
}

/// A JSON array, a third the size of the object. A new field goes at the end, with `#[serde(default)]`. Only
/// the last field may be left out when it is empty.
#[derive(Serialize, Deserialize)]
struct Compact(
    Fingerprint,
    Outcome,
    /// The sort time and the end time, in microseconds.
    (u64, Option<u64>),
    /// Input, peak, need, request and reservation.
    [Option<Bytes>; 5],
    /// Duration, cpu time and, if it is known, the wait for cpus, each as seconds and nanoseconds.
    Vec<Option<(u64, u32)>>,
    Features,
    Option<NodeName>,
    Option<f64>,
    #[serde(default)] Habits,
    /// Whether it was short of memory.
    #[serde(default)]
    bool,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Shape>,
);

impl From<Record> for Compact {
    fn from(Record { sort_time, fingerprint, observation: seen }: Record) -> Self {
        let sizes =
            [seen.input_bytes, seen.peak_bytes, seen.need_bytes, seen.requested_bytes, seen.reserved_bytes];
        let lengths = [seen.duration, seen.cpu_time].into_iter().chain(seen.cpu_wait.map(Some));
        let lengths = lengths.map(|time| time.map(|time| (time.as_secs(), time.subsec_nanos()))).collect();
        let times = (micros(sort_time), seen.ended_at.map(micros));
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
            seen.was_short,
            seen.shape,
        )
    }
}

impl From<Compact> for Record {
    fn from(compact: Compact) -> Self {
        let Compact(
            fingerprint,
            outcome,
            times,
            sizes,
            lengths,
            features,
            node,
            co_running,
            habits,
            was_short,
            shape,
        ) = compact;
        let (sort_time, end) = times;
        let time = |micros| Time::EPOCH + Duration::from_micros(micros);
        let [input_bytes, peak_bytes, need_bytes, requested_bytes, reserved_bytes] = sizes;
        let length = |at: usize| (*lengths.get(at)?).map(|(seconds, nanos)| Duration::new(seconds, nanos));
        let [duration, cpu_time, cpu_wait] = [0, 1, 2].map(length);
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
            cpu_wait,
            features,
            node,
            co_running,
            habits,
            was_short,
            shape,
        };
        Self { sort_time: time(sort_time), fingerprint, observation }
    }
}
