//! `sacct` lists jobs, also long after they and their runs have ended.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use highwater_common::units::Time;

use super::filter::{Ids, admits_batch, admits_node, names_own_user};
use super::row::{Folding, rows};
use super::sacct_fields::{FIELDS, Field, Line};
use crate::args::Target;
use crate::print::{self, harmless};
use crate::shims::complaint::Complaint;
use crate::shims::connection::PATIENCE;
use crate::shims::getopt::{self, Given, Operands, Table};
use crate::shims::notation::job_id::{JobId, split_list};
use crate::shims::notation::size::Units;
use crate::shims::notation::time::{self, Day, now};
use crate::shims::queue::Queue;
use crate::shims::spool::{Batch, Standing, State};
use crate::shims::{usage, variables};

const SUPPORTED: Table = &[
    "-A --accounts=",
    "-X --allocations",
    "--array",
    "-b --brief",
    "--delimiter=",
    "-E --endtime=",
    "--fields=",
    "-o --format=",
    "-h --help",
    "-e --helpformat",
    "-j --jobs=",
    "-l --long",
    "--name=",
    "--noconvert",
    "-N --nodelist=",
    "-n --noheader",
    "-p --parsable",
    "-P --parsable2",
    "-r --partition=",
    "-q --qos=",
    "-S --starttime=",
    "-s --state=",
    "--uid=",
    "--units=",
    "--usage",
    "-u --user=",
    "-V --version",
];
const ACCEPTED: Table = &[
    "-L --allclusters",
    "-a --allusers",
    "--cluster=",
    "-M --clusters=",
    "-D --duplicates",
    "--federation",
    "--local",
    "-v --verbose",
];
const REFUSED: Table = &[
    "-B --batch-script",
    "-c --completion",
    "-C --constraints=",
    "--env-vars",
    "-f --file=",
    "-g --group=",
    "--json[=]",
    "-I --ncpus=",
    "-i --nnodes=",
    "-R --reason=",
    "-T --truncate",
    "-W --wckeys=",
    "--yaml[=]",
];

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,AveCPU,NTasks,AllocCPUS,Elapsed,\
                    State,ExitCode,ReqMem,ReqTRES,AllocTRES";
/// A file's time may be coarse, or come from another host's clock.
const CLOCK_MARGIN: Duration = Duration::from_secs(3600);

pub async fn sacct(target: &Target, words: &[OsString]) -> Result<(), Complaint> {
    let (mut given, operands) =
        getopt::parse(words, &[SUPPORTED, ACCEPTED, REFUSED].concat(), Operands::Anywhere)?;
    if usage::answer("sacct [OPTION...]", &given, SUPPORTED, ACCEPTED) {
        return Ok(());
    }
    if given.has("helpformat") {
        print::line(FIELDS.iter().map(|field| field.name).collect::<Vec<_>>().join("\n"));
        return Ok(());
    }
    given.refuse(REFUSED, "`sacct --help` lists what is")?;
    if let Some(word) = operands.first() {
        return Err(Complaint::Error(format!("Unknown arguments:\n {}", word.display())));
    }
    if given.last_of(&["format", "fields", "brief", "long"]).is_none() {
        given.default_to(&[("SACCT_FORMAT", "format")], variables::text);
    }
    let layout = Layout::read(&given)?;
    let (ids, steps) = ids(&given)?;
    let states = given.list("state").map(|names| State::select(&names)).transpose();
    let states = states.map_err(|name| Complaint::Fatal(format!("Unknown job state {name}")))?;
    let window = window(&given, ids.0.is_some(), states.is_some())?;
    let users = given.last_of(&["user", "uid"]).and_then(|(name, _)| given.list(name));
    let has_own_user = users.map_or(Ok(true), |users| names_own_user(&users));
    let has_own_user = has_own_user.map_err(|name| Complaint::Error(format!("Invalid user id: {name}")))?;

    let mut queue = Queue::new(target, PATIENCE)?;
    let mut entries =
        ids.entries(&queue.spool, || queue.spool.active_within(now() - *window.start() + CLOCK_MARGIN))?;
    entries.retain(|entry| has_own_user && admits_batch(&given, &entry.batch));
    queue.look(&mut entries).await?;

    let mut text = layout.heading();
    for entry in &entries {
        let mut positions = ids.positions(&entry.batch);
        positions.retain(|position| {
            let standing = &entry.standings[*position];
            let is_listed = match &states {
                Some(states) => states.iter().any(|state| was_in(*state, &entry.batch, standing, &window)),
                None => overlaps(entry.batch.submitted_at, standing.ended_at, &window),
            };
            is_listed
                && admits_node(&given, standing)
                && (ids.0.is_some() || was_eligible(&entry.batch, standing))
        });
        let folding = if given.has("array") { Folding::None } else { Folding::Pending };
        for row in rows(entry, positions, folding, now()) {
            let has_step = row.standing.node.is_some() && !given.has("allocations");
            let lines = [(false, steps == Steps::WithJobs), (true, has_step && steps != Steps::Others)];
            for (is_step, _) in lines.into_iter().filter(|(_, is_shown)| *is_shown) {
                text +=
                    &layout.line(|field, _| (field.value)(&Line { row: &row, is_step, units: layout.units }));
            }
        }
    }
    print::bytes(text.as_bytes());
    Ok(())
}

