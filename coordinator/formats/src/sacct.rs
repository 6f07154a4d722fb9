//! The output of Slurm's `sacct -P` or `-p`. A job has a row, and its memory is in the rows of its steps.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::{Bytes, Time};

use crate::cell::{self, Cause, Locale};
use crate::collector::{Collector, Origin};
use crate::error::Fault;
use crate::table::{Header, Line, Table, heading_key};
use crate::{Fingerprint, limits};

const ADVICE: &str = "Run `sacct -P --format=JobID,JobName,State,MaxRSS,ReqMem,Elapsed,TotalCPU,End`";

struct Columns {
    id: Option<usize>,
    name: Option<usize>,
    state: Option<usize>,
    exit: Option<usize>,
    peak: Option<usize>,
    request: Option<usize>,
    cpus: Option<usize>,
    nodes: Option<usize>,
    seconds: Option<usize>,
    elapsed: Option<usize>,
    total_cpu: Option<usize>,
    user_cpu: Option<usize>,
    system_cpu: Option<usize>,
    start: Option<usize>,
    end: Option<usize>,
}

struct Job {
    id: String,
    peak: Option<Bytes>,
    /// From the job's own row. It is an error until that is read.
    summary: Result<Summary, Skip>,
}

struct Summary {
    line: u64,
    name: Option<String>,
    observation: Observation,
}

#[derive(Default)]
struct Jobs {
    all: Vec<Job>,
    /// The latest with each id. A requeued job has a row for each time that it ran.
    by_id: HashMap<String, usize>,
    last_read: usize,
}

pub fn read(table: Table, rows: &mut Collector) -> Result<(), Fault> {
    let mut jobs = Jobs::default();
    if table.read(rows, columns, |columns, line, rows| jobs.on_row(columns, line, rows))? {
        // The step that was cut off may have been the job's largest.
        jobs.all.get_mut(jobs.last_read).into_iter().for_each(|job| job.summary = Err(Skip::CutShort));
    }
    if !jobs.all.is_empty() && jobs.all.iter().all(Job::lacks_own_row) {
        return Err(Fault::new(format!(
            "every JobID is a step's, such as 12.0, and none is a job's. {ADVICE}"
        )));
    }
    if !jobs.all.is_empty() && jobs.all.iter().all(|job| job.peak.is_none()) {
        rows.notice("steps", || "no row has a MaxRSS. Only steps have one, so run sacct without -X".into());
    }
    for Job { id, peak, summary } in jobs.all {
        match summary {
            Ok(Summary { line, name, observation }) => {
                // Ids wrap around, and each cluster has its own.
                let seconds = observation.duration.unwrap_or_default().as_secs();
                let fingerprint = Fingerprint::of(format!("{id} {seconds}"));
                rows.add(
                    name.as_deref(),
                    Origin::Run,
                    fingerprint,
                    Observation { peak_bytes: peak, ..observation },
                )
                .map_err(|fault| fault.or_at(line))?;
            }
            Err(reason) => rows.skip(reason)?,
        }
    }
    Ok(())
}

fn columns(header: &Header, rows: &mut Collector) -> Result<Columns, Fault> {
    if header.is_aligned() {
        return Err(Fault::new(format!(
            "this is sacct's padded layout, which cuts long values short. {ADVICE}"
        )));
    }
    if header.find(&["State", "ExitCode"]).is_none() {
        rows.notice("state", || {
            "there is no State or ExitCode, so every job is taken to have succeeded".into()
        });
    }
    let find = |heading| header.find(&[heading]);
    Ok(Columns {
        id: header.require(&["JobID", "JobIDRaw"], ADVICE)?,
        peak: header.require(&["MaxRSS"], ADVICE)?,
        name: find("JobName"),
        state: find("State"),
        exit: find("ExitCode"),
        request: find("ReqMem"),
        cpus: header.find(&["AllocCPUS", "NCPUS", "ReqCPUS"]),
        nodes: header.find(&["NNodes", "AllocNodes", "ReqNodes"]),
        seconds: find("ElapsedRaw"),
        elapsed: find("Elapsed"),
        total_cpu: find("TotalCPU"),
        user_cpu: find("UserCPU"),
        system_cpu: find("SystemCPU"),
        start: find("Start"),
        end: find("End"),
    })
}

impl Job {
    fn lacks_own_row(&self) -> bool {
        matches!(self.summary, Err(Skip::StepsWithoutJob))
    }
}

impl Jobs {
    fn on_row(&mut self, columns: &Columns, line: &Line, rows: &mut Collector) -> Result<(), Fault> {
        let written = line.cell(columns.id);
        let (id, step) = written.text.split_once(['.', ',']).unwrap_or((written.text, ""));
        let is_grouped =
            step.starts_with(|c: char| c.is_ascii_digit()) && step.contains(['.', ',', 'E', 'e']);
        if !id.starts_with(|c: char| c.is_ascii_digit()) || is_grouped {
            return Err(written
                .fault("is not the id of a job or a step. A spreadsheet must keep this column as text"));
        }
        let peak = line.cell(columns.peak).parse(max_rss)?.flatten();
        let known = self.by_id.get(id).copied();
        let has_own_row = known.is_some_and(|known| !self.all[known].lacks_own_row());
        // A spreadsheet turns the step 12.0 into 12, but only a step has a MaxRSS.
        let is_step = !step.is_empty() || (has_own_row && peak.is_some());
        self.last_read = known.filter(|_| is_step || !has_own_row).unwrap_or_else(|| {
            self.by_id.insert(id.into(), self.all.len());
            self.all.push(Job { id: id.into(), peak: None, summary: Err(Skip::StepsWithoutJob) });
            self.all.len() - 1
        });
        let job = &mut self.all[self.last_read];
        if !step.eq_ignore_ascii_case("extern") {
            job.peak = job.peak.max(peak);
        }
        if !is_step {
            job.summary = match verdict(columns, line)? {
                Some(reason) => Err(reason),
                None => Ok(summary(columns, line, rows)?),
            };
        }
        limits::check_rows(self.all.len())
    }
}

