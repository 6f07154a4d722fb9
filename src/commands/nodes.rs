//! `highwater nodes` lists, drains and resumes nodes.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use highwater_common::api::{Node, NodeList};

use crate::args::{ClientArgs, global_flags};
use crate::client::Client;
use crate::failure::Failure;
use crate::follow::get_across_restarts;
use crate::print::nodes::sentence;
use crate::print::{self, note};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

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
    /// List the nodes, which is the default
    List,
    /// Give a node no new work until it is resumed. Its running tasks finish, or move if they take checkpoints
    Drain {
        /// The node's name
        name: String,
        /// Return only when no task is left on it, and no dataset needs it
        #[arg(long)]
        wait: bool,
    },
    /// Give a drained or quarantined node work again
    Resume {
        /// The node's name
        name: String,
    },
}

pub async fn execute(Arguments { action, client: options }: Arguments) -> Result<ExitCode, Failure> {
    let mut client = Client::connect(&options.target)?;
    let (name, verb, wait) = match action.unwrap_or(Action::List) {
        Action::List => {
            let list: NodeList = client.get(&["nodes"], &[]).await?;
            options.show(&list, |list| print::nodes::list(&list.nodes));
            return Ok(ExitCode::SUCCESS);
        }
        Action::Drain { name, wait } => (name, "drain", wait),
        Action::Resume { name } => (name, "resume", false),
    };
    let mut node: Node = client.post(&["nodes", &name, verb], &()).await?;
    if wait {
        node = while_draining(&mut client, node).await?;
    }
    options.show(&node, |node| print::line(sentence(node)));
    if wait && !node.draining {
        note(format_args!("{name} was resumed before it had drained"));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits until the node has drained or has been resumed, and returns its state then.
async fn while_draining(client: &mut Client, mut node: Node) -> Result<Node, Failure> {
    let mut last_printed = None;
    while node.draining && !node.is_drained() {
        if last_printed != Some((node.running, node.datasets_to_move)) {
            last_printed = Some((node.running, node.datasets_to_move));
            note(sentence(&node));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let list: NodeList = get_across_restarts(client, &["nodes"], &[]).await?;
        let found = list.nodes.into_iter().find(|listed| listed.name == node.name);
        node = found.ok_or_else(|| Failure::BadInput(format!("there is no longer a node {}", node.name)))?;
    }
    Ok(node)
}
