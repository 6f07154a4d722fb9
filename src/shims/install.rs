//! Writes the shims: tiny scripts that call this program.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clap::ValueEnum;
use highwater_common::text::single_quoted;
use highwater_coordinator::{SHIM_SIGNATURE, is_shim};

use crate::failure::Failure;

/// The subcommand of `highwater shims` that the scripts call.
pub const CALL: &str = "call";
const BASH: &str = "/bin/bash";

/// `srun` and `scontrol` are among them because scripts call those too, and Slurm's own would take a job's id for
/// that of one of its own jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Shim {
    Sbatch,
    Squeue,
    Scancel,
    Sacct,
    Srun,
    Scontrol,
}

impl Shim {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Writes all the shims, or none if a file of someone else's is in the way. Returns their names.
pub fn install(folder: &Path) -> Result<Vec<String>, Failure> {
    let names: Vec<String> = Shim::value_variants().iter().map(|shim| shim.name()).collect();
    for path in names.iter().map(|name| folder.join(name)) {
        match fs::symlink_metadata(&path) {
            Ok(_) if !is_shim(&path) => {
                return Err(Failure::BadInput(format!(
                    "{} exists, and is not one of Highwater's shims. Choose an empty folder",
                    path.display()
                )));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Failure::cannot_write(&path, error));
            }
            _ => {}
        }
    }
    let program = std::env::current_exe().map_err(Failure::internal)?;
    let program =
        program.to_str().ok_or_else(|| Failure::file(&program, "its path is not UTF-8. Move it"))?;
    fs::create_dir_all(folder).map_err(|error| Failure::cannot_write(folder, error))?;
    // Other shells drop the functions that a user has exported, such as `module`. With `-p`, bash reads no start-up file.
    let (shell, reset) =
        if Path::new(BASH).exists() { (format!("{BASH} -p"), "set +p\n") } else { ("/bin/sh".into(), "") };
    for name in &names {
        let call = format!("exec {} shims {CALL} {name} -- \"$0\" \"$@\"", single_quoted(program));
        let script = format!("#!{shell}\n{SHIM_SIGNATURE}\n{reset}{call}\n");
        let path = folder.join(name);
        replace(&path, folder, &script).map_err(|error| Failure::cannot_write(&path, error))?;
    }
    Ok(names)
}

/// A pipeline may be calling the old shim at this moment.
fn replace(path: &Path, folder: &Path, script: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(script.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
    Ok(draft.into_temp_path().persist(path)?)
}
