//! Chooses or opens a batch's run, gives the batch its ids, and sends it.

use std::io::IsTerminal;
use std::time::Duration;

use highwater_common::api::{Open, Submission, Work};
use highwater_common::ids::RunId;
use highwater_common::link::Caller;

use super::dependency;
use super::environment::Environment;
use super::jobs::Materials;
use super::request::Request;
use crate::daemon::host_name;
use crate::failure::Failure;
use crate::print::note;
use crate::shims::complaint::Complaint;
use crate::shims::engines::{Origin, Pipeline};
use crate::shims::queue::Queue;
use crate::shims::session::{Opened, Session};
use crate::shims::spool::{Entry, Lock, Prerequisite, RunRecord, UnsentFile};
use crate::shims::variables;

/// A run with an owner is cancelled this long after its keeper's host has gone.
const LEASE: Duration = Duration::from_secs(600);
/// A run that was cancelled a moment ago is chosen once more, before its keeper has noticed.
const TRIES: u32 = 3;

pub struct Submitter<'a> {
    pub queue: &'a mut Queue,
    pub request: &'a Request,
    pub origin: &'a Origin,
    pub environment: &'a Environment,
    pub caller: &'a Caller,
}

impl Submitter<'_> {
    pub async fn submit(&mut self) -> Result<Entry, Complaint> {
        let mut tries = 1;
        loop {
            let (mut entry, mut file) = self.enter().await?;
            let (id, run) = (entry.batch.id, entry.batch.run);
            let refusal = match self.send(&mut entry, &mut file).await {
                Ok(true) => return Ok(file.remove().map(|()| entry)?),
                Ok(false) => return Ok(file.leave().map(|()| entry)?),
                Err(Failure::Unreachable(cause)) => {
                    note(format_args!(
                        "sbatch: warning: {cause}. Job {id} is sent when the coordinator is back"
                    ));
                    return Ok(file.leave().map(|()| entry)?);
                }
                Err(refusal) => refusal,
            };
            let found = self.queue.connection.run(run, Duration::ZERO).await;
            let has_ended =
                found.is_ok_and(|run| run.is_none_or(|run| run.state.has_ended() || run.open == Some(false)));
            // Some elements of an array may have been taken before the refusal.
            let names = (0..entry.batch.size()).map(|position| entry.batch.task_name(position)).collect();
            if let Ok(mut sent) = self.queue.connection.statuses(run, names).await {
                let own = (0..entry.batch.size())
                    .filter_map(|position| sent.remove(&entry.batch.task_name(position)));
                let names: Vec<String> = own.map(|job| job.name).collect();
                if !names.is_empty() {
                    _ = self.queue.connection.cancel_jobs(run, names).await;
                }
            }
            let lock = self.queue.spool.lock()?;
            self.queue.spool.withdraw(&lock, &entry.batch);
            if !has_ended || tries == TRIES {
                return Err(Complaint::Error(format!("Batch job submission failed: {refusal}")));
            }
            self.queue.spool.shut_run(&lock, run)?;
            tries += 1;
        }
    }

    /// Returns false if the batch has to be kept back.
    async fn send(&mut self, entry: &mut Entry, file: &mut UnsentFile) -> Result<bool, Failure> {
        self.queue.start_keeper(entry.batch.run)?;
        let Some(readiness) = self.queue.readiness(entry).await? else { return Ok(false) };
        self.queue.send(entry, file.read()?, readiness).await.map(|()| true)
    }

    /// Puts the batch into the spool.
    async fn enter(&mut self) -> Result<(Entry, UnsentFile), Complaint> {
        let (request, lock) = (self.request, self.queue.spool.lock()?);
        let dependency = request.options.given.get("dependency").unwrap_or_default();
        let prerequisites = dependency::resolve(dependency, request.name(), &self.queue.spool)?;
        let session = Session::current();
        let run = match self.open_run(session.as_ref(), &prerequisites)? {
            Some(run) => run,
            None => self.new_run(&lock, session.as_ref()).await?,
        };
        let spool = &self.queue.spool;
        let id =
            spool.take_ids(&lock, request.options.array.as_ref().map_or(1, |array| array.indices.len()))?;
        let batch = request.batch(id, run, self.origin, prerequisites);
        let Self { origin, environment, caller, .. } = *self;
        let file = spool.add_unsent(
            id,
            &Materials { request, origin, environment, umask: caller.umask, spool }.unsent(&batch)?,
        )?;
        if request.options.given.has("hold") {
            spool.set_held(id, true)?;
        }
        match spool.add(&lock, batch) {
            Ok(entry) => Ok((entry, file)),
            Err(failure) => Err(file.remove().err().unwrap_or(failure).into()),
        }
    }

    /// Returns the open run that the batch belongs to. A user's script also joins the run of the job that submits it,
    /// or of a job that it waits for.
    fn open_run(
        &self,
        session: Option<&Session>,
        prerequisites: &[Prerequisite],
    ) -> Result<Option<RunId>, Failure> {
        let (spool, pipeline) = (&self.queue.spool, &self.origin.pipeline);
        let mut open = spool.runs()?;
        open.retain(|run| run.is_open);
        let with_key = |key: String| open.iter().find(|run| run.key == key);
        if session.is_some() || pipeline.has_engine {
            return Ok(with_key(session.map_or_else(|| key_of(pipeline), Session::key)).map(|run| run.id));
        }
        let enclosing = open.iter().find(|run| variables::text(variables::RUN) == Some(run.id.to_string()));
        let awaited = spool.entries(prerequisites.iter().map(|wanted| wanted.batch))?;
        // A run with an owner would take the job with it when that owner ends.
        let of_awaited =
            open.iter().find(|run| run.owner.is_none() && awaited.iter().any(|it| it.batch.run == run.id));
        Ok(enclosing.or(of_awaited).or_else(|| with_key(key_of(pipeline))).map(|run| run.id))
    }

    async fn new_run(&mut self, lock: &Lock, session: Option<&Session>) -> Result<RunId, Failure> {
        let pipeline = &self.origin.pipeline;
        let owner = session.map_or(pipeline.owner, |session| session.owner);
        let name = chosen_name().unwrap_or(pipeline.name.clone());
        let open = Open { name, lease_s: owner.map(|_| LEASE.as_secs_f64()), idle_s: None };
        let submission = Submission {
            workdir: Some(pipeline.folder.clone()),
            // Each job brings its own variables.
            caller: Some(Caller { environment: Vec::new(), ..self.caller.clone() }),
            bounds: session.map(|session| session.bounds).unwrap_or_default(),
            ..Submission::of(Work::Open(open))
        };
        let id = self.queue.connection.open(&submission).await?;
        let record = RunRecord {
            id,
            key: session.map_or_else(|| key_of(pipeline), Session::key),
            is_open: true,
            host: session.map_or_else(host_name, |session| session.host.clone()),
            owner,
            tells_owner: session.is_none(),
            idle: pipeline.idle.filter(|_| session.is_none()),
        };
        self.queue.spool.save_run(lock, &record)?;
        match session {
            Some(session) => session
                .note_run(&Opened { run: id, has_engine: pipeline.has_engine })
                .map_err(Failure::internal)?,
            None if std::io::stderr().is_terminal() => note(format_args!(
                "highwater: `highwater status {}` shows these jobs, and at their end the memory that they requested and used.",
                id.short()
            )),
            None => {}
        }
        Ok(id)
    }
}

fn chosen_name() -> Option<String> {
    variables::text(variables::PIPELINE).filter(|name| !name.is_empty())
}

/// Scripts that the user has given one name share a run, wherever they are.
fn key_of(pipeline: &Pipeline) -> String {
    chosen_name().filter(|_| !pipeline.has_engine).map_or(pipeline.key.clone(), |name| format!("name {name}"))
}
