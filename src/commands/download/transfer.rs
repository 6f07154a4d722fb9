//! Fetches one file, and goes on from where it was if the connection breaks.

use std::time::{Duration, Instant};

use highwater_common::api::RunFile;
use highwater_common::ids::RunId;
use highwater_common::units::Bytes;
use reqwest::{Method, StatusCode, header};

use super::draft::Draft;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::meter::Meter;
use crate::print::{harmless, note};

/// How long a transfer that broke is tried again without gaining a byte. It covers a restart of the coordinator or
/// of an agent.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);

/// Completes a draft, and checks it if the file has a digest.
pub async fn fetch(
    client: &mut Client,
    run: RunId,
    file: &RunFile,
    draft: &mut Draft,
    meter: &Meter,
) -> Result<(), Failure> {
    let start = meter.done();
    let mut transfer = Transfer { client, run, file, draft, meter };
    // The draft that an earlier download left may be damaged, and so may the copy of each node.
    for _ in 0..file.also_on.len() + 3 {
        meter.set_done(start + transfer.draft.length());
        transfer.complete().await?;
        if file.digest.is_none_or(|digest| digest == transfer.draft.digest()) {
            return Ok(());
        }
        transfer.draft.restart().map_err(cannot_write)?;
    }
    transfer.draft.give_up();
    Err(Failure::bad_input("what arrived does not match its digest"))
}

fn cannot_write(error: std::io::Error) -> Failure {
    Failure::BadInput(format!("it cannot be written: {error}"))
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
    draft: &'a mut Draft,
    meter: &'a Meter,
}

impl Transfer<'_> {
    async fn complete(&mut self) -> Result<(), Failure> {
        let mut broke_at: Option<Instant> = None;
        while self.draft.length() < self.file.facts.size_bytes {
            let before = self.draft.length();
            let cause = match self.request_rest().await {
                Ok(()) => break,
                Err(Setback::Final(failure)) => {
                    self.draft.give_up();
                    return Err(failure);
                }
                // Only after a break is a refusal likely to pass, as when the node has yet to rejoin the coordinator.
                Err(Setback::Refused(failure)) if broke_at.is_none() => {
                    if before == Bytes::ZERO {
                        self.draft.give_up();
                    }
                    return Err(failure);
                }
                Err(Setback::Refused(failure) | Setback::Broken(failure)) => failure,
            };
            let has_gained = self.draft.length() > before;
            match broke_at {
                Some(since) if !has_gained && since.elapsed() > PATIENCE => return Err(cause),
                Some(_) if !has_gained => {}
                _ => {
                    let text = harmless(&format!("The transfer of {} broke; trying again", self.file.path));
                    self.meter.above(|| note(text));
                    broke_at = Some(Instant::now());
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn request_rest(&mut self) -> Result<(), Setback> {
        let RunFile { path, node, facts, digest, .. } = self.file;
        let (run, tag) = (self.run.to_string(), format!("\"{}\"", facts.version));
        let route: Vec<&str> = ["runs", &run, "files"].into_iter().chain(path.split('/')).collect();
        let range = format!("bytes={}-", self.draft.length().0);
        // The coordinator chooses among the holders of a declared output.
        let mut query = vec![("record", "false")];
        query.extend(digest.is_none().then_some(("node", node.as_str())));
        let sent = self.client.send(Method::GET, &route, |request| {
            request.query(&query).header(header::RANGE, &range).header(header::IF_RANGE, &tag)
        });
        let mut response = sent.await.map_err(|failure| match failure {
            Failure::Unreachable(_) => Setback::Broken(failure),
            Failure::Gone(_) => Setback::Final(failure),
            _ => Setback::Refused(failure),
        })?;
        let is_same_file = response.headers().get(header::ETAG).is_some_and(|sent| sent == tag.as_str());
        let is_right_part =
            self.draft.length() == Bytes::ZERO || response.status() == StatusCode::PARTIAL_CONTENT;
        if !is_same_file || !is_right_part {
            return Err(Setback::Final(Failure::bad_input(
                "it has changed since it was listed. Download it again",
            )));
        }
        let wrong_size = || Setback::Final(Failure::bad_input("the server sent another size than it listed"));
        while let Some(piece) =
            response.chunk().await.map_err(|error| Setback::Broken(self.client.unreachable(&error)))?
        {
            let length = Bytes(piece.len() as u64);
            if self.draft.length() + length > facts.size_bytes {
                return Err(wrong_size());
            }
            self.draft.append(&piece).map_err(|error| Setback::Final(cannot_write(error)))?;
            self.meter.add(length);
        }
        if self.draft.length() == facts.size_bytes { Ok(()) } else { Err(wrong_size()) }
    }
}
