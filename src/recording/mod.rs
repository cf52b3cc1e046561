//! Recordings of a cluster and of the plans made for it.
