//! Builds the bubblewrap command line that runs a task with a folder as its root.
//!
//! The folder is never written to, so mount points cannot be created in it. Instead, the root is an empty folder of
//! bubblewrap's, and the folder's entries are mounted into it one by one. The same is done for each subfolder on
//! the way to a missing mount point. bubblewrap limits its arguments, so a folder with very many entries is
//! replaced by a folder of links to them.

use std::env;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::container_view::View;
use super::failure::{Failure, cannot};
use crate::gpus::Maker;

/// The node's versions of these files replace those in the root folder, so that host names resolve.
const NETWORK_FILES: [&str; 2] = ["etc/hosts", "etc/resolv.conf"];
/// The number of symbolic links that the kernel follows in one path.
const MOST_LINKS: usize = 40;
/// bubblewrap's limit on its arguments. Each mount takes three.
const MOST_ARGUMENTS: usize = 9000;
/// The most entries of one folder that are mounted one by one.
const MOST_ENTRIES: usize = 200;
/// The whole root folder is also mounted here, as the target of the links in folders of links.
const WHOLE_ROOT: &str = "/.highwater-root";

/// One mount in the container. `place` is relative to the container's root, and contains no links.
struct Mount {
    option: &'static str,
    source: Option<PathBuf>,
    place: PathBuf,
}

/// Adds bubblewrap's arguments. The caller appends the task's command.
pub fn command(mut bwrap: Command, root: &Path, view: &View) -> Result<Command, Failure> {
    let mounts = mounts(root, view);
    let mut linked = Vec::new();
    let laid_out = lay_out(&mut bwrap, root, Path::new(""), &mounts, &mut linked);
    laid_out.map_err(cannot("lay out the container's root folder", root.display()))?;
    if !linked.is_empty() {
        bwrap.arg("--ro-bind").arg(root).arg(WHOLE_ROOT);
    }
    for Mount { option, source, place } in mounts {
        bwrap.arg(option).args(source).arg(Path::new("/").join(place));
    }
    for folder in linked {
        bwrap.arg("--remount-ro").arg(folder);
    }
    if bwrap.get_args().len() > MOST_ARGUMENTS {
        return Err(Failure::new(format!(
            "{} binds are more than bubblewrap can mount. Put the folder that holds them in `binds`",
            view.shared.len()
        )));
    }
    bwrap.args(["--remount-ro", "/", "--chdir"]).arg(&view.start);
    bwrap.args(["--setenv", "PATH"]).arg(env::join_paths(search_path()).unwrap_or_default());
    // The C library removes `TMPDIR` from the environment where bubblewrap is setuid.
    if let Some(folder) = env::var_os("TMPDIR") {
        bwrap.args(["--setenv", "TMPDIR"]).arg(folder);
    }
    bwrap.arg("--");
    Ok(bwrap)
}

/// Returns the task's `PATH` followed by the standard folders, since the task's `PATH` may be meant for the node
/// and not for the container.
fn search_path() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::var_os("PATH").iter().flat_map(env::split_paths).collect();
    for usual in ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"] {
        if !folders.iter().any(|folder| folder == Path::new(usual)) {
            folders.push(usual.into());
        }
    }
    folders
}

