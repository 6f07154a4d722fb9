//! Parses the output of `squeue` and `sbatch`. This module does no I/O.

use std::time::Duration;

use highwater_common::units::duration::LONGEST;

/// The reason is the last field, as it may contain the separator.
pub const FORMAT: &str = "%i|%j|%T|%N|%S|%r";
/// The prefix of the reasons that mean a job is smaller than its QOS allows, such as `QOSMinCpuNotSatisfied`.
pub const BELOW_MINIMUM: &str = "QOSMin";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: String,
    pub name: String,
    pub state: String,
    pub host: Option<String>,
    /// When Slurm expects a pending job to start.
    pub start: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Pending,
    Running,
    /// Its processes have been told to end.
    Ending,
    Ended,
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A line that is not understood is an error, since a job that is missing from the list counts as ended.
pub fn jobs(printed: &str) -> Result<Vec<Job>, String> {
    let known =
        |text: &str| Some(text.to_owned()).filter(|text| !["", "N/A", "None", "(null)"].contains(&&**text));
    let job = |line: &str| match line.splitn(6, '|').map(str::trim).collect::<Vec<_>>()[..] {
        [id, name, state, host, start, reason] if is_id(id) => Ok(Job {
            id: id.into(),
            name: name.into(),
            state: state.into(),
            host: known(host),
            start: known(start),
            reason: known(reason),
        }),
        _ => Err(format!("squeue printed `{line}`, which is not a job")),
    };
    // A site's wrapper may print a notice too.
    printed.lines().filter(|line| line.contains(super::job_name::JOB_PREFIX)).map(job).collect()
}

/// Parses the output of `sbatch --parsable`.
pub fn job_id(printed: &str) -> Result<String, String> {
    let id = printed.lines().rev().filter_map(|line| line.trim().split(';').next()).find(|id| is_id(id));
    id.map(String::from).ok_or_else(|| format!("sbatch printed `{}`, and no job's id", printed.trim()))
}

