//! The flags of every command that records.

use ebbtide_model::Quantity;

const SMALLEST_CAP: u64 = 64 << 10;

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The most that a recording may take on disk. Its oldest segments are deleted to stay within it
    #[arg(long = "record-max-size", value_name = "SIZE", default_value = "1Gi", value_parser = parse_size)]
    pub max_size: u64,
    /// Record hashes in place of names, labels and ids, for a recording that is to be shared
    #[arg(long)]
    pub hash_names: bool,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<Quantity>().ok().and_then(|size| u64::try_from(size.units()).ok());
    bytes.filter(|bytes| *bytes >= SMALLEST_CAP).ok_or("write a size of at least 64Ki, such as 500Mi or 2Gi")
}
