//! What the commands that operate on a live cluster share: their flags, progress, tables and errors.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ebbtide_formats::config::{ConfigError, load_config};
use ebbtide_formats::text::printable;
use ebbtide_model::{UsageError, keys};
use indicatif::ProgressBar;

use super::ClusterArgs;
use super::plan::table::table;
use crate::commands::Session;

#[derive(clap::Args)]
pub struct SessionArgs {
    /// The config file or folder. Only ordering and destroying machines need one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Where the daemon keeps its state [default: the one namespace that has any, else the config's]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    state_namespace: Option<String>,
}

impl SessionArgs {
    /// Sends nothing.
    pub async fn open(&self) -> anyhow::Result<Session> {
        let config = self.config.as_deref().map(load_config).transpose()?;
        let state_namespace = self.state_namespace.as_deref().map(Into::into);
        Ok(Session { client: self.cluster.open().await?.client, config, state_namespace })
    }

    pub async fn connect(&self) -> anyhow::Result<Session> {
        let session = self.open().await?;
        Ok(Session { client: self.cluster.connect().await?, ..session })
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    keys::is_dns_subdomain(text).then(|| text.to_owned()).ok_or("that is not the name of a namespace")
}

/// A bare number is seconds, as kubectl takes them.
pub fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 90s, 30m or 4h"))
}

/// A spinner on a terminal, and elsewhere a line for each change. Both go to standard error.
pub struct Reporter {
    spinner: Option<ProgressBar>,
    last: Mutex<String>,
}

impl Reporter {
    pub fn start() -> Self {
        let spinner = io::stderr().is_terminal().then(ProgressBar::new_spinner);
        spinner.iter().for_each(|spinner| spinner.enable_steady_tick(Duration::from_millis(120)));
        Self { spinner, last: Mutex::default() }
    }

    pub fn say(&self, text: &str) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if *last != text {
            text.clone_into(&mut last);
            match &self.spinner {
                Some(spinner) => spinner.set_message(printable(text).to_string()),
                None => drop(writeln!(io::stderr(), "{}", printable(text))),
            }
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// A table with no margin, as kubectl prints one. Of each row only the first `shown` cells are printed.
pub fn columns(header: &[&str], rows: impl Iterator<Item = Vec<String>>, shown: usize) -> String {
    let rows = rows.map(|row| row.into_iter().take(shown).collect()).collect();
    let text = table(&header[..shown.min(header.len())], rows);
    text.lines().filter(|line| !line.is_empty()).map(|line| format!("{}\n", line.trim_start())).collect()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

/// These errors quote annotations, kubelets and providers.
pub fn for_terminal(error: anyhow::Error) -> anyhow::Error {
    let text = printable(&format!("{error:#}")).to_string();
    if error.is::<io::Error>() || error.is::<ConfigError>() {
        error
    } else if error.is::<UsageError>() {
        UsageError(text).into()
    } else {
        anyhow::anyhow!(text)
    }
}
