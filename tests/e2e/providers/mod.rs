//! Every provider against one conformance suite, against its own traps, and under the real daemon.

#[cfg(feature = "aws")]
mod aws;
mod cluster_api;
mod conformance;
mod desired_state;
mod examples;
pub mod gate;
pub mod hetzner;
pub mod platform;
mod proxmox;
mod tls;
mod under_daemon;
mod webhook;
mod webhook_catalogue;
