//! Puts the options of the script, the variables and the command line together, and reads their values.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::units::{Time, duration};

use super::table;
use crate::shims::complaint::Complaint;
use crate::shims::getopt::{Given, long_name};
use crate::shims::notation::digits::number;
use crate::shims::notation::indices::Array;
use crate::shims::notation::signal;
use crate::shims::notation::size::parse_mebibytes;
use crate::shims::notation::time::{self, Day};
use crate::shims::runner::Notice;

pub const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
const MOST_ELEMENTS: usize = 10_000;

#[derive(Debug)]
pub struct Options {
    /// For the options whose values are used as they are.
    pub given: Given,
    pub array: Option<Array>,
    pub begin: Option<Time>,
    pub tasks: u32,
    pub cpus_per_task: u32,
    /// In MiB, for the whole job.
    pub memory: Option<u64>,
    pub resources: BTreeMap<String, u64>,
    pub time_limit: Option<Duration>,
    pub notice: Option<Notice>,
    pub append: bool,
    pub may_requeue: bool,
    pub outlasts_failure: bool,
}

/// A command line wins over the variables, and those win over the script.
pub fn merge(
    script: Given,
    variable: impl Fn(&str) -> Option<String>,
    command_line: Given,
) -> Result<Given, Complaint> {
    if MEMORY_OPTIONS.iter().filter(|name| script.has(name) || command_line.has(name)).count() > 1 {
        return Err(Complaint::Fatal(
            "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.".into(),
        ));
    }
    let is_on = |value: &String| {
        value.is_empty()
            || value.eq_ignore_ascii_case("yes")
            || value.parse::<i64>().is_ok_and(|number| number != 0)
    };
    let mut given = command_line;
    given.default_to(&table::VARIABLES, &variable);
    given.default_to(&table::SWITCH_VARIABLES, |name| variable(name).filter(is_on));
    Ok(Given([script.0, given.0].concat()))
}

/// Reads `[B:]SIGNAL[@SECONDS]`.
fn parse_notice(text: &str) -> Option<Notice> {
    let (flags, text) = text.split_once(':').unwrap_or(("", text));
    let (signal, seconds) = text.split_once('@').unwrap_or((text, "60"));
    let (signal, seconds) = (signal::parse(signal)?, number::<u16>(seconds)?);
    let notice = Notice {
        signal,
        before_limit: Duration::from_secs(seconds.into()),
        is_for_script: flags.contains(['B', 'b']),
    };
    flags.chars().all(|flag| "BbRr".contains(flag)).then_some(notice)
}

