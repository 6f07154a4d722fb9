//! The inputs and outputs of a task that are in S3 or are datasets.

use super::task_view::TaskView;
use crate::workflow::model::{Command, Input, Role};
use crate::workflow::remote::{Remote, is_object, is_remote};

impl<'a> TaskView<'a> {
    /// Returns true if something must be fetched from S3, or from a dataset, before the task can start.
    pub fn has_remote_inputs(self) -> bool {
        self.remote_inputs().next().is_some() || !self.updated_objects().is_empty()
    }

    /// Lists the inputs that stand for an `s3://` or a `mem://`. The command that joins a `split` knows the named
    /// inputs of the whole task, so it gets those too.
    pub fn remote_inputs(self) -> impl Iterator<Item = &'a Input> {
        let has_command = || !matches!(self.command(), Some(Command::Argv(words)) if words.is_empty());
        let whole = self.group().filter(|_| matches!(self.role(), Some(Role::Join(_))) && has_command());
        let shared =
            whole.and_then(|whole| whole.inputs().split_last()).map_or(&[][..], |(_, others)| others);
        self.inputs().iter().chain(shared).filter(|input| is_remote(input.text()))
    }

    /// Lists the outputs that stand for an `s3://` or a `mem://`. A sample or a trial has none.
    pub fn remote_outputs(self) -> impl Iterator<Item = &'a str> {
        let outputs = if self.is_sandboxed() { &[] } else { self.outputs() };
        outputs.iter().map(String::as_str).filter(|path| is_remote(path))
    }

    /// Lists the datasets that the task reads, each as its local path and its name.
    pub fn dataset_inputs(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.remote_inputs().map(Input::text).filter_map(with_dataset_name)
    }

    /// Lists the datasets that the task writes, each as its local path and its name.
    pub fn dataset_outputs(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.remote_outputs().filter_map(with_dataset_name)
    }

    /// Returns the outputs in S3 that have `update: true`. They are fetched first, if they exist.
    pub fn updated_objects(self) -> Vec<String> {
        if !self.remote_outputs().any(is_object) {
            return Vec::new();
        }
        self.updated_outputs().into_iter().filter(|path| is_object(path)).collect()
    }
}

fn with_dataset_name(path: &str) -> Option<(&str, &str)> {
    if let Some(Remote::Dataset(name)) = Remote::at(path) { Some((path, name)) } else { None }
}
