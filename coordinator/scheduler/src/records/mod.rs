//! What the scheduler asks to have stored, and is restored from. These types are the store's format.

mod attempt;
mod dataset;
mod file;
mod health;
mod node;
mod record;
mod risk;
mod run;
mod series;
mod task;

pub use self::attempt::AttemptRecord;
pub use self::dataset::{DatasetKey, DatasetRecord};
pub use self::file::{FileHistory, FileStatus, Home, RunFile};
pub use self::health::Health;
pub use self::node::NodeRecord;
pub use self::record::{Record, Variable};
pub use self::risk::Risk;
pub use self::run::{EnvironmentSource, OnEnd, OpenRecord, RunRecord, Stop};
pub use self::task::{ExecutorTries, Proof, Setbacks, TaskRecord};
pub use crate::amount::Amount;
