//! Shows how far a transfer has got on stderr: as a bar on a terminal, and as a line now and then elsewhere.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use highwater_common::units::Bytes;
use indicatif::{ProgressBar, ProgressStyle};

use super::note;

const BETWEEN_LINES: Duration = Duration::from_secs(5);
const BAR: &str =
    "{msg} {bar:30.cyan} {binary_bytes}/{binary_total_bytes}  {binary_bytes_per_sec}  {eta} left";

/// Clones share their state. The bar goes when the last of them is dropped.
#[derive(Clone)]
pub struct Meter(Arc<State>);

struct State {
    /// It counts the bytes even where it is not drawn.
    bar: ProgressBar,
    verb: &'static str,
    last_line_at: Mutex<Instant>,
}

impl Drop for State {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Meter {
    /// `verb` is a word such as `Uploading`.
    pub fn new(verb: &'static str, total: Bytes) -> Self {
        let bar = match ProgressStyle::with_template(BAR) {
            Ok(style) if std::io::stderr().is_terminal() => {
                ProgressBar::new(0).with_style(style).with_message(verb)
            }
            _ => ProgressBar::hidden(),
        };
        bar.set_length(total.0);
        Self(Arc::new(State { bar, verb, last_line_at: Mutex::new(Instant::now()) }))
    }

    pub fn done(&self) -> Bytes {
        Bytes(self.0.bar.position())
    }

    pub fn set_done(&self, done: Bytes) {
        self.0.bar.set_position(done.0);
    }

    pub fn add(&self, more: Bytes) {
        let State { bar, verb, last_line_at } = &*self.0;
        bar.inc(more.0);
        let mut last_line_at = last_line_at.lock().unwrap_or_else(PoisonError::into_inner);
        if bar.is_hidden() && last_line_at.elapsed() >= BETWEEN_LINES {
            *last_line_at = Instant::now();
            note(format_args!("{verb}: {} of {}", self.done(), Bytes(bar.length().unwrap_or_default())));
        }
    }

    /// Takes the bar away while `print` writes lines.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.bar.suspend(print)
    }
}