/// Which lines the ids ask for. `12.batch` names the script's step, and a job has no other.
#[derive(Clone, Copy, PartialEq)]
enum Steps {
    WithJobs,
    Script,
    Others,
}

fn ids(given: &Given) -> Result<(Ids, Steps), Complaint> {
    let lists = given.0.iter().filter(|(name, _)| *name == "jobs");
    let (mut ids, mut named_steps) = (Vec::new(), Vec::new());
    for text in lists.flat_map(|(_, list)| split_list(list)) {
        let (id, step) = text.split_once('.').unwrap_or((text, ""));
        ids.push(
            JobId::parse(id).ok_or_else(|| Complaint::Fatal(format!("Bad job/step specified: {text}")))?,
        );
        named_steps.push(step);
    }
    let steps = match named_steps.is_empty() || named_steps.contains(&"") {
        true => Steps::WithJobs,
        false if named_steps.contains(&"batch") => Steps::Script,
        false => Steps::Others,
    };
    Ok((Ids(Some(ids).filter(|ids| !ids.is_empty())), steps))
}

/// Without `--starttime`, ids are looked up at any time, states at present, and otherwise jobs since midnight.
fn window(given: &Given, has_ids: bool, has_states: bool) -> Result<RangeInclusive<Time>, Complaint> {
    let read = |text: &str| {
        time::parse_moment(text, &jiff::Zoned::now(), Day::Today)
            .ok_or_else(|| Complaint::Bare(format!("Invalid time specification (pos=0): {text}")))
    };
    let start = match given.get("starttime") {
        Some(text) => read(text)?,
        None if has_ids => Time::EPOCH,
        None => read(if has_states { "now" } else { "today" })?,
    };
    let end = match given.get("endtime") {
        // A time is given in whole seconds, and includes all of its second.
        Some(text) => read(text)? + Duration::from_secs(1),
        None if has_states && !has_ids && given.has("starttime") => start,
        None => now() + CLOCK_MARGIN,
    };
    Ok(start..=end)
}

fn overlaps(from: Time, until: Option<Time>, window: &RangeInclusive<Time>) -> bool {
    from <= *window.end() && until.is_none_or(|until| until >= *window.start())
}

fn was_in(state: State, batch: &Batch, standing: &Standing, window: &RangeInclusive<Time>) -> bool {
    match state {
        State::Pending => overlaps(batch.submitted_at, standing.started_at.or(standing.ended_at), window),
        State::Running => standing.started_at.is_some_and(|start| overlaps(start, standing.ended_at, window)),
        ended => standing.state == ended && standing.ended_at.is_some_and(|end| window.contains(&end)),
    }
}

