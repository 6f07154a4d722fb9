//! An agent inside a Slurm job: what the job gives it, and when to give the job up.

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

/// How long an agent with nothing to run holds its allocation for a coordinator that does not answer.
const LONGEST_ALONE: Duration = Duration::from_secs(15 * 60);

/// Fills in what no flag says of the node, from the job that this process is in.
pub fn join(node: &mut NodeArgs) -> Result<highwater_agent::Job, String> {
    let job = Job::read(|name| std::env::var(name).ok())?;
    node.name.get_or_insert_with(|| node_of_job(&job.id));
    node.memory = node.memory.or(job.memory.map(|all| all - AGENT_MEMORY.min(Bytes(all.0 / 2))));
    node.cpus.get_or_insert(Cpus::whole(job.cpus));
    node.default_gpus(&job.gpus);
    Ok(highwater_agent::Job { ends_at: job.end()?, id: job.id })
}

/// A job, as its variables describe it.
#[derive(Debug, PartialEq)]
struct Job {
    id: String,
    /// `None` where Slurm does not count memory.
    memory: Option<Bytes>,
    cpus: u32,
    gpus: String,
    /// Slurm gives it from 23.02 on.
    end: Option<SystemTime>,
}

impl Job {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str| {
            let parse = |text: String| {
                text.parse::<u32>().map_err(|_| format!("{name} is `{text}`, and not a number"))
            };
            variable(name).map(parse).transpose()
        };
        let needed = |name| {
            number(name)?.ok_or(format!("--slurm is for an agent in a Slurm job, and {name} is not set"))
        };
        let (id, cpus) = (needed("SLURM_JOB_ID")?, needed("SLURM_CPUS_ON_NODE")?);
        let by_cpu = number("SLURM_MEM_PER_CPU")?.map(|each| each.saturating_mul(cpus));
        // Nought stands for all that the host has.
        let memory = number("SLURM_MEM_PER_NODE")?.or(by_cpu).filter(|mebibytes| *mebibytes > 0);
        let has_gpus =
            ["SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS"].into_iter().any(|name| variable(name).is_some());
        let gpus = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_JOB_GPUS"]
            .into_iter()
            .find_map(&variable);
        Ok(Self {
            id: id.to_string(),
            memory: memory.map(|mebibytes| Bytes::mib(mebibytes.into())),
            cpus,
            gpus: gpus.filter(|_| has_gpus).unwrap_or_default(),
            end: number("SLURM_JOB_END_TIME")?
                .map(|end| SystemTime::UNIX_EPOCH + Duration::from_secs(end.into())),
        })
    }

    /// `None` if it has no limit.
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

/// A link that tells whenever the agent is of use: it runs a task, or has had an answer.
pub struct Watched<L> {
    link: L,
    in_use: Arc<Notify>,
}

impl<L> Watched<L> {
    /// The future completes when the agent has long been of no use.
    pub fn new(link: L) -> (Self, impl Future<Output = ()> + use<L>) {
        let in_use = Arc::new(Notify::new());
        let watched = Self { link, in_use: in_use.clone() };
        (
            watched,
            async move { while tokio::time::timeout(LONGEST_ALONE, in_use.notified()).await.is_ok() {} },
        )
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
        let memory = |given| job(&format!("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 {given}")).unwrap().memory;
        assert_eq!(memory("SLURM_MEM_PER_NODE=2048"), Some(Bytes::gib(2)));
        assert_eq!(memory("SLURM_MEM_PER_CPU=256"), Some(Bytes::gib(1)));
        assert_eq!((memory("SLURM_MEM_PER_NODE=0"), memory("")), (None, None));
    }

    #[test]
    fn visible_devices_count_only_in_a_job_that_was_given_gpus() {
        let gpus = |given| job(&format!("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 {given}")).unwrap().gpus;
        assert_eq!(gpus("SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=0,1"), "0,1");
        assert_eq!(gpus("CUDA_VISIBLE_DEVICES=0,1"), "");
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
