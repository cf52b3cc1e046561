//! The state machines that take a machine from its order to its removal.
//!
//! ```text
//! ordered ──▶ booting ──▶ ready ──▶ draining ──▶ terminating ──▶ gone
//! (order.rs)     │          ▲           │             ▲
//!                │          └ returning ┘             │         (removal/)
//!                └────── failed, or never joined ─────┘
//! ```
//!
//! A state machine does no I/O. It is given its stored record, some facts and the time, and returns the effects that it
//! wants: a change of the record, a call, or a report. The caller carries them out, and hands back each call's reply.

pub mod order;
pub mod removal;
