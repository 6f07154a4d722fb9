//! The JSON of the files that users send to the coordinator, for runs without a `workdir`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::content::Digest;
use crate::ids::RunId;
use crate::units::{Bytes, Time};

/// The most files that one run may be submitted with, counting those in its folders.
pub const MOST_UPLOADED_FILES: usize = 1_000_000;
pub const LARGEST_MANIFEST: Bytes = Bytes::mib(64);
/// The limits of one request that carries several files, in either direction.
pub const LARGEST_BATCH: Bytes = Bytes::mib(8);
pub const MOST_FILES_IN_BATCH: usize = 10_000;

/// All that a run is going to be submitted with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UploadOffer {
    pub contents: Vec<OfferedContent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OfferedContent {
    pub digest: Digest,
    /// With the size, an offer that cannot fit is refused before anything is sent.
    #[serde(default)]
    pub size_bytes: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MissingUploads {
    pub missing: Vec<MissingUpload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MissingUpload {
    pub digest: Digest,
    /// How much has arrived in a transfer that broke. The rest can be sent with `Content-Range`.
    pub received_bytes: Bytes,
}

/// Says what is on the coordinator's disk after a request that sent one file, or a part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UploadReceipt {
    /// Null until the whole file has arrived.
    pub digest: Option<Digest>,
    pub size_bytes: Bytes,
    /// How many of the caller's earlier uploads were removed to make room.
    pub evicted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BatchReceipt {
    pub files: u64,
    /// How many of the caller's earlier uploads were removed to make room.
    pub evicted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StoredUpload {
    /// The file's digest. For a part of a file that was sent under another name, it is the digest of that name.
    pub digest: Digest,
    pub is_whole: bool,
    /// How much has arrived.
    pub size_bytes: Bytes,
    pub used_at: Time,
    /// The runs that keep it from being removed.
    pub pinned_by: Vec<RunId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UploadPage {
    /// The caller's uploads, in order of their digests.
    pub uploads: Vec<StoredUpload>,
    /// These three are about all the caller's uploads, and not only those of this page.
    pub files: u64,
    pub size_bytes: Bytes,
    pub pinning_runs: Vec<RunId>,
    /// The space for the uploads of all users together.
    pub limit_bytes: Bytes,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RemovedUploads {
    pub files: u64,
    pub size_bytes: Bytes,
    /// How many stay because a run needs them.
    pub pinned: u64,
}

/// The line that comes before each file's bytes in a batch of uploads.
pub fn batch_heading(digest: Digest, size: Bytes) -> String {
    format!("{digest} {}\n", size.0)
}

/// Returns true if a link at `path` leads to a place in the folder that `path` starts from. A `..` after a name is
/// refused, since that name could be another link.
pub fn link_stays_inside(path: &str, target: &str) -> bool {
    let names = || target.split('/').filter(|name| !matches!(*name, "" | "."));
    let steps_up = names().take_while(|name| *name == "..").count();
    !target.is_empty()
        && !target.starts_with('/')
        && !target.contains('\0')
        && steps_up <= path.matches('/').count()
        && names().skip(steps_up).all(|name| name != "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_climb_only_at_its_start_and_only_to_the_top_of_its_folder() {
        for (path, target) in [("a", "b"), ("a", "."), ("a/b", "../c/d"), ("a/b/c", "./../..")] {
            assert!(link_stays_inside(path, target), "{path} -> {target}");
        }
        for (path, target) in [("a", ".."), ("a/b", "../../c"), ("a/b", "c/../d"), ("a", "/etc"), ("a", "")] {
            assert!(!link_stays_inside(path, target), "{path} -> {target}");
        }
    }
}
