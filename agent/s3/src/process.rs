//! The S3 process: reads requests from its stdin, and answers each on its stdout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use highwater_common::s3::{Cause, Fault, Opening, Request, Work};
use highwater_common::workflow::Secret;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::bucket::{Buckets, Clients};
use crate::download::download;
use crate::look::{MakeMatcher, REQUESTS_AT_ONCE, look};
use crate::settings::Settings;
use crate::upload::{Journal, make_way, upload};

const LARGEST_SETTINGS_FILE: u64 = 1 << 20;
const ABORT_TRIES: u32 = 6;
const ABORT_TIMEOUT: Duration = Duration::from_secs(60);

fn read_text(path: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_SETTINGS_FILE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Call it before any thread starts.
fn read_settings(opening: &Opening) -> Result<Settings, Fault> {
    // The working directory of a run without a `workdir` may not have been made yet.
    _ = std::env::set_current_dir(&opening.workdir);
    for (name, Secret::File(path)) in &opening.secrets {
        let value = read_text(&opening.workdir.join(path).to_string_lossy());
        let unreadable =
            |error| Fault::new(Cause::Denied, format!("its secret file {path} cannot be read: {error}"));
        // SAFETY: there is no other thread yet. The HTTP client finds a proxy only in the environment.
        unsafe { std::env::set_var(name, value.map_err(unreadable)?.replace('\0', "\n").trim()) };
    }
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Settings::read(&BTreeMap::from_iter(variables), &read_text)
        .map_err(|reason| Fault::new(Cause::Task, reason))
}

fn line(answer: &Result<impl Serialize, Fault>) -> String {
    serde_json::to_string(answer).unwrap_or_default() + "\n"
}

async fn answer(
    buckets: &Buckets<'_>,
    work: &Work,
    matcher: MakeMatcher,
    journal: &mut Option<Journal>,
) -> String {
    match work {
        Work::Look(inputs) => {
            let looks = stream::iter(inputs).map(|input| async move {
                look(buckets, input, matcher).await.map_err(|it| it.on_trying("read", input.text()))
            });
            line(&Ok(looks.buffered(REQUESTS_AT_ONCE).collect::<Vec<_>>().await))
        }
        Work::Download(order) => line(&download(buckets, order).await),
        Work::MakeWay { folders, outputs, kept } => line(&make_way(buckets, folders, outputs, kept).await),
        Work::Upload { folders, outputs, in_place } => {
            line(&upload(buckets, folders, outputs, in_place, journal).await)
        }
    }
}

async fn serve(settings: Result<Settings, Fault>, matcher: MakeMatcher) -> io::Result<()> {
    let (sender, mut requests) = mpsc::channel::<Request>(1);
    std::thread::Builder::new().spawn(move || {
        for request in io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
            _ = sender.blocking_send(request);
        }
    })?;
    let (mut terminations, clients) = (signal(SignalKind::terminate())?, Clients::default());
    loop {
        let request =
            tokio::select! { request = requests.recv() => request, _ = terminations.recv() => None };
        let Some(Request { tries, work }) = request else { return Ok(()) };
        let settings = match &settings {
            Ok(settings) => settings,
            Err(fault) => {
                let fault = Fault::new(fault.cause, format!("could not use S3: {fault}"));
                io::stdout().write_all(line(&Err::<(), _>(fault)).as_bytes())?;
                continue;
            }
        };
        let with_tries = |tries| Buckets { settings, tries, clients: &clients, outage: Default::default() };
        let (buckets, mut journal) = (with_tries(tries), None);
        let answer = tokio::select! {
            answer = answer(&buckets, &work, matcher, &mut journal) => Some(answer),
            // No request comes before the last is answered, so this is the end of stdin.
            _ = requests.recv() => None,
            _ = terminations.recv() => None,
        };
        if let Some(journal) = journal {
            _ = tokio::time::timeout(ABORT_TIMEOUT, journal.abort_all(&with_tries(ABORT_TRIES))).await;
        }
        let Some(answer) = answer else { return Ok(()) };
        io::stdout().write_all(answer.as_bytes())?;
    }
}

/// The entry point of the S3 process. A provider for TLS must have been installed.
pub fn main(matcher: MakeMatcher) -> ExitCode {
    let mut first = String::new();
    let opening = io::stdin().read_line(&mut first).ok().and_then(|_| serde_json::from_str(&first).ok());
    let Some(opening) = opening else {
        eprintln!("highwater: this mode is only for an agent to start");
        return ExitCode::FAILURE;
    };
    // `ps` would list this process as `exe`, and it need not be spared when memory runs out, as an agent is.
    _ = std::fs::write("/proc/self/comm", "highwater-s3");
    _ = std::fs::write("/proc/self/oom_score_adj", "0");
    let settings = read_settings(&opening);
    let Ok(runtime) = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()
    else {
        return ExitCode::FAILURE;
    };
    let served = runtime.block_on(serve(settings, matcher));
    runtime.shutdown_background();
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
