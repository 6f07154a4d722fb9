//! The largest request bodies that routes accept.

use highwater_common::units::Bytes;
use highwater_common::workflow::MAX_WORKFLOW_BYTES;

pub const SMALL_BODY: Bytes = Bytes::mib(4);
pub const WORKFLOW_BODY: Bytes = Bytes(MAX_WORKFLOW_BYTES as u64 + SMALL_BODY.0);
/// The limit for whatever an agent sends.
pub const REPORT_BODY: Bytes = Bytes::mib(64);
