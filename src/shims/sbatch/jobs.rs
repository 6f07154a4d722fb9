//! Turns a batch into the jobs that the coordinator takes.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use highwater_common::api::{Job, Throttle};
use highwater_common::text::OsText;
use highwater_common::units::{Bytes, Cpus};

use super::environment::{self, Environment};
use super::request::Request;
use crate::failure::Failure;
use crate::shims::engines::{Marker, Origin, Work};
use crate::shims::notation::file_pattern::UNKNOWN_NODE;
use crate::shims::queue::{BATCH_LABEL, ID_LABEL};
use crate::shims::runner::{Order, Streams};
use crate::shims::spool::{Batch, Spool, Unsent};

/// The kernel takes no argument of 128 KiB.
const LONGEST_ARGUMENT: usize = 100 << 10;
/// The most that the copies of one script may take in the coordinator.
const MOST_IN_COPIES: usize = 8 << 20;

/// Whether a user's script seems to add to files, so that a restart could add the same twice. An engine's job starts
/// again from a clean folder.
fn may_append(work: &Work) -> bool {
    let text = String::from_utf8_lossy(&work.script);
    work.marker.is_none() && [">>", "tee -a", "--append"].iter().any(|sign| text.contains(sign))
}

/// What the jobs of a batch are made from.
pub struct Materials<'a> {
    pub request: &'a Request,
    pub origin: &'a Origin,
    pub environment: &'a Environment,
    pub umask: u32,
    pub spool: &'a Spool,
}

impl Materials<'_> {
    pub fn unsent(&self, batch: &Batch) -> Result<Unsent, Failure> {
        let mut environment = self.environment.clone();
        environment.extend(environment::of_batch(batch, &self.request.options, &self.request.submit_dir));
        // Without this variable the node makes a temporary folder, which the runner needs.
        let tmpdir = environment.remove("TMPDIR");
        if let [Marker::Cromwell(_)] = batch.markers[..] {
            // Cromwell's own script would overwrite this variable, and its copy adds to it.
            environment.remove("_JAVA_OPTIONS");
        }
        let (options, works) = (&self.request.options, &self.origin.work);
        let order = Order {
            umask: self.umask,
            tmpdir,
            time_limit: options.time_limit,
            // Nextflow asks for a signal only to have its marker written in time.
            notice: options.notice.filter(|_| !matches!(batch.markers.first(), Some(Marker::Nextflow(_)))),
            ..Order::default()
        };
        let mut jobs = Vec::new();
        for (number, work) in works.iter().enumerate() {
            let positions = if works.len() == 1 { 0..batch.size() } else { number..number + 1 };
            let is_long = work.script.len() > LONGEST_ARGUMENT.min(MOST_IN_COPIES / positions.len());
            let script_file = is_long.then(|| self.spool.file("scripts", batch.id).join(number.to_string()));
            if let Some(file) = &script_file {
                let write = || {
                    std::fs::create_dir_all(file.parent().unwrap_or(file))
                        .and_then(|()| std::fs::write(file, &work.script))
                };
                write().map_err(|error| Failure::cannot_write(file, error))?;
            }
            let order = Order {
                script_file,
                reset: work.reset.clone(),
                may_append: may_append(work),
                ..order.clone()
            };
            for position in positions {
                jobs.push(self.job(batch, position, work, order.clone())?);
            }
        }
        Ok(Unsent { environment, jobs })
    }

    fn job(&self, batch: &Batch, position: usize, work: &Work, mut order: Order) -> Result<Job, Failure> {
        let options = &self.request.options;
        let path = |pattern: &str| match &work.place {
            Some((_, log)) => log.to_string_lossy().into_owned(),
            None => batch.path(pattern, position, UNKNOWN_NODE),
        };
        let stdin = Some(batch.path(&batch.input, position, UNKNOWN_NODE)).filter(|path| path != "/dev/null");
        let stdin_size =
            stdin.as_ref().and_then(|path| std::fs::metadata(path).ok()).map(|file| Bytes(file.len()));
        let mut streams = Streams {
            stdin,
            stdout: Some(path(&batch.output)),
            stderr: Some(path(&batch.error)),
            append: options.append,
        };
        for folder in &mut order.reset.folders {
            let inside = streams
                .paths()
                .filter_map(|path| Path::new(path).strip_prefix(&folder.path).ok()?.iter().next());
            folder.kept.extend(inside.map(|name| name.to_string_lossy().into_owned()));
        }
        if streams.paths().any(|path| path.contains(UNKNOWN_NODE)) {
            order.streams = Some(std::mem::take(&mut streams));
        }
        let script = if order.script_file.is_some() { Vec::new() } else { work.script.clone() };
        let arguments: Vec<OsText> = self.request.script.arguments.iter().cloned().map(Into::into).collect();
        let workdir = work.place.as_ref().map_or(&batch.workdir, |(workdir, _)| workdir);
        let throttle = batch.array.as_ref().and_then(|array| array.throttle);
        Ok(Job {
            name: Some(batch.task_name(position)),
            rule: batch.rule.clone(),
            argv: order
                .command(std::ffi::OsString::from_vec(script).into(), &arguments)
                .map_err(Failure::bad_input)?,
            workdir: Some(workdir.to_string_lossy().into_owned()),
            env: environment::of_job(batch, position),
            clear_env: true,
            input_bytes: work.input_bytes.into_iter().chain(stdin_size).reduce(|sum, size| sum + size),
            request_bytes: batch.memory.map(Bytes::mib),
            // Any script can read its request from Slurm's variables.
            knows_request: true,
            reserves_request: order.may_append,
            cpus: Some(Cpus::whole(batch.cpus())),
            resources: options.resources.clone(),
            timeout_s: batch.time_limit.map(|limit| limit.as_secs_f64()),
            stdin: streams.stdin,
            stdout: streams.stdout,
            stderr: streams.stderr,
            append: streams.append,
            restart: self.origin.may_restart,
            throttle: throttle.map(|most| Throttle { group: format!("array {}", batch.id), most }),
            labels: [(ID_LABEL, batch.job_id(position)), (BATCH_LABEL, batch.id)]
                .map(|(name, id)| (name.to_owned(), id.to_string()))
                .into(),
            ..Job::default()
        })
    }
}
