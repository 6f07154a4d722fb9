//! Notes an attempt in the project's list of successes: its start, and then its success or failure.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::attempt::Outcome;
use highwater_common::ids::NodeName;
use highwater_common::link::{AttemptResult, Feed, Launch, Notice, Topic};
use highwater_common::s3::Found;
use highwater_common::workflow::{Environment, Input, Packages};

use crate::mentions::{Command, Data, Scan};
use crate::successes::Success;
use crate::successes::draft::{Subject, now_ns};
use crate::successes::format::{Encoded, Line};
use crate::successes::site::Site;
use crate::successes::writer::Writer;

#[derive(Debug)]
pub struct ListedAttempt {
    writer: Arc<Writer>,
    site: Site,
    /// The success that the attempt would have, once its inputs have been looked at.
    draft: Option<(Success, Scan)>,
}

fn software_of(environment: &Environment) -> Vec<(String, String)> {
    let packages = environment.packages.iter().map(|packages| match packages {
        Packages::Conda(file) => ("conda", file),
        Packages::Venv(file) => ("venv", file),
    });
    let modules = environment.modules.iter().map(|module| ("module", module));
    packages.chain(modules).map(|(kind, name)| (kind.into(), name.clone())).collect()
}

impl ListedAttempt {
    /// Returns `None` for an attempt that is not to be listed.
    pub fn begin(launch: &Launch, workdir: &Path, umask: u32) -> Option<Box<Self>> {
        let provenance = launch.provenance.as_deref()?;
        let writer =
            Writer::of_run(launch.attempt.run, &provenance.project, workdir, &provenance.workflow, umask);
        _ = writer.append(&[Line::Begun(&launch.task_name).encode()]);
        Some(Box::new(Self { site: Site::new(&writer.records.root, workdir), writer, draft: None }))
    }

    /// The success lists these in the place of their local copies.
    pub fn add_objects(&self, found: Vec<(Input, Found)>) {
        self.site.add_objects(found);
    }

    /// Takes the state of all that the task reads. Call it just before the command starts.
    pub fn look(
        &mut self,
        launch: &Launch,
        node: &NodeName,
        command: &Command,
        scan: Scan,
        withheld: &[PathBuf],
    ) {
        let Some(provenance) = launch.provenance.as_deref() else { return };
        let environment = launch.environment.as_ref().map(|order| &order.wanted);
        let subject = Subject {
            task: &launch.task_name,
            run: launch.attempt.run,
            provenance,
            command,
            scan: &scan,
            environment_files: &environment.map(Environment::files).unwrap_or_default(),
            withheld,
        };
        let mut success = subject.draft(&self.site);
        success.story.software = environment.map(software_of).unwrap_or_default();
        success.story.node = Some(node.to_string());
        success.story.started_ns = Some(now_ns());
        self.draft = Some((success, scan));
    }

    /// Call it once the result is final. For an attempt that was cut short, the note of its start says enough.
    pub fn end(self, launch: &Launch, data: &Data, result: &mut AttemptResult) {
        match result.outcome {
            Outcome::Succeeded => self.note_success(launch, data, result),
            Outcome::Failed | Outcome::OutOfMemory | Outcome::TimedOut => {
                _ = self.writer.append(&[Line::Failed(&launch.task_name).encode()]);
            }
            Outcome::Cancelled | Outcome::Lost | Outcome::GaveWay => {}
        }
    }

    fn note_success(self, launch: &Launch, data: &Data, result: &mut AttemptResult) {
        let Some(((mut success, scan), provenance)) = self.draft.zip(launch.provenance.as_deref()) else {
            return;
        };
        success.drop_changed_data(&self.site, &scan, |name| data.files_in(name).map_or(0, |all| all.len()));
        // The join of a `split` removes the output of each part.
        let is_part = matches!(launch.wrap.stdin, Some(Feed::Segment { .. }));
        success
            .complete(&self.site, &launch.outputs, |index| is_part || provenance.temporary.contains(&index));
        success.story.duration = Some(result.duration);
        success.story.cpu_time = result.cpu_time;
        success.story.peak_bytes = result.peak.map(|peak| peak.0);
        let Err(error) = self.writer.append(&[Encoded::success(&success, None)]) else { return };
        // A user who runs a workflow in a folder that they cannot write to expects nothing to be kept there.
        if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) {
            let text =
                format!("its success cannot be noted in .highwater: {error}. --resume will run it again.");
            result.notices.push(Notice { topic: Topic::KeptFiles, text });
        }
    }
}
