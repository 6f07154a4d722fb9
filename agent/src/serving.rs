//! Passes each valid grant that is shown to this node on to the part of the agent that it is about.

use std::io;

use highwater_common::link::{Access, Terms};
use highwater_peers::{Channel, Service};

use crate::content::ContentService;

pub struct NodeService {
    pub content: ContentService,
}

impl Service for NodeService {
    fn serve(&self, terms: &Terms, channel: &mut Channel) -> io::Result<()> {
        match &terms.access {
            Access::Content { run, path, digest } => self.content.serve(terms, *run, path, *digest, channel),

            Access::ReadBlocks { .. } | Access::WriteBlocks { .. } => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
