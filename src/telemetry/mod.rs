//! Logs, metrics and Events.
