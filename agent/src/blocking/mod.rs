//! Ways to make a call that may never return, as on a file system whose server is down, without blocking other tasks.
//!
//! | The call | Use |
//! |---|---|
//! | may take long, and its result can come later | [`pool`] |
//! | is made for every task and is nearly always brief | [`supervisor`], which costs no thread switch |
//! | reads something that is needed at once, but can be done without | [`bounded`] |
//!
//! [`descriptors`] keeps open files on such a file system away from the processes of other tasks.

pub mod bounded;
pub mod descriptors;
pub mod pool;
pub mod supervisor;
