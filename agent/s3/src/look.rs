//! Finds the objects that a key, a prefix or a glob stands for.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use highwater_common::s3::{Cause, Fault, Found, MAX_OBJECTS, Object};
use highwater_common::workflow::Input;
use highwater_common::workflow::remote::Remote;
use object_store::list::PaginatedListOptions;

use crate::bucket::{Bucket, Buckets, Purpose};

/// How many small requests are under way at once.
pub const REQUESTS_AT_ONCE: usize = 16;

/// Turns a glob into a test of relative paths. The program lends it, so that globs match keys as they match files.
pub type MakeMatcher = for<'a> fn(&'a str) -> Box<dyn Fn(&str) -> bool + 'a>;

pub async fn look(buckets: &Buckets<'_>, input: &Input, make_matcher: MakeMatcher) -> Result<Found, Fault> {
    let (bucket, key) = buckets.locate(input.text(), Purpose::Reading).await?;
    let mut found = match input {
        Input::Path(path) => {
            let objects = at_key(&bucket, key).await?;
            Found { matches: objects.first().map(|_| path.clone()).into_iter().collect(), objects }
        }
        Input::Glob { .. } => by_glob(&bucket, key, make_matcher).await?,
    };
    found.matches.sort_unstable();
    found.matches.dedup();
    found.objects.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    found.objects.dedup();
    Ok(found)
}

/// As with files, a key with no slash at its end may turn out to be a folder.
async fn at_key(bucket: &Bucket, key: &str) -> Result<Vec<Object>, Fault> {
    if key.is_empty() || key.ends_with('/') {
        return Ok(list(bucket, key, Depth::All).await?.objects);
    }
    let object = match bucket.head(key).await {
        Ok(Some(object)) if object.size.0 > 0 => return Ok(vec![object]),
        Ok(object) => object,
        // The answer to a HEAD does not say what is wrong.
        Err(fault) => return bucket.check_access(key).await.and(Err(fault)),
    };
    match list(bucket, &format!("{key}/"), Depth::All).await {
        Ok(level) if !level.objects.is_empty() => Ok(level.objects),
        Err(fault) if fault.cause != Cause::Denied => Err(fault),
        _ => Ok(object.into_iter().collect()),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    One,
    All,
}

#[derive(Default)]
struct Level {
    objects: Vec<Object>,
    /// The keys of the folders, without a slash at their end. There are none at [`Depth::All`].
    folders: Vec<String>,
}

fn check_count(count: usize) -> Result<(), Fault> {
    if count <= MAX_OBJECTS {
        return Ok(());
    }
    Err(Fault::new(Cause::Task, format!("there are more than {MAX_OBJECTS} objects. Name a narrower prefix")))
}

fn key_of(object: &Object) -> &str {
    if let Some(Remote::Object { key, .. }) = Remote::at(&object.path) { key } else { "" }
}

async fn list(bucket: &Bucket, prefix: &str, depth: Depth) -> Result<Level, Fault> {
    let (mut level, mut page_token) = (Level::default(), None);
    loop {
        let delimiter = (depth == Depth::One).then_some("/".into());
        let page =
            bucket.page(prefix, PaginatedListOptions { delimiter, page_token, ..Default::default() }).await?;
        level.objects.extend(page.result.objects.iter().map(|meta| bucket.described(meta)));
        level.folders.extend(page.result.common_prefixes.iter().map(ToString::to_string));
        check_count(level.objects.len() + level.folders.len())?;
        page_token = page.page_token.filter(|token| !token.is_empty());
        if page_token.is_none() {
            break;
        }
    }
    level.objects.retain(|object| key_of(object).starts_with(prefix));
    level.folders.retain(|folder| folder.starts_with(prefix));
    level.objects = without_markers(bucket, level.objects).await?;
    Ok(level)
}

/// Consoles make a folder as an empty object whose key ends in a slash. object_store lists that without the slash, so
/// only a request for the key itself tells it from an empty file.
async fn without_markers(bucket: &Bucket, objects: Vec<Object>) -> Result<Vec<Object>, Fault> {
    let folders: BTreeSet<String> =
        objects.iter().flat_map(|it| folders_above(key_of(it)).map(String::from)).collect();
    let folders = &folders;
    let confirm = |object: Object| async move {
        let key = key_of(&object);
        let is_file = object.size.0 > 0 || (!folders.contains(key) && bucket.head(key).await?.is_some());
        Ok::<_, Fault>(is_file.then_some(object))
    };
    let confirmed: Vec<_> =
        stream::iter(objects).map(confirm).buffered(REQUESTS_AT_ONCE).try_collect().await?;
    Ok(confirmed.into_iter().flatten().collect())
}

fn folders_above(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(slash, _)| &key[..slash])
}

/// Lists one level for each part with a wildcard, so that `*.csv` at the top of a large bucket stays cheap.
async fn by_glob(bucket: &Bucket, glob: &str, make_matcher: MakeMatcher) -> Result<Found, Fault> {
    let (only_folders, mut found) = (glob.ends_with('/'), Found::default());
    let spell_folder = |key: &str| bucket.path_of(key) + if only_folders { "/" } else { "" };
    // Each entry is a prefix that ends in a slash, and what is left of the glob.
    let mut due = vec![(String::new(), glob.trim_end_matches('/'))];
    while let Some((prefix, pattern)) = due.pop() {
        let (part, rest) = pattern.split_once('/').map_or((pattern, None), |(part, rest)| (part, Some(rest)));
        let fixed = part.split(['*', '?', '[']).next().unwrap_or_default();
        if let Some(rest) = rest.filter(|_| fixed == part) {
            due.push((format!("{prefix}{part}/"), rest));
        } else if part == "**" {
            let matches = make_matcher(pattern);
            for object in list(bucket, &prefix, Depth::All).await?.objects {
                let (inner, known) = (&key_of(&object)[prefix.len()..], found.matches.len());
                let folders = folders_above(inner).filter(|folder| matches(folder));
                found.matches.extend(folders.map(|folder| spell_folder(&format!("{prefix}{folder}"))));
                found.matches.extend((!only_folders && matches(inner)).then(|| object.path.clone()));
                found.objects.extend((found.matches.len() > known).then_some(object));
            }
        } else {
            let (level, matches) =
                (list(bucket, &format!("{prefix}{fixed}"), Depth::One).await?, make_matcher(part));
            for folder in level.folders.iter().filter(|folder| matches(&folder[prefix.len()..])) {
                if let Some(rest) = rest {
                    due.push((format!("{folder}/"), rest));
                    continue;
                }
                found.matches.push(spell_folder(folder));
                found.objects.extend(list(bucket, &format!("{folder}/"), Depth::All).await?.objects);
            }
            let is_wanted =
                |it: &Object| rest.is_none() && !only_folders && matches(&key_of(it)[prefix.len()..]);
            for object in level.objects.into_iter().filter(is_wanted) {
                found.matches.push(object.path.clone());
                found.objects.push(object);
            }
        }
        check_count(found.objects.len())?;
    }
    Ok(found)
}
