//! Sends the content that the coordinator lacks, and goes on from where it was if the connection breaks.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

use highwater_common::api::{
    BatchReceipt, LARGEST_BATCH, MOST_FILES_IN_BATCH, MissingUpload, MissingUploads, OfferedContent,
    UploadOffer, UploadReceipt, batch_heading,
};
use highwater_common::content::Digest;
use highwater_common::units::Bytes;
use highwater_common::wording::counted;
use reqwest::{Body, Method, RequestBuilder, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::hashing::{Parcel, Source};
use crate::args::ClientArgs;
use crate::client::Client;
use crate::failure::Failure;
use crate::print::meter::Meter;
use crate::print::{self, harmless, note};

/// How long an upload is tried again without gaining a byte. It covers a restart of the coordinator.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);
/// After the last byte of a file, the coordinator may have to read all of it again. It gets the time for this speed.
const SLOWEST_DISK_PER_SECOND: Bytes = Bytes::mib(10);
/// A larger file has a request of its own, which can be resumed.
const LARGEST_BATCHED: Bytes = Bytes::mib(1);
const CHUNK: Bytes = Bytes::kib(256);

async fn ask_what_is_missing(client: &mut Client, parcel: &Parcel) -> Result<Vec<MissingUpload>, Failure> {
    let offered =
        |(digest, source): (&Digest, &Source)| OfferedContent { digest: *digest, size_bytes: source.size() };
    let offer = UploadOffer { contents: parcel.contents.iter().map(offered).collect() };
    let answer: MissingUploads = client.post(&["missing-uploads"], &offer).await?;
    Ok(answer.missing.into_iter().filter(|missing| parcel.contents.contains_key(&missing.digest)).collect())
}

#[derive(Serialize)]
struct Overview<'a> {
    files: Vec<ListedFile<'a>>,
    /// What has yet to cross the network. Files with the same content count once.
    missing_bytes: Bytes,
}

#[derive(Serialize)]
struct ListedFile<'a> {
    path: &'a str,
    size_bytes: Bytes,
    is_missing: bool,
}

impl<'a> Overview<'a> {
    fn of(parcel: &'a Parcel, missing: &[MissingUpload]) -> Self {
        let digests: HashSet<Digest> = missing.iter().map(|missing| missing.digest).collect();
        let files = parcel.files.iter().map(|(path, (digest, size))| ListedFile {
            path,
            size_bytes: *size,
            is_missing: digests.contains(digest),
        });
        let rest = |missing: &MissingUpload| parcel.contents[&missing.digest].size() - missing.received_bytes;
        Self { files: files.collect(), missing_bytes: missing.iter().map(rest).sum() }
    }

    fn in_words(&self, verb: &str) -> String {
        let missing = self.files.iter().filter(|file| file.is_missing).count();
        let others = match self.files.len() - missing {
            0 => String::new(),
            count => format!(". The cluster has the other {count} already"),
        };
        format!("{verb} {} ({}){others}.", counted(missing, "file"), self.missing_bytes)
    }
}

/// Lists what would be sent.
pub async fn preview(client: &mut Client, parcel: &Parcel, options: &ClientArgs) -> Result<(), Failure> {
    let missing = ask_what_is_missing(client, parcel).await?;
    options.show(&Overview::of(parcel, &missing), |overview| {
        let row = |file: &ListedFile| {
            [file.path.into(), file.size_bytes.to_string(), if file.is_missing { "no" } else { "yes" }.into()]
        };
        if !overview.files.is_empty() {
            print::table(["FILE", ">SIZE", "ON THE CLUSTER"], overview.files.iter().map(row));
        }
        print::line(overview.in_words("Would upload"));
    });
    Ok(())
}

/// Returns once the coordinator has all of the parcel on its disk.
pub async fn send(client: &mut Client, parcel: &Parcel) -> Result<(), Failure> {
    let missing = ask_what_is_missing(client, parcel).await?;
    let overview = Overview::of(parcel, &missing);
    if missing.is_empty() {
        note(match parcel.files.len() {
            0 => "The run needs no files from here.".into(),
            count => {
                format!("Nothing to upload. The cluster has the run's {} already.", counted(count, "file"))
            }
        });
        return Ok(());
    }
    note(overview.in_words("Uploading"));
    client.set_patient(true)?;
    let (total, meter) = (overview.missing_bytes, Meter::new("Uploading", overview.missing_bytes));
    let mut sender = Sender { client, parcel, meter, evicted: 0 };
    sender.send_across_breaks(missing, total).await?;
    if sender.evicted > 0 {
        let evicted = counted(sender.evicted, "earlier upload");
        sender
            .meter
            .above(|| note(format_args!("Note: The coordinator removed {evicted} of yours to make room.")));
    }
    sender.client.set_patient(false)
}

struct Sender<'a> {
    client: &'a mut Client,
    parcel: &'a Parcel,
    meter: Meter,
    evicted: u64,
}

