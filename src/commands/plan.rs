//! `highwater plan`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use highwater_common::api::{NodeSpec, Plan, PlanRequest};
use highwater_common::units::Bytes;
use highwater_common::workflow;
use highwater_predictor::Predictor;
use highwater_scheduler::plan::{Question, plan};

use crate::args::{self, ClientArgs, RunArgs, WorkflowFile};
use crate::client::Client;
use crate::failure::Failure;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArgs,
    /// Plan for the nodes in this file, with only the figures in the workflow
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// With --cluster, use what has been learned as well
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn execute(
    Arguments { run, cluster, history, client: options }: Arguments,
) -> Result<ExitCode, Failure> {
    let file = run.read()?;
    let read_cluster = |path: PathBuf| {
        workflow::read_cluster(&args::read_text(&path)?, &path.to_string_lossy()).map_err(Failure::bad_input)
    };
    let plan = match cluster.map(read_cluster).transpose()? {
        Some(nodes) if !history => on_paper(&run, file, &nodes)?,
        nodes => {
            let request =
                PlanRequest { input_bytes: input_sizes(&file), submission: run.submission(file), nodes };
            Client::connect(&options.target)?.post(&["plans"], &request).await?
        }
    };
    if options.json {
        print::json(&plan)
    } else {
        print::plan::one(&plan)
    }
    Ok(ExitCode::SUCCESS)
}

fn on_paper(run: &RunArgs, file: WorkflowFile, nodes: &[NodeSpec]) -> Result<Plan, Failure> {
    let question = Question {
        policy: run.policy.unwrap_or(file.workflow.policy),
        workflow: Arc::new(file.workflow),
        bounds: run.bounds.bounds(),
        nodes,
        owner: "",
        history: Predictor::default(),
        input_sizes: BTreeMap::new(),
        oversubscribe: false,
    };
    plan(question).map_err(Failure::bad_input)
}

/// For the tasks whose inputs all exist already.
fn input_sizes(WorkflowFile { workflow, directory, .. }: &WorkflowFile) -> BTreeMap<String, Bytes> {
    let mut known: HashMap<PathBuf, Option<Bytes>> = HashMap::new();
    let mut size = |path: PathBuf| {
        *known
            .entry(path)
            .or_insert_with_key(|path| highwater_agent::file_facts(path).ok().map(|file| file.size))
    };
    let tasks = workflow.task_ids().map(|id| workflow.task(id)).filter(|task| !task.inputs().is_empty());
    tasks
        .filter_map(|task| {
            let paths = task.inputs().iter().map(|input| directory.join(task.workdir()).join(input));
            Some((task.name().to_owned(), paths.map(&mut size).sum::<Option<Bytes>>()?))
        })
        .collect()
}
