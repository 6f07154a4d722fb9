//! Runs `spark-submit`, and follows the event log that it writes to the attempt's `TMPDIR`.

mod log;
mod tally;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use highwater_common::link::SparkWatch;
use highwater_common::spark::Findings;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::log::Logs;
use super::child;
use super::failure::{Failure, cannot};

/// The folder of the event logs, and the file with the findings so far. Both are in the attempt's `TMPDIR`.
const EVENTS: &str = "spark-events";
const FINDINGS: &str = "spark-findings.json";
const LONGEST_FINDINGS: u64 = 4096;
const POLL: Duration = Duration::from_millis(500);
/// The time from TERM to KILL, for an application that has waited too long for executors.
const GRACE: Duration = Duration::from_secs(10);
/// The variable with the options of the driver's JVM.
const OPTIONS_VARIABLE: &str = "SPARK_SUBMIT_OPTS";
/// The `spark.eventLog` settings: one uncompressed file, which includes executors' peaks and updates of cached
/// blocks.
const LOGGING: [&str; 5] = [
    "enabled=true",
    "compress=false",
    "rolling.enabled=false",
    "logStageExecutorMetrics=true",
    "logBlockUpdates.enabled=true",
];

/// Reads the findings, for the launcher. The task could have replaced the file with anything, so the read neither
/// blocks nor follows a link, and is bounded.
pub fn findings(tmpdir: &Path) -> Option<Findings> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(tmpdir.join(FINDINGS)).ok()?;
    let mut text = Vec::new();
    file.take(LONGEST_FINDINGS).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok()
}

pub(super) struct Submission<'a> {
    watch: &'a SparkWatch,
    tmpdir: PathBuf,
    keep_in: Option<PathBuf>,
}

impl<'a> Submission<'a> {
    pub fn prepare(watch: &'a SparkWatch, workdir: &Path) -> Result<Self, Failure> {
        let tmpdir = env::temp_dir();
        let keep_in = watch.keep_in.as_ref().map(|folder| workdir.join(folder));
        for folder in keep_in.iter().chain([&tmpdir.join(EVENTS)]) {
            fs::create_dir_all(folder)
                .map_err(cannot("make a folder for event logs at", folder.display()))?;
        }
        Ok(Self { watch, tmpdir, keep_in })
    }

    /// Returns `argv` with the event log's settings added. If `SPARK_HOME` is set, the program is taken from there.
    pub fn argv(&self, argv: &[OsString]) -> Vec<OsString> {
        let home = env::var_os("SPARK_HOME").filter(|home| !home.is_empty());
        let program =
            argv.first().map(|name| home.map_or(name.into(), |it| Path::new(&it).join("bin").join(name)));
        let settings =
            LOGGING.map(String::from).into_iter().chain([format!("dir={}", uri(&self.tmpdir.join(EVENTS)))]);
        let logging =
            settings.flat_map(|setting| ["--conf".into(), format!("spark.eventLog.{setting}").into()]);
        program.map(OsString::from).into_iter().chain(logging).chain(argv.iter().skip(1).cloned()).collect()
    }

    pub fn supervise(&self, mut command: Command) -> Result<ExitStatus, Failure> {
        // Java ignores TMPDIR, and a driver that is killed would leave its shuffle files in /tmp for good.
        let quoted = self.tmpdir.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
        let mut options = OsString::from(format!("\"-Djava.io.tmpdir={quoted}\" "));
        options.push(env::var_os(OPTIONS_VARIABLE).unwrap_or_default());
        command.env(OPTIONS_VARIABLE, options);

        let child = child::spawn(command)?;
        let status = thread::scope(|scope| {
            let (running, ended) = mpsc::channel();
            let follow = move || self.follow(Pid::from_raw(child.cast_signed()), &ended);
            thread::Builder::new().spawn_scoped(scope, follow).map_err(cannot("start", "a thread"))?;
            let status = child::wait_for(child);
            drop(running);
            status
        })?;
        // A log that cannot be kept does not fail the application.
        if let Some(folder) = &self.keep_in
            && let Err(failure) = self.keep_logs(folder)
        {
            eprintln!("highwater: {}", failure.message);
        }
        Ok(status)
    }

    /// Follows the logs until the driver ends, and stops a driver that waits too long for executors. The findings
    /// are written after each change, since the wrapper is killed too if the driver runs out of memory.
    fn follow(&self, driver: Pid, ended: &Receiver<()>) {
        let (mut logs, mut published) = (Logs::new(self.tmpdir.join(EVENTS)), None);
        let (mut waits_since, mut stopped_at) = (None::<Instant>, None::<Instant>);
        loop {
            let has_ended = ended.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout);
            logs.read_on();
            waits_since = logs.tally.lacks_executors().then(|| waits_since.unwrap_or_else(Instant::now));
            match stopped_at {
                _ if has_ended => {}
                None if waits_since.is_some_and(|since| since.elapsed() >= self.watch.wait) => {
                    stopped_at = kill(driver, Signal::SIGTERM).ok().map(|()| Instant::now());
                }
                Some(at) if at.elapsed() >= GRACE => _ = kill(driver, Signal::SIGKILL),
                _ => {}
            }
            let findings = logs.tally.findings().map(|it| Findings { starved: stopped_at.is_some(), ..it });
            if findings != published
                && let Some(findings) = findings
            {
                published = self.publish(&findings).ok().map(|()| findings);
            }
            if has_ended {
                return;
            }
        }
    }

    fn publish(&self, findings: &Findings) -> std::io::Result<()> {
        let file = self.tmpdir.join(FINDINGS);
        let draft = file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(findings)?)?;
        fs::rename(draft, file)
    }

    fn keep_logs(&self, folder: &Path) -> Result<(), Failure> {
        let copy = |log: PathBuf| fs::copy(&log, folder.join(log.file_name().unwrap_or_default())).map(drop);
        let copied = log::files_in(&self.tmpdir.join(EVENTS)).into_iter().try_for_each(copy);
        copied.map_err(cannot("keep the event log in", folder.display()))
    }
}

fn uri(path: &Path) -> String {
    let escaped = path.as_os_str().as_encoded_bytes().iter().map(|&byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    });
    format!("file://{}", escaped.collect::<String>())
}
