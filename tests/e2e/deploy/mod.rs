//! All that is in `deploy/`, and the commands of the README.

mod chart;
mod confinement;
mod in_cluster;
mod monitoring;
mod readme;
mod rights;
mod tools;
