//! Gets the script from a file, from stdin or from `--wrap`, and checks it as Slurm does.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::shims::complaint::Complaint;

/// This is Slurm's default limit too.
const LONGEST: u64 = 4 << 20;

pub struct Script {
    pub text: Vec<u8>,
    /// An absolute path.
    pub file: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// The job's name unless it is given one.
    pub name: String,
}

impl Script {
    pub fn get(wrapped: Option<&str>, operands: &[OsString], here: &Path) -> Result<Self, Complaint> {
        let (text, file, name) = match (wrapped, operands.first()) {
            (Some(_), Some(_)) => {
                return Err(Complaint::error("Script arguments not permitted with --wrap option"));
            }
            (Some(command), None) => (
                format!("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n").into(),
                None,
                "wrap".into(),
            ),
            (None, None) => (read(std::io::stdin()), None, "sbatch".into()),
            (None, Some(word)) if word == ":" => {
                return Err(Complaint::unsupported(
                    "A heterogeneous job (:)",
                    "Submit each part as a job of its own",
                ));
            }
            (None, Some(word)) => {
                let path = find(Path::new(word), here);
                let opened = File::open(&path)
                    .map_err(|_| Complaint::Error(format!("Unable to open file {}", word.display())))?;
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                (read(opened), Some(path), name)
            }
        };
        check(&text).map_err(Complaint::error)?;
        Ok(Self { text, file, arguments: operands.iter().skip(1).cloned().collect(), name })
    }
}

/// A bare name that is not in the current folder is looked up on the `PATH`.
fn find(name: &Path, here: &Path) -> PathBuf {
    let direct: PathBuf = here.join(name).components().collect();
    if direct.exists() || name.components().count() > 1 {
        return direct;
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|folder| here.join(folder).join(name));
    candidates.find(|path| path.is_file()).unwrap_or(direct)
}

/// What cannot be read, such as a folder, counts as empty.
fn read(source: impl Read) -> Vec<u8> {
    let mut text = Vec::new();
    source.take(LONGEST + 1).read_to_end(&mut text).map_or(Vec::new(), |_| text)
}

fn check(text: &[u8]) -> Result<(), &'static str> {
    if text.is_empty() {
        Err("Batch script is empty!")
    } else if text.trim_ascii().is_empty() {
        Err("Batch script contains only whitespace!")
    } else if !text.starts_with(b"#!") {
        Err(
            "This does not look like a batch script.  The first\nline must start with #! followed by the path to an \
             interpreter.\nFor instance: #!/bin/sh",
        )
    } else if text.contains(&0) {
        Err("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
    } else if text.windows(2).any(|pair| pair == b"\r\n") {
        Err("Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n).")
    } else if text.len() as u64 > LONGEST {
        Err("Batch script is longer than 4 MiB. Move its data to a file")
    } else {
        Ok(())
    }
}
