//! Builds and activates a conda environment with micromamba, mamba or conda.

use std::path::{Path, PathBuf};

use super::request::Unavailable;
use super::shell::{Shell, is_program};

/// Each tool prints the shell code that activates an environment. Version 1 of mamba leaves that to the conda beside
/// it. The code ends with the environment's `activate.d` scripts, whose statuses the tools ignore too.
const ACTIVATE: &str = r#"
case ${1##*/} in
conda) activation=$("$1" shell.posix activate "$2") ;;
micromamba) activation=$("$1" shell activate --shell bash --prefix "$2") ;;
*) activation=$("$1" shell activate --shell bash --prefix "$2") || activation=$("${1%/*}/conda" shell.posix activate "$2") ;;
esac || exit 1
set --
eval "$activation""#;

pub struct Conda {
    program: PathBuf,
}

impl Conda {
    /// A tool that is set up as a shell function need not be on the `PATH`, but a variable then names it.
    pub fn find(shell: &Shell) -> Result<Self, Unavailable> {
        let on_path = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| shell.find(name));
        let named = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(|name| shell.variable(name));
        let program = on_path.or_else(|| named.map(PathBuf::from).find(|path| is_program(path)));
        program.map(|program| Self { program }).ok_or_else(|| {
            Unavailable::because(
                "its environment needs micromamba, mamba or conda, and none of them is on the task's PATH. Install \
                 one on this node, or name its module in `modules`",
            )
        })
    }

    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().display().to_string()
    }

    /// `file` is an environment in YAML, or else a list of packages such as `conda list --explicit` writes.
    pub fn build(&self, shell: &Shell, file: &Path, prefix: &Path) -> Result<(), String> {
        let is_yaml = file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
        let mut command = shell.command(&self.program);
        command
            .args(is_yaml.then_some("env"))
            .args(["create", "--prefix"])
            .arg(prefix)
            .arg("--file")
            .arg(file);
        // Older versions of `conda env create` have no `--yes`.
        command.env("CONDA_ALWAYS_YES", "true").env("MAMBA_ALWAYS_YES", "true");
        // pip would leave out a package that it finds elsewhere.
        command.env("PYTHONNOUSERSITE", "1").env_remove("PYTHONPATH");
        shell.run(command.current_dir(file.parent().unwrap_or(file)))
    }

    pub fn activate(&self, shell: &mut Shell, prefix: &Path) -> Result<(), Unavailable> {
        let outcome = shell.source(ACTIVATE, &[self.program.as_ref(), prefix.as_ref()])?;
        if outcome.is_ok() && shell.variable("CONDA_PREFIX") == Some(prefix.as_ref()) {
            return Ok(());
        }
        Err(shell.failure(format!("{} could not activate its environment {}", self.name(), prefix.display())))
    }
}
