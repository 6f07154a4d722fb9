//! A `spark` block, and the command line that it stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::memory::Memory;
use super::wrap::SparkWatch;
use crate::units::{Bytes, duration};
use crate::workflow::placeholders::has_placeholders;

const DEFAULT_WAIT: Duration = Duration::from_secs(600);
/// Executors' peaks are otherwise taken only with each heartbeat, which is every 10 s.
const POLLING: &str = "spark.executor.metrics.pollingInterval=100ms";

/// The keys of a `spark` block, holding only those that the file gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spark {
    /// The keys whose value is one text, by name. A list of paths or packages is joined by commas, as Spark takes it.
    pub texts: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conf: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor_memory: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none", with = "duration::optional_seconds")]
    pub wait: Option<Duration>,
}

/// The keys with one value that are passed to `spark-submit` as the option of the same name.
pub(crate) const OPTIONS: [&str; 2] = ["class", "name"];
/// The keys with a list of values that are passed on in the same way.
pub(crate) const LISTS: [&str; 6] = ["jars", "py_files", "files", "archives", "packages", "repositories"];

impl Spark {
    fn text(&self, key: &str) -> Option<&str> {
        self.texts.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    fn count(&self, key: &str) -> Option<u32> {
        self.text(key).and_then(count)
    }

    pub(crate) fn has_app(&self) -> bool {
        self.text("app").is_some()
    }

    /// Returns the URL of the master, or `None` in local mode.
    pub fn cluster(&self) -> Option<&str> {
        self.text("master").filter(|master| !master.starts_with("local"))
    }

    /// Returns the memory of each executor, or `None` in local mode, where the driver is the executor.
    pub fn executor_memory(&self) -> Option<Memory> {
        self.cluster().map(|_| self.executor_memory.unwrap_or(Memory::AUTO))
    }

    pub fn watch(&self) -> SparkWatch {
        SparkWatch {
            wait: self.wait.unwrap_or(DEFAULT_WAIT),
            keep_in: self.text("event_logs").map(Into::into),
        }
    }

    /// Returns everything that the application's result may depend on. That excludes its sizes and its master.
    pub fn recipe(&self) -> impl Serialize + use<> {
        let texts = ["app", "class"].into_iter().chain(LISTS).map(|key| self.text(key).map(String::from));
        (texts.collect::<Vec<_>>(), self.args.clone(), self.conf.clone())
    }

    /// Returns the values that may name files: the application, the lists of files and the arguments.
    pub(crate) fn file_texts(&self) -> Vec<String> {
        let texts = ["app"].into_iter().chain(LISTS).filter_map(|key| self.text(key).map(String::from));
        texts.chain(self.args.iter().flatten().cloned()).collect()
    }

    /// Returns the arguments of `spark-submit`, except those for the event log. Heaps are rounded down to whole MiB.
    pub fn arguments(&self, threads: u64, driver: Bytes, executor: Option<Bytes>) -> Vec<String> {
        let size = |size: Bytes| format!("{}m", size.0 >> 20);
        let master = self.text("master").filter(|master| *master != "local");
        let mut options = vec![
            ("master", master.map_or_else(|| format!("local[{threads}]"), String::from)),
            ("deploy-mode", "client".into()),
            ("driver-memory", size(driver)),
        ];
        if self.cluster().is_some() {
            // A standalone master takes no number of executors, only the cores of each and of all.
            let executors = self.count("executors");
            let cores = self.count("executor_cores").or(executors.map(|_| 1));
            let total = executors.zip(cores).map(|(executors, cores)| executors.saturating_mul(cores));
            options.extend(executor.map(|heap| ("executor-memory", size(heap))));
            options.extend(cores.map(|cores| ("executor-cores", cores.to_string())));
            options.extend(total.map(|total| ("total-executor-cores", total.to_string())));
        }
        options
            .extend(OPTIONS.into_iter().chain(LISTS).filter_map(|key| Some((key, self.text(key)?.into()))));
        options.push(("conf", POLLING.into()));
        options.extend(self.conf.iter().map(|(name, value)| ("conf", format!("{name}={value}"))));
        let app = self.text("app").unwrap_or_default();
        let app = if app.starts_with('-') { format!("./{app}") } else { app.into() };
        let options =
            options.into_iter().flat_map(|(key, value)| [format!("--{}", key.replace('_', "-")), value]);
        options.chain([app]).chain(self.args.iter().flatten().cloned()).collect()
    }

    /// Copies from `defaults` each key and each property that this block lacks.
    pub(crate) fn inherit(&mut self, defaults: &Self) {
        for (own, theirs) in [(&mut self.texts, &defaults.texts), (&mut self.conf, &defaults.conf)] {
            for (name, value) in theirs {
                own.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        self.args = self.args.take().or_else(|| defaults.args.clone());
        self.executor_memory = self.executor_memory.or(defaults.executor_memory);
        self.wait = self.wait.or(defaults.wait);
    }

    /// Returns every text that may contain placeholders.
    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.texts.values_mut().chain(self.conf.values_mut()).chain(self.args.iter_mut().flatten())
    }

    /// Checks the values that have no placeholders left.
    pub(crate) fn check(&self) -> Result<(), String> {
        let named = |(key, text): (&String, &String)| {
            check_spark_key(key, text).map_err(|it| format!("its `{key}`: {it}"))
        };
        self.texts.iter().try_for_each(named)
    }
}

/// Programs that write JSON often give whole numbers as `2.0`.
fn count(text: &str) -> Option<u32> {
    text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok().filter(|count| *count > 0)
}

/// Checks the value of one key. Text with placeholders passes, and is checked again when they are filled.
pub(crate) fn check_spark_key(key: &str, text: &str) -> Result<(), String> {
    let is_local = || text == "local" || (text.starts_with("local[") && text.ends_with(']'));
    match key {
        _ if has_placeholders(text) => Ok(()),
        "app" if text.is_empty() => Err("it is empty. Name a jar or a script".into()),
        _ if text.is_empty() => Ok(()),
        "executors" | "executor_cores" if count(text).is_none() => {
            Err(format!("`{text}` is not a count. Write a whole number, 1 or more"))
        }
        "master" if !(is_local() || text.starts_with("spark://")) => Err(format!(
            "`{text}` is neither `local`, `local[N]` nor `spark://HOST:PORT`. For any other, put spark-submit in `run`"
        )),
        _ => Ok(()),
    }
}
