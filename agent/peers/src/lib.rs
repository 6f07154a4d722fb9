//! Connections that carry data to and from a node.
