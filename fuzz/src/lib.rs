//! The modules that parse outside data. Including them by path spares an instrumented build of the Kubernetes client.
#![allow(dead_code)]

#[path = "../../src/model/mod.rs"]
pub mod model;
#[path = "../../src/snapshot/mod.rs"]
pub mod snapshot;
