//! Holds an open run for the engine that started this process. It renews the run's lease and keeps a local server up,
//! and it ends the run's jobs when the engine has gone.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use highwater_common::api::{Address, JobPage, Run};
use highwater_common::ids::RunId;
use reqwest::Method;

use crate::client::Client;
use crate::daemon::Signals;
use crate::failure::Failure;
use crate::follow;
use crate::print::note;

/// The lease is renewed this many times in its length.
const RENEWALS: u32 = 4;
const LONGEST_WATCH: Duration = Duration::from_secs(30);
/// How often to ask a coordinator that is unreachable, or whose run has ended. A local server leaves after a longer
/// silence than this, and the engine may still have questions about its run.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Holder {
    client: Client,
    run: RunId,
    lease: Duration,
    announced: Option<Address>,
}

impl Holder {
    pub fn new(client: Client, run: RunId, lease: Duration) -> Self {
        Self { client, run, lease, announced: None }
    }

    /// Returns once stdin has closed or a signal has come, and the run has ended. A second signal ends the wait.
    pub async fn hold(mut self, mut signals: Signals) -> Result<ExitCode, Failure> {
        self.announce();
        let engine_gone =
            tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
        let was_signalled = tokio::select! {
            failure = self.keep_alive() => return Err(failure),
            _ = engine_gone => false,
            _ = signals.next() => true,
        };
        let second_signal = async {
            if !was_signalled {
                signals.next().await;
            }
            signals.next().await
        };
        tokio::select! {
            ended = self.see_to_the_end() => ended.map(|()| ExitCode::SUCCESS),
            _ = second_signal => Ok(ExitCode::FAILURE),
        }
    }

    /// Prints the address if it is new. An error is ignored, since the engine may have gone.
    fn announce(&mut self) {
        let address = self.client.address(Some(self.run));
        if self.announced.as_ref() != Some(&address) {
            let mut stdout = std::io::stdout();
            let line = serde_json::to_string(&address).unwrap_or_default();
            _ = writeln!(stdout, "{line}").and_then(|()| stdout.flush());
            self.announced = Some(address);
        }
    }

    /// Returns only if the coordinator refuses, as it does once the token has been revoked.
    async fn keep_alive(&mut self) -> Failure {
        let mut was_reached = true;
        loop {
            match self.renew().await {
                Ok(()) => was_reached = true,
                Err(Failure::Unreachable(cause)) => {
                    if std::mem::take(&mut was_reached) {
                        note(format_args!("highwater: {cause}. Jobs go on; trying again"));
                    }
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
                Err(failure) => return failure,
            }
            if self.watch().await.is_ok_and(|run| run.state.has_ended()) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// This starts the local server again if it has died.
    async fn renew(&mut self) -> Result<(), Failure> {
        let query = [("all", "true".into()), ("limit", "1".into())];
        let _: JobPage = self.client.get(&["runs", &self.run.to_string(), "jobs"], &query).await?;
        self.announce();
        Ok(())
    }

    /// Returns when the lease is due for renewal, the run has ended, or the coordinator has gone.
    async fn watch(&self) -> Result<Run, Failure> {
        let wait = [("wait", format!("{}ms", (self.lease / RENEWALS).min(LONGEST_WATCH).as_millis()))];
        self.client
            .send_once(Method::GET, &["runs", &self.run.to_string()], |request| request.query(&wait))
            .await
    }

    async fn see_to_the_end(&mut self) -> Result<(), Failure> {
        let (id, mut wait) = (self.run.to_string(), "0s");
        loop {
            let run: Run =
                follow::get_across_restarts(&mut self.client, &["runs", &id], &[("wait", wait.into())])
                    .await?;
            if run.state.has_ended() {
                return Ok(());
            }
            wait = "10s";
            if run.open == Some(true) {
                match follow::cancel(&mut self.client, &id).await {
                    Ok(_) | Err(Failure::Unreachable(_)) => {}
                    Err(failure) => return Err(failure),
                }
            }
        }
    }
}
