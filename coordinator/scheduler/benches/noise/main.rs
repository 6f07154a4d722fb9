//! How `flow` and its finish estimate fare when durations are off by a random 30%.
//!
//! `cargo bench -p highwater-scheduler --bench noise -- FOLDER [SEEDS]`, where the folder has a
//! `NAME.cluster.json` for each `NAME.workflow.json`.

mod trial;

use std::error::Error;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use highwater_common::api::WorkflowText;
use highwater_common::workflow::{self, read_cluster};

use crate::trial::{Trial, summary, trial};

const SEEDS: u64 = 20;

fn print(name: &str, trials: &[Trial]) {
    let ((ratio, coverage), runs) = (summary(trials), trials.len());
    println!("{name:24} {runs:5} {ratio:15.3} {:17.1}%", coverage * 100.0);
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).filter(|it| !it.starts_with("--"));
    let Some(folder) = arguments.next() else {
        println!("Name a folder that has NAME.workflow.json and NAME.cluster.json files.");
        return Ok(());
    };
    let seeds = arguments.next().map_or(Ok(SEEDS), |it| it.parse())?;
    let mut names = Vec::new();
    for entry in fs::read_dir(&folder)? {
        names.extend(entry?.file_name().to_string_lossy().strip_suffix(".workflow.json").map(String::from));
    }
    names.sort();
    println!("{:24} {:>5} {:>15} {:>18}", "workflow", "runs", "flow/first fit", "90% estimate held");
    let mut all = Vec::new();
    for name in &names {
        let read = |kind| fs::read_to_string(Path::new(&folder).join(format!("{name}.{kind}.json")));
        let source =
            WorkflowText { text: read("workflow")?, file: Some(name.clone()), ..WorkflowText::default() };
        let (workflow, nodes) =
            (Arc::new(workflow::read(&source, None)?), read_cluster(&read("cluster")?, name)?);
        // A workflow gets the same draws whatever else is in the folder.
        let mut rng =
            Rng::with_seed(name.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte)));
        let trials: Vec<Trial> = (0..seeds).map(|_| trial(&workflow, &nodes, &mut rng)).collect();
        print(name, &trials);
        all.extend(trials);
    }
    print("all", &all);
    Ok(())
}
