//! Reads the keys of a `spark` block.

use super::document::{Entry, Value};
use super::error::Fault;
use super::settings::SettingsReader;
use crate::spark::SMALLEST_HEAP;
use crate::workflow::model::{LISTS, Memory, Spark, check_spark_key};

const KEYS: [&str; 17] = [
    "app",
    "args",
    "class",
    "name",
    "master",
    "executors",
    "executor_cores",
    "executor_memory",
    "conf",
    "jars",
    "py_files",
    "files",
    "archives",
    "packages",
    "repositories",
    "event_logs",
    "wait",
];

/// The properties that Highwater sets itself, each with advice on what to write instead. A final dot marks a prefix.
const RESERVED_PROPERTIES: [(&[&str], &str); 7] = [
    (
        &["spark.driver.memory"],
        "The driver's heap follows from the task's `memory`: set that, or have it learned",
    ),
    (&["spark.executor.memory"], "Set `executor_memory`, or have it learned"),
    (&["spark.executor.cores"], "Set `executor_cores`"),
    (&["spark.executor.instances", "spark.cores.max"], "Set `executors` and `executor_cores`"),
    (&["spark.master"], "Set `master`"),
    (&["spark.submit.deployMode"], "The driver always runs in the task, so remove it"),
    (&["spark.eventLog."], "To keep the log, name a folder in `event_logs`"),
];

impl SettingsReader<'_> {
    /// Reads a `spark` block. A bare application is short for a block that has only `app`.
    pub fn spark(&self, value: Value<'_>) -> Result<Spark, Fault> {
        let mut spark = Spark::default();
        if value.scalar().is_some() {
            spark.texts.insert("app".into(), self.path(value)?);
            return Ok(spark);
        }
        for entry in value.entries("a map, such as { app: job.py }")? {
            if matches!(entry.name, "driver_memory" | "driver-memory") {
                return Err(entry
                    .key
                    .fault(format!("`{}` is not a key. {}", entry.name, RESERVED_PROPERTIES[0].1)));
            } else if !KEYS.contains(&entry.name) {
                return Err(entry.unknown(&KEYS));
            } else if entry.value.is_given() {
                self.spark_key(entry, &mut spark)
                    .map_err(|it| it.within(format_args!("`{}`", entry.name)))?;
            }
        }
        Ok(spark)
    }

    fn spark_key(&self, Entry { name, value, .. }: Entry<'_>, spark: &mut Spark) -> Result<(), Fault> {
        match name {
            "args" => spark.args = Some(self.arguments(value)?),
            "executor_memory" => spark.executor_memory = Some(executor_memory(value)?),
            "wait" => spark.wait = Some(value.timeout()?),
            "conf" => {
                for property in value.entries("a map of properties, such as { spark.ui.enabled: false }")? {
                    check_property(property.name).map_err(|cause| property.key.fault(cause))?;
                    if !property.value.is_null() {
                        spark.conf.insert(property.name.into(), self.scope.fill(property.value, "text")?);
                    }
                }
            }
            _ => {
                let text = match name {
                    "app" | "event_logs" => self.path(value)?,
                    _ if LISTS.contains(&name) => self.paths(value)?.join(","),
                    _ => self.scope.fill(value, "text or a number")?,
                };
                check_spark_key(name, &text).map_err(|cause| value.fault(cause))?;
                spark.texts.insert(name.into(), text);
            }
        }
        Ok(())
    }
}

fn executor_memory(value: Value<'_>) -> Result<Memory, Fault> {
    let (memory, least) = value.sizing()?;
    if least.is_some() {
        return Err(value.fault("an executor's heap has no `min`. Give it a `start`, or a fixed size"));
    }
    match memory {
        Memory::Fixed(size) | Memory::Learned { max: Some(size), .. } if size < SMALLEST_HEAP => {
            Err(value.fault(format!("Spark does not start in {size}. Write {SMALLEST_HEAP} or more")))
        }
        memory => Ok(memory),
    }
}

fn check_property(name: &str) -> Result<(), String> {
    if !name.starts_with("spark.") || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
    {
        return Err(format!("`{name}` is not a property of Spark. Write one like `spark.ui.enabled: false`"));
    }
    let is_meant =
        |reserved: &&str| name == *reserved || (reserved.ends_with('.') && name.starts_with(reserved));
    let found = RESERVED_PROPERTIES.iter().find(|(names, _)| names.iter().any(is_meant));
    if let Some((_, advice)) = found {
        return Err(format!("Highwater sets `{name}`. {advice}"));
    }
    Ok(())
}
