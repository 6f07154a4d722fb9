//! `highwater data` puts, gets, lists and removes datasets.

mod get;
mod put;
mod transfer;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use highwater_common::api::{Dataset, DatasetList};
use highwater_common::units::Bytes;
use reqwest::Method;

use self::transfer::Which;
use crate::args::{ClientArgs, global_flags};
use crate::client::Client;
use crate::failure::Failure;
use crate::print::{self, ago, harmless, line};

/// The table names at most this many nodes of a dataset.
const MOST_NAMES: usize = 4;

#[derive(Args)]
#[command(disable_help_subcommand = true, mut_args(global_flags))]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the datasets, which is the default
    List,
    /// Put a file into the nodes' memory, where tasks can read it as mem://NAME
    Put(put::Arguments),
    /// Copy a dataset to a file
    Get(get::Arguments),
    /// Remove a dataset, and free its memory
    Remove(Which),
}

pub async fn execute(Arguments { action, client: options }: Arguments) -> Result<ExitCode, Failure> {
    match action.unwrap_or(Action::List) {
        Action::List => {
            let list: DatasetList = Client::connect(&options.target)?.get(&["datasets"], &[]).await?;
            options.show(&list, |list| table(&list.datasets));
        }
        Action::Put(arguments) => put::execute(arguments, &options).await?,
        Action::Get(arguments) => get::execute(arguments, &options).await?,
        Action::Remove(which) => {
            let (mut client, query) = (Client::connect(&options.target)?, which.query());
            let response =
                client.send(Method::DELETE, &["datasets", &which.name], |it| it.query(&query)).await?;
            let removed: Dataset = response.json().await.map_err(|error| client.unreachable(&error))?;
            options.show(&removed, |it| line(format_args!("Removed {} ({}).", it.name, it.size_bytes)));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn table(datasets: &[Dataset]) {
    if datasets.is_empty() {
        return line("There are no datasets. `highwater data put NAME FILE` makes one.");
    }
    let row = |dataset: &Dataset| {
        let mut nodes: Vec<String> = dataset.nodes.keys().take(MOST_NAMES).map(ToString::to_string).collect();
        if dataset.nodes.len() > MOST_NAMES {
            nodes.push(format!("and {} more", dataset.nodes.len() - MOST_NAMES));
        }
        [
            dataset.name.clone(),
            dataset.state.to_string(),
            dataset.size_bytes.to_string(),
            dataset.nodes.values().copied().sum::<Bytes>().to_string(),
            dataset.policy.to_string(),
            format!("{}/{}", dataset.live_copies, dataset.copies),
            dataset.owner.clone(),
            print::or_dash(dataset.run.map(|run| run.short())),
            ago(dataset.created_at),
            nodes.join(" "),
        ]
    };
    print::table(
        ["DATASET", "STATE", ">SIZE", ">MEMORY", "POLICY", ">COPIES", "OWNER", "RUN", ">CREATED", "NODES"],
        datasets.iter().map(row),
    );
    for dataset in datasets {
        if let Some(notice) = &dataset.notice {
            line(format_args!("{}: {}", dataset.name, harmless(notice)));
        }
    }
}
