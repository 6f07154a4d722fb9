//! Builds the sandbox: a mirror of the working directory in which a sample or a tuning trial cannot touch the real
//! outputs.
//!
//! The folders on the way to an output or a sampled input are real folders. Every other entry is a link to the
//! original.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use highwater_common::link::{Sample, Sandbox};
use highwater_common::workflow::normalize;

use super::failure::{Failure, cannot};
use super::segments;
use super::split_input::SCAN_BYTES;

/// This many folders above the working directory are mirrored too, so that `../../data` is still found.
const PARENTS: usize = 2;

/// Builds the sandbox, unless another step of the attempt has done so, and makes it the current directory. Returns
/// its path.
pub fn enter(sandbox: &Sandbox, stdout: Option<&str>, workdir: &Path) -> Result<PathBuf, Failure> {
    // The launcher gives an attempt with a sandbox its own `TMPDIR`, whatever the task sets.
    let own =
        env::var_os("TMPDIR").ok_or_else(|| Failure::new("a trial run needs a TMPDIR, and has none"))?;
    let home = workdir.join(own).join("sandbox");
    let _lock = lock(&home).map_err(cannot("make", home.display()))?;
    let (partial, ready) = (home.join("partial"), home.join("ready"));
    let top = workdir.ancestors().take(PARENTS + 1).last().unwrap_or(workdir);
    let inner = workdir.strip_prefix(top).unwrap_or(workdir);
    if !ready.exists() {
        _ = fs::remove_dir_all(&partial);
        build(sandbox, stdout, top, inner, &partial)?;
        fs::rename(&partial, &ready).map_err(cannot("make", ready.display()))?;
    }
    let sandbox_dir = normalize(&ready.join(inner));
    env::set_current_dir(&sandbox_dir).map_err(cannot("enter", sandbox_dir.display()))?;
    Ok(sandbox_dir)
}

