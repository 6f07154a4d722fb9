//! A coordinator and an agent as processes, and what /proc says of them.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::bench::{Bench, HIGHWATER};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    fn figure(self, name: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn resident_mib(self) -> f64 {
        self.figure("VmRSS:") / 1024.0
    }

    /// Without the pages of the program's file, which its processes share.
    pub fn private_mib(self) -> f64 {
        self.figure("RssAnon:") / 1024.0
    }

    pub fn peak_mib(self) -> f64 {
        self.figure("VmHWM:") / 1024.0
    }

    /// Of all its threads, and not of its children.
    pub fn cpu_seconds(self) -> f64 {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the variable that it is given.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.0.cast_signed(), &mut clock)
                | libc::clock_gettime(clock, &mut time)
        };
        assert_eq!(failed, 0);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    pub fn children(self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).unwrap().flatten();
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists.split_whitespace().map(|pid| Self(pid.parse().unwrap())).collect()
    }
}

pub fn wait_until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// It is stopped when this is dropped.
pub struct Daemon {
    command: Command,
    child: Child,
    pub url: String,
}

impl Daemon {
    fn start(bench: &Bench, arguments: &[&str]) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = bench.command(&HIGHWATER, arguments);
        command.args(["--listen", &address]).stderr(Stdio::null());
        let daemon = Self { child: command.spawn().unwrap(), command, url: format!("http://{address}") };
        daemon.await_ready();
        daemon
    }

    /// The bench's commands then go to it.
    pub fn coordinator(bench: &Bench, flags: &[&str]) -> Self {
        let coordinator = Self::start(bench, &[&["coordinator"], flags].concat());
        wait_until(|| bench.path("state/server.json").exists());
        coordinator
    }

    pub fn agent(bench: &Bench, coordinator: &Self, flags: &[&str]) -> Self {
        let own = [
            "agent",
            "--coordinator",
            &coordinator.url,
            "--token-file",
            "state/agent.token",
            "--state-dir",
            "agent",
        ];
        Self::start(bench, &[&own, flags].concat())
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    fn await_ready(&self) {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", &format!("{}/ready", self.url)]);
        wait_until(|| curl.output().unwrap().status.success());
    }

    /// Returns when the next one is ready.
    pub fn crash_and_restart(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        self.child = self.command.spawn().unwrap();
        self.await_ready();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
        _ = self.child.wait();
    }
}
