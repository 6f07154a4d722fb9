//! Files and folders named by the hash of what they hold, so that a copy can be checked wherever it arrives.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::sizing::is_default;
use crate::units::Bytes;

/// A BLAKE3 hash. As text it is 64 hexadecimal digits, as `b3sum` prints it. Comparing two takes constant time.
#[derive(Clone, Copy, PartialEq, Eq, Hash, ToSchema)]
#[schema(value_type = String)]
pub struct Digest(pub blake3::Hash);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }
}

impl Ord for Digest {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_bytes().cmp(other.0.as_bytes())
    }
}

impl PartialOrd for Digest {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "a digest is a BLAKE3 hash, as 64 hexadecimal digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_hex())
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// What a file, or a folder with all that is in it, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Content {
    /// The hash of a file's bytes, or of a folder's manifest.
    pub digest: Digest,
    /// For a folder, the sum of its files' sizes.
    #[serde(rename = "size_bytes")]
    pub size: Bytes,
    #[serde(default, skip_serializing_if = "is_default")]
    pub form: Form,
    /// The time of modification that a copy gets, in nanoseconds since the Unix epoch. All files of a folder get the
    /// time of its newest.
    #[serde(default)]
    pub modified_ns: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    File,
    Executable,
    Folder,
    /// An output that is a symbolic link out of its run's folder. Its digest is the hash of the link's target, and its
    /// size is 0.
    Link,
}

/// Content at a place in the folder of a run without a `workdir`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Placed {
    /// The path from the run's folder. It has no `.`, `..` or trailing slash.
    pub path: String,
    #[serde(flatten)]
    pub content: Content,
}

/// A file or a folder that a run was submitted with. The coordinator keeps its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    #[serde(flatten)]
    pub placed: Placed,
    /// If this is true, it goes only to the nodes of tasks that declare it as an input. Otherwise every task sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_if_declared: bool,
}

/// Lists what is in a folder. The folder's digest is the hash of this list's JSON, exactly as it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The entries are in order of path.
    pub entries: Vec<ManifestEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    /// The path from the folder. It has no `.`, `..` or trailing slash.
    pub path: String,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "type")]
pub enum Item {
    File {
        digest: Digest,
        size_bytes: Bytes,
        #[serde(default, skip_serializing_if = "is_default")]
        executable: bool,
    },
    /// Only an empty folder needs an entry.
    Folder,
    Link {
        target: String,
    },
}
