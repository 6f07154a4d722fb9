//! A task's `container` key.

use serde::{Deserialize, Serialize};

/// The value of the `container` key. `within` is `None` for `container: false`, which overrides a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contained {
    pub within: Option<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Container {
    pub root: Root,
    /// Further paths of the node that are visible in the container, under the same names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub binds: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// The path or URI of an image for Apptainer.
    Image(String),
    /// A root folder for bubblewrap.
    Folder(String),
}

impl Root {
    /// Returns the file or folder that the root is read from, or `None` for an image that is fetched from elsewhere.
    pub fn path(&self) -> Option<&str> {
        let uri = match self {
            Self::Folder(path) => return Some(path),
            Self::Image(uri) => uri,
        };
        match uri.split_once(':') {
            // The name of an image may follow that of its archive.
            Some(("docker-archive" | "oci-archive" | "oci", rest)) => rest.split(':').next(),
            Some(("docker-daemon", _)) => None,
            _ => (!uri.contains("://")).then_some(uri),
        }
    }
}
