//! Collects the rows that a format's reader finds, gives each its kind and fingerprint, and counts the skipped rows.

use std::collections::{BTreeMap, HashMap};

use highwater_common::api::Skip;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;
use highwater_common::units::duration::LONGEST;

use crate::error::Fault;
use crate::fingerprint::Fingerprint;
use crate::format::Format;
use crate::limits;
use crate::naming::{KindName, Naming};
use crate::reading::{Reading, Row};

/// The most unreadable rows that a file's notices name.
const MOST_NAMED: usize = 5;
const KIND_FROM_PATH: &str = "kind";

/// Where a row comes from, which decides when it is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The row is a run of its own, even if another row looks just like it.
    Run,
    /// The row repeats an earlier run, which may be in this file too.
    Cache,
    /// The row comes from an export, and is restored even if it was not measured.
    Export { shared: bool },
    /// Like `Run`, for a default kind.
    OwnRun,
}

pub struct Collector<'a> {
    naming: &'a Naming,
    keeps_unmeasured: bool,
    /// The kind for rows that name none. Without it, they take their kind from the file's path.
    rule: Option<&'a str>,
    /// Each kind, and how often each fingerprint has occurred in it.
    seen: HashMap<KindName, HashMap<Fingerprint, u32>>,
    rows: Vec<Row>,
    skipped: BTreeMap<Skip, u64>,
    /// The first notice on each topic.
    notices: BTreeMap<&'static str, String>,
    /// Why each of the first rows that could not be read was left out.
    unreadable: Vec<String>,
}

impl<'a> Collector<'a> {
    pub fn new(naming: &'a Naming, keeps_unmeasured: bool) -> Self {
        let (seen, rows, skipped, notices, unreadable) = Default::default();
        Self { naming, keeps_unmeasured, rule: None, seen, rows, skipped, notices, unreadable }
    }

    pub fn of_rule(self, rule: &'a str) -> Self {
        Self { rule: Some(rule), ..self }
    }

    pub fn naming(&self) -> &'a Naming {
        self.naming
    }

    pub fn add(
        &mut self,
        name: Option<&str>,
        origin: Origin,
        fingerprint: Fingerprint,
        mut observation: Observation,
    ) -> Result<(), Fault> {
        for size in
            [&mut observation.peak_bytes, &mut observation.need_bytes, &mut observation.requested_bytes]
        {
            *size = size.filter(|size| *size > Bytes::ZERO);
        }
        // A run whose start was lost seems to have lasted since 1970.
        for time in [&mut observation.duration, &mut observation.cpu_time, &mut observation.cpu_wait] {
            *time = time.filter(|time| *time <= LONGEST);
        }
        if observation.need().is_none() && !self.keeps_unmeasured && !matches!(origin, Origin::Export { .. })
        {
            return self.skip(Skip::Unmeasured);
        }
        let name = name.or(self.rule);
        let kind =
            self.naming.kind(name, !matches!(origin, Origin::OwnRun | Origin::Export { shared: false }))?;
        if kind.is_too_long() {
            return self.skip(Skip::NameTooLong);
        }
        if name.is_none() && self.naming.kind.is_none() {
            self.notice(KIND_FROM_PATH, || {
                format!("the kind `{}` is taken from the path. --kind sets another", kind.name)
            });
        }
        // The map's own key is shared by all the rows of a kind.
        let entry = self.seen.entry(kind);
        let kind = entry.key().clone();
        let earlier = entry.or_default().entry(fingerprint).or_default();
        if *earlier > 0 && origin == Origin::Cache {
            return self.skip(Skip::AlreadyImported);
        }
        self.rows.push(Row { kind, fingerprint: fingerprint.repeated(*earlier), observation });
        *earlier += 1;
        limits::check_rows(self.rows.len())
    }

    /// Counts a skipped row. It returns a `Result` like [`Self::add`], so that a reader can end a row with either call.
    pub fn skip(&mut self, reason: Skip) -> Result<(), Fault> {
        *self.skipped.entry(reason).or_default() += 1;
        Ok(())
    }

    pub fn notice(&mut self, topic: &'static str, text: impl FnOnce() -> String) {
        self.notices.entry(topic).or_insert_with(text);
    }

    /// Adds a notice about an unreadable row. The caller must still count the row, or its job, as skipped.
    pub fn note_unreadable(&mut self, fault: Fault) {
        if self.unreadable.len() < MOST_NAMED {
            self.unreadable.push(format!("{fault}. It is left out"));
        }
    }

    /// Turns an error in an optional figure into a notice, so that the rest of the row is kept.
    pub fn or_unknown<T>(&mut self, topic: &'static str, value: Result<Option<T>, Fault>) -> Option<T> {
        value.unwrap_or_else(|fault| {
            self.notice(topic, || format!("{fault}. The {topic} is left unknown in such rows"));
            None
        })
    }

    pub fn finish(self, format: Format) -> Reading {
        let file = self.naming.file_label();
        let is_named_by_path = self.notices.contains_key(KIND_FROM_PATH);
        let notices = self.unreadable.into_iter().chain(self.notices.into_values());
        let notices = notices.map(|notice| format!("{file}: {notice}")).collect();
        Reading { format, rows: self.rows, skipped: self.skipped, notices, is_named_by_path }
    }
}
