//! What the benchmarks share: a folder with its own local server, and medians.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

/// The program to measure: the one just built, unless `HIGHWATER_TEST_BINARY` names another.
pub static HIGHWATER: LazyLock<String> = LazyLock::new(|| {
    std::env::var("HIGHWATER_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_highwater").into())
});

pub struct Bench(tempfile::TempDir);

impl Bench {
    /// Makes the folder on the build's disk, since /tmp may be in memory, where a sync is free.
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env("HIGHWATER_STATE_DIR", self.path("state"));
        // Cargo's search path makes every start of a program slower.
        command.env_remove("LD_LIBRARY_PATH").env("HIGHWATER_CONFIG", "/dev/null").stdin(Stdio::null());
        command
    }

    /// Runs a command, which must succeed, and returns the seconds that it took.
    pub fn time(&self, program: &str, arguments: &[&str]) -> f64 {
        let began = Instant::now();
        let status = self.command(program, arguments).stdout(Stdio::null()).stderr(Stdio::null()).status();
        assert!(status.unwrap().success(), "{program} {arguments:?} failed");
        began.elapsed().as_secs_f64()
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = self.command(&HIGHWATER, arguments).arg("--json").output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{arguments:?}: {complaint}"))
    }

    pub fn enforcement(&self) -> String {
        self.json(&["nodes"])["nodes"][0]["enforcement"].as_str().unwrap().into()
    }

    /// Waits for the local server to exit, so that the next command starts cold.
    pub fn settle(&self) {
        while self.path("state/server.json").exists() {
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.settle();
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn mebibytes(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap() / f64::from(1 << 20)
}

/// Compares two measurements, each of time and memory.
pub fn ratios(small: [f64; 2], large: [f64; 2]) -> String {
    format!("{:.1} times the time, and {:.1} times the memory", large[0] / small[0], large[1] / small[1])
}
