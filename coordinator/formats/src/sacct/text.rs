//! Reads sacct's table, with any separator or padded. A job has a row, and each of its steps has one below it.

use std::collections::HashMap;
use std::time::Duration;

use highwater_common::api::Skip;
use highwater_common::attempt::Outcome;
use highwater_common::history::Observation;
use highwater_common::units::{Bytes, Time};

use super::{Job, Step, Summary, add_jobs};
use crate::cell::{self, CUT, Cause, Locale};
use crate::collector::Collector;
use crate::error::Fault;
use crate::table::{Cell, Header, Line, Table};
use crate::{job_state, limits};

const ADVICE: &str =
    "Run `sacct -P --format=JobID,JobName,State,MaxRSS,MaxVMSize,ReqMem,Elapsed,TotalCPU,End`";
const TOO_NARROW: Cause = "is cut short by its column. Run sacct with -P";

struct Columns {
    id: Option<usize>,
    name: Option<usize>,
    state: Option<usize>,
    exit: Option<usize>,
    peak: Option<usize>,
    virtual_peak: Option<usize>,
    read: Option<usize>,
    written: Option<usize>,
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

#[derive(Default)]
struct Jobs {
    /// A job's summary is `StepsWithoutJob` until its own row is read.
    all: Vec<Job>,
    /// The index of the latest job with each id. A requeued job has a row for each time that it ran.
    by_id: HashMap<String, usize>,
    last_read: usize,
    first_fault: Option<Fault>,
}

pub fn read(table: Table, rows: &mut Collector) -> Result<(), Fault> {
    let mut jobs = Jobs::default();
    if table.read(rows, columns, |columns, line, rows| jobs.on_row(columns, line, rows))? {
        // The step that was cut off may have been the job's largest.
        if let Some(job) = jobs.all.get_mut(jobs.last_read) {
            job.summary = Err(Skip::CutShort);
        }
    }
    let is_unreadable = |job: &Job| matches!(job.summary, Err(Skip::Unreadable | Skip::StepsWithoutJob));
    if let Some(fault) = jobs.first_fault.filter(|_| jobs.all.iter().all(is_unreadable)) {
        return Err(fault);
    }
    if !jobs.all.is_empty() && jobs.all.iter().all(lacks_own_row) {
        return Err(Fault::new(format!(
            "every JobID is a step's, such as 12.0, and none is a job's. {ADVICE}"
        )));
    }
    add_jobs(jobs.all, rows)
}

fn columns(header: &Header, rows: &mut Collector) -> Result<Columns, Fault> {
    if header.find(&["State", "ExitCode"]).is_none() {
        rows.notice("state", || {
            "there is no State or ExitCode, so every job is taken to have succeeded".into()
        });
    }
    let find = |heading| header.find(&[heading]);
    Ok(Columns {
        id: header.require(&["JobID", "JobIDRaw"], ADVICE)?,
        peak: header.require(&["MaxRSS"], ADVICE)?,
        virtual_peak: find("MaxVMSize"),
        read: header.find(&["MaxDiskRead", "AveDiskRead"]),
        written: header.find(&["MaxDiskWrite", "AveDiskWrite"]),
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

fn lacks_own_row(job: &Job) -> bool {
    matches!(job.summary, Err(Skip::StepsWithoutJob))
}

/// Splits an id such as `12`, `12.batch`, `12_3.0`, `12+1.0` or `12_[3,7-9%2]` into its job and its step.
/// A spreadsheet may have turned the point into a comma.
fn job_and_step(written: Cell<'_>) -> Result<(&str, &str), Fault> {
    let text = written.text;
    let (job, step) = text.split_once(['.', ',']).filter(|_| !text.contains('[')).unwrap_or((text, ""));
    let is_grouped = step.starts_with(|c: char| c.is_ascii_digit()) && step.contains(['.', ',', 'E', 'e']);
    if !job.starts_with(|c: char| c.is_ascii_digit()) || is_grouped {
        return Err(
            written.fault("is not the id of a job or a step. A spreadsheet must keep this column as text")
        );
    }
    Ok((job, step))
}

impl Jobs {
    fn on_row(&mut self, columns: &Columns, line: &Line, rows: &mut Collector) -> Result<(), Fault> {
        let written = line.cell(columns.id);
        let (id, step) = match job_and_step(written) {
            Ok(parts) => parts,
            Err(fault) => {
                self.note(line.misfit.clone().unwrap_or(fault), rows);
                return rows.skip(Skip::Unreadable);
            }
        };
        // A padded line that does not fit its columns comes as one cell.
        let id = id.split(' ').next().filter(|_| line.misfit.is_some()).unwrap_or(id);
        let name = line.cell(columns.name).text;
        let has_peak = line.misfit.is_none() && line.cell(columns.peak).present().is_some();
        // A spreadsheet turns the step 12.0 into 12, and padding may cut it to 1…, but only a step has a MaxRSS.
        let may_be_step = has_peak || (id.ends_with(CUT) && ["batch", "extern"].contains(&name));
        let is_last_read = |start| self.all.get(self.last_read).is_some_and(|job| job.id.starts_with(start));
        let known = match id.strip_suffix(CUT) {
            Some(start) => (may_be_step && is_last_read(start)).then_some(self.last_read),
            None => self.by_id.get(id).copied(),
        };
        let has_own_row = known.is_some_and(|known| !lacks_own_row(&self.all[known]));
        let is_step = !step.is_empty() || (has_own_row && may_be_step);
        self.last_read = match known {
            Some(index) if is_step || !has_own_row => index,
            _ => {
                self.by_id.insert(id.into(), self.all.len());
                self.all.push(Job { id: id.into(), largest: None, summary: Err(Skip::StepsWithoutJob) });
                self.all.len() - 1
            }
        };
        let is_extern =
            step.to_lowercase().starts_with("ex") || (written.text.ends_with(CUT) && name == "extern");

        let job = &mut self.all[self.last_read];
        let mut read = || {
            if let Some(fault) = &line.misfit {
                return Err(fault.clone());
            }
            if !is_extern {
                job.add_step(figures_of_step(columns, line)?);
            }
            if !is_step {
                job.summary = match skip_reason(columns, line)? {
                    Some(reason) => Err(reason),
                    None => Ok(summary(columns, line, rows)?),
                };
            }
            Ok(())
        };
        if let Err(fault) = read() {
            // A step that cannot be read may have been the job's largest.
            if job.summary.is_ok() || lacks_own_row(job) {
                job.summary = Err(Skip::Unreadable);
            }
            self.note(fault, rows);
        }
        limits::check_rows(self.all.len())
    }

    fn note(&mut self, fault: Fault, rows: &mut Collector) {
        self.first_fault.get_or_insert_with(|| fault.clone());
        rows.note_unreadable(fault);
    }
}

fn figures_of_step(columns: &Columns, line: &Line) -> Result<Option<Step>, Fault> {
    let size = |column| line.cell(column).parse(size_or_lacking).map(Option::flatten);
    let if_readable = |column| size(column).ok().flatten();
    Ok(size(columns.peak)?.map(|peak| Step {
        peak,
        virtual_peak: if_readable(columns.virtual_peak),
        traffic: if_readable(columns.read)
            .zip(if_readable(columns.written))
            .map(|(read, written)| read + written),
    }))
}

/// For a figure that it lacks, Slurm may print one near 2^64, or one with a question mark for its unit.
fn size_or_lacking(text: &str, locale: Locale) -> Result<Option<Bytes>, Cause> {
    match cell::size(text, Bytes(1), locale) {
        Err(_) if text.ends_with(CUT) => Err(TOO_NARROW),
        Err(cause) if cause == cell::TOO_LARGE || text.ends_with('?') => Ok(None),
        size => size.map(Some),
    }
}

/// Returns the reason to leave the job out, or `None` if it succeeded.
fn skip_reason(columns: &Columns, line: &Line) -> Result<Option<Skip>, Fault> {
    if columns.state.is_some() {
        return Ok(line
            .cell(columns.state)
            .parse(|text, _| job_state::skip_reason(text))?
            .unwrap_or(Some(Skip::Unfinished)));
    }
    if columns.end.is_some() && line.cell(columns.end).present().is_none() {
        return Ok(Some(Skip::Unfinished));
    }
    Ok(line.cell(columns.exit).text.contains(|c| ('1'..='9').contains(&c)).then_some(Skip::Unsuccessful))
}

fn summary(columns: &Columns, line: &Line, rows: &mut Collector) -> Result<Summary, Fault> {
    let name = line.cell(columns.name);
    if name.text.ends_with(CUT) && rows.naming().kind.is_none() {
        return Err(name.fault(TOO_NARROW));
    }
    let mut time =
        |column| -> Option<Time> { rows.or_unknown("time of ending", line.cell(column).parse(cell::date)) };
    let (end, start) = (time(columns.end), time(columns.start));
    let duration = match line.cell(columns.seconds).parse(cell::whole_seconds)? {
        Some(seconds) => Some(seconds),
        None => {
            let elapsed = Some(line.cell(columns.elapsed)).filter(|it| !it.text.ends_with(CUT));
            let elapsed = elapsed.map_or(Ok(None), |it| it.parse(cell::clock))?;
            elapsed.or(end.zip(start).map(|(end, start)| end - start))
        }
    };
    let observation = Observation {
        duration,
        cpu_time: rows.or_unknown("cpu time", cpu_time(columns, line)).filter(|time| !time.is_zero()),
        requested_bytes: rows.or_unknown("request", request(columns, line)),
        ended_at: end.or(start.zip(duration).map(|(start, duration)| start + duration)),
        ..Observation::of(Outcome::Succeeded)
    };
    Ok(Summary { line: Some(line.number), name: name.name().map(String::from), observation })
}

/// Returns the cpu time that the job used. `CPUTime` is ignored, because it is the time for which the cpus were held.
fn cpu_time(columns: &Columns, line: &Line) -> Result<Option<Duration>, Fault> {
    let time = |column| line.cell(column).parse(cell::clock);
    match time(columns.total_cpu)? {
        Some(total) => Ok(Some(total)),
        None => {
            Ok(time(columns.user_cpu)?.zip(time(columns.system_cpu)?).map(|(user, system)| user + system))
        }
    }
}

/// Returns the memory requested for one node. Before Slurm 21.08, `ReqMem` ends in `n` if it is per node, or in `c`
/// if it is per cpu. In later versions it is for the whole job.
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
