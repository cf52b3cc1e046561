//! Where results go.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ebbtide_model::UsageError;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::report::{Comparison, Report, html, terminal};
use crate::simulation::STEPS;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Also write a report with charts, as one file
    #[arg(long, value_name = "FILE", value_parser = file_to_write)]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// Refuses a path that cannot be written before the long work, not after it.
pub fn file_to_write(text: &str) -> Result<PathBuf, UsageError> {
    let path = PathBuf::from(text);
    match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        _ if path.is_dir() => Err(UsageError("it is a folder; name a file".into())),
        Some(folder) if !folder.is_dir() => Err(UsageError(format!("there is no folder {}", folder.display()))),
        _ => Ok(path),
    }
}

/// The one name of a file, which need not exist yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    })
}

/// A hard link resolves to another name.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    one == other || identity(one).is_some_and(|one| identity(other) == Some(one))
}

impl OutputArgs {
    /// Refuses a page that would replace one of these files, or anything but a page in one of these folders.
    pub fn spare<'a>(&self, others: impl Iterator<Item = &'a Path>) -> Result<(), UsageError> {
        let Some((named, page)) = self.html.as_ref().and_then(|path| Some((path, resolved(path)?))) else {
            return Ok(());
        };
        let is_no_page = page.exists() && page.extension().is_none_or(|it| it != "html" && it != "htm");
        if others.filter_map(resolved).any(|other| is_same_file(&other, &page) || is_no_page && page.starts_with(other))
        {
            let named = named.display();
            return Err(UsageError(format!("--html would replace {named}, which this run needs; name another file")));
        }
        Ok(())
    }

    pub fn report(&self, report: &Report, story: bool) -> anyhow::Result<()> {
        self.emit(report, terminal::report(report, story), || html::report(report))
    }

    pub fn comparison(&self, comparison: &Comparison) -> anyhow::Result<()> {
        self.emit(comparison, terminal::comparison(comparison), || html::comparison(comparison))
    }

    fn emit(
        &self,
        result: &impl Serialize,
        table: String,
        page: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        // The page comes first so that a closed pipe does not lose it, and its error last so that it loses nothing else.
        let written = self.html.as_ref().map_or(Ok(()), |path| write_file(path, &page()?));
        let printed = match self.output {
            Format::Table => print(&table),
            Format::Json => print(&(serde_json::to_string_pretty(result)? + "\n")),
        };
        written.and(printed)
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().lock().write_all(text.as_bytes())?)
}

pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// A bar for so many runs. It shows only on a terminal, and goes when it is dropped.
pub fn progress(runs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("Simulating {wide_bar} {percent:>3}%, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new((runs * STEPS) as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}
