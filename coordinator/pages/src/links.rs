//! The URLs of the pages. Names go in the query string, where percent-encoding makes any character safe.

use highwater_common::ids::RunId;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

pub const HOME: &str = "/ui";
pub const RUNS: &str = "/ui/runs";
pub const KINDS: &str = "/ui/kinds";
pub const SUBMIT: &str = "/ui/submit";
pub const SIGN_IN: &str = "/ui/sign-in";
pub const SIGN_OUT: &str = "/ui/sign-out";
pub const STYLE: &str = "/ui/style.css";
pub const SCRIPT: &str = "/ui/live.js";
pub const ICON: &str = "/ui/icon.svg";

pub fn escaped(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

pub fn run(id: RunId) -> String {
    format!("{RUNS}/{id}")
}

pub(crate) fn group(id: RunId, name: &str) -> String {
    format!("{}?group={}#tasks", run(id), escaped(name))
}

pub(crate) fn task(id: RunId, name: &str) -> String {
    format!("{}/task?name={}", run(id), escaped(name))
}

pub(crate) fn log(id: RunId, name: &str, attempt: usize) -> String {
    format!("{}/log?name={}&attempt={attempt}", run(id), escaped(name))
}

pub(crate) fn kind(name: &str) -> String {
    format!("/ui/kind?name={}", escaped(name))
}
