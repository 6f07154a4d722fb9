//! Reads workflow files and cluster files, and reports their faults with their lines.

mod checkpoint;
mod cluster;
mod columns;
mod condition;
mod document;
mod error;
mod extra_keys;
mod file;
mod foreach;
mod linker;
mod logs;
mod on_end;
mod origins;
mod params;
mod paths;
mod pattern_keys;
mod settings;
mod siblings;
mod single_command;
mod spark_keys;
mod tasks;
mod used_files;
mod values;
mod yaml;

pub use cluster::{NodeSpec, read_cluster};
pub use columns::Sheets;
pub use error::WorkflowError;
pub use file::{KEYS, WorkflowText, check_columns, parse_priority, read, read_with};
pub use settings::TASK_KEYS;
pub use single_command::{SingleCommand, single_command};
