//! Joins the spool, which knows what was submitted and what has ended, with the coordinator, which knows the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use highwater_common::api::{Job, Milestone};
use highwater_common::ids::RunId;

use super::connection::Connection;
use super::notation::time::now;
use super::readiness::{self, Earlier, Readiness};
use super::spool::{Entry, Spool, Standing, State, Unsent};
use crate::args::Target;
use crate::daemon::host_name;
use crate::failure::Failure;
use crate::local::EnclosingTask;

/// The label that holds a job's id.
pub const ID_LABEL: &str = "slurm_job_id";
/// The label that holds the id of a job's batch.
pub const BATCH_LABEL: &str = "slurm_batch_id";
/// The subcommand of `highwater shims` that is a keeper.
pub const KEEPER: &str = "keep";
/// Each job is sent with its whole environment, so a large array takes several requests.
const JOBS_IN_REQUEST: usize = 200;
const LARGEST_LOG: u64 = 1 << 20;

pub struct Queue {
    pub spool: Spool,
    pub connection: Connection,
    /// The variables that lead a shim in any other process to the same coordinator and spool.
    pub address: Vec<(&'static str, OsString)>,
}

impl Queue {
    pub fn new(target: &Target, patience: Duration) -> Result<Self, Failure> {
        let spool = Spool::of(target)?;
        let absolute =
            |path: &std::path::Path| std::path::absolute(path).unwrap_or_else(|_| path.into()).into();
        let address = match target {
            Target::Local { .. } => {
                let state_dir = spool.root().parent().unwrap_or(spool.root());
                vec![("HIGHWATER_STATE_DIR", state_dir.into()), ("HIGHWATER_COORDINATOR", OsString::new())]
            }
            Target::Remote { url, token_file, trust } => {
                let mut address = vec![
                    ("HIGHWATER_COORDINATOR", url.into()),
                    ("HIGHWATER_TOKEN_FILE", absolute(token_file)),
                ];
                address.extend(trust.ca_file.as_deref().map(|file| ("HIGHWATER_CA_FILE", absolute(file))));
                address.extend(trust.plain_http.then(|| ("HIGHWATER_PLAIN_HTTP", "true".into())));
                address
            }
        };
        Ok(Self { spool, connection: Connection::new(target.clone(), patience), address })
    }

    /// Brings the standings of these batches up to date, and records any end that is new.
    pub async fn look(&mut self, entries: &mut [Entry]) -> Result<(), Failure> {
        let mut names: BTreeMap<RunId, Vec<String>> = BTreeMap::new();
        for entry in entries.iter_mut() {
            // A batch that is not unsent by now is one that the coordinator will list.
            entry.is_unsent = self.spool.is_unsent(entry.batch.id);
            entry.catch_up()?;
            self.spool.retire_if_ended(entry)?;
            for position in entry.unfinished() {
                names.entry(entry.batch.run).or_default().push(entry.batch.task_name(position));
            }
        }
        for (run, names) in names {
            self.start_keeper(run)?;
            let statuses = self.connection.statuses(run, names).await?;
            for entry in entries.iter_mut().filter(|entry| entry.batch.run == run) {
                let mut ends = Vec::new();
                for position in entry.unfinished().collect::<Vec<_>>() {
                    let standing = match statuses.get(&entry.batch.task_name(position)) {
                        Some(status) => Standing::of(status, now()),
                        None if entry.is_unsent => self.standing_while_unsent(entry),
                        None => {
                            let explanation = Some("The coordinator does not have it any more".into());
                            Standing::never_ran(State::NodeFail, Some("NodeDown"), explanation, now())
                        }
                    };
                    match standing.state.has_ended() {
                        true => ends.push((position, standing)),
                        false => entry.standings[position] = standing,
                    }
                }
                self.spool.settle(entry, ends)?;
                name_throttle(entry);
            }
        }
        Ok(())
    }

    fn standing_while_unsent(&self, entry: &Entry) -> Standing {
        let gate = &entry.batch.gate;
        Standing::pending(if self.spool.is_held(entry.batch.id) {
            "JobHeldUser"
        } else if gate.not_before.is_some_and(|time| time > now()) {
            "BeginTime"
        } else if gate.prerequisites.is_empty() {
            "None"
        } else {
            "Dependency"
        })
    }

    /// Returns what each of a batch's jobs is to wait for, or `None` if the batch cannot be sent yet.
    pub async fn readiness(&mut self, entry: &Entry) -> Result<Option<Vec<Readiness>>, Failure> {
        let prerequisites = &entry.batch.gate.prerequisites;
        if self.spool.is_held(entry.batch.id) {
            return Ok(None);
        }
        let mut earlier = self.spool.entries(prerequisites.iter().map(|wanted| wanted.batch))?;
        for other in &mut earlier {
            other.is_unsent = self.spool.is_unsent(other.batch.id);
            other.catch_up()?;
        }
        for run in
            earlier.iter().filter(|other| !other.has_ended()).map(|it| it.batch.run).collect::<BTreeSet<_>>()
        {
            self.start_keeper(run)?;
        }
        // The spool has the ends of jobs, but not their starts.
        if prerequisites.iter().any(|wanted| wanted.when == Milestone::Start) {
            self.look(&mut earlier).await?;
        }
        let earlier: Vec<Earlier> = (earlier.iter())
            .map(|other| Earlier {
                batch: &other.batch,
                standings: &other.standings,
                is_unsent: other.is_unsent,
            })
            .collect();
        Ok(readiness::of_batch(&entry.batch, &earlier, now()))
    }

