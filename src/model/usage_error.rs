//! The error for a request that is wrong whatever the state of the cluster.

/// The arguments or the input make no sense together. A command that fails with this error exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
