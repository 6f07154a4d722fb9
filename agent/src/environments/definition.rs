//! Reads the file that defines an environment, together with the files that it includes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use highwater_common::units::Bytes;
use highwater_common::workflow::{Packages, normalize};
use sha2::{Digest, Sha256};

const LONGEST_FILE: Bytes = Bytes::mib(16);
const MOST_FILES: usize = 256;
const INCLUDING_OPTIONS: [&str; 4] = ["--requirement", "--constraint", "-r", "-c"];
const PATH_OPTIONS: [&str; 4] = ["--editable", "--find-links", "-e", "-f"];
const PACKAGE_ENDINGS: [&str; 6] = [".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".conda"];

/// What an environment is built from.
#[derive(Debug)]
pub struct Definition {
    /// Changes with the content of the files, and with the local packages and folders that they name.
    pub digest: [u8; 32],
    /// The other lists of requirements, and the local packages, that the file names.
    pub included: Vec<PathBuf>,
    /// The folders with packages or source code that the file names.
    pub folders: Vec<PathBuf>,
}

/// A path that a line names.
#[derive(Debug, PartialEq, Eq)]
enum Reference<'a> {
    /// Another list of requirements. Its path starts from the folder of the file that names it.
    List(&'a str),
    /// A package, or a folder with packages or source code. Its path starts from where the installer runs.
    Local(&'a str),
}

/// Returns the value of an option that `text` starts with, whether it is written `-r x`, `-rx` or `--requirement=x`.
fn value_of<'a>(text: &'a str, options: &[&str]) -> Option<&'a str> {
    let rest = options.iter().find_map(|option| text.strip_prefix(option))?;
    Some(rest.trim_start_matches('=').trim().trim_matches(['"', '\'']))
}

fn reference(requirement: &str) -> Option<Reference<'_>> {
    if let Some(list) = value_of(requirement, &INCLUDING_OPTIONS) {
        return Some(Reference::List(list));
    }
    let after_option = value_of(requirement, &PATH_OPTIONS);
    let after_name = requirement.split_once(" @ ").map(|(_, place)| place.trim());
    let place = after_option.or(after_name).unwrap_or(requirement);
    // Extras, markers and hashes may follow the path.
    let place = place.split(['[', ';']).next()?.split(" --").next()?.trim_end_matches([' ', '\\']);
    let path = place.strip_prefix("file://").or(place.strip_prefix("file:")).unwrap_or(place);
    let looks_local = after_option.is_some()
        || path.starts_with('.')
        || path.contains('/')
        || PACKAGE_ENDINGS.iter().any(|ending| path.ends_with(ending));
    (looks_local && !path.contains(':')).then_some(Reference::Local(path))
}

/// Finds the paths in a list of requirements, or in the lists of a conda file, where pip's lines are items.
fn references(text: &str) -> Vec<Reference<'_>> {
    let mut requirements = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let line = line.split(" #").next().unwrap_or_default().trim();
        let item = line.strip_prefix("- ").unwrap_or(line);
        match item.rsplit_once(": [") {
            Some((_, list)) => requirements.extend(list.trim_end_matches([']', '}', ' ']).split(',')),
            None => requirements.push(item),
        }
    }
    requirements.into_iter().filter_map(|text| reference(text.trim().trim_matches(['"', '\'']))).collect()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut content = Vec::new();
    File::open(path)?.take(LONGEST_FILE.0 + 1).read_to_end(&mut content)?;
    if content.len() as u64 > LONGEST_FILE.0 {
        return Err(io::Error::other(format!("it is larger than {LONGEST_FILE}")));
    }
    Ok(content)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

impl Definition {
    pub fn read(workdir: &Path, packages: &Packages) -> io::Result<Self> {
        match packages {
            // Conda runs pip in the folder of the environment's file.
            Packages::Conda(file) => Self::of(&workdir.join(file), folder_of(&workdir.join(file))),
            Packages::Venv(file) => Self::of(&workdir.join(file), workdir),
        }
    }