    /// Sends a batch's jobs, except those that have ended. The caller must hold the batch's unsent file.
    pub async fn send(
        &mut self,
        entry: &mut Entry,
        unsent: Unsent,
        readiness: Vec<Readiness>,
    ) -> Result<(), Failure> {
        let (mut jobs, mut ends) = (Vec::new(), Vec::new());
        for (position, (job, readiness)) in unsent.jobs.into_iter().zip(readiness).enumerate() {
            match readiness {
                _ if entry.standings[position].state.has_ended() => {}
                Readiness::After(after) => jobs.push(Job { after, ..job }),
                Readiness::Later | Readiness::Never => {
                    ends.push((position, Standing::never_satisfied(now())))
                }
            }
        }
        if entry.is_unsent {
            // An earlier sender may have been interrupted, after sending some jobs with other conditions.
            let names = jobs.iter().filter_map(|job| job.name.clone()).collect();
            let sent = self.connection.statuses(entry.batch.run, names).await?;
            jobs.retain(|job| job.name.as_ref().is_none_or(|name| !sent.contains_key(name)));
        }
        for some in jobs.chunks(JOBS_IN_REQUEST) {
            let complete = |job: &Job| {
                let env = unsent.environment.clone().into_iter().chain(job.env.clone()).collect();
                Job { env, ..job.clone() }
            };
            self.connection.add(entry.batch.run, some.iter().map(complete).collect()).await?;
        }
        self.spool.settle(entry, ends)
    }

    /// Ends these jobs of a batch, by position. Those that run take a moment to end.
    pub async fn cancel(&mut self, entry: &mut Entry, positions: &[usize]) -> Result<(), Failure> {
        let unsent = self.spool.take_unsent(entry.batch.id, true)?;
        let (mut names, mut ends) = (Vec::new(), Vec::new());
        let asked = positions.iter().map(|position| entry.batch.task_name(*position)).collect();
        // A batch that the coordinator has in part still counts as unsent.
        let sent = match unsent {
            Some(_) => Some(self.connection.statuses(entry.batch.run, asked).await?),
            None => None,
        };
        entry.catch_up()?;
        for position in positions.iter().copied().filter(|at| !entry.standings[*at].state.has_ended()) {
            let name = entry.batch.task_name(position);
            match sent.as_ref().is_none_or(|sent| sent.contains_key(&name)) {
                true => names.push(name),
                false => ends.push((position, Standing::never_ran(State::Cancelled, None, None, now()))),
            }
        }
        self.spool.settle(entry, ends)?;
        if names.is_empty() { Ok(()) } else { self.connection.cancel_jobs(entry.batch.run, names).await }
    }

    /// Starts a run's keeper, unless the run has one, or this process is the wrong place for it.
    pub fn start_keeper(&self, run: RunId) -> Result<(), Failure> {
        let Some(record) = self.spool.run(run)? else { return Ok(()) };
        // Only the owner's host can see the owner. A keeper that a job of the run started would end with that job.
        let is_in_run = EnclosingTask::find().is_some_and(|task| task.runs.contains(&run.to_string()));
        if is_in_run || (record.owner.is_some() && record.host != host_name()) {
            return Ok(());
        }
        let Some(claim) = self.spool.claim_keeping(run)? else { return Ok(()) };
        let start = || {
            let log = File::options().create(true).append(true).open(self.spool.root().join("keeper.log"))?;
            if log.metadata()?.len() > LARGEST_LOG {
                log.set_len(0)?;
            }
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["shims", KEEPER, &run.to_string()]).envs(self.address.iter().cloned());
            // The lock stays with the open file, so the keeper holds it for as long as it has its stdin.
            command.stdin(claim).stdout(Stdio::null()).stderr(log);
            // SAFETY: setsid is async-signal-safe, and the closure touches no memory.
            unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
            command.spawn().map(drop)
        };
        start().map_err(|error: std::io::Error| {
            Failure::Internal(format!("cannot start the run's keeper: {error}"))
        })
    }
}

/// Gives Slurm's reason to the elements that wait for their turn under an array's `%N`.
fn name_throttle(entry: &mut Entry) {
    let Some(most) = entry.batch.array.as_ref().and_then(|array| array.throttle) else { return };
    let running = entry.standings.iter().filter(|standing| standing.state == State::Running).count();
    if running as u64 >= u64::from(most) {
        for standing in entry.standings.iter_mut().filter(|standing| standing.state == State::Pending) {
            standing.reason = Some("JobArrayTaskLimit".into());
        }
    }
}
