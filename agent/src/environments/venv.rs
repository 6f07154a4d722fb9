//! Builds and activates a Python virtual environment with uv, or else with Python's own `venv` and pip.

use std::fs;
use std::path::{Path, PathBuf};

use super::request::Unavailable;
use super::shell::Shell;

/// This is what `bin/activate` does apart from the prompt. That script breaks on a path with a `$` or a quote in it.
const ACTIVATE: &str = r#"export VIRTUAL_ENV=$1 PATH=$1/bin:$PATH; unset PYTHONHOME"#;

pub enum Venv {
    /// With `python`, uv is not left to choose an interpreter.
    Uv { uv: PathBuf, python: Option<PathBuf> },
    /// With `sees_modules`, pip need not install what the modules have put on the `PYTHONPATH`.
    Pip { python: PathBuf, sees_modules: bool },
}

impl Venv {
    pub fn find(shell: &Shell, has_modules: bool) -> Result<Self, Unavailable> {
        match (shell.find("uv"), shell.find("python3").or_else(|| shell.find("python"))) {
            (Some(uv), python) => Ok(Self::Uv { uv, python: python.filter(|_| has_modules) }),
            (None, Some(python)) => Ok(Self::Pip { python, sees_modules: has_modules }),
            (None, None) => Err(Unavailable::because(
                "its environment needs uv or python3, and neither is on the task's PATH. Install one on this node, \
                 or name its module in `modules`",
            )),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Uv { .. } => "uv".into(),
            Self::Pip { .. } => "pip".into(),
        }
    }

    pub fn build(&self, shell: &Shell, file: &Path, prefix: &Path) -> Result<(), String> {
        let own_python = prefix.join("bin/python");
        match self {
            Self::Uv { uv, python } => {
                let mut create = shell.command(uv);
                create.arg("venv").arg(prefix);
                if let Some(python) = python {
                    create.arg("--python").arg(python);
                }
                shell.run(&mut create)?;
                shell.run(
                    shell
                        .command(uv)
                        .args(["pip", "install", "--python"])
                        .arg(own_python)
                        .arg("-r")
                        .arg(file),
                )
            }
            Self::Pip { python, sees_modules } => {
                shell.run(shell.command(python).args(["-m", "venv"]).arg(prefix))?;
                let mut install = shell.command(own_python);
                install.args(["-m", "pip", "install", "--no-input", "--no-user", "-r"]).arg(file);
                if !sees_modules {
                    install.env_remove("PYTHONPATH");
                }
                shell.run(&mut install)
            }
        }
    }

    pub fn activate(shell: &mut Shell, prefix: &Path) -> Result<(), Unavailable> {
        let outcome = shell.source(ACTIVATE, &[prefix.as_ref()])?;
        outcome.map_err(|_| {
            shell.failure(format!("its environment {} could not be activated", prefix.display()))
        })
    }
}

/// Returns the folder of the Python that an environment links to, unless that is the system's or its own.
pub fn interpreter_installation(prefix: &Path) -> Option<PathBuf> {
    let interpreter = fs::canonicalize(prefix.join("bin/python")).ok()?;
    let installation = interpreter.parent()?.parent()?;
    let is_system = ["/", "/usr", "/usr/local"].iter().any(|system| installation == Path::new(system));
    (!is_system && installation != prefix).then(|| installation.into())
}