fn lock(home: &Path) -> io::Result<File> {
    fs::create_dir_all(home)?;
    let lock = File::create(home.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Mirrors the folder `top` in `copy`. `inner` is the working directory, relative to `top`.
fn build(
    sandbox: &Sandbox,
    stdout: Option<&str>,
    top: &Path,
    inner: &Path,
    copy: &Path,
) -> Result<(), Failure> {
    let place = |path: &str| {
        let tidy = normalize(Path::new(path));
        match tidy.components().next() {
            Some(Component::Normal(_)) => Ok(inner.join(tidy)),
            _ => Err(Failure::new(format!(
                "a trial run cannot stand in for {path}. Give a relative path inside the working directory"
            ))),
        }
    };
    let sampled =
        sandbox.sample.iter().flat_map(|sample| sample.paths.iter().map(move |path| (path, sample)));
    let names = sandbox.outputs.iter().chain(sampled.clone().map(|(path, _)| path)).map(String::as_str);
    let withheld = names.chain(stdout).map(place).collect::<Result<BTreeSet<_>, _>>()?;
    let ancestors = withheld.iter().flat_map(|path| path.ancestors().skip(1));
    let folders: BTreeSet<&Path> = ancestors.chain(inner.ancestors()).collect();

    for folder in &folders {
        let (real, own) = (top.join(folder), copy.join(folder));
        fs::create_dir_all(&own).map_err(cannot("make", own.display()))?;
        if folder.ancestors().any(|above| withheld.contains(above)) {
            continue;
        }
        let entries = match fs::read_dir(&real) {
            Err(error) if error.kind() == ErrorKind::NotFound || !folder.starts_with(inner) => continue,
            entries => entries.map_err(cannot("list", real.display()))?,
        };
        for entry in entries {
            let name = entry.map_err(cannot("list", real.display()))?.file_name();
            let path = folder.join(&name);
            if !withheld.contains(&path) && !folders.contains(&*path) {
                symlink(real.join(&name), own.join(&name)).map_err(cannot("make links in", own.display()))?;
            }
        }
    }
    for (name, sample) in sampled {
        let path = place(name)?;
        copy_sample(&top.join(&path), &copy.join(&path), sample).map_err(cannot("take a sample of", name))?;
    }
    Ok(())
}

pub fn copy_sample(real: &Path, short: &Path, sample: &Sample) -> io::Result<()> {
    let metadata = fs::metadata(real)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut file = File::open(real)?;
    let mut text = BufReader::with_capacity(SCAN_BYTES, &file);
    let length = segments::sample(&mut text, metadata.len(), sample.millionths, sample.by)?;
    file.rewind()?;
    io::copy(&mut file.take(length), &mut File::create(short)?).map(drop)
}

/// Checks that every output exists. The current directory must be the sandbox.
pub fn check_outputs(sandbox: &Sandbox) -> Result<(), Failure> {
    match sandbox.outputs.iter().find(|output| !Path::new(output).exists()) {
        None => Ok(()),
        Some(output) => Err(Failure::new(format!(
            "the command exited with status 0, but its output {output} is missing from the folder of this trial \
             run. It must write there by a relative path"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::workflow::Cut;

    use super::*;
    use crate::fixtures::tree;

    fn sandbox(outputs: &[&str], sample: Option<Sample>) -> Sandbox {
        Sandbox { outputs: outputs.iter().map(ToString::to_string).collect(), checks_outputs: true, sample }
    }

    #[test]
    fn writing_every_output_of_the_stand_in_leaves_the_real_ones_as_they_were() {
        let outputs = ["old", "sub/old", "linked/old", "folder/old", "folder/deep/old"];
        let others = ["w/plain", "w/.hidden", "w/sub/beside", "elsewhere/beside", "w/folder/stale"];
        let existing = ["w/old", "w/sub/old", "elsewhere/old", "w/folder/old", "w/folder/deep/old"];
        let files: Vec<_> = others.iter().chain(&existing).map(|name| (*name, "real")).collect();
        let (real, copy) = (tree(&files), tree(&[]));
        symlink("../elsewhere", real.path().join("w/linked")).unwrap();
        let declared = ["./old", "sub//old", "linked/old", "folder/", "folder/deep/old", "new/deep/file"];
        build(&sandbox(&declared, None), None, real.path(), Path::new("w"), copy.path()).unwrap();

        let at = |name| copy.path().join("w").join(name);
        for output in outputs.into_iter().chain(["new/deep/file"]) {
            File::create_new(at(output)).unwrap();
        }
        assert!(!at("folder/stale").exists() && !real.path().join("w/new").exists());
        for name in ["plain", ".hidden", "sub/beside", "linked/beside", "../elsewhere/beside"] {
            assert_eq!(fs::read_to_string(at(name)).unwrap(), "real");
        }
        for name in existing {
            assert_eq!(fs::read_to_string(real.path().join(name)).unwrap(), "real");
        }
    }

    #[test]
    fn a_sampled_input_is_a_short_copy_that_ends_with_a_record() {
        let (real, copy) = (tree(&[("in/data", "1\n2\n3\n4\n5\n6\n")]), tree(&[]));
        let sample = Sample { paths: vec!["in/data".into()], millionths: 400_000, by: Cut::Lines(2) };
        build(&sandbox(&[], Some(sample)), None, real.path(), Path::new(""), copy.path()).unwrap();
        assert_eq!(fs::read_to_string(copy.path().join("in/data")).unwrap(), "1\n2\n3\n4\n");
        assert_eq!(fs::metadata(real.path().join("in/data")).unwrap().len(), 12);
    }

    #[test]
    fn an_output_that_the_stand_in_cannot_hide_is_refused() {
        let (real, copy) = (tree(&[]), tree(&[]));
        for output in ["/srv/out", "../out", "a/../../out", "."] {
            let built = build(&sandbox(&[output], None), None, real.path(), Path::new(""), copy.path());
            assert!(built.unwrap_err().message.contains(&format!("cannot stand in for {output}.")));
        }
    }
}
