//! Drives an open run through the command line, as a small engine would.

use serde_json::{Value, json};

use crate::harness::*;

pub struct OpenRun<'a> {
    pub machine: &'a Machine,
    pub id: String,
}

/// A job that runs shell text, with these further keys.
pub fn job(name: &str, script: &str, keys: Value) -> Value {
    let mut job = json!({ "name": name, "rule": name, "argv": ["bash", "-c", script] });
    job.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    job
}

pub fn mib(count: u64) -> u64 {
    count << 20
}

impl<'a> OpenRun<'a> {
    #[track_caller]
    pub fn new(machine: &'a Machine, flags: &[&str]) -> Self {
        let opened = machine.json(&[&["jobs", "open", "pipeline"], flags].concat());
        Self::known(machine, text(&opened["run"]))
    }

    pub fn known(machine: &'a Machine, id: &str) -> Self {
        Self { machine, id: id.into() }
    }

    pub fn command(&self, action: &str, arguments: &[&str]) -> Printed {
        self.machine.highwater(&[&["jobs", action, &self.id], arguments].concat())
    }

    pub fn try_add(&self, jobs: &[Value]) -> Printed {
        self.machine.write("jobs.json", json!({ "jobs": jobs }).to_string());
        self.command("add", &["--file", "jobs.json"])
    }

    #[track_caller]
    pub fn add(&self, jobs: &[Value]) {
        self.try_add(jobs).succeeded();
    }

    #[track_caller]
    pub fn wait(&self, name: &str) -> Value {
        self.command("wait", &[name, "--json"]).json()[0].take()
    }

    /// Adds a job, and returns its status once it has ended.
    #[track_caller]
    pub fn run(&self, name: &str, script: &str, keys: Value) -> Value {
        self.add(&[job(name, script, keys)]);
        self.wait(name)
    }

    /// Closes the run, and returns it with its tasks once it has ended.
    #[track_caller]
    pub fn close(&self) -> Value {
        self.command("close", &["--wait", "--json"]).json()
    }
}