fn mounts(root: &Path, view: &View) -> Vec<Mount> {
    let fresh = |option, place: &str| Mount { option, source: None, place: place.into() };
    let same = |option, path: &Path| Mount { option, source: Some(path.into()), place: resolve(root, path) };
    let mut mounts =
        vec![fresh("--dev", "dev"), fresh("--proc", "proc"), same("--ro-bind-try", Path::new("/sys"))];
    let network_files = NETWORK_FILES.iter().filter(|file| root.join(file).symlink_metadata().is_ok());
    mounts.extend(network_files.map(|file| same("--ro-bind-try", &Path::new("/").join(file))));
    if let Some(maker) = view.gpus {
        let is_of_maker = |name: &[u8]| match maker {
            Maker::Nvidia => name.starts_with(b"nvidia"),
            Maker::Amd => name == b"kfd" || name == b"dri",
        };
        let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
        let gpus = devices.filter(|device| is_of_maker(device.file_name().as_encoded_bytes()));
        mounts.extend(gpus.map(|device| same("--dev-bind", &device.path())));
    }
    mounts.extend(view.shared.iter().map(|path| match path.strip_prefix("/dev") {
        Ok(rest) => {
            Mount { option: "--dev-bind", source: Some(path.clone()), place: Path::new("dev").join(rest) }
        }
        Err(_) if view.read_only.contains(path) => same("--ro-bind", path),
        Err(_) => same("--bind", path),
    }));
    mounts
}

/// Resolves the links in `path` as a process would whose root is `root`.
fn resolve(root: &Path, path: &Path) -> PathBuf {
    let (mut place, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return place };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::RootDir => place.clear(),
            Component::ParentDir => _ = place.pop(),
            Component::Normal(name) => match fs::read_link(root.join(&place).join(name)) {
                Ok(target) if links < MOST_LINKS => (after, links) = (target.join(after), links + 1),
                _ => place.push(name),
            },
            _ => {}
        }
        rest = after;
    }
}

/// Mounts the entries of one folder of the root. Each folder that is replaced by a folder of links is added to
/// `linked`.
fn lay_out(
    bwrap: &mut Command,
    root: &Path,
    folder: &Path,
    mounts: &[Mount],
    linked: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let entries = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    let links = (entries.len() > MOST_ENTRIES).then(new_folder).transpose()?;
    if let Some(links) = &links {
        let inside = Path::new("/").join(folder);
        bwrap.arg("--bind").arg(links).arg(&inside);
        linked.push(inside);
    }
    for entry in entries {
        let (place, kind) = (folder.join(entry.file_name()), entry.file_type()?);
        let inside = Path::new("/").join(&place);
        let within: Vec<_> = mounts.iter().filter(|mount| mount.place.starts_with(&place)).collect();
        let target = kind.is_symlink().then(|| fs::read_link(entry.path())).transpose()?;
        if within.iter().any(|mount| mount.place == place) {
            continue;
        } else if let Some(links) = links.as_ref().filter(|_| within.is_empty()) {
            let target = target.unwrap_or_else(|| Path::new(WHOLE_ROOT).join(&place));
            symlink(target, links.join(entry.file_name()))?;
        } else if let Some(target) = target {
            bwrap.arg("--symlink").arg(target).arg(inside);
        } else if kind.is_dir() && within.iter().any(|mount| !root.join(&mount.place).exists()) {
            lay_out(bwrap, root, &place, mounts, linked)?;
        } else {
            bwrap.arg("--ro-bind").arg(entry.path()).arg(inside);
        }
    }
    Ok(())
}

/// Creates a folder for links in the attempt's `TMPDIR`, with which it is later removed.
fn new_folder() -> io::Result<PathBuf> {
    let folder = env::temp_dir().join(format!(".highwater-links-{}", uuid::Uuid::new_v4().simple()));
    fs::create_dir(&folder)?;
    fs::canonicalize(folder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::tree;

    #[test]
    fn links_are_followed_within_the_root_and_never_out_of_it() {
        let root = tree(&[("usr/lib/libc", "")]);
        for (link, target) in [("lib", "usr/lib"), ("usr/home", "/var/home"), ("up", "../../.."), ("o", "o")]
        {
            symlink(target, root.path().join(link)).unwrap();
        }
        for (path, place) in [
            ("/lib/x", "usr/lib/x"),
            ("/usr/home/me", "var/home/me"),
            ("/up/lib", "usr/lib"),
            ("/o/x", "o/x"),
        ] {
            assert_eq!(resolve(root.path(), Path::new(path)), Path::new(place));
        }
    }
}
