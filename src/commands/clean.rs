//! `highwater clean` lists and removes the files that were set aside from tasks' outputs, built environments, and
//! the copies of objects in S3.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use highwater_agent::SetAside;
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use highwater_s3::KeptCopies;
use serde::Serialize;

use super::clean_environments;
use crate::args::ClientArgs;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// A run directory, or a workflow file in one
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Only list the files
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Remove every environment that no task is using, and not only those that cannot be used
    #[arg(long)]
    environments: bool,
    /// Remove all, and not only the output files of failed attempts. Some may be the only copy
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    client: ClientArgs,
}

impl Arguments {
    fn should_remove(&self, can_be_made_again: bool) -> bool {
        self.all || can_be_made_again
    }
}

#[derive(Serialize)]
struct Listed {
    path: String,
    size_bytes: Bytes,
    /// The task whose output the file was, or `None` if that is not known.
    task: Option<String>,
    from_failed_attempt: bool,
    can_be_made_again: bool,
    removed: bool,
}

pub fn execute(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let path = std::path::absolute(&arguments.path).map_err(|error| Failure::file(&arguments.path, error))?;
    let is_folder = path.metadata().map_err(|error| Failure::file(&arguments.path, error))?.is_dir();
    let root = if is_folder { &path } else { path.parent().unwrap_or(&path) };
    let files = highwater_agent::set_aside_in(root, !arguments.dry_run);
    let listed = files
        .into_iter()
        .map(|file| remove_if_chosen(root, file, arguments))
        .collect::<Result<Vec<_>, _>>()?;
    let environments =
        clean_environments::clean(root, arguments.all || arguments.environments, arguments.dry_run)?;
    let copies = highwater_s3::copies_in(root, !arguments.dry_run, arguments.all)
        .map_err(|error| Failure::internal(format!("cannot remove the copies of objects in S3: {error}")))?;
    let all = serde_json::json!({ "files": listed, "environments": environments, "s3_copies": copies });
    arguments.client.show(&all, |_| {
        print_text(&listed, arguments);
        clean_environments::print_text(&environments);
        print_copies(&copies, arguments);
    });
    Ok(ExitCode::SUCCESS)
}

fn remove_if_chosen(root: &Path, file: SetAside, arguments: &Arguments) -> Result<Listed, Failure> {
    let path = file.path.display().to_string();
    let removed = !arguments.dry_run && arguments.should_remove(file.can_be_made_again);
    if removed {
        let removal = highwater_agent::remove_set_aside(root, &file);
        removal.map_err(|error| Failure::internal(format!("cannot remove {path}: {error}")))?;
    }
    let SetAside { size, task, is_from_failure, can_be_made_again, .. } = file;
    Ok(Listed {
        path,
        size_bytes: size,
        task,
        from_failed_attempt: is_from_failure,
        can_be_made_again,
        removed,
    })
}

fn print_copies(copies: &KeptCopies, arguments: &Arguments) {
    let verb = match (copies.in_use, arguments.dry_run) {
        (true, _) => "A run is using, and so keeps,",
        (false, true) => "Would remove",
        (false, false) => "Removed",
    };
    if copies.files > 0 {
        print::line(format_args!(
            "{verb} {} ({}) of which S3 has the original.",
            counted(copies.files, "file"),
            copies.size_bytes
        ));
    }
    let others = counted(copies.other_files, "file");
    if copies.other_files > 0 && arguments.all {
        print::line(format_args!("{verb} {others} that tasks have changed or left in .highwater/s3."));
    } else if copies.other_files > 0 {
        print::line(format_args!(
            "Tasks have changed or left {others} in .highwater/s3. Only --all removes such files."
        ));
    }
}

fn print_text(listed: &[Listed], arguments: &Arguments) {
    if listed.is_empty() {
        return print::line("Nothing is set aside.");
    }
    let row = |file: &Listed| {
        let what = match (file.can_be_made_again, file.from_failed_attempt) {
            (true, _) => "from a failed attempt",
            (false, true) => "from a failed attempt, and may be the only copy",
            (false, false) => "may be the only copy",
        };
        let fate = match (arguments.should_remove(file.can_be_made_again), arguments.dry_run) {
            (false, _) => "kept",
            (true, true) => "to be removed",
            (true, false) => "removed",
        };
        [
            file.path.clone(),
            file.size_bytes.to_string(),
            print::or_dash(file.task.as_ref()),
            what.into(),
            fate.into(),
        ]
    };
    print::table(["FILE", ">SIZE", "TASK", "WHAT", ""], listed.iter().map(row));
    let total = |removed: bool| {
        let sizes = listed
            .iter()
            .filter(|file| arguments.should_remove(file.can_be_made_again) == removed)
            .map(|file| file.size_bytes);
        format!("{} ({})", counted(sizes.clone().count(), "file"), sizes.sum::<Bytes>())
    };
    let (remove, keep) = if arguments.dry_run { ("Would remove", "keep") } else { ("Removed", "kept") };
    print::line(format_args!("\n{remove} {}, and {keep} {}.", total(true), total(false)));
    if !arguments.all && listed.iter().any(|file| !file.can_be_made_again) {
        print::line("What may be the only copy is removed only with --all.");
    }
}