/// Slurm lists a job that has never been free to start only when it is asked for by its id.
fn was_eligible(batch: &Batch, standing: &Standing) -> bool {
    let reason = standing.reason.as_deref().unwrap_or_default();
    let is_gated = ["Dependency", "DependencyNeverSatisfied", "BeginTime", "JobHeldUser"].contains(&reason);
    let was_cancelled_at_gate = standing.state == State::Cancelled && !batch.gate.prerequisites.is_empty();
    standing.started_at.is_some() || !(is_gated || was_cancelled_at_gate)
}

struct Layout<'a> {
    /// Each has its width.
    columns: Vec<(&'static Field, i16)>,
    /// Set for the parsable forms.
    delimiter: Option<&'a str>,
    ends_with_delimiter: bool,
    has_heading: bool,
    units: Units,
}

impl<'a> Layout<'a> {
    fn read(given: &'a Given) -> Result<Self, Complaint> {
        let formats = given.0.iter().filter_map(|(name, value)| match *name {
            "format" | "fields" => Some(value.as_str()),
            "brief" => Some(BRIEF),
            "long" => Some(LONG),
            _ => None,
        });
        let mut formats: Vec<&str> = formats.collect();
        if formats.is_empty() {
            formats.push(USUAL);
        }
        let mut columns = Vec::new();
        for item in
            formats.iter().flat_map(|format| format.split(',')).map(str::trim).filter(|item| !item.is_empty())
        {
            let (name, width) = item.split_once('%').unwrap_or((item, ""));
            let starts_with_name =
                |field: &&Field| field.name.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
            let mut fields: Vec<&Field> = FIELDS.iter().filter(starts_with_name).take(1).collect();
            if name.eq_ignore_ascii_case("all") {
                fields = FIELDS.iter().collect();
            } else if fields.is_empty() {
                return Err(Complaint::Error(format!("Invalid field requested: \"{name}\"")));
            }
            columns.extend(
                fields
                    .into_iter()
                    .map(|field| (field, width.parse().ok().filter(|it| *it != 0).unwrap_or(field.width))),
            );
        }
        let parsable = given.last_of(&["parsable", "parsable2"]).map(|(name, _)| name);
        let units = match given.get("units") {
            Some(text) => {
                Units::named(text).ok_or_else(|| Complaint::Error(format!("Invalid unit type '{text}'")))?
            }
            None if given.has("noconvert") => Units::Unconverted,
            None => Units::Exact,
        };
        Ok(Self {
            columns,
            delimiter: parsable.map(|_| given.get("delimiter").unwrap_or("|")),
            ends_with_delimiter: parsable == Some("parsable"),
            has_heading: !given.has("noheader"),
            units,
        })
    }

    fn heading(&self) -> String {
        match (self.has_heading, self.delimiter) {
            (false, _) => String::new(),
            (true, Some(_)) => self.line(|field, _| field.name.into()),
            (true, None) => {
                self.line(|field, width| format!("{:.width$}", field.name))
                    + &self.line(|_, width| "-".repeat(width))
            }
        }
    }

    /// `value` is also given the column's width. A value that is too long for it ends in a `+`.
    fn line(&self, value: impl Fn(&Field, usize) -> String) -> String {
        let cells = self.columns.iter().map(|(field, signed_width)| {
            let width = usize::from(signed_width.unsigned_abs());
            match harmless(&value(field, width)) {
                text if self.delimiter.is_some() => text,
                text if text.chars().count() > width => format!("{text:.*}+ ", width - 1),
                text if *signed_width < 0 => format!("{text:<width$} "),
                text => format!("{text:>width$} "),
            }
        });
        let delimiter = self.delimiter.unwrap_or_default();
        cells.collect::<Vec<_>>().join(delimiter)
            + if self.ends_with_delimiter { delimiter } else { "" }
            + "\n"
    }
}
