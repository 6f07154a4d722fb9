//! What `data put` and `data get` share: a dataset's name, and a transfer with its progress and its session.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use highwater_common::api::DatasetSession;
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::check_dataset_name;
use highwater_peers::datasets::{BlockClient, BlockError};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;

use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;

/// In place of a file, this stands for stdin or stdout.
pub const PIPE: &str = "-";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// A session ends by itself, so a coordinator that does not answer is not waited for.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Which {
    /// The dataset's name
    #[arg(value_parser = dataset_name)]
    pub name: String,
    /// The live run whose task made it, if several datasets have the name
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    /// Its owner, for an admin [default: the token's]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
}

impl Which {
    pub fn query(&self) -> Vec<(&'static str, String)> {
        let given = [("run", &self.run), ("owner", &self.owner)];
        given.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }
}

/// Also takes the name as a workflow writes it.
pub fn dataset_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("mem://").unwrap_or(text);
    check_dataset_name(name).map(|()| name.into())
}

/// Why a transfer did not finish.
pub enum Break {
    Blocks(BlockError),
    Other(Failure),
}

/// Runs `work` on another thread. Meanwhile it shows the progress towards `total`, and keeps the session open.
pub async fn carry_out(
    client: &Client,
    session: &DatasetSession,
    total: Bytes,
    work: impl FnOnce(&BlockClient) -> Result<(), BlockError> + Send + 'static,
) -> Result<(), Break> {
    let mut signals = Signals::stop().map_err(Break::Other)?;
    let (blocks, id) =
        (Arc::new(BlockClient::new(client.dialer(), session.map.clone())), session.id.to_string());
    let renewing = async {
        loop {
            tokio::time::sleep(session.lease / 3).await;
            // The nodes may go on serving while the coordinator is away. If they do not, the transfer says so.
            if let Ok(DatasetSession { map, .. }) =
                client.send_once(Method::POST, &["dataset-sessions", &id], |it| it).await
            {
                blocks.update(map);
            }
        }
    };
    let bar = if std::io::stderr().is_terminal() { ProgressBar::new(total.0) } else { ProgressBar::hidden() };
    if let Ok(style) = ProgressStyle::with_template("{bar:30} {msg}") {
        bar.set_style(style);
    }
    let showing = async {
        let began = Instant::now();
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let moved = blocks.moved().into_values().sum::<Bytes>().min(total);
            bar.set_message(format!(
                "{moved} of {total}, {}/s",
                moved.times(1.0 / began.elapsed().as_secs_f64())
            ));
            bar.set_position(moved.0);
        }
    };
    let worker = blocks.clone();
    let outcome = tokio::select! {
        moved = tokio::task::spawn_blocking(move || work(&worker)) => match moved {
            Ok(moved) => moved.map_err(Break::Blocks),
            Err(error) => Err(Break::Other(Failure::internal(error))),
        },
        _ = signals.next() => Err(Break::Other(Failure::internal("interrupted"))),
        never = renewing => never,
        never = showing => never,
    };
    bar.finish_and_clear();
    outcome
}

/// Ends a get, or abandons a put.
pub async fn end(client: &Client, session: &DatasetSession) {
    let id = session.id.to_string();
    let path = ["dataset-sessions", &id];
    _ = tokio::time::timeout(FAREWELL_TIMEOUT, client.send_once::<()>(Method::DELETE, &path, |it| it)).await;
}
