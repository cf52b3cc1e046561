//! Turns text into the model's types: config files, Kubernetes objects, saved clusters and CSV.

pub mod config;
pub mod dump;
pub mod exit;
pub mod price_list;
pub mod sheet;
pub mod spreadsheet;
pub mod text;
pub mod wire;
pub mod yaml;
