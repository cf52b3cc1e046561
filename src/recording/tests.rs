//! Recordings are read as they were written.
