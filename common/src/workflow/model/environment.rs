//! A task's `environment` key: the software that its command runs with.

use serde::{Deserialize, Serialize};

/// An empty environment stands for `environment: false`, which overrides a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packages: Option<Packages>,
    /// The environment modules to load, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
}

/// The file that lists the packages to install. Its path is relative to the task's working directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packages {
    Conda(String),
    Venv(String),
}

impl Environment {
    pub fn is_empty(&self) -> bool {
        self.packages.is_none() && self.modules.is_empty()
    }

    /// Returns the files that the environment is built from.
    pub fn files(&self) -> Vec<String> {
        self.packages.iter().map(|(Packages::Conda(file) | Packages::Venv(file))| file.clone()).collect()
    }

    /// Returns every text that may contain placeholders.
    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let file = self.packages.as_mut().map(|(Packages::Conda(file) | Packages::Venv(file))| file);
        file.into_iter().chain(&mut self.modules)
    }

    /// Leaves out the file and the modules whose placeholders came out empty.
    pub(crate) fn drop_empty(&mut self) {
        self.packages.take_if(|(Packages::Conda(file) | Packages::Venv(file))| file.is_empty());
        self.modules.retain(|module| !module.is_empty());
    }
}
