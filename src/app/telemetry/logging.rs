//! Logs on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Debug, clap::Args)]
pub struct LogArgs {
    /// How log lines are written
    #[arg(long, value_enum, default_value_t = Format::Text, env = "EBBTIDE_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Format,
    /// The least severe level that is logged: error, warn, info or debug
    #[arg(long, default_value = "info", env = "EBBTIDE_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    pub fn install(&self) -> anyhow::Result<()> {
        // Libraries stay silent at every level: they log the bodies of answers, and those may be Secrets.
        let ours = Targets::new().with_target("ebbtide", self.log_level);
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = lines.log_internal_errors(false);
        let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(coloured).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        Ok(tracing_subscriber::registry().with(lines).with(ours).try_init()?)
    }
}
