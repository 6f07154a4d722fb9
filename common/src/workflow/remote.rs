//! The URLs `s3://BUCKET/KEY` and `mem://NAME`, and the local paths that stand for them.
//!
//! A URL among a task's inputs and outputs becomes its local path as soon as it is read, so all other code sees only
//! paths. That path starts from the task's own working directory, whichever that is.

use std::borrow::Cow;

use crate::text::escape_invisible;

const OWN_FOLDER: &str = ".highwater/";
/// The folder for the local copies of S3 objects, which has a folder for each bucket.
pub const OBJECTS_FOLDER: &str = ".highwater/s3/";
/// The folder in which a task finds its datasets.
pub const DATASETS_FOLDER: &str = ".highwater/mem/";
const SCHEMES: [(&str, &str); 2] = [("s3://", OBJECTS_FOLDER), ("mem://", DATASETS_FOLDER)];

/// S3 allows no longer key.
const MAX_KEY_BYTES: usize = 1024;
/// A file system allows no longer name.
const MAX_PART_BYTES: usize = 255;
pub const MAX_DATASET_NAME_BYTES: usize = 200;

/// What the local path of a URL stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Remote<'a> {
    /// A key that is empty or ends in a slash is a prefix, and stands for all the objects under it.
    Object {
        bucket: &'a str,
        key: &'a str,
    },
    Dataset(&'a str),
}

impl<'a> Remote<'a> {
    /// Returns `None` for an ordinary path. The parts have been checked only if the path comes from a workflow.
    pub fn at(path: &'a str) -> Option<Self> {
        if let Some(rest) = path.strip_prefix(OBJECTS_FOLDER) {
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            return Some(Self::Object { bucket, key });
        }
        path.strip_prefix(DATASETS_FOLDER).map(Self::Dataset)
    }

    /// Refuses what could not be a file inside the scheme's folder. An error is a phrase with the way out.
    pub fn check(self) -> Result<(), String> {
        match self {
            Self::Object { bucket, key } => check_bucket(bucket).and_then(|()| check_key(key)),
            Self::Dataset(name) => check_dataset_name(name),
        }
    }
}

/// Returns true for the local path of an `s3://` or a `mem://`.
pub fn is_remote(path: &str) -> bool {
    Remote::at(path).is_some()
}

/// Returns true for the local path of an `s3://`.
pub fn is_object(path: &str) -> bool {
    path.starts_with(OBJECTS_FOLDER)
}

/// Returns the local path for a URL, and any other text as it is.
pub fn local_path(text: &str) -> Cow<'_, str> {
    let mapped = SCHEMES.iter().find_map(|(scheme, folder)| Some((folder, text.strip_prefix(scheme)?)));
    mapped.map_or(text.into(), |(folder, rest)| format!("{folder}{rest}").into())
}

/// Reverses [`local_path`].
pub fn url_or_path(path: &str) -> Cow<'_, str> {
    let mapped = SCHEMES.iter().find_map(|(scheme, folder)| Some((scheme, path.strip_prefix(folder)?)));
    mapped.map_or(path.into(), |(scheme, rest)| format!("{scheme}{rest}").into())
}

/// Puts the URLs back into a message that names local paths. The end of a longer path stays as it is.
pub fn with_urls(message: String) -> String {
    if !message.contains(OWN_FOLDER) {
        return message;
    }
    let (mut shown, mut rest) = (String::with_capacity(message.len()), message.as_str());
    while let Some(start) = rest.find(OWN_FOLDER) {
        shown.push_str(&rest[..start]);
        rest = &rest[start..];
        let starts_path = !shown.ends_with(|before: char| before == '/' || before.is_alphanumeric());
        let known = SCHEMES.iter().find(|(_, folder)| starts_path && rest.starts_with(folder));
        let (new, old) = known.copied().unwrap_or((OWN_FOLDER, OWN_FOLDER));
        shown.push_str(new);
        rest = &rest[old.len()..];
    }
    shown + rest
}

/// Returns what follows the scheme of a URL or the folder of its local path, and any other text as it is.
pub(super) fn without_scheme(text: &str) -> &str {
    let mut starts = SCHEMES.iter().flat_map(|(scheme, folder)| [scheme, folder]);
    starts.find_map(|start| text.strip_prefix(start)).unwrap_or(text)
}

