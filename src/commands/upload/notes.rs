//! Collects what the user should know about the choice of files. Each thing is said once, however many files it
//! applies to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::print::{harmless, note};

const MOST_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    Absolute,
    Folder,
    Irregular,
    LinkOut,
    MayBeOldOutput,
    Missing,
    OldOutput,
    Secret,
    UnknownInput,
}

impl Remark {
    fn reason(self) -> &'static str {
        match self {
            Self::Absolute => "Absolute paths never travel, so the nodes must have these themselves",
            Self::Folder => "Commands name these folders. To send one, put it in `inputs` or give --include",
            Self::Irregular => "Broken links, pipes, sockets and devices cannot be sent",
            Self::LinkOut => "These links lead out of the project, and the nodes get what they lead to",
            Self::MayBeOldOutput => {
                "These look like outputs that a task will make again. If one is not, give it to --include"
            }
            Self::Missing => "These inputs are not here, and no task declares them as outputs",
            Self::OldOutput => "These are outputs that a task will make again",
            Self::Secret => {
                "The files of `secrets` are never sent. Give a task an absolute path that its nodes have"
            }
            Self::UnknownInput => {
                "Which files these tasks read is known only once the run is under way. Give those that no task makes \
                 to --include"
            }
        }
    }
}

#[derive(Default)]
pub struct Notes(BTreeMap<Remark, BTreeSet<String>>);

impl Notes {
    pub fn add(&mut self, remark: Remark, subject: impl Display) {
        self.0.entry(remark).or_default().insert(subject.to_string());
    }

    pub fn print(&self) {
        for (remark, subjects) in &self.0 {
            let named: Vec<&str> = subjects.iter().take(MOST_NAMED).map(String::as_str).collect();
            let others = match subjects.len() - named.len() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let fate = if *remark == Remark::LinkOut { "Sent" } else { "Not sent" };
            note(format_args!("Note: {}. {fate}: {}{others}", remark.reason(), harmless(&named.join(", "))));
        }
    }
}
