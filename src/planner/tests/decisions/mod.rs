//! Small clusters, each with the plan that is right for it.

mod bug_reports;
mod peer_keys;
mod properties;
mod rules;
