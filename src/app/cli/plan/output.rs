//! The `-o` flag, and writing to the terminal.

use std::io::{self, Write};

use ebbtide_formats::dump::Partial;
use ebbtide_formats::text::printable;
use serde::Serialize;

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

    /// For a result that may rest on a partial dump. That is said in the result, since standard error is often lost.
    pub fn print_qualified(
        &self,
        (result, partial): (&impl Serialize, Option<&Partial>),
        table: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Qualified<'a, T> {
            #[serde(flatten)]
            result: &'a T,
            #[serde(skip_serializing_if = "Option::is_none")]
            partial: Option<&'a Partial>,
        }
        let caveat = partial.map(|Partial { detail, command, .. }| {
            format!(
                "The dump seems partial, so this may be wrong. {}\nSave a whole one with: {command}\n\n",
                printable(detail)
            )
        });
        self.print(&Qualified { result, partial }, || caveat.unwrap_or_default() + &table())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ListFormat {
    Table,
    Wide,
    Json,
    Yaml,
}

/// The `-o` flag of commands that take kubectl's `wide`.
#[derive(clap::Args)]
pub struct WideOutputArgs {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ListFormat,
}

impl WideOutputArgs {
    /// `table` is told whether to be wide.
    pub fn print(&self, result: &impl Serialize, table: impl FnOnce(bool) -> String) -> anyhow::Result<()> {
        let output = match self.output {
            ListFormat::Table | ListFormat::Wide => Format::Table,
            ListFormat::Json => Format::Json,
            ListFormat::Yaml => Format::Yaml,
        };
        OutputArgs { output }.print(result, || table(self.output == ListFormat::Wide))
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// A closed standard error is no reason to withhold the result.
pub fn tell(level: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{level}: {}", printable(message));
}
