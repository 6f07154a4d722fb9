//! The API, the store and the event loop around the scheduler.
