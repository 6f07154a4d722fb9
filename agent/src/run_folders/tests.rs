//! What a node lists, serves and removes of a run's folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use highwater_common::link::{Entry, Omission};
use tempfile::TempDir;

use super::*;
use crate::fixtures::{attempt, tree};

/// A state directory with a file `secret`, and a run's folder in which each file holds its own name.
fn node(files: &[&str]) -> (TempDir, RunId, PathBuf) {
    let run = attempt(1).run;
    let paths: Vec<String> = files.iter().map(|name| format!("work/{run}/{name}")).collect();
    let mut all: Vec<_> = paths.iter().map(String::as_str).zip(files.iter().copied()).collect();
    all.push(("secret", "secret"));
    let state = tree(&all);
    let folder = state.path().join(format!("work/{run}"));
    (state, run, folder)
}

fn list(state: &TempDir, run: RunId, under: &str, after: Option<String>, limit: usize) -> Page<Entry> {
    let request = FolderRequest::List { run, under: under.into(), after, limit };
    serde_json::from_slice(&answer(state.path(), &request).unwrap()).unwrap()
}

fn read(state: &TempDir, run: RunId, path: &str, version: &str) -> FolderAnswer {
    let (path, version) = (path.into(), version.into());
    answer(state.path(), &FolderRequest::Read { run, path, version, offset: 1, length: 99 })
}

fn version_of(state: &TempDir, run: RunId, path: &str) -> String {
    list(state, run, path, None, 1).items.remove(0).file.unwrap().version
}

#[test]
fn pages_of_any_size_list_each_file_once_and_in_order() {
    let sorted = ["a/b/c", "a/b.txt", "a-b", "a.txt", "b/a", "b/b", "c"];
    let (state, run, _) = node(&[&sorted[..], &[".highwater/records/x"]].concat());
    for limit in 1..9 {
        let mut paths: Vec<String> = Vec::new();
        loop {
            let page = list(&state, run, "", paths.last().cloned(), limit);
            assert!(page.items.len() <= limit);
            paths.extend(page.items.into_iter().map(|entry| entry.path));
            if !page.has_more {
                break;
            }
        }
        assert_eq!(paths, sorted);
    }
    let count = |under| list(&state, run, under, None, 9).items.len();
    assert_eq!(["a", "a/b.txt", ".highwater", "c/d", "none/x"].map(count), [2, 1, 1, 0, 0]);
}

#[test]
fn nothing_but_a_regular_file_inside_the_folder_is_served() {
    let (state, run, folder) = node(&["real"]);
    symlink(state.path().join("secret"), folder.join("link")).unwrap();
    symlink(state.path(), folder.join("out")).unwrap();
    nix::unistd::mkfifo(&folder.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::write(folder.join(OsStr::from_bytes(b"z\xff")), "").unwrap();
    let listed: Vec<_> =
        list(&state, run, "", None, 9).items.into_iter().map(|entry| entry.file.err()).collect();
    let link = Some(Omission::Link);
    assert_eq!(listed, [link, link, Some(Omission::Special), None, Some(Omission::NotUtf8)]);
    assert_eq!(list(&state, run, "out/secret", None, 9).items, []);

    // The second name gives away the secret's true version, so that only the path can be the reason for a refusal.
    fs::hard_link(state.path().join("secret"), folder.join("same")).unwrap();
    let version = version_of(&state, run, "same");
    assert_eq!(read(&state, run, "same", &version).unwrap(), b"ecret");
    for path in ["link", "out/secret", "../../secret", state.path().join("secret").to_str().unwrap(), "pipe"]
    {
        assert!(read(&state, run, path, &version).is_err(), "{path}");
    }
}

#[test]
fn a_file_that_has_changed_since_it_was_listed_is_refused() {
    let (state, run, folder) = node(&["file"]);
    let version = version_of(&state, run, "file");
    fs::write(folder.join("file"), "another").unwrap();
    assert_eq!(read(&state, run, "file", &version), Err("the file has changed".into()));
}

#[test]
fn a_removal_takes_the_folder_and_its_label_but_not_what_its_links_lead_to() {
    let (state, run, folder) = node(&["sub/file"]);
    symlink(state.path(), folder.join("out")).unwrap();
    let label = Label { name: "flow".into(), owner: "ana".into(), ended_at: Default::default() };
    answer(state.path(), &FolderRequest::Label { run, label: label.clone() }).unwrap();
    assert!(answer(state.path(), &FolderRequest::RemoveIfEmpty { run }).is_err());
    let kept = inventory(&StateDir::open(state.path()).unwrap(), None).unwrap().items;
    assert_eq!(
        kept,
        [Folder { run, path: folder.display().to_string(), is_empty: false, label: Some(label) }]
    );

    answer(state.path(), &FolderRequest::Remove { run }).unwrap();
    assert_eq!(fs::read_dir(state.path().join("work")).unwrap().count(), 0);
    assert!(state.path().join("secret").exists());
}
