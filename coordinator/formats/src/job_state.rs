//! The states of Slurm's jobs, in full and as their short codes.

use highwater_common::api::Skip;

use crate::cell::{CUT, Cause};
use crate::format::heading_key;

const SUCCEEDED: &str = "completed cd";
const ENDED: &str = "bootfail cancelled deadline failed launchfailed nodefail outofmemory preempted reconfigfail \
    requeued revoked specialexit timeout bf ca dl f nf oom pr rq rv se to";
const LIVE: &str = "completing configuring expediting pending powerupnode requeuefed requeuehold resizing \
    resvdelhold running signaling stageout stopped suspended updatedb cf cg pd r rd rf rh rs s si so st";

/// Returns the reason to leave out a job in this state, or `None` if the job succeeded.
pub fn skip_reason(text: &str) -> Result<Option<Skip>, Cause> {
    // A cancelled job's state names the user, as in `CANCELLED by 1000`.
    let word = heading_key(text.split(" by ").next().unwrap_or(text));
    let word = if word.starts_with("cancelled") { "cancelled" } else { &word };
    let is_cut = !word.is_empty() && text.ends_with([CUT, '+']);
    let is_in =
        |words: &str| words.split(' ').any(|known| known == word || (is_cut && known.starts_with(word)));
    if is_in(ENDED) {
        Ok(Some(Skip::Unsuccessful))
    } else if is_in(LIVE) {
        Ok(Some(Skip::Unfinished))
    } else if is_in(SUCCEEDED) {
        Ok(None)
    } else {
        Err("is not a state that Slurm writes, such as COMPLETED or FAILED")
    }
}

pub fn is_state(text: &str) -> bool {
    skip_reason(text).is_ok()
}
