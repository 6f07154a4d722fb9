//! The changes that can be committed to the store.

use highwater_common::api::Token;
use highwater_common::ids::RunId;
use highwater_scheduler::records::Record;
use serde::{Deserialize, Serialize};

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Write {
    Record(Record),
    /// Puts a new run in the list of runs.
    Listed(RunId),
    Idempotency {
        owner: String,
        key: String,
        request: Request,
    },
    Token {
        hash: String,
        identity: Token,
    },
}

/// What an `Idempotency-Key` was used for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub digest: String,
    pub run: RunId,
}
