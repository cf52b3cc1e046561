//! Reading objects, saved clusters and configs, and the commands that show what was read.

pub mod commands;
mod config;
mod config_folder;
mod dumps;
mod migrations;
mod objects;
mod price_lists;

const CLUSTER: &str = include_str!("fixtures/cluster.yaml");

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}
