//! The state machine of one removal. The stored record says which [`Stage`] it is in, and each stage has a module.

mod checks;
mod draining;
mod gone;
mod machine;
pub mod marks;
mod protocol;
mod step;
mod terminating;
#[cfg(test)]
mod tests;

pub(crate) use checks::Inspection;
pub(crate) use draining::Clearance;
pub(crate) use machine::RemovalMachine;
pub(crate) use protocol::{GroupStatus, RemovalCall, RemovalEffect, RemovalFacts, RemovalReply};
pub(crate) use terminating::notice;
