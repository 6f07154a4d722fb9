//! Puts a [`Wrap`] around a command. It is a mode of the binary that runs inside the attempt, as its user.

use highwater_common::link::Wrap;
use highwater_common::text::OsText;

/// The first argument of the binary in this mode.
pub const WRAPPER: &str = "wrapper";

/// What to start in place of `argv`, in the task's working directory and with its environment.
pub fn command(wrap: &Wrap, argv: Vec<OsText>) -> Vec<OsText> {
    let wrap = serde_json::to_string(wrap).expect("a wrap holds only text and numbers");
    ["/proc/self/exe".into(), WRAPPER.into(), wrap.into()].into_iter().chain(argv).collect()
}
