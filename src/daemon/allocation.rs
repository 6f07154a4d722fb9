//! An agent inside a Slurm job: the resources that the job gives it, and when it gives the job up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use highwater_agent::{Link, LinkError};
use highwater_common::api::{AGENT_MEMORY, node_of_job};
use highwater_common::link::{LogChunk, Orders, Report};
use highwater_common::units::duration::LONGEST;
use highwater_common::units::{Bytes, Cpus};
use highwater_coordinator::time_left_of_job;
use tokio::sync::Notify;

use super::NodeArgs;

pub const JOB_ID_VARIABLE: &str = "SLURM_JOB_ID";
/// Has the same value as [`JOB_ID_VARIABLE`] in a job that the shims have submitted.
pub const SHIM_JOB_VARIABLE: &str = "HIGHWATER_SHIM_JOB_ID";
/// In such a job, this holds the id of the real Slurm job that its `sbatch` was called in, if there was one.
pub const OUTER_JOB_VARIABLE: &str = "HIGHWATER_SHIM_OUTER_JOB_ID";
/// How long an idle agent keeps its allocation while the coordinator does not answer.
const ABANDON_AFTER: Duration = Duration::from_secs(15 * 60);

/// Returns the id of the real Slurm job that this process is part of.
pub fn current_job_id() -> Option<String> {
    own_variable(if is_in_shim_job() { OUTER_JOB_VARIABLE } else { JOB_ID_VARIABLE })
        .filter(|id| !id.is_empty())
}

/// A job that the shims have submitted has Slurm's variables too, but they describe no allocation.
fn is_in_shim_job() -> bool {
    own_variable(SHIM_JOB_VARIABLE).is_some_and(|id| own_variable(JOB_ID_VARIABLE) == Some(id))
}

/// Fills in the node's settings that no flag gave, from the Slurm job that this process is in.
pub fn join(node: &mut NodeArgs) -> Result<highwater_agent::Job, String> {
    let job = Job::read(own_variable)?;
    node.name.get_or_insert_with(|| node_of_job(&job.id));
    job.share.apply(node);
    if job.has_gpus {
        let visible = highwater_agent::gpus::visible().or_else(|| own_variable("SLURM_JOB_GPUS"));
        node.default_gpus(&visible.unwrap_or_default());
    }
    Ok(highwater_agent::Job { ends_at: job.end()?, id: job.id })
}

/// Limits a local server inside a Slurm job to that job's memory and cpus, unless its settings name other amounts.
pub fn keep_within_job(node: &mut NodeArgs) -> Result<(), String> {
    if own_variable(JOB_ID_VARIABLE).is_some() && !is_in_shim_job() {
        Share::read(own_variable)?.apply(node);
    }
    Ok(())
}

fn own_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(variable: impl Fn(&str) -> Option<String>, name: &str) -> Result<Option<u32>, String> {
    let parse = |text: String| text.parse().map_err(|_| format!("{name} is `{text}`, and not a number"));
    variable(name).map(parse).transpose()
}

/// The part of this host that a job was given. A resource is `None` if Slurm does not count it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Share {
    memory: Option<Bytes>,
    cpus: Option<u32>,
}

impl Share {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let cpus = number(&variable, "SLURM_CPUS_ON_NODE")?;
        let by_cpu =
            number(&variable, "SLURM_MEM_PER_CPU")?.zip(cpus).map(|(each, cpus)| each.saturating_mul(cpus));
        // Zero stands for all of the host's memory.
        let mebibytes = number(&variable, "SLURM_MEM_PER_NODE")?.or(by_cpu).filter(|count| *count > 0);
        Ok(Self { memory: mebibytes.map(|count| Bytes::mib(count.into())), cpus })
    }

    fn apply(self, node: &mut NodeArgs) {
        node.memory = node.memory.or(self.memory.map(|all| all - AGENT_MEMORY.min(Bytes(all.0 / 2))));
        node.cpus = node.cpus.or(self.cpus.map(Cpus::whole));
    }
}

