//! The coordinator's answer to a report.

use serde::{Deserialize, Serialize};

use super::datasets::DatasetOrders;
use super::fetch::{Fetch, FetchId};
use super::launch::Launch;
use super::probe::Probe;
use super::relay::LogRequest;
use super::report::Stamp;
use crate::ids::{AttemptId, RunId};
use crate::sizing::is_default;

/// The whole state that a node should be in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// Orders older than ones already applied must not start or stop anything.
    pub stamp: Stamp,
    /// Attempts that the agent has not reported yet. It starts those that it does not already know.
    pub start: Vec<Launch>,
    /// Attempts that the agent has reported, and that are to go on. If the agent does not know one of them, it
    /// reports that attempt as lost. It cancels any running attempt that is in neither `start` nor `keep`.
    pub keep: Vec<AttemptId>,
    /// Attempts to end. The agent reports each as cancelled, even if it does not know the attempt.
    pub stop: Vec<AttemptId>,
    /// The attempts in `stop` that first get time to write a checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspend: Vec<AttemptId>,
    /// The seconds between checkpoints, for each attempt in `start` and `keep` that is signalled to write them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<(AttemptId, f64)>,
    /// Results that are on the coordinator's disk, which the agent may forget.
    pub acknowledged: Vec<AttemptId>,
    /// Questions about files, which the agent answers in its report. They are asked again if no answer comes.
    pub probes: Vec<Probe>,
    /// Fetches that the agent has not reported yet. It starts those that it does not already know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fetch: Vec<Fetch>,
    /// Fetches that the agent has reported, and that are to go on. It cancels or forgets any that is in neither list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep_fetching: Vec<FetchId>,
    /// The runs whose scratch the node keeps. It removes the scratch of every other run before it starts anything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub datasets: DatasetOrders,
    /// Requests about logs and run folders. The agent posts each answer to [`super::LOG_ROUTE`].
    pub logs: Vec<LogRequest>,
    /// True if these orders carry only a stamp. The agent must then report again in that stamp's epoch, with every
    /// unacknowledged result.
    pub resend: bool,
}
