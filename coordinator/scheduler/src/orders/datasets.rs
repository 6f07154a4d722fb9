//! Adds to a node's orders all that is about datasets.

use highwater_common::ids::{NodeName, TaskId};
use highwater_common::link::{Blame, Launch, Orders, TaskDatasets, WantedDataset};

use crate::cluster::{Cluster, NodeIndex};
use crate::datasets::{Datasets, Input};
use crate::run::{Run, Runs};

pub fn add_datasets(
    orders: &mut Orders,
    index: NodeIndex,
    datasets: &Datasets,
    cluster: &Cluster,
    runs: &Runs,
) {
    orders.datasets = datasets.orders(index, cluster);
    for fetch in &mut orders.fetch {
        fetch.datasets = lacking(&runs[fetch.run], fetch.task, cluster[index].name(), datasets, cluster);
    }
    for launch in &mut orders.start {
        complete_launch(launch, &runs[launch.attempt.run], datasets, cluster);
    }
}

fn lacking(
    run: &Run,
    task: TaskId,
    node: &NodeName,
    datasets: &Datasets,
    cluster: &Cluster,
) -> Vec<WantedDataset> {
    let wanted = |name: &str| {
        let map = match datasets.input(&run.dataset_key(name), cluster) {
            Input::Found(dataset) => {
                Ok(dataset.lacking_on(node).map(|_| dataset.map_for_reading(cluster))?)
            }
            Input::Gone(_) => Err((Blame::Source, format!("could not get mem://{name}, which is lost"))),
            Input::Unusable(cause) => {
                Err((Blame::Task, format!("could not get mem://{name}, which is {cause}")))
            }
        };
        Some(WantedDataset { name: name.into(), map })
    };
    let mut all: Vec<_> =
        run.workflow.task(task).dataset_inputs().filter_map(|(_, name)| wanted(name)).collect();
    // Nothing is gathered for a fetch that is sure to fail.
    all.sort_by_key(|wanted| wanted.map.is_ok());
    all
}

fn complete_launch(launch: &mut Launch, run: &Run, datasets: &Datasets, cluster: &Cluster) {
    let task = run.workflow.task(launch.attempt.task);
    let version = |name: &str| match datasets.input(&run.dataset_key(name), cluster) {
        Input::Found(dataset) => Some(dataset.record.id),
        Input::Gone(_) | Input::Unusable(_) => None,
    };
    let mut inputs: Vec<_> =
        task.dataset_inputs().map(|(_, name)| (name.to_owned(), version(name))).collect();
    inputs.sort();
    inputs.dedup();
    let outputs: Vec<_> = task.dataset_outputs().map(|(_, name)| name.to_owned()).collect();
    if !inputs.is_empty() || !outputs.is_empty() {
        launch.datasets = Some(Box::new(TaskDatasets { inputs, outputs }));
        // No later run could tell that a dataset is still the same, so such a success is never reused.
        launch.provenance = None;
        launch.command_texts.clear();
    }
}
