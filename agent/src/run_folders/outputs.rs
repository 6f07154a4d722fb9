//! Lists and reads the declared outputs in a run's folder. An output that is a link to another of the run's files is
//! read from that file, as it is for another node.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use highwater_common::api::LARGEST_BATCH;
use highwater_common::content::{Item, Placed};
use highwater_common::ids::RunId;
use highwater_common::link::{
    FILE_FOLLOWS, FILE_LEFT_OUT, LOG_CHUNK_BYTES, ListedFile, OutputEntry, Page, Presence, is_plain_path,
};
use highwater_common::units::Bytes;

use super::contents;
use crate::content::{Beneath, Holding, Holdings, join};
use crate::state_dir::StateDir;

/// Finds the paths at which the members of outputs can be read. It needs the agent's rights.
pub struct Sources {
    holdings: Holdings,
    known: HashMap<String, Option<Holding>>,
}

impl Sources {
    pub fn new(state: &StateDir, run: RunId) -> Self {
        Self { holdings: Holdings::new(state, run), known: HashMap::new() }
    }

    fn of_member(&mut self, output: &str, path: &str) -> String {
        let holding = self.known.entry(output.into()).or_insert_with(|| self.holdings.at(output));
        match (holding, Path::new(path).strip_prefix(output).ok().and_then(Path::to_str)) {
            (Some(holding), Some(member)) => holding.source_of(member),
            _ => path.into(),
        }
    }

    pub fn of(&mut self, file: &ListedFile) -> String {
        file.output.as_ref().map_or_else(|| file.path.clone(), |output| self.of_member(output, &file.path))
    }

    /// Lists the members of sorted outputs that are at or beneath `under` and sort after `after`, each with its source.
    /// They count as gone until [`look_for`] has found them.
    pub fn list(
        &mut self,
        outputs: &[Placed],
        under: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Page<(OutputEntry, String)> {
        let is_wanted = |path: &Path| path.starts_with(under) && Some(path) > after.map(Path::new);
        let mut items = Vec::new();
        for Placed { path: output, content } in outputs {
            let members = self.holdings.members(content);
            let mut found: Vec<(String, Option<&Item>)> = match members.as_ref().map(|it| &it.entries[..]) {
                None => vec![(output.clone(), None)],
                Some([]) => vec![(output.clone(), Some(&Item::Folder))],
                Some(entries) => entries.iter().map(|it| (join(output, &it.path), Some(&it.item))).collect(),
            };
            found.retain(|(path, item)| item.is_none() || is_wanted(Path::new(path)));
            found.sort_by(|(one, _), (other, _)| Path::new(one).cmp(Path::new(other)));
            for (path, item) in found {
                // An output without a manifest may sort before `after`, so a page must not end with it.
                if items.len() >= limit
                    && items.last().is_some_and(|(last, _): &(OutputEntry, _)| last.item.is_some())
                {
                    return Page { items, has_more: true };
                }
                let source = self.of_member(output, &path);
                let (output, item) = (output.clone(), item.cloned());
                items.push((OutputEntry { path, output, item, presence: Presence::Gone }, source));
            }
        }
        Page { items, has_more: false }
    }
}

/// Says of each entry whether it is at its source.
pub fn look_for(root: &Path, entries: &mut [(OutputEntry, String)]) -> io::Result<()> {
    let mut folder = Beneath::new(root)?;
    for (entry, source) in entries {
        entry.presence = match (&entry.item, folder.look(source)) {
            (None, _) | (_, Ok(None)) => Presence::Gone,
            (Some(Item::File { size_bytes, .. }), Ok(Some(found)))
                if !found.is_file() || found.len() != size_bytes.0 =>
            {
                Presence::Changed
            }
            // Reading the file will give the cause of an error.
            _ => Presence::There,
        };
    }
    Ok(())
}

/// Reads up to one chunk of a declared output. Its digest is checked where it arrives.
pub fn read(
    folder: &mut Beneath,
    source: &str,
    size: Bytes,
    offset: u64,
    length: u64,
) -> io::Result<Vec<u8>> {
    if !is_plain_path(source) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let (file, found) = folder.open_file(source)?;
    if found.len() != size.0 {
        return Err(io::Error::other("the file has changed"));
    }
    let length = length.min(size.0.saturating_sub(offset));
    let mut bytes = vec![0; usize::try_from(length).unwrap_or(usize::MAX).min(LOG_CHUNK_BYTES)];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// Reads whole files of up to one chunk each. One that cannot be read, or does not fit, is left out.
pub fn read_many(root: &Path, files: &[ListedFile], sources: &[String]) -> io::Result<Vec<u8>> {
    let (mut folder, mut answer) = (Beneath::new(root)?, Vec::new());
    for (ListedFile { size_bytes: size, version, output, .. }, source) in files.iter().zip(sources) {
        let bytes = match output {
            _ if Bytes(answer.len() as u64) + *size > LARGEST_BATCH => None,
            Some(_) => read(&mut folder, source, *size, 0, size.0).ok(),
            None => contents::read(root, source, version, 0, size.0).ok(),
        };
        match bytes.filter(|bytes| bytes.len() as u64 == size.0) {
            Some(bytes) => {
                answer.push(FILE_FOLLOWS);
                answer.extend(bytes);
            }
            None => answer.push(FILE_LEFT_OUT),
        }
    }
    Ok(answer)
}
