//! What a download has done, and what it could not do.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use highwater_common::api::{FilePage, OmittedFile, RunFile};
use highwater_common::ids::RunId;
use highwater_common::units::{Bytes, Time};
use highwater_common::wording::counted;
use serde::Serialize;

use super::destination::Placed;
use crate::failure::Failure;
use crate::print::{self, harmless, note};

#[derive(Default, Serialize)]
pub struct Summary {
    run: Option<RunId>,
    has_ended: bool,
    kept_until: Option<Time>,
    downloaded: u64,
    downloaded_bytes: Bytes,
    /// The number of files that were in the folder already, with the same content.
    already_there: u64,
    /// Links and special files, which hold no data of their own.
    skipped: Vec<OmittedFile>,
    /// The download is complete if there are none.
    pub errors: BTreeSet<String>,
}

impl Summary {
    /// Each error is printed once, as soon as it is known.
    pub fn fail(&mut self, cause: impl Display) {
        if self.errors.insert(cause.to_string()) {
            Failure::BadInput(harmless(&cause.to_string())).report();
        }
    }

    pub fn add_page(&mut self, page: &FilePage) {
        self.run = Some(page.run);
        self.has_ended = page.has_ended;
        self.kept_until = page.kept_until;
        for unreached in &page.unreached {
            self.fail(format_args!("files may be missing, because {}", unreached.reason));
        }
        for omitted in &page.omitted {
            let message =
                format!("{} on {} is left out, because {}", omitted.path, omitted.node, omitted.reason);
            if omitted.reason.may_hold_data() {
                self.fail(message);
            } else {
                note(format_args!("Note: {}.", harmless(&message)));
                self.skipped.push(omitted.clone());
            }
        }
    }

    pub fn add_file(&mut self, file: &RunFile, placed: Placed) {
        match placed {
            Placed::Written => {
                note(format_args!("{} ({})", harmless(&file.path), file.facts.size_bytes));
                self.downloaded += 1;
                self.downloaded_bytes += file.facts.size_bytes;
            }
            Placed::AlreadyThere => self.already_there += 1,
        }
    }

    pub fn print(&self, folder: &Path) {
        let (files, size) = (counted(self.downloaded, "file"), self.downloaded_bytes);
        let others = match self.already_there {
            0 => String::new(),
            count => format!(", and found {count} there already"),
        };
        print::line(format_args!("Downloaded {files} ({size}) into {}{others}.", folder.display()));
        if !self.errors.is_empty() {
            print::line(format_args!(
                "The download is incomplete, with {}.",
                counted(self.errors.len(), "error")
            ));
        } else if !self.has_ended {
            print::line("The run has not ended, so its files may still change.");
        } else if self.downloaded + self.already_there > 0 {
            let until = self.kept_until.map_or("you discard them".into(), |time| format!("{time:.0}"));
            print::line(format_args!("The nodes keep their copies until {until}."));
        }
    }
}
