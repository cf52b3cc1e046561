//! `ebbtide run` on a real control plane, with the swarm playing Cluster API and the kubelets.

mod buying;
mod devices;
mod failures;
pub mod fixture;
mod history;
mod migrating;
mod nominating;
mod operating;
mod provisioning;
mod removing;
mod scaling;
mod status;
mod surging;
mod teams;
mod upgrading;
mod writes;
