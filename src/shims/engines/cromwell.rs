//! Recognises the jobs of Cromwell's config backend, whose command runs `…/WORKFLOW/ID/call-NAME/execution/script`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use super::input_size;
use super::marker::{Marker, PRIVATE_FOLDER};
use super::origin::{ENGINE_IDLE, Origin, Pipeline, Submitted, Work};
use crate::shims::process::Process;
use crate::shims::runner::{Folder, Reset, link_tree, names_in, remove};

const SCRIPT: &str = "/execution/script";
/// A server outlives its workflows, and may take ten minutes to notice the end of a long job.
const SERVER_IDLE: Duration = Duration::from_secs(15 * 60);
/// Cromwell writes these into `execution` when it checks on a job or kills it.
const CROMWELLS_FILES: [&str; 6] =
    ["script.check", "stdout.check", "stderr.check", "script.kill", "stdout.kill", "stderr.kill"];

/// What the path of a call's folder says.
#[derive(Debug, PartialEq)]
struct Call {
    workflow: String,
    id: String,
    /// The calls of sub-workflows come first, with dots between.
    name: String,
    shards: Vec<String>,
    /// The folder of the workflow's run.
    root: PathBuf,
}

impl Call {
    fn at(folder: &Path) -> Option<Self> {
        let names: Vec<&str> = folder.iter().map(|name| name.to_str()).collect::<Option<_>>()?;
        let is_start = |three: &[&str]| Uuid::parse_str(three[1]).is_ok() && three[2].starts_with("call-");
        let at = names.windows(3).position(is_start)?;
        let after = |prefix| {
            names[at + 2..].iter().filter_map(|name| name.strip_prefix(prefix)).collect::<Vec<&str>>()
        };
        Some(Self {
            workflow: names[at].into(),
            id: names[at + 1].into(),
            name: after("call-").join("."),
            shards: after("shard-").into_iter().map(String::from).collect(),
            root: names[..at + 2].iter().collect(),
        })
    }
}

pub fn recognise(job: &Submitted, engine: Option<Process>) -> io::Result<Option<Origin>> {
    let Some((text, folder)) =
        str::from_utf8(job.script).ok().and_then(|text| Some((text, call_folder(job, text)?)))
    else {
        return Ok(None);
    };
    let original = fs::read_to_string(folder.join("execution/script"))?;
    let (Some(call), Some(copy), None) = (Call::at(&folder), without_marker(&original), job.indices) else {
        return Ok(None);
    };
    let reset = prepare(&folder, &copy)?;
    let work = Work {
        script: if text == original { copy } else { with_private_script(text) }.into_bytes(),
        input_bytes: input_size::total(vec![folder.join("inputs")]),
        reset,
        marker: Some(Marker::Cromwell(folder)),
        ..Work::default()
    };
    let idle = match engine {
        Some(engine) => engine.arguments().iter().any(|word| word == "server").then_some(SERVER_IDLE),
        None => Some(ENGINE_IDLE),
    };
    // A Cromwell that is started again takes its workflows up under the same ids.
    let key = format!("cromwell {} {}", call.id, engine.map_or(0, |engine| engine.pid));
    Ok(Some(Origin {
        pipeline: Pipeline {
            name: call.workflow,
            key,
            folder: call.root,
            has_engine: true,
            owner: engine,
            idle,
        },
        rule: call.name,
        tag: (!call.shards.is_empty()).then(|| format!("shard {}", call.shards.join("."))),
        may_restart: job.may_requeue,
        work: vec![work],
    }))
}

fn is_in_path(letter: char) -> bool {
    !letter.is_whitespace() && !"\"';&|<>()".contains(letter)
}

/// Returns the call's folder on this host. In a container the script has another path, which ends in the same way.
fn call_folder(job: &Submitted, text: &str) -> Option<PathBuf> {
    if let Some(folder) = job.file.and_then(|file| file.to_str()?.strip_suffix(SCRIPT)) {
        return Some(folder.into());
    }
    let named =
        Path::new(text.split(|letter| !is_in_path(letter)).find_map(|word| word.strip_suffix(SCRIPT))?);
    let in_workflow = named.strip_prefix(Call::at(named)?.root.parent()?).ok()?;
    let output = job.workdir.join(job.output.unwrap_or_default());
    let mut candidates =
        job.workdir.ancestors().chain(output.ancestors()).chain(job.submit_dir.ancestors()).chain([named]);
    let found =
        candidates.find(|folder| folder.ends_with(in_workflow) && folder.join("execution/script").is_file());
    found.map(PathBuf::from)
}

