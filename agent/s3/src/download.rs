//! Brings the copies of objects up to date. A copy gets its name only when it is whole and checked.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes as Chunk;
use futures_util::{StreamExt, TryStreamExt, stream};
use highwater_common::content::Digest;
use highwater_common::s3::{Cause, Download, Downloaded, Fault, Object, is_within};
use highwater_common::units::Bytes;
use md5::{Digest as _, Md5};
use object_store::{Attribute, GetOptions, GetResult, ObjectStore};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::bucket::{Bucket, Buckets, Purpose, location};
use crate::copies::{self, Copies};
use crate::look::REQUESTS_AT_ONCE;
use crate::refusal::OpaqueEtag;

/// An object is fetched in ranges of this size, and uploaded in parts of at least this size.
pub const PIECE: Bytes = Bytes::mib(8);
pub const PIECES_AT_ONCE: usize = 4;
/// The metadata in which an upload in parts has the hash of the whole, which its ETag is not.
pub const HASH_METADATA: &str = "highwater-blake3";

/// Bounds the bytes that are in memory, over all the objects that are under way.
pub struct Room(Semaphore);

impl Room {
    const MIB: u32 = 32;

    pub fn new() -> Self {
        Self(Semaphore::new(Self::MIB as usize))
    }

    pub async fn take(&self, size: Bytes) -> Option<SemaphorePermit<'_>> {
        let wanted = u32::try_from(size.0.div_ceil(1 << 20)).unwrap_or(Self::MIB);
        self.0.acquire_many(wanted.clamp(1, Self::MIB)).await.ok()
    }
}

/// What an object's content can be checked against.
enum Checksum {
    Blake3(Digest),
    Md5(String),
    None,
}

impl Checksum {
    fn of(answer: &GetResult, object: &Object) -> Self {
        let hash = answer.attributes.get(&Attribute::Metadata(HASH_METADATA.into()));
        let is_md5 = |etag: &&String| {
            let is_opaque = answer.extensions.get::<OpaqueEtag>().is_some();
            !is_opaque && etag.len() == 32 && etag.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        match (object.etag.as_ref().filter(is_md5), hash.and_then(|hash| hash.parse().ok())) {
            (Some(etag), _) => Self::Md5(etag.to_lowercase()),
            (None, Some(digest)) => Self::Blake3(digest),
            (None, None) => Self::None,
        }
    }

    fn fits(&self, path: &Path) -> io::Result<bool> {
        match self {
            Self::Blake3(digest) => Ok(hash_of(path)? == *digest),
            Self::Md5(expected) => {
                let (mut file, mut hasher, mut buffer) = (File::open(path)?, Md5::new(), vec![0; 1 << 16]);
                while let length @ 1.. = file.read(&mut buffer)? {
                    hasher.update(&buffer[..length]);
                }
                Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
                    == *expected)
            }
            Self::None => Ok(true),
        }
    }
}

pub fn hash_of(path: &Path) -> io::Result<Digest> {
    Ok(Digest(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize()))
}

/// Does slow work on files without holding up the transfers.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Gets one range of exactly this version. With an empty range, it only shows that the object may be read.
async fn get(bucket: Bucket, key: String, object: Object, start: u64) -> Result<(Chunk, Checksum), Fault> {
    let range = start..object.size.0.min(start + PIECE.0);
    let options = GetOptions {
        if_match: object.etag.as_ref().map(|etag| format!("\"{etag}\"")),
        head: range.is_empty(),
        range: (!range.is_empty() && object.size > PIECE).then(|| range.clone().into()),
        ..GetOptions::default()
    };
    let call = || async {
        let answer = bucket.store.get_opts(&location(&key), options.clone()).await?;
        // A server may ignore `If-Match`.
        if bucket.described(&answer.meta).version() != object.version() {
            return Ok(None);
        }
        let checksum = Checksum::of(&answer, &object);
        Ok(Some((if range.is_empty() { Chunk::new() } else { answer.bytes().await? }, checksum)))
    };
    match bucket.persist(call).await? {
        Some((chunk, _)) if chunk.len() as u64 != range.end - range.start => {
            Err(Fault::new(Cause::Passing, "the server sent less or more than was asked for"))
        }
        Some(piece) => Ok(piece),
        None => Err(Fault::new(Cause::Changed, "it has changed meanwhile")),
    }
}

struct Downloader<'a> {
    buckets: &'a Buckets<'a>,
    project: Copies,
    own: Copies,
    in_place: &'a [String],
    reader: Digest,
    room: Room,
}

pub async fn download(buckets: &Buckets<'_>, order: &Download) -> Result<Downloaded, Fault> {
    let (project, own) = copies::open_both(&order.folders)?;
    let (reader, in_place) = (buckets.settings.reader(), &order.in_place);
    let downloader = &Downloader { buckets, project, own, in_place, reader, room: Room::new() };
    downloader.remove_unwanted(order).await?;
    let began = Instant::now();
    let all = stream::iter(order.objects.iter().enumerate()).map(|(position, object)| async move {
        let bytes = downloader.provide(object).await.map_err(|fault| fault.on_trying("get", &object.path))?;
        Ok::<_, Fault>((position, bytes))
    });
    let moved: Vec<(usize, Bytes)> = all.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    Ok(Downloaded {
        bytes: moved.iter().map(|(_, bytes)| *bytes).sum(),
        time: began.elapsed(),
        transferred: moved.iter().filter(|(_, bytes)| bytes.0 > 0).map(|(position, _)| *position).collect(),
    })
}

