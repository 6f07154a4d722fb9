//! Answers `highwater why` from the lists of successes that projects keep. It changes no file.

mod projects;
mod tracer;

use std::path::Path;

use highwater_common::api::Lineage;
use highwater_common::link::LineageQuestion;

use self::projects::Projects;
use self::tracer::Tracer;

/// The error names a path that neither exists nor is known to any task.
pub fn trace(question: &LineageQuestion) -> Result<Lineage, String> {
    let mut projects = Projects::new(question.workdir.as_deref());
    let subjects: Vec<_> = question.paths.iter().map(|path| projects.locate(path)).collect();
    let mut tracer = Tracer::new(&projects, question.depth);
    for (path, subject) in question.paths.iter().zip(subjects) {
        if !tracer.add(path, subject.as_ref()) {
            return Err(unknown(path, subject.is_some()));
        }
    }
    Ok(tracer.finish())
}

fn unknown(path: &Path, is_in_project: bool) -> String {
    match path.try_exists() {
        Err(error) => format!("cannot read {}: {error}", path.display()),
        Ok(_) if is_in_project => {
            format!("{} does not exist, and no task has made or read it", path.display())
        }
        Ok(_) => format!(
            "{} does not exist, and no run directory was found for it. If a task makes it, give that task's run directory as the workdir",
            path.display()
        ),
    }
}
