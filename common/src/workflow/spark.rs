//! A `spark` block, and the command line that it stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::holes::has_holes;
use super::model::Memory;
use crate::link::SparkWatch;
use crate::units::{Bytes, duration};

const DEFAULT_WAIT: Duration = Duration::from_secs(600);
/// Executors' peaks are otherwise taken only with each heartbeat, which is every 10 s.
const POLLING: &str = "spark.executor.metrics.pollingInterval=100ms";

/// The keys of a `spark` block, as far as they were given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spark {
    /// Those that are one text, by name. A list of paths or packages is joined by commas, as Spark takes it.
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

/// The keys that are passed on as the option of the same name: those of one value, and lists.
pub(super) const OPTIONS: [&str; 2] = ["class", "name"];
pub(super) const LISTS: [&str; 6] = ["jars", "py_files", "files", "archives", "packages", "repositories"];

impl Spark {
    fn text(&self, key: &str) -> Option<&str> {
        self.texts.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    fn count(&self, key: &str) -> Option<u32> {
        self.text(key).and_then(count)
    }

    pub(super) fn has_app(&self) -> bool {
        self.text("app").is_some()
    }

    /// The URL of its master, unless it runs in local mode.
    pub fn cluster(&self) -> Option<&str> {
        self.text("master").filter(|master| !master.starts_with("local"))
    }

    /// What each executor is to have. `None` in local mode, where the driver is the executor.
    pub fn executor_memory(&self) -> Option<Memory> {
        self.cluster().map(|_| self.executor_memory.unwrap_or(Memory::AUTO))
    }

    pub fn watch(&self) -> SparkWatch {
        SparkWatch {
            wait: self.wait.unwrap_or(DEFAULT_WAIT),
            keep_in: self.text("event_logs").map(Into::into),
        }
    }

    /// All that its result may depend on, which its sizes and its master are not.
    pub fn recipe(&self) -> impl std::hash::Hash + use<> {
        let texts = ["app", "class"].into_iter().chain(LISTS).map(|key| self.text(key).map(String::from));
        (texts.collect::<Vec<_>>(), self.args.clone(), self.conf.clone())
    }

    /// The values that may name files: its application, its lists of files and its arguments.
    pub(super) fn file_texts(&self) -> Vec<String> {
        let texts = ["app"].into_iter().chain(LISTS).filter_map(|key| self.text(key).map(String::from));
        texts.chain(self.args.iter().flatten().cloned()).collect()
    }

    /// What follows `spark-submit`, but for where the event log goes. The heaps are in whole MiB.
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

    /// Takes from `defaults` each key and each property that it does not have.
    pub(super) fn inherit(&mut self, defaults: &Self) {
        for (own, theirs) in [(&mut self.texts, &defaults.texts), (&mut self.conf, &defaults.conf)] {
            for (name, value) in theirs {
                own.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        self.args = self.args.take().or_else(|| defaults.args.clone());
        self.executor_memory = self.executor_memory.or(defaults.executor_memory);
        self.wait = self.wait.or(defaults.wait);
    }

    /// All that may have holes.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.texts.values_mut().chain(self.conf.values_mut()).chain(self.args.iter_mut().flatten())
    }

    /// Checks the values that have no holes left.
    pub(super) fn check(&self) -> Result<(), String> {
        let named =
            |(key, text): (&String, &String)| check(key, text).map_err(|it| format!("its `{key}`: {it}"));
        self.texts.iter().try_for_each(named)
    }
}

/// Programs that write JSON often give whole numbers as `2.0`.
fn count(text: &str) -> Option<u32> {
    text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok().filter(|count| *count > 0)
}

/// Text with holes passes.
pub(super) fn check(key: &str, text: &str) -> Result<(), String> {
    let is_local = || text == "local" || (text.starts_with("local[") && text.ends_with(']'));
    match key {
        _ if has_holes(text) => Ok(()),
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
