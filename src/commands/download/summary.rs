//! What a download has done, and what it could not do.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use highwater_common::api::{FilePage, LostOutput, OmittedFile, RunFile};
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::counted;
use serde::Serialize;

use super::destination::Placed;
use crate::failure::Failure;
use crate::print::meter::Meter;
use crate::print::{harmless, note};

/// A download of more files than this does not name each.
const MOST_FILES_NAMED: usize = 100;
const MOST_ERRORS_SHOWN: usize = 50;

#[derive(Default, Serialize)]
pub struct Summary {
    pub run: Option<RunId>,
    has_ended: bool,
    pub ended_at: Option<Time>,
    kept_until: Option<Time>,
    downloaded: u64,
    downloaded_bytes: Bytes,
    /// The number of files that were in the folder already, with the same content.
    pub already_there: u64,
    /// Links, special files and the like, which hold no data of their own.
    skipped: Vec<OmittedFile>,
    /// The declared outputs that a retry would make again.
    pub lost: Vec<LostOutput>,
    /// The download is complete if there are none.
    pub errors: BTreeSet<String>,
    /// The notes that have been printed.
    #[serde(skip)]
    notes: BTreeSet<String>,
    /// Errors wait for [`Self::report_errors`], since a further pass may put them right.
    #[serde(skip)]
    holds_errors: bool,
    #[serde(skip)]
    names_files: bool,
    #[serde(skip)]
    pub meter: Option<Meter>,
}

impl Summary {
    pub fn holding_errors() -> Self {
        Self { holds_errors: true, ..Self::default() }
    }

    /// Keeps what one pass has done, and forgets what it could not do.
    pub fn for_next_pass(self) -> Self {
        let Self { downloaded, downloaded_bytes, notes, .. } = self;
        Self { downloaded, downloaded_bytes, notes, ..Self::holding_errors() }
    }

    fn above_meter(&self, print: impl FnOnce()) {
        match &self.meter {
            Some(meter) => meter.above(print),
            None => print(),
        }
    }

    /// Each error is printed once, as soon as it is known.
    pub fn fail(&mut self, cause: impl Display) {
        if self.errors.insert(cause.to_string())
            && !self.holds_errors
            && self.errors.len() <= MOST_ERRORS_SHOWN
        {
            self.above_meter(|| report(&cause.to_string()));
        }
    }

    pub fn report_errors(&self) {
        self.errors.iter().take(MOST_ERRORS_SHOWN).for_each(|cause| report(cause));
    }

    fn note(&mut self, text: impl Display) {
        if self.notes.insert(text.to_string()) {
            self.above_meter(|| note(format_args!("Note: {}.", harmless(&text.to_string()))));
        }
    }

    pub fn add_page(&mut self, page: &FilePage) {
        self.run = Some(page.run);
        (self.has_ended, self.ended_at, self.kept_until) = (page.has_ended, page.ended_at, page.kept_until);
        for unreached in &page.unreached {
            self.fail(format_args!("files may be missing, because {}", unreached.reason));
        }
        for node in page.bypassed.iter().map(|bypassed| &bypassed.node) {
            self.note(format_args!(
                "The run has gone on without {node}. Any undeclared files on that node are left out"
            ));
        }
        for lost in &page.lost {
            let (path, reason, run) = (&lost.path, &lost.reason, page.run.short());
            if !lost.is_made_again {
                self.note(format_args!("{path} is left out, because {reason}"));
                continue;
            }
            let remedy = match page.has_ended {
                true => format!("`highwater retry {run}` makes it again"),
                false => "The run makes it again if its node stays down".into(),
            };
            self.fail(format_args!("the output {path} is lost, because {reason}. {remedy}"));
            self.lost.push(lost.clone());
        }
        for omitted in &page.omitted {
            let message =
                format!("{} on {} is left out, because {}", omitted.path, omitted.node, omitted.reason);
            if omitted.reason.may_hold_data() {
                self.fail(message);
            } else {
                self.note(message);
                self.skipped.push(omitted.clone());
            }
        }
    }

    /// Call it with the number of files that are listed, before any is added.
    pub fn expect(&mut self, files: usize) {
        self.names_files = files <= MOST_FILES_NAMED;
    }

    pub fn note_set_aside(&mut self, path: &str, placed: &Placed) {
        if let Placed::SetAside(place) = placed {
            self.note(format_args!(
                "{path} was not as a run had left it, so it is kept as {}",
                place.display()
            ));
        }
    }

    pub fn add_file(&mut self, file: &RunFile, placed: &Placed) {
        if *placed == Placed::AlreadyThere {
            self.already_there += 1;
            return;
        }
        self.note_set_aside(&file.path, placed);
        if self.names_files {
            self.above_meter(|| note(format_args!("{} ({})", harmless(&file.path), file.facts.size_bytes)));
        }
        self.downloaded += 1;
        self.downloaded_bytes += file.facts.size_bytes;
    }

    pub fn lines(&self, folder: &Path) -> Vec<String> {
        let (files, size) = (counted(self.downloaded, "file"), self.downloaded_bytes);
        let others = match self.already_there {
            0 => String::new(),
            count => format!(", and found {count} there already"),
        };
        let mut lines = vec![format!("Downloaded {files} ({size}) into {}{others}.", folder.display())];
        if !self.errors.is_empty() {
            lines.push(format!("The download is incomplete, with {}.", counted(self.errors.len(), "error")));
        } else if !self.has_ended {
            lines.push("The run has not ended, so its files may still change.".into());
        } else if self.downloaded + self.already_there > 0 {
            let until = self.kept_until.map_or("you discard them".into(), |time| format!("{time:.0}"));
            lines.push(format!("The nodes keep their copies until {until}."));
        }
        lines
    }
}

fn report(cause: &str) {
    Failure::BadInput(harmless(cause)).report();
}