    /// Local packages are looked for from `start`. An included file that is missing is left for the tool to report.
    fn of(file: &Path, start: &Path) -> io::Result<Self> {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update(part.len().to_le_bytes());
            hash.update(part);
        };
        let (mut lists, mut local_packages, mut next) = (vec![normalize(file)], Vec::new(), 0);
        let mut folders = Vec::new();
        while let Some(list) = lists.get(next).cloned() {
            let content = read(&list)?;
            add(&content);
            for reference in references(&String::from_utf8_lossy(&content)) {
                match reference {
                    Reference::List(name) => {
                        let path = normalize(&folder_of(&list).join(name));
                        if path.is_file() && !lists.contains(&path) {
                            lists.push(path);
                        }
                    }
                    // A folder of wheels may also be named from the folder of its list.
                    Reference::Local(name) => {
                        let places =
                            [start, folder_of(&list)].map(|folder| fs::canonicalize(folder.join(name)));
                        let Some(path) = places.into_iter().flatten().next() else { continue };
                        add(path.as_os_str().as_bytes());
                        // A package can be too large to read before every task.
                        if let Some(found) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) {
                            add(format!("{} {}.{}", found.len(), found.mtime(), found.mtime_nsec())
                                .as_bytes());
                            local_packages.push(normalize(&start.join(name)));
                        } else {
                            let places =
                                [start, folder_of(&list)].map(|folder| normalize(&folder.join(name)));
                            folders.extend(places.into_iter().find(|place| place.is_dir()));
                        }
                    }
                }
            }
            if lists.len() > MOST_FILES {
                return Err(io::Error::other(format!("it includes more than {MOST_FILES} files")));
            }
            next += 1;
        }
        let included = lists.into_iter().skip(1).chain(local_packages).collect();
        Ok(Self { digest: hash.finalize().into(), included, folders })
    }
}

/// Returns these files that define an environment, followed by those that they include. What a relative path
/// includes is relative to `workdir` too.
pub fn with_included_files(workdir: &Path, files: &[String]) -> Vec<String> {
    let (mut all, root) = (files.to_vec(), normalize(workdir));
    for name in files {
        let file = workdir.join(name);
        let is_conda = file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
        let Ok(definition) = Definition::of(&file, if is_conda { folder_of(&file) } else { workdir }) else {
            continue;
        };
        for path in definition.included {
            // The steps up keep the name the same when a project with a `workdir` inside it is moved.
            let shared = root.ancestors().position(|folder| path.starts_with(folder)).unwrap_or_default();
            let base =
                root.ancestors().nth(shared).filter(|base| base.parent().is_some() && !name.starts_with('/'));
            let relative = base.and_then(|base| path.strip_prefix(base).ok());
            all.push(match relative {
                Some(rest) => format!("{}{}", "../".repeat(shared), rest.display()),
                None => path.display().to_string(),
            });
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::Reference::{List, Local};
    use super::*;
    use crate::fixtures::tree;

    #[test]
    fn paths_are_found_however_pip_lets_them_be_written() {
        let text = "-r a.txt # why\n-rb.txt\n--constraint=\"c d.txt\"\n# -r no.txt\nnumpy>=2\n-e .[test]\n\
                    x-1-py3-none-any.whl ; os_name == 'posix'\ny @ file:///w/y.zip\nz @ https://host/z.zip\n\
                    --index-url https://host/simple";
        let lists = ["a.txt", "b.txt", "c d.txt"].map(List);
        let locals = [".", "x-1-py3-none-any.whl", "/w/y.zip"].map(Local);
        assert_eq!(references(text), lists.into_iter().chain(locals).collect::<Vec<_>>());
    }

    #[test]
    fn the_pip_section_of_a_conda_file_is_read_in_both_styles_of_yaml() {
        let text = "dependencies:\n  - pip:\n    - -r a.txt\n  - pip: [six, \"-r b.txt\"]";
        assert_eq!(references(text), [List("a.txt"), List("b.txt")]);
    }

    #[test]
    fn the_digest_follows_included_files_and_not_the_name_or_the_folder() {
        let root =
            tree(&[("a/x.txt", "-r more.txt"), ("a/more.txt", "-r x.txt\nsix"), ("b/more.txt", "six")]);
        let digest = |file: &str| Definition::read(root.path(), &Packages::Venv(file.into())).unwrap().digest;
        fs::write(root.path().join("same.txt"), "six").unwrap();
        assert_eq!(digest("same.txt"), digest("b/more.txt"));
        let before = digest("a/x.txt");
        fs::write(root.path().join("a/more.txt"), "-r x.txt\nsix==1").unwrap();
        assert_ne!(digest("a/x.txt"), before);
        let files = with_included_files(&root.path().join("b"), &["../a/x.txt".into()]);
        assert_eq!(files, ["../a/x.txt", "../a/more.txt"]);
    }

    #[test]
    fn equal_files_that_install_different_folders_differ() {
        let root = tree(&[("a/r.txt", "-e ."), ("b/r.txt", "-e .")]);
        let digest = |folder| Definition::read(&root.path().join(folder), &Packages::Venv("r.txt".into()));
        assert_ne!(digest("a").unwrap().digest, digest("b").unwrap().digest);
    }
}
