//! Writes Highwater's CSV.

use std::time::Duration;

use highwater_common::history::Observation;
use highwater_common::sizing::is_default;
use highwater_common::units::Bytes;

use super::{COLUMNS, OWN, SHARED, guarded};
use crate::Row;

const IN_MEMORY: &str = "rows of one width can always be written to memory";

pub struct CsvWriter(csv::Writer<Vec<u8>>);

impl Default for CsvWriter {
    fn default() -> Self {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(COLUMNS).expect(IN_MEMORY);
        Self(writer)
    }
}

impl CsvWriter {
    pub fn write(&mut self, row: &Row) {
        // Every field is named, so that a new field cannot be left out of exports unnoticed.
        let Observation {
            outcome,
            input_bytes,
            features,
            peak_bytes,
            need_bytes,
            was_short,
            habits,
            shape,
            duration,
            cpu_time,
            cpu_wait,
            requested_bytes,
            reserved_bytes,
            node,
            co_running,
            ended_at,
        } = &row.observation;
        let size = |size: &Option<Bytes>| size.map(|size| size.0.to_string());
        let seconds = |time: &Option<Duration>| time.map(|time| (time.as_nanos() as f64 / 1e9).to_string());
        let cells: [Option<String>; COLUMNS.len()] = [
            Some(guarded(&row.kind.name)),
            size(input_bytes),
            size(peak_bytes),
            seconds(duration),
            size(requested_bytes),
            Some(outcome.to_string().replace(' ', "_")),
            size(need_bytes),
            size(reserved_bytes),
            seconds(cpu_time),
            ended_at.map(String::from),
            node.as_ref().map(|node| guarded(node.as_str())),
            co_running.map(|count| count.to_string()),
            Some(features).filter(|map| !map.is_empty()).and_then(|map| serde_json::to_string(map).ok()),
            Some(if row.kind.shared { SHARED } else { OWN }.into()),
            Some(row.fingerprint.to_string()),
            Some(habits).filter(|habits| !is_default(*habits)).and_then(|it| serde_json::to_string(it).ok()),
            was_short.then(|| "true".into()),
            seconds(cpu_wait),
            shape.and_then(|shape| serde_json::to_string(&shape).ok()),
        ];
        self.0.write_record(cells.map(Option::unwrap_or_default)).expect(IN_MEMORY);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_inner().expect(IN_MEMORY)
    }
}
