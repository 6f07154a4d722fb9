//! Commands under other tokens than the admin's.

use super::{Machine, Printed};

/// Makes a token, and writes it to `NAME.token`.
pub fn create_token(machine: &Machine, name: &str, flags: &[&str]) -> String {
    let token = machine.highwater(&[&["tokens", "create", name], flags].concat()).stdout;
    assert!(token.starts_with("hw_"), "{token}");
    machine.write(&format!("{name}.token"), &token);
    token.trim().into()
}

pub fn acting_as(machine: &Machine, name: &str, arguments: &[&str]) -> Printed {
    machine.highwater(&[arguments, &["--token-file", &format!("{name}.token")]].concat())
}