impl Sender<'_> {
    async fn send_across_breaks(
        &mut self,
        mut missing: Vec<MissingUpload>,
        total: Bytes,
    ) -> Result<(), Failure> {
        let (mut least_left, mut gained_at) = (total, Instant::now());
        let (mut has_broken, mut was_refused) = (false, false);
        while let Err(failure) = self.send_all(&missing).await {
            match failure {
                Failure::Unreachable(_) if has_broken => {}
                Failure::Unreachable(_) => {
                    has_broken = true;
                    self.meter
                        .above(|| note(harmless(&format!("The upload broke: {failure}. Trying again"))));
                }
                // The part that an earlier upload left may have been damaged or evicted.
                Failure::BadInput(_) if !was_refused => was_refused = true,
                _ => return Err(failure),
            }
            missing = self.ask_again().await?;
            let left = Overview::of(self.parcel, &missing).missing_bytes;
            self.meter.set_done(total - left);
            if left < least_left {
                (least_left, gained_at) = (left, Instant::now());
            } else if gained_at.elapsed() > PATIENCE {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Waits for the coordinator to answer, and asks what it has yet to get.
    async fn ask_again(&mut self) -> Result<Vec<MissingUpload>, Failure> {
        let began = Instant::now();
        loop {
            tokio::time::sleep(PAUSE).await;
            match tokio::time::timeout(PATIENCE, ask_what_is_missing(self.client, self.parcel)).await {
                Ok(Err(Failure::Unreachable(_))) if began.elapsed() < PATIENCE => {}
                answer => return answer.unwrap_or_else(|_| Err(silence())),
            }
        }
    }

    async fn send_all(&mut self, missing: &[MissingUpload]) -> Result<(), Failure> {
        let (mut batch, mut count, mut content) = (Vec::new(), 0, Bytes::ZERO);
        for &MissingUpload { digest, received_bytes } in missing {
            let source = &self.parcel.contents[&digest];
            let (size, heading) = (source.size(), batch_heading(digest, source.size()));
            if size > LARGEST_BATCHED {
                self.send_one(digest, source, received_bytes.min(size - Bytes(1))).await?;
                continue;
            } else if count == MOST_FILES_IN_BATCH
                || (batch.len() + heading.len()) as u64 + size.0 > LARGEST_BATCH.0
            {
                self.send_batch(std::mem::take(&mut batch), std::mem::take(&mut content)).await?;
                count = 0;
            }
            batch.extend(heading.as_bytes());
            match source {
                Source::Manifest(json) => batch.extend(json),
                Source::File(file) => {
                    let read = file.open(&self.parcel.root)?.take(size.0).read_to_end(&mut batch);
                    read.map_err(|error| Failure::file(file.path.as_ref(), error))?;
                    file.require_unchanged(&self.parcel.root)?;
                }
            }
            (count, content) = (count + 1, content + size);
        }
        if count > 0 { self.send_batch(batch, content).await } else { Ok(()) }
    }

    /// `content` is the size of the batch without its headings.
    async fn send_batch(&mut self, batch: Vec<u8>, content: Bytes) -> Result<(), Failure> {
        let (meter, size, before) = (self.meter.clone(), Bytes(batch.len() as u64), self.meter.done());
        let body = |request: RequestBuilder| with_body(request, io::Cursor::new(batch.clone()), size, &meter);
        let receipt: BatchReceipt = self.request(Method::POST, &["uploads"], size, body).await?;
        self.meter.set_done(before + content);
        self.evicted += receipt.evicted;
        Ok(())
    }

    async fn send_one(&mut self, digest: Digest, source: &Source, offset: Bytes) -> Result<(), Failure> {
        let (meter, size, root) = (self.meter.clone(), source.size(), &self.parcel.root);
        let range = format!("bytes {}-{}/{}", offset.0, size.0 - 1, size.0);
        let open = || -> io::Result<Box<dyn Read + Send>> {
            let mut reader: Box<dyn Rewindable> = match source {
                Source::Manifest(json) => Box::new(io::Cursor::new(json.clone())),
                Source::File(file) => Box::new(File::open(root.join(&file.path))?),
            };
            reader.seek(SeekFrom::Start(offset.0))?;
            Ok(reader)
        };
        let body = |request: RequestBuilder| {
            // A file that has gone gives a short body, and is reported below.
            let reader = open().unwrap_or_else(|_| Box::new(io::empty()));
            with_body(request.header(header::CONTENT_RANGE, &range), reader, size - offset, &meter)
        };
        let sent =
            self.request::<UploadReceipt>(Method::PUT, &["uploads", &digest.to_string()], size, body).await;
        if let (Err(_), Source::File(file)) = (&sent, source) {
            file.open(root)?;
            file.require_unchanged(root)?;
        }
        self.evicted += sent?.evicted;
        Ok(())
    }

    /// Sends a request with a long body, and gives up when it has stalled. `size` is that of the whole file or batch.
    async fn request<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &[&str],
        size: Bytes,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Failure> {
        let (client, meter) = (&mut *self.client, &self.meter);
        let patience = PATIENCE + Duration::from_secs(size.0 / SLOWEST_DISK_PER_SECOND.0);
        let stalled = async {
            let mut done = None;
            while done.replace(meter.done()) != Some(meter.done()) {
                tokio::time::sleep(patience).await;
            }
        };
        let answered = async {
            let response = client.send(method, path, complete).await?;
            response.json().await.map_err(|error| client.unreachable(&error))
        };
        tokio::select! {
            answer = answered => answer,
            () = stalled => Err(silence()),
        }
    }
}

trait Rewindable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Rewindable for T {}

fn silence() -> Failure {
    Failure::Unreachable("the coordinator has stopped answering".into())
}

/// Gives a request the next `length` bytes of a reader as its body, and counts them as they go.
fn with_body(
    request: RequestBuilder,
    reader: impl Read + Send + 'static,
    length: Bytes,
    meter: &Meter,
) -> RequestBuilder {
    let (mut reader, meter) = (reader.take(length.0), meter.clone());
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(usize::try_from(CHUNK.0.min(reader.limit())).unwrap_or_default());
        let read = reader.by_ref().take(CHUNK.0).read_to_end(&mut chunk);
        meter.add(Bytes(chunk.len() as u64));
        read.map(|count| (count > 0).then_some(chunk)).transpose()
    });
    request
        .header(header::CONTENT_LENGTH, length.0)
        .body(Body::wrap_stream(futures_util::stream::iter(chunks)))
}
