//! The files of a run without a `workdir`: what each holds, which nodes have it, which tasks need it, and what follows
//! when it is lost.
//!
//! `publishing.rs` takes in what attempts leave, and `holders.rs` follows the copies. `needs.rs` says what travels to a
//! task. After a loss, `remaking.rs` opens tasks again, `waiting.rs` holds their readers back, and `versions.rs` deals
//! with a file that has come out different.

mod ancestors;
mod hints;
mod holders;
mod needs;
mod publishing;
mod remaking;
mod versions;
mod waiting;
mod words;

pub use self::ancestors::leaves;
pub use self::needs::NeededFile;
