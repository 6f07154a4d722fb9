//! Uploads a task's outputs. S3 shows an object only once it is whole, and the parts of all large files are sent
//! before any object is replaced.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use highwater_common::content::Digest;
use highwater_common::s3::{Cause, Fault, Folders, Object, is_within};
use highwater_common::units::Bytes;
use highwater_common::workflow::remote::OBJECTS_FOLDER;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{
    Attribute, Attributes, GetOptions, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutPayload,
};
use tokio::task::JoinSet;

use crate::bucket::{Bucket, Buckets, Purpose, location};
use crate::copies::{self, Copies};
use crate::download::{HASH_METADATA, PIECE, PIECES_AT_ONCE, Room, hash_of, off_thread};
use crate::look::REQUESTS_AT_ONCE;

/// S3 allows no more.
const MOST_PARTS: u64 = 10_000;
/// S3 has no folders, so an empty one gets this file.
const EMPTY_MARK: &str = ".highwater-empty";

/// The file that lists the uploads in parts which a task has begun, as lines of JSON with a path and an id. It is
/// locked while they are under way. If their process is killed, the task's next attempt aborts them.
pub struct Journal {
    path: PathBuf,
    file: RefCell<File>,
}

impl Journal {
    fn path(copies: &Copies, outputs: &[String]) -> PathBuf {
        copies.beside_note(outputs.first().map_or("", String::as_str), "uploads")
    }

    fn add(&self, path: &str, id: &str) -> io::Result<()> {
        writeln!(self.file.borrow_mut(), "{}", serde_json::to_string(&(path, id))?)
    }

    /// Aborts the listed uploads. Aborting one that has been completed does nothing.
    pub async fn abort_all(self, buckets: &Buckets<'_>) {
        let text = fs::read_to_string(&self.path).unwrap_or_default();
        for (path, id) in text.lines().filter_map(|line| serde_json::from_str::<(String, String)>(line).ok())
        {
            let Ok((bucket, key)) = buckets.locate(&path, Purpose::Reading).await else { continue };
            let location = location(key);
            let aborted = bucket.persist(|| bucket.store.abort_multipart(&location, &id)).await;
            if aborted.is_err_and(|fault| fault.cause == Cause::Passing) {
                return;
            }
        }
        _ = fs::remove_file(&self.path);
    }
}

/// Makes sure before a task starts that its work will not be in vain, and gets earlier copies out of its way.
pub async fn make_way(
    buckets: &Buckets<'_>,
    folders: &Folders,
    outputs: &[String],
    kept: &[String],
) -> Result<(), Fault> {
    let (_, own) = copies::open_both(folders)?;
    let mut checked = HashSet::new();
    for output in outputs {
        let check = async {
            let (bucket, key) = buckets.locate(output, Purpose::Reading).await?;
            if checked.insert(bucket.path_of("")) { bucket.check_access(key).await } else { Ok(()) }
        };
        check.await.map_err(|fault| fault.on_trying("write", output))?;
        let is_kept = |path: &String| kept.iter().any(|outer| is_within(path, outer));
        for path in own.noted_at(output).iter().filter(|path| !is_kept(path)) {
            let _lock = own.lock(path).await?;
            if own.intact(path).is_some() {
                own.remove(path)?;
            }
        }
        if !is_kept(output) {
            own.remove_empty_folders(output);
        }
    }
    let path = Journal::path(&own, outputs);
    if let Ok(file) = File::options().append(true).open(&path)
        && file.try_lock().is_ok()
    {
        Journal { path, file: file.into() }.abort_all(buckets).await;
    }
    Ok(())
}

