//! Text that users wrote: kept exactly, and matched loosely when it is misspelt.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An argument or a variable as the kernel sees it: text, or an array of bytes where it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum OsText {
    Text(String),
    Raw(Vec<u8>),
}

impl OsText {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
        }
    }

    pub fn as_os_str(&self) -> &OsStr {
        std::os::unix::ffi::OsStrExt::from_bytes(self.as_bytes())
    }
}

impl From<OsString> for OsText {
    fn from(text: OsString) -> Self {
        text.into_string().map_or_else(|raw| Self::Raw(raw.into_vec()), Self::Text)
    }
}

impl From<&str> for OsText {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for OsText {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// The text as one word of a shell. Inside single quotes, only a quote itself has a meaning.
pub fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The known name that `written` most likely stands for, if any is close.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let tolerance = (written.chars().count() / 3).clamp(1, 4);
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(written.len()) <= 4 * tolerance)
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// The end of a message about an unknown name: `. Did you mean `x`?`, or nothing.
pub fn did_you_mean<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(written, known).map(|name| format!(". Did you mean `{name}`?")).unwrap_or_default()
}
