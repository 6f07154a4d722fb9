//! Who looks at a page, and when.

use highwater_pages::Viewer;

use crate::api::App;
use crate::auth::Identity;

impl App {
    pub(super) fn viewer<'a>(&self, token: &'a Identity) -> Viewer<'a> {
        Viewer { token, now: self.clock.now() }
    }
}
