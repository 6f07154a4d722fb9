//! A path as a record stores it.

use std::path::PathBuf;

use highwater_common::text::OsText;
use serde::{Deserialize, Serialize};

/// A path that need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "OsText", into = "OsText")]
pub struct StoredPath(pub PathBuf);

impl From<OsText> for StoredPath {
    fn from(text: OsText) -> Self {
        Self(text.as_os_str().into())
    }
}

impl From<StoredPath> for OsText {
    fn from(path: StoredPath) -> Self {
        path.0.into_os_string().into()
    }
}
