//! `highwater plan` shows when and where each task would run, or compares policies and sizes of node.

mod export;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use highwater_common::api::{NodeSpec, Plan, PlanRequest};
use highwater_common::units::Bytes;
use highwater_common::workflow::{self, Input, Policy, Workflow};
use highwater_scheduler::dry_run::{DryRun, plan};

use crate::args::{ClientArgs, RunArgs, WorkflowFile};
use crate::client::Client;
use crate::failure::Failure;
use crate::print;
use crate::print::plan::{Compared, Comparison};
use crate::text_file::read_text;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArgs,
    /// Plan for the nodes in this file, with only the figures in the workflow
    #[arg(long, value_name = "FILE", conflicts_with = "booking")]
    cluster: Option<PathBuf>,
    /// With --cluster, use what has been learned as well
    #[arg(long)]
    history: bool,
    /// Plan for nodes that share no folder, as for `submit --upload`, with the time to move the files
    #[arg(long)]
    upload: bool,
    /// The chance with which the finish time is to hold
    #[arg(long, value_name = "PERCENT", value_parser = chance, default_value = "90%")]
    confidence: f64,
    /// Set the policies side by side, and with sizes also for nodes of that much memory
    #[arg(long, value_name = "SIZE,...", num_args = 0..=1, value_delimiter = ',', value_parser = size, conflicts_with = "export")]
    compare: Option<Vec<Bytes>>,
    /// Print the DAG as a graph
    #[arg(long, value_name = "FORMAT", ignore_case = true, conflicts_with = "json")]
    export: Option<export::Format>,
    #[command(flatten)]
    client: ClientArgs,
}

