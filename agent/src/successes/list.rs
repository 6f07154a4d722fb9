//! Reads one workflow's list: a folder with a file for each writer.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::entry::Success;
use super::format::{self, Decoder, Depth, Line, PieceId};
use super::frames;
use crate::outputs::{Records, own_folder};

const LISTS: &str = "successes";
/// The ending of a list's files. A file has [`UNFINISHED`] until it may be read.
pub const ENDING: &str = "list";
pub const UNFINISHED: &str = "new";
/// A file's time of modification may be this much before its last write, since the kernel's clock for it is coarse.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// How often the folder is listed again because a compaction has replaced its files.
const MOST_TRIES: usize = 10;

/// Returns the folder that has a folder for each workflow's list.
pub fn lists_in(directory: &Path) -> PathBuf {
    own_folder(directory).join(LISTS)
}

pub fn folder_of(records: &Records) -> PathBuf {
    records.folder_for(LISTS)
}

pub fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}

pub fn order_at(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(0))
}

/// Returns an order that no line of a file is above, even a line that has been lost.
pub fn highest_order(path: &Path) -> u64 {
    let from_ending = || {
        let (file, mut ending) = (File::open(path).ok()?, [0; frames::ENDING]);
        let start = file.metadata().ok()?.len().checked_sub(frames::ENDING as u64)?;
        file.read_exact_at(&mut ending, start).ok()?;
        frames::last_order(&ending)
    };
    let from_time = || Some(order_at(fs::metadata(path).ok()?.modified().ok()? + CLOCK_TICK));
    from_ending().or_else(from_time).unwrap_or(0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Begun,
    Failed,
    /// The number is a digest of the paths of the outputs.
    Succeeded(Option<u64>),
}

/// Where a frame's payload is.
#[derive(Clone, Debug)]
struct Place {
    file: usize,
    payload: Range<usize>,
    order: u64,
}

#[derive(Debug)]
struct Indexed {
    /// A hash of the task's name.
    task: u64,
    rank: u64,
    event: Event,
    place: Place,
}

/// The position of a line in a [`List`].
pub type Slot = usize;

/// The lines of a list that count. They are decoded only on request.
#[derive(Debug, Default)]
pub struct List {
    files: Vec<Vec<u8>>,
    /// The lines of one task are together, with the latest first.
    lines: Vec<Indexed>,
    /// The `task` of each line. A search of this short list misses the processor's cache far less often.
    tasks: Vec<u64>,
    pieces: HashMap<PieceId, Place>,
    /// Lines with a lower order may have been lost.
    damaged_below: u64,
}

impl List {
    pub fn read(folder: &Path) -> Self {
        let whole = (0..MOST_TRIES).find_map(|_| Self::of_files(&files_in(folder, ENDING)));
        whole.unwrap_or_default()
    }

    /// Returns `None` if one of the files is gone. A file that cannot be read counts as damaged.
    pub(super) fn of_files(paths: &[PathBuf]) -> Option<Self> {
        let mut list = Self::default();
        for path in paths {
            let mut bytes = Vec::new();
            match File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)) {
                Err(error) if is_gone(&error) && !path.is_symlink() => return None,
                Err(_) => bytes.clear(),
                Ok(_) => {}
            }
            list.add_file(path, bytes);
        }
        list.lines.sort_unstable_by_key(|line| (line.task, Reverse((line.rank, line.place.order))));
        list.drop_superseded();
        list.tasks = list.lines.iter().map(|line| line.task).collect();
        Some(list)
    }

    fn add_file(&mut self, path: &Path, bytes: Vec<u8>) {
        let (mut is_after_damage, mut last_order) = (false, 0);
        for frame in frames::read(&bytes) {
            let line = frame.as_ref().and_then(|frame| Line::read(&bytes[frame.payload.clone()]));
            let Some((frames::Frame { order, payload }, (line, _))) = frame.zip(line) else {
                is_after_damage = true;
                continue;
            };
            if std::mem::take(&mut is_after_damage) || matches!(line, Line::Damage) {
                self.damaged_below = self.damaged_below.max(order);
            }
            last_order = order;
            let place = Place { file: self.files.len(), payload, order };
            let (task, event, rank) = match line {
                Line::Begun(task) => (task, Event::Begun, order),
                Line::Failed(task) => (task, Event::Failed, order),
                Line::Succeeded { task, outputs, rank } => {
                    (task, Event::Succeeded(outputs), rank.unwrap_or(order))
                }
                Line::Piece(id) => {
                    self.pieces.insert(id, place);
                    continue;
                }
                Line::Damage => continue,
            };
            self.lines.push(Indexed { task: xxh3_64(task.as_bytes()), rank, event, place });
        }
        if is_after_damage {
            self.damaged_below =
                self.damaged_below.max(highest_order(path).max(last_order).saturating_add(1));
        }
        self.files.push(bytes);
    }

    /// Keeps each task's latest line, and its latest success for each set of outputs. Without outputs, no file shows
    /// that an older success still holds, so such a success counts only as the latest line.
    fn drop_superseded(&mut self) {
        let (mut task, mut output_sets) = (None, HashSet::new());
        self.lines.retain(|line| {
            let is_latest = task.replace(line.task) != Some(line.task);
            if is_latest {
                output_sets.clear();
            }
            match line.event {
                Event::Succeeded(Some(outputs)) => output_sets.insert(outputs),
                _ => is_latest,
            }
        });
        self.lines.shrink_to_fit();
    }

    pub fn slots(&self) -> Range<Slot> {
        0..self.lines.len()
    }

    /// Returns a task's lines, with the latest first.
    pub fn of_task(&self, name: &str) -> Range<Slot> {
        let task = xxh3_64(name.as_bytes());
        let start = self.tasks.partition_point(|other| *other < task);
        start..start + self.tasks[start..].iter().take_while(|other| **other == task).count()
    }

    pub fn successes(&self) -> impl Iterator<Item = Slot> {
        self.slots().filter(|slot| matches!(self.event(*slot), Event::Succeeded(_)))
    }

    pub fn event(&self, slot: Slot) -> Event {
        self.lines[slot].event
    }

    /// A later line has a higher rank.
    pub fn rank(&self, slot: Slot) -> u64 {
        self.lines[slot].rank
    }

    /// Returns true if a line that is later than this rank may have been lost.
    pub fn is_damaged_after(&self, rank: u64) -> bool {
        rank < self.damaged_below
    }

    fn payload(&self, place: &Place) -> &[u8] {
        &self.files[place.file][place.payload.clone()]
    }

    /// Returns `None` if the line is no success, or a part of it has been lost.
    pub fn decode(&self, slot: Slot, decoder: &mut Decoder, depth: Depth) -> Option<Success> {
        let source = |id| Some(Line::read(self.payload(self.pieces.get(&id)?))?.1);
        decoder.success(self.payload(&self.lines[slot].place), &source, depth)
    }

    /// Returns the bytes of a single file that says all that this list says.
    pub(super) fn as_one_file(&self) -> Vec<u8> {
        let mut places: Vec<&Place> = self.lines.iter().map(|line| &line.place).collect();
        let used: HashSet<PieceId> =
            places.iter().flat_map(|place| format::pieces_apart(self.payload(place))).collect();
        places.extend(used.iter().filter_map(|id| self.pieces.get(id)));
        let mut all: Vec<_> = places.into_iter().map(|place| (place.order, self.payload(place))).collect();
        let damage = Line::Damage.encode();
        if self.damaged_below > 0 {
            all.push((self.damaged_below, &damage.payload));
        }
        all.sort_by_key(|(order, _)| *order);
        let mut bytes = frames::HEADER.to_vec();
        for (order, payload) in all {
            frames::push(&mut bytes, order, payload);
        }
        bytes
    }
}

/// On NFS, a file that another node has removed is stale.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}