/// For a figure that it lacks, Slurm may print one near 2^64, or one with a question mark for its unit.
fn max_rss(text: &str, locale: Locale) -> Result<Option<Bytes>, Cause> {
    match cell::size(text, Bytes(1), locale) {
        Err(cause) if cause == cell::TOO_LARGE || text.ends_with('?') => Ok(None),
        size => size.map(Some),
    }
}

fn state(text: &str) -> Result<Option<Skip>, Cause> {
    const ENDED: &str = "bootfail cancelled deadline failed nodefail outofmemory preempted requeued revoked \
        specialexit timeout bf ca dl f nf oom pr rq rv se to";
    const LIVE: &str = "completing configuring pending requeuefed requeuehold resizing resvdelhold running \
        signaling stageout stopped suspended cf cg pd r rs s";
    // A cancelled job's state goes on with who did it.
    let word = heading_key(text.split(" by ").next().unwrap_or(text));
    let is_in = |words: &str| words.split_whitespace().any(|known| known == word);
    match word.as_str() {
        "completed" | "cd" => Ok(None),
        _ if is_in(ENDED) || word.starts_with("cancelled") => Ok(Some(Skip::Unsuccessful)),
        _ if is_in(LIVE) => Ok(Some(Skip::Unfinished)),
        _ => Err("is not a state that Slurm writes, such as COMPLETED or FAILED"),
    }
}

/// Why the job is left out, if it is.
fn verdict(columns: &Columns, line: &Line) -> Result<Option<Skip>, Fault> {
    if columns.state.is_some() {
        return Ok(line.cell(columns.state).parse(|text, _| state(text))?.unwrap_or(Some(Skip::Unfinished)));
    }
    if columns.end.is_some() && line.cell(columns.end).present().is_none() {
        return Ok(Some(Skip::Unfinished));
    }
    Ok(line.cell(columns.exit).text.contains(|c| ('1'..='9').contains(&c)).then_some(Skip::Unsuccessful))
}

fn summary(columns: &Columns, line: &Line, rows: &mut Collector) -> Result<Summary, Fault> {
    let mut time =
        |column| -> Option<Time> { rows.or_unknown("time of ending", line.cell(column).parse(cell::date)) };
    let (end, start) = (time(columns.end), time(columns.start));
    let duration = match line.cell(columns.seconds).parse(cell::whole_seconds)? {
        Some(seconds) => Some(seconds),
        None => {
            line.cell(columns.elapsed).parse(cell::clock)?.or(end.zip(start).map(|(end, start)| end - start))
        }
    };
    let observation = Observation {
        duration,
        cpu_time: rows.or_unknown("cpu time", cpu_time(columns, line)).filter(|time| !time.is_zero()),
        requested_bytes: rows.or_unknown("request", request(columns, line)),
        ended_at: end.or(start.zip(duration).map(|(start, duration)| start + duration)),
        ..Observation::of(Outcome::Succeeded)
    };
    Ok(Summary { line: line.number(), name: line.cell(columns.name).name().map(String::from), observation })
}

/// Not `CPUTime`, which is the time that the cpus were held.
fn cpu_time(columns: &Columns, line: &Line) -> Result<Option<Duration>, Fault> {
    let time = |column| line.cell(column).parse(cell::clock);
    match time(columns.total_cpu)? {
        Some(total) => Ok(Some(total)),
        None => {
            Ok(time(columns.user_cpu)?.zip(time(columns.system_cpu)?).map(|(user, system)| user + system))
        }
    }
}

/// For one node. Before Slurm 21.08 it ends in `n` if it is for each node, or `c` for each cpu; since then it is
/// for the whole job.
fn request(columns: &Columns, line: &Line) -> Result<Option<Bytes>, Fault> {
    let count = |column| Ok(line.cell(column).parse(cell::number)?.filter(|count| *count >= 1.0));
    let written = line.cell(columns.request);
    let share = match written.text.chars().last() {
        Some('?') => None,
        Some('n') => Some(1.0),
        Some('c') => {
            count(columns.cpus)?.zip(count(columns.nodes)?.or(Some(1.0))).map(|(cpus, nodes)| cpus / nodes)
        }
        _ => Some(count(columns.nodes)?.map_or(1.0, f64::recip)),
    };
    let Some(share) = share else { return Ok(None) };
    let size =
        written.parse(|text, locale| cell::size(text.trim_end_matches(['n', 'c']), Bytes::mib(1), locale))?;
    Ok(size.map(|size| size.times(share)))
}
