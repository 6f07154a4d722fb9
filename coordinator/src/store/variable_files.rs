//! The variables of open runs' jobs. They may hold passwords, so like a caller's environment they stay out of sled and
//! of backups. Each run has a private file, which grows with its jobs and is removed when the run ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use highwater_common::ids::RunId;
use highwater_scheduler::records::Variable;

use super::StoreError;

/// One line of a file: some variables, and the position of the first in its run's table.
pub type Line<'a> = (usize, &'a [Variable]);

pub struct VariableFiles(PathBuf);

impl VariableFiles {
    /// The folder is made when a job first needs it.
    pub fn new(directory: PathBuf) -> Self {
        Self(directory)
    }

    /// Returns when the lines are on disk. After a failure it can be called again with the same lines.
    pub fn append(&self, run: RunId, lines: &[Line]) -> Result<(), StoreError> {
        // A line starts with its line break, which ends whatever a crash or a full disk has left of the line before.
        let mut text = Vec::new();
        for line in lines {
            text.push(b'\n');
            serde_json::to_writer(&mut text, line).map_err(StoreError::Encode)?;
        }
        let is_first = lines.first().is_some_and(|(position, _)| *position == 0);
        self.write(run, &text, is_first).map_err(|error| StoreError::io(&self.0, error))
    }

    fn write(&self, run: RunId, text: &[u8], is_first: bool) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(self.path(run))?;
        file.write_all(text)?;
        file.sync_data()?;
        for folder in self.0.ancestors().take(2).filter(|_| is_first) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Returns the run's table, as far as its file has it without a gap.
    pub fn get(&self, run: RunId) -> Result<Vec<Variable>, StoreError> {
        let text = self.unless_absent(fs::read(self.path(run)))?.unwrap_or_default();
        let mut table = Vec::new();
        for line in text.split(|byte| *byte == b'\n') {
            if let Ok((position, variables)) = serde_json::from_slice::<(usize, Vec<Variable>)>(line)
                && position <= table.len()
            {
                table.truncate(position);
                table.extend(variables);
            }
        }
        Ok(table)
    }

    pub fn remove(&self, run: RunId) -> Result<(), StoreError> {
        self.unless_absent(fs::remove_file(self.path(run))).map(drop)
    }

    /// Removes the files of all other runs, which a crash may have left behind.
    pub fn keep_only(&self, live: &[RunId]) -> Result<(), StoreError> {
        for entry in self.unless_absent(fs::read_dir(&self.0))?.into_iter().flatten().flatten() {
            if !live.iter().any(|run| self.path(*run) == entry.path()) {
                self.unless_absent(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    fn path(&self, run: RunId) -> PathBuf {
        self.0.join(run.to_string())
    }

    fn unless_absent<T>(&self, result: io::Result<T>) -> Result<Option<T>, StoreError> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| StoreError::io(&self.0, error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_cut_short_or_written_twice_does_not_shift_the_table() {
        let (folder, run) = (tempfile::tempdir().unwrap(), RunId(uuid::Uuid::nil()));
        let files = VariableFiles::new(folder.path().join("variables"));
        let all: Vec<Variable> = ["a", "b", "c"].map(|name| (name.into(), "two\nlines".into())).into();
        files.append(run, &[(0, &all[..1]), (1, &all[1..2])]).unwrap();
        files.write(run, b"\n[2,[[\"c\",\"tw", false).unwrap();
        assert_eq!(files.get(run).unwrap(), all[..2]);
        files.append(run, &[(1, &all[1..2]), (2, &all[2..])]).unwrap();
        assert_eq!(files.get(run).unwrap(), all);
    }
}