/// Parses a size for `--compare`. In `plan --compare flow.yaml` clap takes the file for a size, so that case gets
/// its own message.
fn size(text: &str) -> Result<Bytes, String> {
    match text.parse::<Bytes>() {
        Ok(size) => Ok(size),
        Err(_) if Path::new(text).is_file() => Err("put the workflow's file before --compare".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// Parses a probability written as `90%`, `90` or `0.9`.
pub fn chance(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    let chance =
        number.map(|number| if number > 1.0 || text.contains('%') { number / 100.0 } else { number });
    chance
        .filter(|chance| *chance > 0.0 && *chance < 1.0)
        .ok_or("write a chance above 0% and below 100%, such as 90%")
}

/// Builds the request for a plan. Also returns the workflow, expanded as far as this machine's files allow.
pub fn request(
    run: &RunArgs,
    file: &WorkflowFile,
    confidence: f64,
) -> Result<(PlanRequest, Workflow), Failure> {
    let (expanded, listings) = file.expand_all()?;
    let (submission, input_bytes) = (run.submission(file), input_sizes(&expanded, &file.directory));
    let confidence = Some(confidence);
    Ok((
        PlanRequest {
            submission,
            nodes: None,
            input_bytes,
            file_bytes: BTreeMap::new(),
            listings,
            confidence,
            node_memory_bytes: None,
        },
        expanded,
    ))
}

/// Where the plans are made.
enum Planner {
    /// In this process, for the nodes of a cluster file and with no history.
    Offline(Vec<NodeSpec>),
    Coordinator(Box<Client>),
}

impl Planner {
    async fn plan(&mut self, workflow: &Arc<Workflow>, request: &PlanRequest) -> Result<Plan, Failure> {
        let mut nodes = match self {
            Self::Coordinator(client) => return client.post(&["plans"], request).await,
            Self::Offline(nodes) => nodes.clone(),
        };
        if let Some(memory) = request.node_memory_bytes {
            for node in &mut nodes {
                node.memory_bytes = memory;
            }
        }
        let question = DryRun::new(workflow.clone(), &nodes);
        let policy = request.submission.policy.unwrap_or(question.policy);
        let bounds = request.submission.bounds;
        let confidence = request.confidence.unwrap_or(question.confidence);
        let (input_sizes, listings) = (request.input_bytes.clone(), request.listings.clone());
        let travelling_files = request.submission.workdir.is_none().then(|| request.file_bytes.clone());
        plan(DryRun { policy, bounds, confidence, input_sizes, travelling_files, listings, ..question })
            .map_err(Failure::bad_input)
    }

    /// Plans under each policy and size of node. A plan that is refused becomes a row with its reason, unless all
    /// are refused.
    async fn compare(
        &mut self,
        workflow: &Arc<Workflow>,
        mut request: PlanRequest,
        sizes: Vec<Bytes>,
    ) -> Result<Comparison, Failure> {
        let policies = request.submission.policy.map_or(Policy::ALL.into(), |one| vec![one]);
        let mut plans = Vec::new();
        for size in [None].into_iter().chain(sizes.into_iter().map(Some)) {
            for &policy in &policies {
                request.node_memory_bytes = size;
                request.submission.policy = Some(policy);
                plans.push(match self.plan(workflow, &request).await {
                    Err(Failure::BadInput(cause)) => Compared::new(policy, size, Err(cause)),
                    planned => Compared::new(policy, size, Ok(planned?)),
                });
            }
        }
        if let Some(cause) = plans.iter().map(Compared::reason).collect::<Option<Vec<_>>>() {
            return Err(Failure::bad_input(cause.last().copied().unwrap_or_default()));
        }
        Ok(Comparison { confidence: request.confidence.unwrap_or_default(), plans })
    }
}

pub async fn execute(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { run, cluster, history, upload, confidence, compare, export, client: options } = arguments;
    let file = run.read()?;
    let read_cluster = |path: PathBuf| {
        workflow::read_cluster(&read_text(&path)?, &path.to_string_lossy()).map_err(Failure::bad_input)
    };
    let (request, expanded) = request(&run, &file, confidence)?;
    let mut request = PlanRequest { nodes: cluster.map(read_cluster).transpose()?, ..request };
    if upload || request.nodes.iter().flatten().any(|node| node.bandwidth_bytes_per_s.is_some()) {
        request.submission.workdir = None;
        request.file_bytes = file_sizes(&expanded, &file.directory);
    }
    let mut planner = match &request.nodes {
        Some(nodes) if !history => Planner::Offline(nodes.clone()),
        _ => Planner::Coordinator(Client::connect_to_run(&options.target, false, &file.workflow)?.into()),
    };
    let workflow = Arc::new(file.workflow);
    match (compare, export) {
        (Some(sizes), _) => {
            options.show(&planner.compare(&workflow, request, sizes).await?, Comparison::print)
        }
        (None, Some(format)) => {
            print::bytes(format.draw(&expanded, &planner.plan(&workflow, &request).await?).as_bytes())
        }
        (None, None) => options.show(&planner.plan(&workflow, &request).await?, print::plan::one),
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the total size of the inputs of each task whose inputs all exist already.
fn input_sizes(workflow: &Workflow, directory: &Path) -> BTreeMap<String, Bytes> {
    let tasks: Vec<_> =
        workflow.task_ids().map(|id| workflow.task(id)).filter(|task| !task.inputs().is_empty()).collect();
    let sizes = tasks.iter().zip(highwater_agent::input_sizes(&tasks, directory));
    sizes.filter_map(|(task, size)| Some((task.name().to_owned(), size.ok()?))).collect()
}

/// Returns the size of each input that exists already, by its path from the run directory.
fn file_sizes(workflow: &Workflow, directory: &Path) -> BTreeMap<String, Bytes> {
    let tasks = workflow.task_ids().map(|id| workflow.task(id));
    let inputs: HashSet<_> =
        tasks.flat_map(|task| task.inputs().iter().map(move |input| (task.workdir(), input))).collect();
    let sized = |(workdir, input): (&str, &Input)| {
        let (facts, _) = highwater_agent::look(&directory.join(workdir), input).ok()?;
        Some((workflow::resolve(workdir, input.text()).to_string_lossy().into_owned(), facts.size))
    };
    inputs.into_iter().filter_map(sized).collect()
}
