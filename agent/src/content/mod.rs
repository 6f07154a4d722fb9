//! The files of runs without a `workdir`, named by their digests. `docs/data.md` has the rules.
//!
//! | In the state directory | Holds | Belongs to |
//! |---|---|---|
//! | `work/RUN/` | What tasks have made, and the copies that were fetched for them | The run's user |
//! | `work/.incoming/` | A folder for each fetch, with the files that have no name yet | The run's user |
//! | `content/runs/RUN/` | The holdings: which version of what is at a path, and the manifests of folders | The agent |
//! | `content/cache/` | A second copy of what was fetched | The agent |
//!
//! Everything here blocks. Functions expect the agent's rights unless they say otherwise.

mod beneath;
mod cache;
mod claims;
mod digests;
mod holdings;
mod members;
mod partial;
mod placing;
mod power_loss;
mod protocol;
mod publishing;
mod scan;
mod serving;
mod staging;
mod store;
mod upkeep;

pub use beneath::Beneath;
pub use cache::Keepsake;
pub use holdings::{Holding, Holdings};
pub use members::{MOST_MANIFEST_BYTES, Members, folders_above, inside, join, resolve};
pub use partial::{Fault, Partial};
pub use placing::Placing;
pub use protocol::{ask_for_files, ask_for_manifest, is_file_coming};
pub use publishing::Publication;
pub use serving::ContentService;
pub use staging::{Staging, set_time};
pub use store::Store;
pub use upkeep::{remove_uploads, tidy_up};
