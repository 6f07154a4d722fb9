//! Fetches one file, and goes on from where it was if the connection breaks.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use highwater_common::api::RunFile;
use highwater_common::ids::RunId;
use reqwest::{Method, StatusCode, header};

use crate::client::Client;
use crate::failure::Failure;
use crate::print::{harmless, note};

/// How long a transfer that broke is tried again without gaining a byte. It covers a restart of the coordinator or
/// of an agent.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);

pub async fn fetch(client: &mut Client, run: RunId, file: &RunFile, out: &mut File) -> Result<(), Failure> {
    let mut transfer = Transfer { client, run, file, out, received: 0 };
    let mut broke_at: Option<Instant> = None;
    while transfer.received < file.facts.size_bytes.0 {
        let before = transfer.received;
        let cause = match transfer.request_rest().await {
            Ok(()) => break,
            Err(Setback::Final(failure)) => return Err(failure),
            // Only after a break is a refusal likely to pass, as when the node has yet to rejoin the coordinator.
            Err(Setback::Refused(failure)) if broke_at.is_none() => return Err(failure),
            Err(Setback::Refused(failure) | Setback::Broken(failure)) => failure,
        };
        match broke_at {
            Some(since) if transfer.received == before && since.elapsed() > PATIENCE => return Err(cause),
            Some(_) if transfer.received == before => {}
            _ => {
                note(harmless(&format!("The transfer of {} broke; trying again", file.path)));
                broke_at = Some(Instant::now());
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

enum Setback {
    Broken(Failure),
    Refused(Failure),
    /// Trying again cannot help.
    Final(Failure),
}

struct Transfer<'a> {
    client: &'a mut Client,
    run: RunId,
    file: &'a RunFile,
    out: &'a mut File,
    received: u64,
}

impl Transfer<'_> {
    async fn request_rest(&mut self) -> Result<(), Setback> {
        let RunFile { path, node, facts } = self.file;
        let (run, tag) = (self.run.to_string(), format!("\"{}\"", facts.version));
        let route: Vec<&str> = ["runs", &run, "files"].into_iter().chain(path.split('/')).collect();
        let range = format!("bytes={}-", self.received);
        let sent = self.client.send(Method::GET, &route, |request| {
            request.query(&[("node", node)]).header(header::RANGE, &range).header(header::IF_RANGE, &tag)
        });
        let mut response = sent.await.map_err(|failure| match failure {
            Failure::Unreachable(_) => Setback::Broken(failure),
            _ => Setback::Refused(failure),
        })?;
        let is_same_file = response.headers().get(header::ETAG).is_some_and(|sent| sent == tag.as_str());
        let is_right_part = self.received == 0 || response.status() == StatusCode::PARTIAL_CONTENT;
        if !is_same_file || !is_right_part {
            return Err(Setback::Final(Failure::bad_input(
                "it has changed since it was listed. Download it again",
            )));
        }
        let wrong_size = || Setback::Final(Failure::bad_input("the server sent another size than it listed"));
        while let Some(piece) =
            response.chunk().await.map_err(|error| Setback::Broken(self.client.unreachable(&error)))?
        {
            self.received += piece.len() as u64;
            if self.received > facts.size_bytes.0 {
                return Err(wrong_size());
            }
            let written = self.out.write_all(&piece);
            written.map_err(|error| {
                Setback::Final(Failure::BadInput(format!("it cannot be written: {error}")))
            })?;
        }
        if self.received == facts.size_bytes.0 { Ok(()) } else { Err(wrong_size()) }
    }
}
