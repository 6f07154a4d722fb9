//! Loads modules with Lmod or Environment Modules, whichever the node has.

use std::ffi::OsStr;

use super::request::Unavailable;
use super::shell::Shell;

/// The status with which [`LOAD`] says that it found no `module` command.
const NO_MODULE_COMMAND: i32 = 97;

/// `module` is a shell function. A login shell exports it, but an agent that runs as a service has had no login, and
/// so needs the site's startup files. Those also set the site's `MODULEPATH`.
const LOAD: &str = r#"
has_module() { type module >/dev/null 2>&1; }
if ! has_module && [ -x "${LMOD_CMD:-${MODULES_CMD:-}}" ]; then
    module() { local code; code=$("${LMOD_CMD:-$MODULES_CMD}" bash "$@") && eval "$code"; }
fi
given_path=${MODULEPATH:-}
for startup in "${MODULESHOME:-/nonexistent}/init/bash" /etc/profile.d/{*lmod*,*modules*}.sh \
    /usr/share/{lmod/lmod,modules,Modules}/init/bash; do
    if ! has_module && [ -r "$startup" ]; then
        . "$startup"
    fi
done
if [ -n "$given_path" ] && [[ ${MODULEPATH:-} != *"$given_path"* ]]; then
    export MODULEPATH=$given_path${MODULEPATH:+:$MODULEPATH}
fi
if ! has_module && type modulecmd >/dev/null 2>&1; then
    module() { local code; code=$(modulecmd bash "$@") && eval "$code"; }
fi
has_module || exit 97
for wanted_module in "$@"; do
    module load "$wanted_module" || { echo "highwater: module load $wanted_module failed"; exit 1; }
done"#;

pub fn load(shell: &mut Shell, modules: &[String]) -> Result<(), Unavailable> {
    if modules.is_empty() {
        return Ok(());
    }
    let names: Vec<&OsStr> = modules.iter().map(OsStr::new).collect();
    let Err(status) = shell.source(LOAD, &names)? else { return Ok(()) };
    Err(shell.failure(if status.code() == Some(NO_MODULE_COMMAND) {
        "its environment has `modules`, but this node has neither Lmod nor Environment Modules. Install one, or set \
         MODULESHOME to where it is"
            .into()
    } else {
        format!(
            "its modules ({}) could not be loaded. `module avail` lists those that this node has",
            modules.join(", ")
        )
    }))
}
