//! Reads the items of a `foreach` from S3.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use highwater_common::s3::{Download, Downloaded, Folders, Found, Work};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::{url_or_path, with_urls};
use highwater_common::workflow::{Input, Listing, MAX_LISTING_BYTES, Source};

use super::process::{S3Process, Tries};
use crate::listing;

/// The items of a glob are the URLs that it matches, after `adjust` has seen them. It needs the rights of the task's
/// user, and changes nothing in the project.
pub fn listing_of(
    process: &mut S3Process,
    tries: Tries,
    source: &Source,
    adjust: impl FnOnce(&Input, &mut Found),
) -> Result<Listing, String> {
    let input = Input::from(source);
    let look = process.look(tries, [input.clone()]).into_values().next();
    let mut found = look.transpose().map_err(|fault| fault.reason)?.unwrap_or_default();
    let url = url_or_path(source.text());
    match (source, &found.objects[..]) {
        (Source::Glob(_), _) => {
            adjust(&input, &mut found);
            let urls = found.matches.iter().map(|path| url_or_path(path).into_owned());
            return listing::single_values(urls.collect()).map_err(|fault| format!("`{url}` {fault}"));
        }
        (_, []) => return Err(format!("{url} is missing")),
        (_, [object]) if object.path == source.text() && object.size.0 <= MAX_LISTING_BYTES as u64 => {}
        _ => {
            let most = Bytes(MAX_LISTING_BYTES as u64);
            return Err(format!("{url} must be one object of at most {most}, for a `foreach` to read it"));
        }
    }
    let folder = std::env::temp_dir().join(format!("highwater-items-{}", uuid::Uuid::new_v4().simple()));
    let made = DirBuilder::new().mode(0o700).create(&folder);
    made.map_err(|error| format!("{url} cannot be put into {}: {error}", folder.display()))?;
    let download = Download {
        folders: Folders { project: folder.clone(), workdir: folder.clone() },
        objects: found.objects,
        mirrored: Vec::new(),
        left_out: Vec::new(),
        in_place: Vec::new(),
    };
    let downloaded = process.ask::<Downloaded>(tries, Work::Download(download)).map_err(|fault| fault.reason);
    let listed = downloaded.and_then(|_| listing::list(&folder, source));
    _ = fs::remove_dir_all(&folder);
    let mut listing = listed.map_err(with_urls)?;
    listing.notices = listing.notices.into_iter().map(with_urls).collect();
    Ok(listing)
}
