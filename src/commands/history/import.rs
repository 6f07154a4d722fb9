//! `highwater history import` reads other tools' records on this machine, and sends their rows to the coordinator in
//! one request.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use highwater_common::api::{ImportReport, Skip};
use highwater_common::units::Bytes;
use highwater_formats::{Benchmark, CsvWriter, Format, MAX_ROWS, Naming, ReadError, Reading};
use reqwest::Method;

use super::snakefile::Snakefiles;
use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    /// Files of any of the formats, or - for standard input. If one cannot be read, none is imported
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The kind for every row [default: the process, rule, job or application that each names]
    #[arg(long, value_name = "KIND")]
    kind: Option<String>,
    /// Import for this workflow's tasks that set no `kind`: each kind becomes your own WORKFLOW/KIND
    #[arg(long, value_name = "WORKFLOW")]
    workflow: Option<String>,
}

pub async fn execute(arguments: Arguments, options: &ClientArgs) -> Result<(), Failure> {
    let (csv, local) = gather(&arguments)?;
    let mut client = Client::connect(&options.target)?;
    let response =
        client.send_patiently(Method::POST, &["history"], |request| request.body(csv.clone())).await?;
    let mut report: ImportReport = response.json().await.map_err(|error| client.unreachable(&error))?;
    for (reason, count) in local.skipped_by_reason {
        report.skip(reason, count);
    }
    report.notices.extend(local.notices);
    if arguments.workflow.is_none()
        && let Some((workflow, task)) = arguments.kind.as_ref().and_then(|kind| kind.rsplit_once('/'))
    {
        report.notices.push(format!(
            "only tasks with `kind: {workflow}/{task}` use this. For a task that sets no kind, add --workflow {workflow}"
        ));
    }
    options.show(&report, print::history::imported);
    Ok(())
}

/// Returns the rows of all the files as Highwater's CSV, with a report of the rows that were left out.
fn gather(arguments: &Arguments) -> Result<(Vec<u8>, ImportReport), Failure> {
    let (mut csv, mut report, mut seen) = (CsvWriter::default(), ImportReport::default(), HashSet::new());
    let mut add = |path: &Path, reading: Reading| {
        for (reason, count) in reading.skipped {
            report.skip(reason, count);
        }
        report.notices.extend(reading.notices);
        for row in reading.rows {
            if seen.insert((row.kind.clone(), row.fingerprint)) {
                csv.write(&row);
            } else {
                report.skip(Skip::AlreadyImported, 1);
            }
        }
        if seen.len() > MAX_ROWS {
            return Err(Failure::BadInput(format!(
                "{} takes the import past its limit of {MAX_ROWS} rows. Import fewer files at a time",
                path.display()
            )));
        }
        Ok(())
    };
    let mut benchmarks = Vec::new();
    for path in &arguments.files {
        let naming =
            Naming { file: None, kind: arguments.kind.clone(), workflow: arguments.workflow.clone() };
        let (input, naming) = open(path, naming)?;
        let reading = highwater_formats::read(input, &naming).map_err(refusal)?;
        if reading.format == Format::Snakemake && reading.is_named_by_path {
            benchmarks.push((naming, reading));
        } else {
            add(path, reading)?;
        }
    }
    let rules = rules_of(&benchmarks);
    for ((naming, mut reading), rule) in benchmarks.into_iter().zip(rules) {
        let path = Path::new(naming.file_label());
        if let Some(rule) = rule {
            let (input, naming) = open(path, naming.clone())?;
            reading = highwater_formats::read_of_rule(input, &naming, &rule).map_err(refusal)?;
        }
        add(path, reading)?;
    }
    Ok((csv.finish(), report))
}

fn refusal(error: ReadError) -> Failure {
    Failure::BadInput(format!("{error}. Nothing was imported"))
}

/// Finds the Snakemake rule of each benchmark. The rule is some part of the file's path, and only the other
/// benchmarks or the Snakefile show which part.
fn rules_of(benchmarks: &[(Naming, Reading)]) -> Vec<Option<String>> {
    let mut snakefiles = Snakefiles::default();
    let known: Vec<_> =
        benchmarks.iter().map(|(naming, _)| snakefiles.rules_for(naming.file_label().as_ref())).collect();
    let files = benchmarks.iter().zip(&known).map(|((naming, reading), rules)| {
        let peak = reading.rows.iter().filter_map(|row| row.observation.peak_bytes).max();
        Benchmark { path: naming.file_label(), peak: peak.unwrap_or_default(), rules }
    });
    highwater_formats::rules_of(&files.collect::<Vec<_>>())
        .into_iter()
        .map(|rule| rule.map(String::from))
        .collect()
}

/// Opens a file, or standard input for `-`, and puts its path into `naming`.
pub fn open(path: &Path, mut naming: Naming) -> Result<(Box<dyn Read>, Naming), Failure> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin().lock())
    } else {
        let unreadable = |error| Failure::file(path, error);
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Err(Failure::file(path, "it is a folder. Name the files in it"));
        }
        // The path is made absolute, so that a kind taken from it does not depend on the current folder. A pipe's
        // path, such as /dev/fd/63, means nothing and is not used.
        let whole = std::path::absolute(path).map_err(unreadable)?;
        naming.file = metadata.is_file().then(|| whole.display().to_string());
        highwater_formats::check_size(naming.file_label(), Bytes(metadata.len()))
            .map_err(Failure::bad_input)?;
        Box::new(file)
    };
    Ok((input, naming))
}
