//! Passes each valid grant that is shown to this node on to the part of the agent that it is about.

use std::io;

use highwater_common::link::{Access, Terms};
use highwater_peers::{Channel, Service};

pub struct NodeService {}

impl Service for NodeService {
    fn serve(&self, terms: &Terms, _channel: &mut Channel) -> io::Result<()> {
        match &terms.access {
            Access::Content { .. } => Err(io::ErrorKind::Unsupported.into()),

            Access::ReadBlocks { .. } | Access::WriteBlocks { .. } => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
