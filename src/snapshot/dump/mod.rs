//! Saved clusters.
