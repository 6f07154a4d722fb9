//! Answers `--help` and `--version`.

use highwater_common::VERSION;

use super::getopt::{Given, Table};
use crate::print;

/// The version of Slurm whose output the shims follow. Tools read it to choose their options.
const SLURM_VERSION: &str = "22.05.8";

/// Returns true if the options asked for help or for the version, which has then been printed.
pub fn answer(synopsis: &str, given: &Given, supported: Table, accepted: Table) -> bool {
    if given.has("version") {
        print::line(format_args!("slurm {SLURM_VERSION}"));
    } else if given.has("help") || given.has("usage") {
        print::line(format_args!(
            "Usage: {synopsis}\n\nThis is Highwater {VERSION}, in place of Slurm's command."
        ));
        for (heading, table) in
            [("These options work as in Slurm:", supported), ("These have no effect:", accepted)]
        {
            print::line(format_args!("\n{heading}"));
            for option in table {
                print::line(format_args!("  {option}"));
            }
        }
    }
    ["version", "help", "usage"].iter().any(|name| given.has(name))
}
