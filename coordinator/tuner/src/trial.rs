//! The result of measuring one setting.

use crate::front::Cost;
use crate::grid::Setting;

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub setting: Setting,
    /// `None` if the run failed, or ran out of memory or time.
    pub cost: Option<Cost>,
}