/// Reads `NAME[:TYPE][:COUNT]`. A type, such as a GPU's model, only places the job.
fn parse_resource(text: &str) -> Option<(String, u64)> {
    let text = ["gres:", "gres/"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let parts: Vec<&str> = text.split(':').collect();
    let count = match parts[..] {
        [_] => 1,
        [_, type_or_count] => number(type_or_count).unwrap_or(1),
        [_, _, count] => number(count)?,
        _ => return None,
    };
    (!parts[0].is_empty()).then(|| (parts[0].into(), count))
}

fn value<T>(given: &Given, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Complaint> {
    let invalid = || Complaint::BadValue(format!("Invalid --{name} specification"));
    given.get(name).map(|text| parse(text).ok_or_else(invalid)).transpose()
}

fn count(given: &Given, name: &str) -> Result<Option<u32>, Complaint> {
    let parse = |text: &str| {
        let count = number::<u16>(text).filter(|count| *count > 0).map(u32::from);
        count.ok_or_else(|| Complaint::Error(format!("Invalid numeric value \"{text}\" for --{name}.")))
    };
    given.get(name).map(parse).transpose()
}

fn resources(given: &Given, tasks: u32) -> Result<BTreeMap<String, u64>, Complaint> {
    let mut resources = BTreeMap::<String, u64>::new();
    for text in
        given.list("gres").unwrap_or_default().into_iter().filter(|text| !text.eq_ignore_ascii_case("none"))
    {
        let invalid = || Complaint::error("Invalid generic resource (gres) specification");
        let (name, count) = parse_resource(text).ok_or_else(invalid)?;
        let total = resources.entry(name).or_default();
        *total = total.saturating_add(count);
    }
    for (name, factor) in [("gpus-per-task", tasks), ("gpus-per-node", 1), ("gpus", 1)] {
        let parse = |text: &str| {
            text.split(',').map(|one| number::<u16>(one.rsplit(':').next()?).map(u64::from)).sum()
        };
        if let Some(count) = value::<u64>(given, name, parse)? {
            resources.insert("gpu".into(), count * u64::from(factor));
        }
    }
    resources.retain(|_, count| *count > 0);
    Ok(resources)
}

impl Options {
    pub fn read(given: Given) -> Result<Self, Complaint> {
        if let Some((option, advice)) = table::REFUSED.iter().find(|(option, _)| given.has(long_name(option)))
        {
            return Err(Complaint::unsupported(&format!("--{}", long_name(option)), advice));
        }
        let fewest_nodes = value(&given, "nodes", |text| number::<u32>(text.split('-').next()?))?;
        if let Some(nodes @ 2..) = fewest_nodes {
            let advice = "A job runs on one node. Use --nodes=1, or an array";
            return Err(Complaint::unsupported(&format!("--nodes={nodes}"), advice));
        }
        let per_node = count(&given, "ntasks-per-node")?.or(count(&given, "tasks-per-node")?);
        let tasks = match (count(&given, "ntasks")?, per_node) {
            (Some(tasks), Some(most)) if tasks > most => {
                let what = format!("--ntasks={tasks} with --ntasks-per-node={most}");
                return Err(Complaint::unsupported(&what, "A job runs on one node"));
            }
            (tasks, per_node) => tasks.or(per_node).unwrap_or(1),
        };
        let resources = resources(&given, tasks)?;
        let gpus = resources.get("gpu").map_or(0, |gpus| u32::from(u16::try_from(*gpus).unwrap_or(u16::MAX)));
        let fewest_cpus =
            count(&given, "mincpus")?.max(count(&given, "cpus-per-gpu")?.map(|each| each * gpus));
        let cpus_per_task =
            count(&given, "cpus-per-task")?.unwrap_or(1).max(fewest_cpus.unwrap_or(0).div_ceil(tasks));
        let memory = match given.last_of(&MEMORY_OPTIONS).map(|(name, _)| name) {
            Some(name) => {
                let factor = match name {
                    "mem-per-cpu" => u64::from(tasks) * u64::from(cpus_per_task),
                    "mem-per-gpu" => gpus.into(),
                    _ => 1,
                };
                value(&given, name, |text| {
                    parse_mebibytes(text)?.checked_mul(factor).filter(|all| *all < 1 << 40)
                })?
            }
            None => None,
        };
        let either = |yes: &'static str, no: &'static str| {
            move |text: &str| {
                [(yes, true), (no, false)]
                    .into_iter()
                    .find(|(word, _)| text.eq_ignore_ascii_case(word))
                    .map(|(_, it)| it)
            }
        };
        Ok(Self {
            array: given.get("array").map(parse_array).transpose()?,
            begin: value(&given, "begin", |text| time::parse_moment(text, &jiff::Zoned::now(), Day::Next))?,
            tasks,
            cpus_per_task,
            // Zero asks for all of a node's memory, which says nothing of the need.
            memory: memory.filter(|size| *size > 0),
            resources,
            time_limit: value(&given, "time", time::parse_limit)?
                .filter(|it| !it.is_zero() && *it < duration::LONGEST),
            notice: value(&given, "signal", parse_notice)?,
            append: value(&given, "open-mode", either("append", "truncate"))?.unwrap_or(false),
            may_requeue: given.last_of(&["requeue", "no-requeue"]).is_none_or(|(name, _)| name == "requeue"),
            outlasts_failure: value(&given, "kill-on-invalid-dep", either("no", "yes"))?.unwrap_or(false),
            given,
        })
    }

    pub fn gpus(&self) -> u64 {
        self.resources.get("gpu").copied().unwrap_or(0)
    }

    /// Returns the option that gave the job's memory, and its own value in MiB.
    pub fn memory_option(&self) -> Option<(&'static str, u64)> {
        let (name, text) = self.given.last_of(&MEMORY_OPTIONS)?;
        Some((name, parse_mebibytes(text)?)).filter(|(_, size)| *size > 0)
    }
}

fn parse_array(text: &str) -> Result<Array, Complaint> {
    let invalid = "Batch job submission failed: Invalid job array specification";
    match Array::parse(text) {
        Some(array) if array.indices.len() <= MOST_ELEMENTS => Ok(array),
        Some(_) => Err(Complaint::Error(format!(
            "{invalid}\nAn array may have {MOST_ELEMENTS} elements. Submit several"
        ))),
        None => Err(Complaint::error(invalid)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shims::getopt::{Operands, parse};

    fn given(line: &str) -> Given {
        parse(
            &line.split_whitespace().map(Into::into).collect::<Vec<_>>(),
            &table::all(),
            Operands::EndOptions,
        )
        .unwrap()
        .0
    }

    #[test]
    fn the_command_line_wins_over_variables_and_those_over_the_script() {
        let variable = |name: &str| match name {
            "SBATCH_JOB_NAME" | "SBATCH_OUTPUT" => Some("variable".to_owned()),
            "SBATCH_REQUEUE" => Some("1".into()),
            "SBATCH_WAIT" => Some("0".into()),
            _ => None,
        };
        let merged = merge(given("-J s -o s -e s --no-requeue"), variable, given("-J line")).unwrap();
        assert_eq!(
            ["job-name", "output", "error", "wait"].map(|name| merged.get(name)),
            [Some("line"), Some("variable"), Some("s"), None]
        );
        assert!(Options::read(merged).unwrap().may_requeue);
    }

    #[test]
    fn memory_and_gpus_are_added_up_for_the_whole_job() {
        let options =
            Options::read(given("-n 2 -c 3 --mem-per-cpu 1G --gpus-per-task a100:2 --gres disk:5")).unwrap();
        assert_eq!((options.memory, options.gpus(), options.resources["disk"]), (Some(6144), 4, 5));
        let options = Options::read(given("--gres gpu:a100:2 --mem-per-gpu 10 --cpus-per-gpu 4")).unwrap();
        assert_eq!((options.memory, options.cpus_per_task), (Some(20), 8));
    }

    #[test]
    fn what_would_change_the_result_is_refused_by_name() {
        for (line, name) in [
            ("-N 2", "--nodes=2"),
            ("--container x", "--container"),
            ("-n4 --ntasks-per-node 2", "--ntasks=4"),
        ] {
            assert!(
                matches!(Options::read(given(line)), Err(Complaint::Error(text)) if text.starts_with(name)),
                "{line}"
            );
        }
        assert!(Options::read(given("-N 1-4 -p long -A lab --qos low --mail-type ALL --exclusive")).is_ok());
    }
}
