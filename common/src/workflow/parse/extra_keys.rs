//! Reads the keys `environment` and `log`.

use super::document::Value;
use super::error::Fault;
use super::params::{Fields, Name};
use super::settings::SettingsReader;
use crate::workflow::model::{Environment, Packages};

impl SettingsReader<'_> {
    pub fn environment(&self, value: Value<'_>) -> Result<Environment, Fault> {
        if value.is_off() {
            return Ok(Environment::default());
        }
        let wanted = "{ conda: FILE }, { venv: FILE } or { modules: [NAME] }";
        if !value.is_map() {
            return Err(value.expected(wanted));
        }
        let [conda, venv, modules] = value.fields(["conda", "venv", "modules"])?;
        let file = |value: Value<'_>| match value.scalar() {
            Some(_) => self.path(value),
            None => Err(value.expected("the path of a file that lists the packages")),
        };
        let packages = match (conda, venv) {
            (Some(_), Some(venv)) => {
                return Err(venv.fault(
                    "`venv` cannot go with `conda`. List its packages under `pip` in the conda file",
                ));
            }
            (Some(conda), None) => Some(Packages::Conda(file(conda)?)),
            (None, Some(venv)) => Some(Packages::Venv(file(venv)?)),
            (None, None) => None,
        };
        let modules = modules.into_iter().flat_map(Value::given_items).map(|item| self.module(item));
        let environment = Environment { packages, modules: modules.collect::<Result<_, _>>()? };
        if environment.is_empty() {
            return Err(value.fault(format!("it names no software. Write {wanted}, or `false` for none")));
        }
        Ok(environment)
    }

    fn module(&self, value: Value<'_>) -> Result<String, Fault> {
        let name = self.scope.fill(value, "a module's name, such as samtools/1.20")?;
        if name.starts_with('-') || name.contains(char::is_whitespace) {
            return Err(
                value.fault("that is not one module's name. Write a list, such as [gcc/13, samtools/1.20]")
            );
        }
        Ok(name)
    }

    /// Reads `log`, in which `{{ task.name }}` is known too. The path is empty for `log: false`.
    pub fn log(&self, value: Value<'_>) -> Result<String, Fault> {
        match value.scalar().map(|_| value.flag()) {
            Some(Ok(false)) => return Ok(String::new()),
            Some(Ok(true)) => return Err(value.expected("a path, such as logs/align.log")),
            _ => {}
        }
        let task = Name { name: "task".into(), fields: Fields::Only(vec!["name".into()]) };
        let names = [self.scope.names, &[task]].concat();
        let path = self.with_names(&names).plain_path(value)?;
        if path.ends_with('/') {
            return Err(value
                .fault(format!("that is a folder. Name a file, such as \"{path}{{{{ task.name }}}}.log\"")));
        }
        Ok(path)
    }
}
