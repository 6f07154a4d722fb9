//! Run state, policies and placement.