/// Parses the output of `squeue --format=%L`, which is `[[days-]hours:]minutes:seconds`.
pub fn time_left(printed: &str) -> Option<Duration> {
    let text = printed.lines().rfind(|line| !line.trim().is_empty())?.trim();
    if text == "UNLIMITED" {
        return Some(LONGEST);
    }
    let parts: Vec<u32> = text.rsplit([':', '-']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let seconds = parts.iter().zip([1, 60, 3600, 86_400]).map(|(part, unit)| u64::from(*part) * unit).sum();
    (2..=4).contains(&parts.len()).then(|| Duration::from_secs(seconds).min(LONGEST))
}

impl Job {
    /// An unknown state counts as running. If no agent reports from such a job, the job is released.
    pub fn progress(&self) -> Progress {
        match self.state.as_str() {
            "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD"
            | "SPECIAL_EXIT" | "EXPEDITING" | "POWER_UP_NODE" => Progress::Pending,
            "COMPLETING" | "STAGE_OUT" => Progress::Ending,
            "BOOT_FAIL" | "CANCELLED" | "COMPLETED" | "DEADLINE" | "FAILED" | "NODE_FAIL"
            | "OUT_OF_MEMORY" | "PREEMPTED" | "TIMEOUT" => Progress::Ended,
            _ => Progress::Running,
        }
    }

    pub fn how_it_ended(&self) -> String {
        // A job that was cancelled in the queue keeps the reason for which it waited.
        let reason = self.reason.as_ref().filter(|_| self.state != "CANCELLED");
        format!("ended as {}{}", self.state, reason.map(|reason| format!(" ({reason})")).unwrap_or_default())
    }

    pub fn why_pending(&self) -> Option<String> {
        let reason = self.reason.as_deref()?;
        let meaning = match reason {
            "Resources" => "it waits for a host to come free",
            "Priority" => "other jobs go first",
            "PartitionDown" | "PartitionInactive" => "its partition starts no jobs",
            "JobHeldUser" | "JobHeldAdmin" => "it is held",
            _ if reason.starts_with("QOS") || reason.starts_with("Assoc") => {
                "a limit of the account or QOS is reached"
            }
            _ => "Slurm holds it back",
        };
        let start = self.start.as_ref().map(|start| format!(", and Slurm expects it to start at {start}"));
        Some(format!("{meaning} ({reason}){}", start.unwrap_or_default()))
    }

    /// Returns the reason if Slurm has accepted this pending job but will never start it.
    pub fn why_never_starts(&self) -> Option<String> {
        let reason = self.reason.as_deref()?;
        let is_own_limit =
            reason.contains("Max") && (reason.contains("PerJob") || reason.contains("PerNode"));
        let advice = match reason {
            _ if reason == "PartitionTimeLimit" || reason.contains("MaxWall") => "Lower --slurm-max-time",
            "InvalidAccount" | "AccountNotAllowed" => "Change --slurm-account",
            "InvalidQOS"
            | "QOSNotAllowed"
            | "DependencyNeverSatisfied"
            | "BadConstraints"
            | "DeadLine"
            | "ReservationDeleted" => "Change --slurm-arg",
            _ if reason.starts_with(BELOW_MINIMUM) => {
                "It is below the minimum of its QOS. If the largest allocation is too, raise --slurm-max-memory, \
                 --slurm-max-cpus or --slurm-max-gpus, or choose another QOS with --slurm-arg"
            }
            "PartitionNodeLimit" => {
                "Its partition takes no job of one host, or has no host in service. Change --slurm-partition"
            }
            // Slurm holds such a job until someone releases it.
            _ if reason == "JobHoldMaxRequeue" || reason.replace('_', " ").ends_with("requeued held") => {
                "Its host could not launch it"
            }
            _ if is_own_limit || ["PartitionConfig", "MaxMemPerLimit"].contains(&reason) => {
                "Lower --slurm-max-memory, --slurm-max-cpus or --slurm-max-gpus, or change --slurm-partition"
            }
            _ => return None,
        };
        Some(format!("could never start ({reason}). {advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_are_read_past_a_notice_and_with_any_reason() {
        let printed = "Maintenance on Friday\n7|highwater-a|PENDING||N/A|ReqNodeNotAvail, a|b\n8|highwater-b|RUNNING|n1|x|None\n";
        let [pending, running] = &jobs(printed).unwrap()[..] else { panic!("two jobs") };
        assert_eq!((pending.progress(), pending.host.as_deref()), (Progress::Pending, None));
        assert_eq!(pending.why_pending().unwrap(), "Slurm holds it back (ReqNodeNotAvail, a|b)");
        assert_eq!(
            (running.progress(), running.host.as_deref(), &running.reason),
            (Progress::Running, Some("n1"), &None)
        );
    }

    #[test]
    fn a_job_in_another_format_is_an_error_and_not_a_job_that_has_ended() {
        assert!(jobs("7 main highwater-a ann R 0:03").is_err());
        assert!(jobs("7_1|highwater-a|RUNNING|n1|x|None").is_err());
    }

    #[test]
    fn an_id_is_taken_without_its_cluster() {
        assert_eq!(job_id("Your quota is low\n42;west\n").unwrap(), "42");
        assert!(job_id("\n").is_err());
    }

    #[test]
    fn the_time_left_is_read_in_each_form() {
        let seconds = |text| time_left(text).map(|time| time.as_secs());
        assert_eq!(
            ["4:57\n", "8:20:00", "2-00:00:01"].map(seconds),
            [Some(297), Some(30_000), Some(172_801)]
        );
        assert_eq!(time_left("UNLIMITED\n"), Some(LONGEST));
        assert_eq!(["", "INVALID", "NOT_SET", "12"].map(seconds), [None; 4]);
    }

    #[test]
    fn only_a_limit_on_the_job_itself_is_hopeless() {
        let is_hopeless = |reason| {
            jobs(&format!("1|highwater-a|PENDING||N/A|{reason}")).unwrap()[0].why_never_starts().is_some()
        };
        assert!(
            [
                "PartitionTimeLimit",
                "QOSMaxWallDurationPerJobLimit",
                "AssocMaxCpuPerJobLimit",
                "QOSMinGRES",
                "PartitionNodeLimit",
                "ReservationDeleted",
                "launch failed requeued held"
            ]
            .into_iter()
            .all(is_hopeless)
        );
        assert!(
            !["Resources", "QOSMaxJobsPerUserLimit", "AssocGrpCpuLimit", "PartitionDown"]
                .into_iter()
                .any(is_hopeless)
        );
    }
}
