//! Signals, by number or by name.

use nix::sys::signal::Signal;

use super::digits::number;

/// Reads `10`, `USR1` or `SIGUSR1`.
pub fn parse(text: &str) -> Option<i32> {
    let name = text.to_ascii_uppercase();
    let named = || format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse::<Signal>().ok();
    number::<i32>(text).map_or_else(named, |number| Signal::try_from(number).ok()).map(|signal| signal as i32)
}
