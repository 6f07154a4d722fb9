//! Keeps a sample run from writing to real files. Its sandbox directory is made of links, and its command may use
//! absolute paths, so only the kernel can enforce this. Landlock does so for any user, from Linux 5.13.

use std::env;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, path_beneath_rules,
};

use super::failure::Failure;

/// Returns the places for temporary files and caches, which a sample may write to. A shared place that contains the
/// working directory is left out.
pub fn disposable_places(workdir: &Path) -> Vec<PathBuf> {
    let home_cache = || Some(PathBuf::from(env::var_os("HOME")?).join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home_cache);
    let shared = ["/dev", "/proc", "/tmp", "/var/tmp"].map(PathBuf::from).into_iter().chain(cache);
    let mut places: Vec<PathBuf> = shared.filter(|place| !workdir.starts_with(place)).collect();
    places.extend(["/dev/null", "/dev/zero"].map(PathBuf::from));
    places.extend(env::var_os("TMPDIR").map(|own| workdir.join(own)));
    places
}

fn restrict(places: &[PathBuf]) -> Result<RulesetStatus, RulesetError> {
    // Version 3 is the first to cover truncation. An older kernel enforces the rights that it knows.
    let writes = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writes)?.create()?;
    Ok(ruleset.add_rules(path_beneath_rules(places, writes))?.restrict_self()?.ruleset)
}

/// From here on, this process and all that it starts can write only to disposable places.
pub fn confine(workdir: &Path) -> Result<(), Failure> {
    let cause = match restrict(&disposable_places(workdir)) {
        Ok(RulesetStatus::NotEnforced) => "this kernel has no Landlock".into(),
        Ok(_) => return Ok(()),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(format!(
        "no sample is run, as it could not be kept from writing to real files: {cause}"
    )))
}
