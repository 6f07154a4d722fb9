//! Starts, measures and caps the attempts on one node.
