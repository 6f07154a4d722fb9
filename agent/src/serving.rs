//! Passes each valid grant that is shown to this node on to the part of the agent that it is about.

use std::io;
use std::sync::Arc;

use highwater_common::link::{Access, Terms};
use highwater_peers::{Channel, Service};

use crate::content::ContentService;
use crate::datasets::Keeper;

pub struct NodeService {
    pub content: ContentService,
    pub datasets: Arc<Keeper>,
}

impl Service for NodeService {
    fn serve(&self, terms: &Terms, channel: &mut Channel) -> io::Result<()> {
        match &terms.access {
            Access::Content { run, path, digest } => self.content.serve(terms, *run, path, *digest, channel),

            Access::ReadBlocks { dataset } => self.datasets.serve_reads(*dataset, channel),
            Access::WriteBlocks { dataset } => self.datasets.serve_writes(*dataset, channel),
        }
    }
}
