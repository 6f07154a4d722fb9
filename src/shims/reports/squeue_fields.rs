//! The columns that `squeue` can show.

use highwater_common::units::Time;
use nix::unistd::{getgid, getuid};

use super::row::{Row, group_name, or_null};
use crate::shims::notation::size::Units;
use crate::shims::notation::time;
use crate::shims::spool::State;

pub struct Field {
    /// Its letter in `--format`, or a space if it has none.
    pub letter: char,
    /// Its name in `--Format`.
    pub name: &'static str,
    pub heading: &'static str,
    pub value: fn(&Row) -> String,
}

const fn field(letter: char, name: &'static str, heading: &'static str, value: fn(&Row) -> String) -> Field {
    Field { letter, name, heading, value }
}

fn moment(time: Option<Time>) -> String {
    time.map_or("N/A".into(), time::stamp)
}

fn start(row: &Row) -> String {
    moment(row.standing.started_at.or(row.standing.ended_at).or(row.batch.gate.not_before))
}

fn nodes_or_reason(row: &Row) -> String {
    match row.standing.state {
        State::Running | State::Completed | State::Cancelled => row.node().into(),
        _ => format!("({})", row.reason()),
    }
}

fn time_left(row: &Row) -> String {
    row.batch.time_limit.map_or("UNLIMITED".into(), |limit| time::short(limit.saturating_sub(row.elapsed())))
}

fn gpus(row: &Row) -> String {
    if row.batch.gpus == 0 { "N/A".into() } else { format!("gres:gpu:{}", row.batch.gpus) }
}

/// Slurm shows the status as `wait` returns it.
fn wait_status(row: &Row) -> String {
    let (code, signal) = row.standing.exit();
    (code * 256 + signal).to_string()
}

pub static FIELDS: [Field; 53] = [
    field('a', "account", "ACCOUNT", |row| or_null(row.batch.account.as_deref())),
    field('A', "jobid", "JOBID", |row| row.job_id().to_string()),
    field('b', "tres-per-node", "TRES_PER_NODE", gpus),
    field('B', "batchhost", "EXEC_HOST", |row| row.standing.node.clone().unwrap_or("n/a".into())),
    field('c', "mincpus", "MIN_CPUS", |row| row.batch.cpus_per_task.to_string()),
    field('C', "numcpus", "CPUS", |row| row.batch.cpus().to_string()),
    field('d', "mintmpdisk", "MIN_TMP_DISK", |_| "0".into()),
    field('D', "numnodes", "NODES", |_| "1".into()),
    field('e', "endtime", "END_TIME", |row| moment(row.end())),
    field('E', "dependency", "DEPENDENCY", |row| or_null(row.dependency().as_deref())),
    field('f', "feature", "FEATURES", |_| or_null(None)),
    field('F', "arrayjobid", "ARRAY_JOB_ID", |row| row.batch.id.to_string()),
    field('g', "groupname", "GROUP", |_| group_name()),
    field('G', "groupid", "GROUP", |_| getgid().to_string()),
    field('h', "oversubscribe", "OVER_SUBSCRIBE", |_| "OK".into()),
    field('i', "jobarrayid", "JOBID", |row| row.id()),
    field('j', "name", "NAME", |row| row.batch.name.clone()),
    field('k', "comment", "COMMENT", |row| or_null(row.batch.comment.as_deref())),
    field('K', "arraytaskid", "ARRAY_TASK_ID", |row| row.index().unwrap_or("N/A".into())),
    field('l', "timelimit", "TIME_LIMIT", |row| row.batch.time_limit.map_or("UNLIMITED".into(), time::short)),
    field('L', "timeleft", "TIME_LEFT", time_left),
    field('m', "minmemory", "MIN_MEMORY", |row| {
        Units::Exact.request(row.batch.memory_per_cpu.or(row.batch.memory).unwrap_or(0))
    }),
    field('M', "timeused", "TIME", |row| time::short(row.elapsed())),
    field('n', "reqnodes", "REQ_NODES", |_| String::new()),
    field('N', "nodelist", "NODELIST", |row| row.node().into()),
    field('o', "command", "COMMAND", |row| or_null(row.batch.command.as_deref())),
    field('p', "priority", "PRIORITY", |_| "0.00000000023283".into()),
    field('P', "partition", "PARTITION", |row| row.partition().into()),
    field('q', "qos", "QOS", |row| row.batch.qos.clone()),
    field('Q', "prioritylong", "PRIORITY", |_| "1".into()),
    field('r', "reason", "REASON", |row| row.reason().into()),
    field('R', "reasonlist", "NODELIST(REASON)", nodes_or_reason),
    field('S', "starttime", "START_TIME", start),
    field('t', "statecompact", "ST", |row| row.standing.state.names().1.into()),
    field('T', "state", "STATE", |row| row.standing.state.names().0.into()),
    field('u', "username", "USER", |row| row.batch.user.clone()),
    field('U', "userid", "UID", |_| getuid().to_string()),
    field('v', "reservation", "RESERVATION", |_| or_null(None)),
    field('V', "submittime", "SUBMIT_TIME", |row| time::stamp(row.batch.submitted_at)),
    field('w', "wckey", "WCKEY", |_| or_null(None)),
    field('x', "excnodes", "EXC_NODES", |_| String::new()),
    field('y', "nice", "NICE", |_| "0".into()),
    field('Y', "schednodes", "SCHEDNODES", |_| or_null(None)),
    field('Z', "workdir", "WORK_DIR", |row| row.batch.workdir.display().to_string()),
    field(' ', "cluster", "CLUSTER", |_| "highwater".into()),
    field(' ', "cpus-per-task", "CPUS_PER_TASK", |row| row.batch.cpus_per_task.to_string()),
    field(' ', "exit_code", "EXIT_CODE", wait_status),
    field(' ', "numtasks", "TASKS", |row| row.batch.tasks.to_string()),
    field(' ', "restartcnt", "RESTART_COUNT", |row| row.standing.restarts.to_string()),
    field(' ', "stderr", "STDERR", |row| row.path(&row.batch.error)),
    field(' ', "stdin", "STDIN", |row| row.path(&row.batch.input)),
    field(' ', "stdout", "STDOUT", |row| row.path(&row.batch.output)),
    field(' ', "tres-alloc", "TRES_ALLOC", |row| {
        format!("{},billing={}", row.resources(Units::Exact), row.batch.cpus())
    }),
];

pub fn with_letter(letter: char) -> Option<&'static Field> {
    FIELDS.iter().find(|field| field.letter == letter && letter != ' ')
}