/// Makes a command run the private copy wherever it names the script.
fn with_private_script(text: &str) -> String {
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(|letter| !is_in_path(letter));
        match word.strip_suffix(SCRIPT) {
            Some(call) => format!("{call}/{PRIVATE_FOLDER}/script{}", &piece[word.len()..]),
            None => piece.into(),
        }
    };
    text.split_inclusive(|letter| !is_in_path(letter)).map(replace).collect()
}

/// The script's last line renames `rc.tmp` to `rc`. The copy moves it to the private folder, and exits with that
/// status, so that a failed call is not learned from.
fn without_marker(script: &str) -> Option<String> {
    let (body, last_line) = script.trim_end().rsplit_once('\n')?;
    let (call, target) = last_line.strip_prefix("mv ")?.split_once("/execution/rc.tmp ")?;
    // A heap that Highwater sets for a restart comes in the variable that the script overwrites.
    let body = body.replacen(
        "\nexport _JAVA_OPTIONS=",
        "\nexport _JAVA_OPTIONS=${_JAVA_OPTIONS:+\"$_JAVA_OPTIONS \"}",
        1,
    );
    let own = format!("{call}/{PRIVATE_FOLDER}/rc");
    (target == format!("{call}/execution/rc"))
        .then(|| format!("{body}\nmv {call}/execution/rc.tmp {own}\nexit \"$(cat {own})\"\n"))
}

/// Makes the private folder, and returns what a restart has to undo.
fn prepare(call: &Path, script: &str) -> io::Result<Reset> {
    let (private, inputs) = (call.join(PRIVATE_FOLDER), call.join("inputs"));
    remove(&private)?;
    fs::create_dir(&private)?;
    // Cromwell opens its folders to the other users that a container may run as.
    fs::set_permissions(&private, fs::metadata(call)?.permissions())?;
    fs::write(private.join("script"), script)?;
    fs::set_permissions(private.join("script"), Permissions::from_mode(0o755))?;
    // Commands often move their inputs, or write an index beside them.
    let links = private.join("inputs");
    let restored = (has_only_links(&inputs) && link_tree(&inputs, &links).is_ok()).then_some((links, inputs));
    let mut folders =
        vec![Folder::as_it_is(&call.join("execution"), &CROMWELLS_FILES)?, Folder::as_it_is(&private, &[])?];
    let mut whole = Folder::as_it_is(call, &[])?;
    // The script makes its temporary folder again, with the FIFOs in it.
    whole.kept.retain(|name| !name.starts_with("tmp."));
    folders.push(whole);
    Ok(Reset { folders, restored })
}

/// A further link to an input that was copied would change what programs such as `gzip` do with it.
fn has_only_links(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| match found.is_dir() {
        true => names_in(path).is_ok_and(|names| names.iter().all(|name| has_only_links(&path.join(name)))),
        false => found.is_symlink() || found.nlink() > 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0b8f2a1c-3d4e-4f50-8a6b-7c8d9e0f1a2b";

    #[test]
    fn a_calls_name_has_no_id_shard_or_attempt() {
        let path = format!("/runs/cohort/{ID}/call-each/shard-2/inner/{ID}/call-align/shard-0/attempt-2");
        let call = Call::at(Path::new(&path)).unwrap();
        assert_eq!(
            (&*call.workflow, &*call.name, call.shards.join(".")),
            ("cohort", "each.align", "2.0".into())
        );
        assert_eq!(call.root, Path::new("/runs/cohort").join(ID));
        assert_eq!(Call::at(Path::new("/runs/cohort/7/call-align")), None);
    }

    #[test]
    fn only_the_script_itself_is_replaced_in_a_command() {
        assert_eq!(
            with_private_script("sh '/c/execution/script'; cat /c/execution/script.submit\n"),
            "sh '/c/highwater/script'; cat /c/execution/script.submit\n"
        );
    }

    #[test]
    fn a_script_that_ends_in_another_way_is_not_changed() {
        let copy = without_marker("true\nmv /c/execution/rc.tmp /c/execution/rc\n").unwrap();
        assert!(copy.starts_with("true\nmv /c/execution/rc.tmp /c/highwater/rc\n"), "{copy}");
        assert_eq!(without_marker("true\nmv /c/execution/rc.tmp /c/execution/rc\nsync\n"), None);
    }
}