/// A job, as its variables describe it.
#[derive(Debug, PartialEq)]
struct Job {
    id: String,
    share: Share,
    has_gpus: bool,
    /// The job's end, which Slurm puts in a variable from version 23.02 on.
    end: Option<SystemTime>,
}

impl Job {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let needed = |name| {
            number(&variable, name)?
                .ok_or(format!("--slurm is for an agent in a Slurm job, and {name} is not set"))
        };
        let id = needed(JOB_ID_VARIABLE)?;
        needed("SLURM_CPUS_ON_NODE")?;
        Ok(Self {
            id: id.to_string(),
            share: Share::read(&variable)?,
            has_gpus: ["SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS"].iter().any(|name| variable(name).is_some()),
            end: number(&variable, "SLURM_JOB_END_TIME")?
                .map(|end| SystemTime::UNIX_EPOCH + Duration::from_secs(end.into())),
        })
    }

    /// Returns when the job ends, or `None` if it has no time limit.
    fn end(&self) -> Result<Option<SystemTime>, String> {
        if self.end.is_some() {
            return Ok(self.end);
        }
        let (asked, id) = (SystemTime::now(), &self.id);
        let left =
            time_left_of_job(id).map_err(|cause| format!("cannot tell when job {id} ends: {cause}"))?;
        Ok((left < LONGEST).then(|| asked + left))
    }
}

/// A link that notes each sign that the agent is still useful: it runs a task, or the coordinator has answered.
pub struct Watched<L> {
    link: L,
    in_use: Arc<Notify>,
}

impl<L> Watched<L> {
    /// Wraps a link. The future completes once there has been no such sign for [`ABANDON_AFTER`].
    pub fn new(link: L) -> (Self, impl Future<Output = ()> + use<L>) {
        let in_use = Arc::new(Notify::new());
        let watched = Self { link, in_use: in_use.clone() };
        let abandoned =
            async move { while tokio::time::timeout(ABANDON_AFTER, in_use.notified()).await.is_ok() {} };
        (watched, abandoned)
    }
}

impl<L: Link> Link for Watched<L> {
    async fn exchange(&self, report: Report) -> Result<Orders, LinkError> {
        let is_busy = !report.running.is_empty();
        let answer = self.link.exchange(report).await;
        if is_busy || answer.is_ok() {
            self.in_use.notify_one();
        }
        answer
    }

    fn send_log(&self, chunk: LogChunk) -> impl Future<Output = Result<(), LinkError>> + Send {
        self.link.send_log(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &str) -> Result<Job, String> {
        let all = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        Job::read(|wanted| all().find(|(name, _)| *name == wanted).map(|(_, value)| value.into()))
    }

    #[test]
    fn memory_is_by_the_node_or_by_the_cpu_or_not_counted() {
        let memory =
            |given| job(&format!("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 {given}")).unwrap().share.memory;
        assert_eq!(memory("SLURM_MEM_PER_NODE=2048"), Some(Bytes::gib(2)));
        assert_eq!(memory("SLURM_MEM_PER_CPU=256"), Some(Bytes::gib(1)));
        assert_eq!((memory("SLURM_MEM_PER_NODE=0"), memory("")), (None, None));
    }

    #[test]
    fn visible_devices_count_only_in_a_job_that_was_given_gpus() {
        let gpus = |given| job(&format!("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 {given}")).unwrap().has_gpus;
        assert!(gpus("SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=0,1"));
        assert!(!gpus("CUDA_VISIBLE_DEVICES=0,1"));
    }

    #[test]
    fn an_end_in_the_variables_is_taken_without_asking_slurm() {
        let end = job("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 SLURM_JOB_END_TIME=1800000000").unwrap().end();
        assert_eq!(end, Ok(Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000))));
    }

    #[test]
    fn outside_a_job_the_missing_variable_is_named() {
        assert!(job("").unwrap_err().contains("SLURM_JOB_ID is not set"));
        assert!(job("SLURM_JOB_ID=x").unwrap_err().contains("SLURM_JOB_ID is `x`"));
    }
}
