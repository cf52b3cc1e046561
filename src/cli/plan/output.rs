//! The `-o` flag, and writing to the terminal.

use std::io::{self, Write};

use serde::Serialize;

use crate::snapshot::dump::text::printable;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl OutputArgs {
    /// `table` gives the text for people.
    pub fn print(&self, result: &impl Serialize, table: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = match self.output {
            Format::Table => table().lines().map(|line| format!("{}\n", printable(line))).collect(),
            Format::Json => serde_json::to_string_pretty(result)? + "\n",
            Format::Yaml => serde_yaml::to_string(result)?,
        };
        print(&text)
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// A closed standard error is no reason to withhold the result.
pub(super) fn tell(level: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{level}: {}", printable(message));
}
