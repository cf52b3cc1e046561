//! Small clusters, each with the plan that is right for it.

mod agreement;
mod bug_reports;
mod peer_keys;
mod properties;
mod rules;