/// Drops the working directory from in front of the local path of a URL. Tasks that work in different folders have
/// copies of their own, but mean the same object or dataset.
pub fn without_workdir(path: &str) -> &str {
    let mut starts = path.match_indices(OWN_FOLDER).map(|(start, _)| start);
    let start =
        starts.find(|start| (*start == 0 || path[..*start].ends_with('/')) && is_remote(&path[*start..]));
    &path[start.unwrap_or(0)..]
}

/// Returns the scheme of a text that starts like a URL, or like one that lacks a slash.
pub(super) fn scheme_of(text: &str) -> Option<&str> {
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'+').count();
    let (scheme, rest) = text.split_at(length);
    let is_known = || ["s3", "mem"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    (length > 0 && (rest.starts_with("://") || (rest.starts_with(":/") && is_known()))).then_some(scheme)
}

/// Checks an input, an output or a source of items, after [`local_path`].
pub(super) fn check(path: &str) -> Result<(), String> {
    match (Remote::at(path), scheme_of(path)) {
        (Some(Remote::Object { bucket, .. }), _) if path.len() == OBJECTS_FOLDER.len() + bucket.len() => {
            check_bucket(bucket)?;
            Err("the URL has no key. Write s3://BUCKET/KEY, or s3://BUCKET/ for all of a bucket".into())
        }
        (Some(remote), _) => remote.check(),
        (None, Some(scheme)) => Err(match scheme.to_ascii_lowercase().as_str() {
            own @ ("s3" | "mem") => format!("start the URL with exactly `{own}://`, in lower case"),
            "s3a" | "s3n" => format!("`{scheme}://` is not supported. Write s3://"),
            "file" => "`file://` is not supported. Write the path by itself".into(),
            _ => format!(
                "`{scheme}://` is not supported, only s3:// and mem:// are. Copy the file in a task of its own"
            ),
        }),
        (None, None) => Ok(()),
    }
}

/// The ellipsis stands in for an item that is not known yet.
fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-…".contains(character)
}

fn check_bucket(bucket: &str) -> Result<(), String> {
    if bucket.is_empty() {
        Err("the URL names no bucket. Write s3://BUCKET/KEY".into())
    } else if bucket.contains([':', '@']) {
        Err("the URL can have no port or credentials. Write s3://BUCKET/KEY, and set AWS_ENDPOINT_URL and the keys"
            .into())
    } else if !bucket.chars().all(is_plain) || bucket.starts_with('.') || bucket.len() > MAX_PART_BYTES {
        Err("a bucket's name has only letters, digits, `.`, `-` and `_`, and does not start with `.`. Correct it"
            .into())
    } else {
        Ok(())
    }
}

fn check_key(key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY_BYTES {
        return Err(format!("the key has {} bytes, and S3 allows {MAX_KEY_BYTES}. Shorten it", key.len()));
    }
    for part in key.split_terminator('/') {
        let fault = match part {
            "" => "an empty part, between two slashes".into(),
            "." | ".." => format!("the part `{part}`"),
            _ if part.len() > MAX_PART_BYTES => format!("a part of more than {MAX_PART_BYTES} bytes"),
            _ if part.contains(|character: char| character.is_ascii_control()) => {
                "a control character".into()
            }
            _ => continue,
        };
        return Err(format!("the key has {fault}, so no file could stand for it. Use another key"));
    }
    Ok(())
}

/// A dataset's name is also the name of the file that a task sees.
pub fn check_dataset_name(name: &str) -> Result<(), String> {
    if name.is_empty() {
        Err("the dataset has no name. Give it one".into())
    } else if let Some(other) = name.chars().find(|character| !is_plain(*character)) {
        let other = escape_invisible(&other.to_string()).into_owned();
        Err(format!(
            "a dataset's name has only letters, digits, `.`, `-` and `_`, and not `{other}`. Change it"
        ))
    } else if name.starts_with(['.', '-']) {
        Err("a dataset's name cannot start with `.` or `-`. Change it".into())
    } else if name.len() > MAX_DATASET_NAME_BYTES {
        Err(format!("a dataset's name has at most {MAX_DATASET_NAME_BYTES} bytes. Shorten it"))
    } else {
        Ok(())
    }
}
