//! What is put around a task's command, inside its attempt and as its user.
//!
//! Paths are relative to the task's working directory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::container::Container;
use crate::units::{Bytes, duration};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wrap {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Feed>,
    /// The header that a segment in `stdin` gets, or that the parts in `stdin` repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Box<SplitHeader>>,
    /// A file that is emptied, and then takes the command's stdout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spark: Option<SparkWatch>,
}

impl Wrap {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feed {
    /// One of the `parts` segments of a file, counted from 0. Together the segments make up the whole file, which
    /// must still have this size.
    Segment { path: String, size: Bytes, part: u32, parts: u32, by: Cut },
    /// The [`part_file`]s in a folder, in order. They are removed once the node has recorded the success. If there is
    /// no command, they are copied to [`Wrap::stdout`].
    Parts { folder: String, parts: u32 },
}

/// Returns where the stdout of a part, counted from 0, is kept until the join. The names sort in the parts' order.
pub fn part_file(folder: &str, part: u32) -> String {
    format!("{folder}/{:06}", part + 1)
}

/// A stand-in for the working directory, in the attempt's `TMPDIR`. It has links to all that the real one holds,
/// except that the outputs are absent, and the inputs that are sampled are shorter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// Each output lies inside the working directory.
    pub outputs: Vec<String>,
    /// Whether this command fails if it leaves an output missing from the stand-in. Of the steps of a `pipe`,
    /// only the last does.
    pub checks_outputs: bool,
    pub sample: Option<Sample>,
}

/// Says which input files to replace by their first part. They all lie inside the working directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub paths: Vec<String>,
    /// The share of each file to keep, in millionths. It is rounded up to the next place where the file may be cut.
    pub millionths: u32,
    pub by: Cut,
}

/// Tells the node that the command is `spark-submit`, and that it is to follow the event log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SparkWatch {
    /// How long a job may go without any executor before the application is ended.
    #[serde(with = "duration::seconds")]
    pub wait: Duration,
    /// A folder that gets a copy of the log.
    pub keep_in: Option<String>,
}

/// Where a file may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Bytes,
    /// After every so many lines, counted from the file's start.
    Lines(u32),
}

/// The first lines of a file that are not data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Header {
    Lines(u32),
    /// All the lines at the top that start with this text.
    StartsWith(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitHeader {
    /// The header of the file that is split. In the parts' outputs, only an exact copy of it counts as a header.
    OfInput { path: String, header: Header },
    /// The header of each part's output.
    OfOutputs(Header),
}