impl Downloader<'_> {
    async fn remove_unwanted(&self, order: &Download) -> Result<(), Fault> {
        let wanted: HashSet<&str> = order.objects.iter().map(|object| object.path.as_str()).collect();
        let left_out: HashSet<&String> = order.left_out.iter().collect();
        for top in &order.mirrored {
            for path in self.own.walk(top).0.iter().filter(|path| !wanted.contains(path.as_str())) {
                if self.own.note(path).is_none() {
                    continue;
                }
                let (bucket, key) = self.buckets.locate(path, Purpose::Reading).await?;
                let _lock = self.own.lock(path).await?;
                // Another task may have uploaded it since the listing.
                if left_out.contains(path)
                    || bucket.head(key).await.map_err(|it| it.on_trying("look at", path))?.is_none()
                {
                    self.own.remove(path)?;
                    let above = Path::new(path).ancestors().skip(1).take_while(|it| it.starts_with(top));
                    above.for_each(|folder| _ = fs::remove_dir(self.own.root.join(folder)));
                }
            }
        }
        Ok(())
    }

    /// Gives the working directory a copy of the object, and returns how much had to be downloaded for that.
    async fn provide(&self, object: &Object) -> Result<Bytes, Fault> {
        let (bucket, key) = self.buckets.locate(&object.path, Purpose::Reading).await?;
        let is_changed = self.in_place.iter().any(|outer| is_within(&object.path, outer));
        let _room = self.room.take(object.size).await;
        let _lock = self.project.lock(&object.path).await?;
        let _own_lock =
            if self.own == self.project { None } else { Some(self.own.lock(&object.path).await?) };
        let mut moved = Bytes::ZERO;
        match self.own.holds(object).or_else(|| self.project.holds(object)) {
            Some(note) if note.reader == self.reader => {}
            // These credentials may be allowed to list the object, and not to read it.
            Some(_) => _ = get(bucket, key.into(), object.clone(), object.size.0).await?,
            None => moved = self.transfer(&bucket, key, object).await?,
        }
        let is_shared =
            |copies: &Copies| fs::metadata(copies.file(&object.path)).is_ok_and(|it| it.nlink() > 1);
        let source = match self.own.holds(object) {
            None => Some(self.project.clone()),
            Some(_) if is_changed && is_shared(&self.own) => Some(self.own.clone()),
            Some(_) => None,
        };
        if let Some(source) = source {
            let (own, object, reader) = (self.own.clone(), object.clone(), self.reader);
            off_thread(move || own.take_from(&source, &object, reader, !is_changed)).await?;
        }
        Ok(moved)
    }

    async fn transfer(&self, bucket: &Bucket, key: &str, object: &Object) -> Result<Bytes, Fault> {
        let (partial, mut moved) = (object.partial_file(&self.project.root), Bytes::ZERO);
        for _ in 0..2 {
            let outcome = self.complete(bucket, key, object, &partial, &mut moved).await;
            if let Ok(true) = outcome {
                self.project.install(object, &partial, self.reader)?;
                return Ok(moved);
            } else if !outcome.as_ref().is_err_and(|fault| fault.cause == Cause::Passing) {
                _ = fs::remove_file(&partial);
            }
            outcome?;
        }
        let reason = "what arrived did not match its checksum, twice. If the server's ETags only look like MD5, set \
                      AWS_RESPONSE_CHECKSUM_VALIDATION=when_required";
        Err(Fault::new(Cause::Task, reason))
    }

    /// Adds what the partial file lacks. Returns false if the whole does not match its checksum.
    async fn complete(
        &self,
        bucket: &Bucket,
        key: &str,
        object: &Object,
        partial: &Path,
        moved: &mut Bytes,
    ) -> Result<bool, Fault> {
        let file = File::options().create(true).truncate(false).write(true).open(partial)?;
        let mut length = file.metadata()?.len();
        if length > object.size.0 || (length < object.size.0 && object.size <= PIECE) {
            length = 0;
            file.set_len(0)?;
        }
        // There is one request even if nothing is lacking, since it shows that these credentials may read the object.
        let starts = std::iter::successors(Some(length), |start| {
            Some(start + PIECE.0).filter(|it| *it < object.size.0)
        });
        let spawn = |start| tokio::spawn(get(bucket.clone(), key.into(), object.clone(), start));
        let (mut pieces, mut checksum) =
            (stream::iter(starts).map(spawn).buffered(PIECES_AT_ONCE), Checksum::None);
        while let Some(piece) = pieces.next().await {
            let (chunk, expected) = piece.map_err(io::Error::from)??;
            file.write_all_at(&chunk, length)?;
            length += chunk.len() as u64;
            *moved += Bytes(chunk.len() as u64);
            if self.buckets.settings.checks_content {
                checksum = expected;
            }
        }
        // The fraction tells two versions apart that were written in the same second.
        let fraction = Duration::from_nanos(object.version() % 1_000_000_000);
        let modified = UNIX_EPOCH + Duration::from_secs(object.modified_s.try_into().unwrap_or(0)) + fraction;
        let partial = partial.to_owned();
        let finish = move || {
            file.sync_data()?;
            _ = file.set_modified(modified);
            checksum.fits(&partial)
        };
        Ok(off_thread(finish).await?)
    }
}
