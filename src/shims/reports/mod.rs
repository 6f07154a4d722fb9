//! The shims that list jobs or act on them: `squeue`, `sacct`, `scancel` and `scontrol`.

mod filter;
mod row;
mod sacct;
mod sacct_fields;
mod scancel;
mod scontrol;
mod squeue;
mod squeue_fields;
mod squeue_format;

pub use sacct::sacct;
pub use scancel::scancel;
pub use scontrol::scontrol;
pub use squeue::squeue;
