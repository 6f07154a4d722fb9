//! Gathers what a format's reader finds: gives each row its kind and its fingerprint, and counts the rest.

use std::collections::{BTreeMap, HashMap};

use highwater_common::api::Skip;
use highwater_common::history::Observation;
use highwater_common::units::Bytes;

use crate::error::Fault;
use crate::{Fingerprint, Format, KindName, Naming, Reading, Row, limits};

/// Where a row comes from, which decides when it is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A run of its own, even if another row looks just like it.
    Run,
    /// It repeats a run, which may be in this file too.
    Cache,
    /// It is restored as it was, measured or not.
    Export { shared: bool },
    /// Like `Run`, for a default kind.
    OwnRun,
}

pub struct Collector<'a> {
    naming: &'a Naming,
    keeps_unmeasured: bool,
    /// Each kind, and how often each fingerprint has occurred in it.
    seen: HashMap<KindName, HashMap<Fingerprint, u32>>,
    rows: Vec<Row>,
    skipped: BTreeMap<Skip, u64>,
    /// The first on each topic.
    notices: BTreeMap<&'static str, String>,
}

impl<'a> Collector<'a> {
    pub fn new(naming: &'a Naming, keeps_unmeasured: bool) -> Self {
        let (seen, rows, skipped, notices) = Default::default();
        Self { naming, keeps_unmeasured, seen, rows, skipped, notices }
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
            size.take_if(|size| *size == Bytes::ZERO);
        }
        if observation.need().is_none() && !self.keeps_unmeasured && !matches!(origin, Origin::Export { .. })
        {
            return self.skip(Skip::Unmeasured);
        }
        let kind =
            self.naming.kind(name, !matches!(origin, Origin::OwnRun | Origin::Export { shared: false }))?;
        if kind.is_too_long() {
            return self.skip(Skip::NameTooLong);
        }
        if name.is_none() && self.naming.kind.is_none() {
            self.notice("kind", || {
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

    /// Returns what [`Self::add`] does, since a reader ends each row with one or the other.
    pub fn skip(&mut self, reason: Skip) -> Result<(), Fault> {
        *self.skipped.entry(reason).or_default() += 1;
        Ok(())
    }

    pub fn notice(&mut self, topic: &'static str, text: impl FnOnce() -> String) {
        self.notices.entry(topic).or_insert_with(text);
    }

    /// For a figure that a row is still of use without.
    pub fn or_unknown<T>(&mut self, topic: &'static str, value: Result<Option<T>, Fault>) -> Option<T> {
        value.unwrap_or_else(|fault| {
            self.notice(topic, || {
                let error = fault.in_file("");
                let place = error.line.map(|line| format!("line {line}: ")).unwrap_or_default();
                format!("{place}{}. The {topic} is left unknown in such rows", error.cause)
            });
            None
        })
    }

    pub fn finish(self, format: Format) -> Reading {
        let file = self.naming.file_label();
        let notices = self.notices.into_values().map(|notice| format!("{file}: {notice}")).collect();
        Reading { format, rows: self.rows, skipped: self.skipped, notices }
    }
}
