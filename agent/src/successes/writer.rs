//! Appends to a workflow's list. Each writer has a file of its own, because appends to one file from several NFS
//! clients can overwrite each other.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, SystemTime};

use highwater_common::ids::RunId;

use super::format::{Encoded, PieceId};
use super::list::{self, ENDING};
use super::{compaction, frames};
use crate::blocking::descriptors::move_high;
use crate::outputs::Records;

/// A file is closed when it has not been written for this long, since an open file keeps its file system mounted.
const IDLE_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Writer {
    pub records: Records,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    open: Option<OpenFile>,
    last_order: u64,
    /// A line has been written since the last check for idleness.
    is_in_use: bool,
    is_watched: bool,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    pieces: HashSet<PieceId>,
}

/// A writer that the attempts of a run share.
struct Shared {
    run: RunId,
    /// Set if the writer serves only one working directory, because the run directory cannot be written to.
    workdir: Option<PathBuf>,
    writer: Weak<Writer>,
}

fn writers() -> MutexGuard<'static, Vec<Shared>> {
    static WRITERS: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
    WRITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Writer {
    pub fn new(records: Records) -> Arc<Self> {
        Arc::new(Self { records, state: Mutex::default() })
    }

    /// Returns the writer that the attempts of a run share. The arguments are those of [`Records::new`].
    pub fn of_run(run: RunId, project: &Path, workdir: &Path, workflow: &str, umask: u32) -> Arc<Self> {
        let fits = |it: &&Shared| it.run == run && it.workdir.as_ref().is_none_or(|own| own == workdir);
        if let Some(writer) = writers().iter().filter(fits).find_map(|shared| shared.writer.upgrade()) {
            return writer;
        }
        let writer = Self::new(Records::new(project, workdir, workflow, umask));
        let workdir = (!Records::can_be_kept_in(project)).then(|| workdir.into());
        let mut writers = writers();
        writers.retain(|shared| shared.writer.strong_count() > 0);
        writers.push(Shared { run, workdir, writer: Arc::downgrade(&writer) });
        writer
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When this returns, other nodes can read the lines. They may still be lost in a power failure.
    pub fn append(self: &Arc<Self>, lines: &[Encoded]) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let mut state = self.lock();
        let was_open = state.open.is_some();
        let mut written = state.write(&self.records, lines);
        if written.is_err() && was_open {
            written = state.write(&self.records, lines);
        }
        state.is_in_use = true;
        if state.open.is_some() && !state.is_watched {
            // The thread takes over the rights of this one, so it must not be one of the pool's.
            let writer = self.clone();
            state.is_watched = thread::Builder::new().spawn(move || writer.watch()).is_ok();
        }
        written
    }

    /// Compacts the files of earlier writers, and then closes this writer's file once it is idle.
    fn watch(&self) {
        _ = compaction::compact(&self.records);
        loop {
            thread::sleep(IDLE_LIFE);
            let mut state = self.lock();
            if !std::mem::take(&mut state.is_in_use) {
                state.open = None;
                state.is_watched = false;
                return;
            }
        }
    }

    /// Closes the file. A later line goes into a new one.
    pub fn close(&self) {
        self.lock().open = None;
    }
}

impl State {
    /// After an error the file is closed, so that nothing follows a line that is torn.
    fn write(&mut self, records: &Records, lines: &[Encoded]) -> io::Result<()> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open_file(records)?,
        };
        let (mut bytes, now) = (Vec::new(), list::order_at(SystemTime::now()));
        for line in lines {
            let new_pieces = line.pieces.iter().filter(|(id, _)| open.pieces.insert(*id));
            for payload in new_pieces.map(|(_, payload)| payload).chain([&line.payload]) {
                self.last_order = now.max(self.last_order.saturating_add(1));
                frames::push(&mut bytes, self.last_order, payload);
            }
        }
        open.file.write_all(&bytes)?;
        // An NFS client sends what has been written when any descriptor of the file is closed.
        nix::unistd::close(open.file.try_clone()?)?;
        // A task may have removed the folder, and a compaction takes the file if it cannot see the lock.
        if open.file.metadata()?.nlink() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.open = Some(open);
        Ok(())
    }

    fn open_file(&mut self, records: &Records) -> io::Result<OpenFile> {
        // The new lines must come after all that are there, even if this node's clock is behind.
        let earlier = list::files_in(&list::folder_of(records), ENDING);
        self.last_order =
            earlier.iter().map(|path| list::highest_order(path)).fold(self.last_order, u64::max);
        let (mut file, path) = compaction::create(records)?;
        let written = file.write_all(frames::HEADER);
        // On a full disk the file stays empty. It then counts as damage, which shows that a line is missing.
        fs::rename(&path, path.with_extension(ENDING))?;
        written.map(|()| OpenFile { file: move_high(file), pieces: HashSet::new() })
    }
}