/// Lists the files of an output. Links are followed, except to a folder that they lie in.
fn files_of(copies: &Copies, output: &str) -> Result<Vec<(String, Bytes)>, Fault> {
    let top = output.trim_end_matches('/');
    let (mut files, mut due) = (Vec::new(), vec![(top.to_owned(), Vec::new())]);
    while let Some((path, mut above)) = due.pop() {
        let refuse =
            |reason: &dyn std::fmt::Display| Fault::new(Cause::Task, reason).on_trying("upload", &path);
        let found = fs::metadata(copies.file(&path)).map_err(|error| refuse(&error))?;
        if found.is_file() {
            files.push((path, Bytes(found.len())));
            continue;
        } else if !found.is_dir() {
            return Err(refuse(&"it is neither a file nor a folder"));
        } else if above.contains(&(found.dev(), found.ino())) {
            return Err(refuse(&"it is a link to a folder that it lies in"));
        }
        above.push((found.dev(), found.ino()));
        for entry in fs::read_dir(copies.file(&path)).map_err(|error| refuse(&error))? {
            let name = entry?.file_name();
            let name = name.to_str().ok_or_else(|| refuse(&"a name in it is not UTF-8, as a key must be"))?;
            if name != ".highwater" && !name.starts_with(".highwater-") {
                due.push((format!("{path}/{name}"), above.clone()));
            }
        }
    }
    if files.is_empty() {
        files.push((format!("{top}/{EMPTY_MARK}"), Bytes::ZERO));
        File::create(copies.file(&files[0].0))?;
    }
    files.sort_unstable();
    Ok(files)
}

fn read_piece(path: &Path, start: u64, length: u64) -> io::Result<PutPayload> {
    let mut piece = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    File::open(path)?.read_exact_at(&mut piece, start)?;
    Ok(piece.into())
}

/// One file on its way.
struct Outgoing {
    /// The position of its output.
    output: usize,
    path: String,
    file: PathBuf,
    size: Bytes,
    bucket: Bucket,
    key: String,
}

/// An upload that has all its parts, and has not been completed.
struct Parts {
    id: String,
    parts: Vec<PartId>,
    hash: Digest,
}

impl Outgoing {
    fn object(&self, etag: Option<String>) -> Object {
        self.bucket.object(&self.key, self.size.0, etag.as_deref(), 0)
    }

    fn failed(&self, fault: Fault) -> Fault {
        fault.on_trying("upload", &self.path)
    }

    async fn put(&self, room: &Room) -> Result<Object, Fault> {
        let _room = room.take(self.size).await;
        let (location, payload) = (location(&self.key), read_piece(&self.file, 0, self.size.0)?);
        Ok(self
            .object(self.bucket.persist(|| self.bucket.store.put(&location, payload.clone())).await?.e_tag))
    }

    async fn send_parts(&self, journal: &Journal) -> Result<Parts, Fault> {
        let (Self { bucket, size, .. }, location, file) = (self, location(&self.key), self.file.clone());
        let hash = off_thread(move || hash_of(&file)).await?;
        let attributes =
            Attributes::from_iter([(Attribute::Metadata(HASH_METADATA.into()), hash.to_string())]);
        let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
        let id = bucket.persist(|| bucket.store.create_multipart_opts(&location, options.clone())).await?;
        journal.add(&self.path, &id)?;

        let part_size = size.0.div_ceil(MOST_PARTS).max(PIECE.0);
        let at_once = if part_size > PIECE.0 * 2 { 1 } else { PIECES_AT_ONCE };
        // Dropping the set stops the parts that are under way, so none of them can arrive after an abort.
        let (mut sending, mut parts) = (JoinSet::new(), Vec::new());
        let mut starts = (0..size.0.div_ceil(part_size)).map(|number| number * part_size).enumerate();
        loop {
            for (index, start) in starts.by_ref().take(at_once - sending.len()) {
                let (bucket, location, id) = (bucket.clone(), location.clone(), id.clone());
                let (file, length) = (self.file.clone(), part_size.min(size.0 - start));
                sending.spawn(async move {
                    let payload = off_thread(move || read_piece(&file, start, length)).await?;
                    let part =
                        bucket.persist(|| bucket.store.put_part(&location, &id, index, payload.clone()));
                    Ok::<_, Fault>((index, part.await?))
                });
            }
            let Some(part) = sending.join_next().await else { break };
            parts.push(part.map_err(io::Error::from)??);
        }
        parts.sort_unstable_by_key(|(index, _)| *index);
        Ok(Parts { id, parts: parts.into_iter().map(|(_, part)| part).collect(), hash })
    }

