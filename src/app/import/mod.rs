//! Turns another autoscaler's settings into a config, and accounts for every one of them.
//!
//! Each source has a folder. `manifests` reads the Kubernetes objects in which two of them keep their settings.

pub mod cluster_autoscaler;
pub mod clusterman;
pub mod karpenter;
mod manifests;
mod output;
mod reasons;
mod report;

pub use manifests::Manifests;
