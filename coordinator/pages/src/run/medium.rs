//! The two ways in which a run is drawn.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// A page of the site, which links to other pages.
    Site,
    /// A report in one file, which has nothing to link to.
    File,
}
