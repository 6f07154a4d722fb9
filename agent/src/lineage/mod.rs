//! Answers `highwater why` from the lists of successes that projects keep. It changes no file.

mod objects;
mod projects;
mod tracer;

use std::path::Path;

use highwater_common::api::Lineage;
use highwater_common::link::{Caller, LineageQuestion};
use highwater_common::workflow::remote::{is_object, url_or_path, without_workdir};

use self::objects::Versions;
use self::projects::Projects;
use self::tracer::Tracer;
use crate::objects::own_caller;
use crate::task_user::TaskUser;

/// The error names a path that neither exists nor is known to any task.
pub fn trace(question: &LineageQuestion) -> Result<Lineage, String> {
    trace_as(question, &own_caller(), None)
}

/// S3 is asked with the variables of `caller`, and as this user.
pub fn trace_as(
    question: &LineageQuestion,
    caller: &Caller,
    run_as: Option<&TaskUser>,
) -> Result<Lineage, String> {
    let mut projects = Projects::new(question.workdir.as_deref());
    let subjects: Vec<_> = question.paths.iter().map(|path| projects.locate(path)).collect();
    let trace_with = |versions: &Versions| {
        let mut tracer = Tracer::new(&projects, question.depth, versions);
        for (path, subject) in question.paths.iter().zip(&subjects) {
            if !tracer.add(path, subject.as_ref()) {
                return Err(unknown(path, subject.is_some()));
            }
        }
        Ok(tracer.finish())
    };
    // The first pass shows which objects S3 must be asked about.
    let (mut lineage, unchecked) = trace_with(&Versions::new())?;
    if !unchecked.is_empty() {
        (lineage, _) = trace_with(&objects::look(unchecked, &lineage, caller, run_as))?;
    }
    objects::put_urls_into(&mut lineage);
    Ok(lineage)
}

fn unknown(path: &Path, is_in_project: bool) -> String {
    let text = path.to_string_lossy();
    match path.try_exists() {
        _ if is_object(without_workdir(&text)) => {
            format!("no task here has made or read {}", url_or_path(without_workdir(&text)))
        }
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
