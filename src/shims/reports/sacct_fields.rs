//! The columns that `sacct` can show. A job that has started has a second line, for the step that is its script.

use highwater_common::units::Time;
use nix::unistd::{getgid, getuid};

use super::row::{Row, group_name};
use crate::shims::notation::size::Units;
use crate::shims::notation::time;
use crate::shims::spool::State;

pub struct Line<'a> {
    pub row: &'a Row<'a>,
    pub is_step: bool,
    pub units: Units,
}

impl Line<'_> {
    fn of_job(&self, text: impl ToString) -> String {
        if self.is_step { String::new() } else { text.to_string() }
    }

    fn of_step(&self, text: impl ToString) -> String {
        if self.is_step { text.to_string() } else { String::new() }
    }

    fn with_step(&self, id: impl std::fmt::Display) -> String {
        format!("{id}{}", self.of_step(".batch"))
    }

    fn exit(&self) -> (i32, i32) {
        let standing = self.row.standing;
        match standing.state {
            State::Cancelled | State::Timeout if self.is_step => (0, libc::SIGTERM),
            _ => standing.exit(),
        }
    }

    fn state(&self) -> String {
        match self.row.standing.state {
            State::Cancelled if !self.is_step && self.row.standing.reason.is_none() => {
                format!("CANCELLED by {}", getuid())
            }
            State::Failed | State::Timeout | State::NodeFail if self.is_step && self.exit().0 == 0 => {
                "CANCELLED".into()
            }
            state => state.names().0.into(),
        }
    }

    fn submitted(&self) -> String {
        moment(if self.is_step { self.row.standing.started_at } else { Some(self.row.batch.submitted_at) })
    }

    fn cpus(&self) -> String {
        self.row.batch.cpus().to_string()
    }

    fn peak(&self) -> String {
        self.of_step(self.row.standing.peak.map(|peak| self.units.peak(peak)).unwrap_or_default())
    }

    fn resources(&self) -> String {
        self.of_job(format_args!("billing={},", self.cpus())) + &self.row.resources(self.units)
    }
}

fn moment(time: Option<Time>) -> String {
    time.map_or("Unknown".into(), time::stamp)
}

pub struct Field {
    pub name: &'static str,
    /// A negative width aligns to the left.
    pub width: i16,
    pub value: fn(&Line) -> String,
}

const fn field(name: &'static str, width: i16, value: fn(&Line) -> String) -> Field {
    Field { name, width, value }
}

/// Highwater does not measure this, so the column is empty.
const fn unmeasured(name: &'static str, width: i16) -> Field {
    Field { name, width, value: |_| String::new() }
}

/// A name that is cut short stands for the first field here that starts with it.
pub static FIELDS: [Field; 62] =
    [
        field("Account", 10, |line| line.row.batch.account.clone().unwrap_or_default()),
        field("AllocCPUS", 10, |line| line.cpus()),
        field("AllocNodes", 10, |line| u8::from(line.row.standing.node.is_some()).to_string()),
        field("AllocTRES", 10, |line| {
            if line.row.standing.node.is_some() { line.resources() } else { String::new() }
        }),
        field("AveCPU", 10, |line| line.of_step(time::long(line.row.standing.cpu_time))),
        unmeasured("AveDiskRead", 14),
        unmeasured("AveDiskWrite", 14),
        unmeasured("AvePages", 10),
        field("AveRSS", 10, |line| line.peak()),
        unmeasured("AveVMSize", 10),
        field("Cluster", 10, |_| "highwater".into()),
        field("Comment", 14, |line| line.of_job(line.row.batch.comment.as_deref().unwrap_or_default())),
        unmeasured("Constraints", 19),
        unmeasured("ConsumedEnergy", 14),
        field("CPUTime", 10, |line| time::long(line.row.elapsed().saturating_mul(line.row.batch.cpus()))),
        field("CPUTimeRAW", 10, |line| {
            line.row.elapsed().saturating_mul(line.row.batch.cpus()).as_secs().to_string()
        }),
        field("DerivedExitCode", 15, |line| line.of_job("0:0")),
        field("Elapsed", 10, |line| time::long(line.row.elapsed())),
        field("ElapsedRaw", 10, |line| line.row.elapsed().as_secs().to_string()),
        field("Eligible", 19, |line| line.submitted()),
        field("End", 19, |line| moment(line.row.standing.ended_at)),
        field("ExitCode", 8, |line| format!("{}:{}", line.exit().0, line.exit().1)),
        field("GID", 6, |line| line.of_job(getgid())),
        field("Group", 9, |line| line.of_job(group_name())),
        field("JobID", -12, |line| line.with_step(line.row.id())),
        field("JobIDRaw", -12, |line| line.with_step(line.row.job_id())),
        field("JobName", 10, |line| if line.is_step { "batch".into() } else { line.row.batch.name.clone() }),
        unmeasured("MaxDiskRead", 12),
        unmeasured("MaxDiskWrite", 12),
        unmeasured("MaxPages", 8),
        field("MaxRSS", 10, |line| line.peak()),
        field("MaxRSSNode", 10, |line| line.of_step(line.row.node())),
        field("MaxRSSTask", 10, |line| line.of_step(0)),
        unmeasured("MaxVMSize", 10),
        unmeasured("MinCPU", 10),
        field("NCPUS", 10, |line| line.cpus()),
        field("NNodes", 8, |_| "1".into()),
        field("NodeList", 15, |line| line.row.standing.node.clone().unwrap_or("None assigned".into())),
        field("NTasks", 8, |line| line.of_step(1)),
        field("Partition", 10, |line| line.of_job(line.row.partition())),
        field("Priority", 10, |line| line.of_job(1)),
        field("QOS", 10, |line| line.of_job(&line.row.batch.qos)),
        field("Reason", 22, |line| {
            line.of_job(if line.row.standing.node.is_some() { "None" } else { line.row.reason() })
        }),
        field("ReqCPUS", 8, |line| line.cpus()),
        field("ReqMem", 10, |line| line.of_job(line.units.request(line.row.batch.memory.unwrap_or(0)))),
        field("ReqNodes", 8, |_| "1".into()),
        field("ReqTRES", 10, |line| line.of_job(line.resources())),
        unmeasured("Reservation", 20),
        field("Restarts", 8, |line| line.of_job(line.row.standing.restarts)),
        field("Start", 19, |line| moment(line.row.standing.started_at.or(line.row.standing.ended_at))),
        field("State", 10, |line| line.state()),
        field("Submit", 19, |line| line.submitted()),
        field("SubmitLine", 20, |line| line.of_job(&line.row.batch.submit_line)),
        field("Suspended", 10, |_| "00:00:00".into()),
        unmeasured("SystemCPU", 10),
        field("Timelimit", 10, |line| {
            line.of_job(line.row.batch.time_limit.map_or("UNLIMITED".into(), time::long))
        }),
        field("TimelimitRaw", 10, |line| {
            line.of_job(
                line.row.batch.time_limit.map_or("UNLIMITED".into(), |it| (it.as_secs() / 60).to_string()),
            )
        }),
        field("TotalCPU", 10, |line| time::precise(line.row.standing.cpu_time)),
        field("UID", 6, |line| line.of_job(getuid())),
        field("User", 9, |line| line.of_job(&line.row.batch.user)),
        unmeasured("UserCPU", 10),
        field("WorkDir", 20, |line| line.of_job(line.row.batch.workdir.display())),
    ];
