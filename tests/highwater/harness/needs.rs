//! What a test needs of the machine. Where that is missing the test is reported as ignored, and says why.
//! With `CI` set nothing is ignored, so the test fails.

use std::sync::LazyLock;
use std::time::Duration;

use libtest_mimic::Trial;

use super::{Machine, run_within};

/// The limit on a whole test. Only a test that hangs reaches it, even under emulation.
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The test runs once, under whichever enforcement is available.
    Nothing,
    Cgroup,
    Root,
    /// The test runs twice: under a cgroup, and under the watchdog.
    EachEnforcement,
    Program(&'static str),
    /// A module of the system's own Python.
    Python(&'static str),
}

static HAS_CGROUP: LazyLock<bool> =
    LazyLock::new(|| Machine::new("auto").json(&["nodes"])["nodes"][0]["enforcement"] != "watchdog");

pub const PYTHON: &str = "/usr/bin/python3";

fn has_python_module(module: &str) -> bool {
    let import = std::process::Command::new(PYTHON).args(["-c", &format!("import {module}")]).output();
    import.is_ok_and(|output| output.status.success())
}

fn lack(need: &Need) -> Option<String> {
    let on_path =
        |name| std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|dir| dir.join(name).exists());
    match *need {
        Need::Cgroup if !*HAS_CGROUP => Some("this user can have no cgroup here".into()),
        Need::Root if !nix::unistd::geteuid().is_root() => {
            Some("it takes root to become another user".into())
        }
        Need::Program(name) if !on_path(name) => Some(format!("{name} is not installed")),
        Need::Python(module) if !has_python_module(module) => {
            Some(format!("python3-{module} is not installed"))
        }
        _ => None,
    }
}

pub fn trials_of(module: &str, name: &str, needs: &[Need], test: fn(&mut Machine)) -> Vec<Trial> {
    let module = module.split_once("::").map_or(module, |(_, inner)| inner);
    let enforcements: &[&'static str] = match needs {
        _ if needs.contains(&Need::EachEnforcement) => &["cgroup", "watchdog"],
        _ if needs.contains(&Need::Cgroup) => &["cgroup"],
        _ => &["auto"],
    };
    let trial = |&enforcement: &&'static str| {
        let mut needs = needs.to_vec();
        needs.extend((enforcement == "cgroup").then_some(Need::Cgroup));
        let suffix = if enforcement == "auto" { String::new() } else { format!("::{enforcement}") };
        let full_name = format!("{module}::{name}{suffix}");
        Trial::ignorable_test(full_name.clone(), move || match needs.iter().find_map(lack) {
            Some(lack) if std::env::var_os("CI").is_some() => Err(lack.into()),
            Some(lack) => Ok(libtest_mimic::Completion::ignored_with(lack)),
            None => {
                run_within(TIME_LIMIT, &full_name, Machine::new(enforcement), test)?;
                Ok(libtest_mimic::Completion::Completed)
            }
        })
    };
    enforcements.iter().map(trial).collect()
}