    async fn complete(&self, Parts { id, parts, hash }: Parts) -> Result<Object, Fault> {
        let (bucket, location) = (&self.bucket, location(&self.key));
        let fault =
            match bucket.persist(|| bucket.store.complete_multipart(&location, &id, parts.clone())).await {
                Ok(answer) => return Ok(self.object(answer.e_tag)),
                Err(fault) => fault,
            };
        // If only the answer to an earlier try was lost, the upload is unknown because it is complete.
        let head = || bucket.store.get_opts(&location, GetOptions { head: true, ..GetOptions::default() });
        let is_ours = |attributes: &Attributes| {
            attributes
                .get(&Attribute::Metadata(HASH_METADATA.into()))
                .is_some_and(|it| it.parse() == Ok(hash))
        };
        match bucket.persist(head).await {
            Ok(found) if is_ours(&found.attributes) => Ok(self.object(found.meta.e_tag)),
            _ => Err(fault),
        }
    }
}

/// Returns the objects of each output. If this fails or is dropped, `journal` has the uploads that are to be aborted.
pub async fn upload(
    buckets: &Buckets<'_>,
    folders: &Folders,
    outputs: &[String],
    in_place: &[String],
    journal: &mut Option<Journal>,
) -> Result<Vec<Vec<Object>>, Fault> {
    let (project, own) = copies::open_both(folders)?;
    let (mut objects, mut all) = (vec![Vec::new(); outputs.len()], Vec::new());
    for (output, name) in outputs.iter().enumerate() {
        for (path, size) in files_of(&own, name)? {
            // A folder may hold copies that the task has only read.
            if let Some(note) = own.intact(&path).filter(|_| path != *name && size.0 > 0) {
                objects[output].extend(in_place.contains(name).then_some(note.object));
                continue;
            }
            let located = buckets.locate(&path, Purpose::Writing).await;
            let (bucket, key) = located.map_err(|fault| fault.on_trying("upload", &path))?;
            all.push(Outgoing { output, file: own.file(&path), size, bucket, key: key.into(), path });
        }
    }
    let (large, small): (Vec<_>, Vec<_>) = all.iter().partition(|outgoing| outgoing.size > PIECE);
    let mut begun = Vec::new();
    if !large.is_empty() {
        let path = Journal::path(&own, outputs);
        let file = File::options().create(true).append(true).open(&path)?;
        _ = file.try_lock();
        let journal = journal.insert(Journal { path, file: file.into() });
        for outgoing in large {
            begun.push((outgoing, outgoing.send_parts(journal).await.map_err(|it| outgoing.failed(it))?));
        }
    }
    let room = &Room::new();
    let puts = stream::iter(small).map(|outgoing| async move {
        outgoing.put(room).await.map(|object| (outgoing, object)).map_err(|it| outgoing.failed(it))
    });
    let mut sent: Vec<_> = puts.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    for (outgoing, parts) in begun {
        sent.push((outgoing, outgoing.complete(parts).await.map_err(|it| outgoing.failed(it))?));
    }
    if let Some(journal) = journal.take() {
        _ = fs::remove_file(journal.path);
    }
    for (outgoing, object) in sent {
        // Without a note, the object is only downloaded again.
        _ = keep_as_copy(&project, &own, &object, buckets.settings.reader()).await;
        objects[outgoing.output].push(object);
    }
    Ok(objects)
}

/// Lets the readers of an output use the file that its task wrote.
async fn keep_as_copy(project: &Copies, own: &Copies, object: &Object, reader: Digest) -> io::Result<()> {
    let file = own.file(&object.path);
    // What a link leads to is not Highwater's to keep or to remove.
    if file.canonicalize()?
        != own.file(OBJECTS_FOLDER).canonicalize()?.join(&object.path[OBJECTS_FOLDER.len()..])
    {
        return Ok(());
    }
    let _lock = project.lock(&object.path).await?;
    own.write_note(object, &file, reader)?;
    let is_on_one_disk = fs::metadata(&file)?.dev() == fs::metadata(project.notes())?.dev();
    if own != project && is_on_one_disk {
        project.take_from(own, object, reader, true)?;
    }
    Ok(())
}
