//! Generates the command reference, and checks that the copy in the repository is current.

use clap::{Arg, Command, CommandFactory};

use super::check;
use crate::cli::Cli;

const HEAD: &str = "# Commands

<!-- This page is generated: UPDATE_DOCS=1 cargo test --workspace --lib reference -->

Results go to standard output, and everything else to standard error. A command exits with 0 on success, 1 on failure,
and 2 on a wrong call or config. `ebbtide COMMAND --help` prints the same as this page.

| Command | What it does |
|---|---|
";

/// The commands that have no subcommands, each with its full name.
fn leaves(name: String, command: &Command) -> Vec<(String, &Command)> {
    let below = command.get_subcommands().filter(|each| each.get_name() != "help" && !each.is_hide_set());
    let leaves: Vec<_> = below.flat_map(|each| leaves(format!("{name} {}", each.get_name()), each)).collect();
    if leaves.is_empty() { vec![(name, command)] } else { leaves }
}

fn cell(text: Option<&clap::builder::StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default().replace('|', "\\|").replace('\n', " ")
}

fn row(arg: &Arg) -> String {
    let mut notes = Vec::new();
    if arg.get_action().takes_values() {
        let values: Vec<_> = arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        notes.extend((!values.is_empty()).then(|| format!("[one of: {}]", values.join(", "))));
        notes.extend(arg.get_default_values().first().map(|value| format!("[default: `{}`]", value.display())));
    }
    notes.extend(arg.get_env().map(|variable| format!("[variable: `{}`]", variable.display())));
    let short = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let meaning = format!("{} {}", cell(arg.get_help()), notes.join(" "));
    format!("| `{short}{arg}` | {} |\n", meaning.trim())
}

#[test]
fn the_command_reference_is_current() {
    let mut root = Cli::command();
    root.build();
    let (mut index, mut sections) = (HEAD.to_owned(), String::new());
    for (name, command) in leaves("ebbtide".into(), &root) {
        let about = cell(command.get_about());
        index += &format!("| [`{name}`](#{}) | {about} |\n", name.replace(' ', "-"));
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
        sections += &format!("\n## {name}\n\n{about}.\n\n```\n{usage}\n```\n\n| Argument | Meaning |\n|---|---|\n");
        sections.extend(command.get_arguments().filter(|arg| arg.get_id() != "help" && !arg.is_hide_set()).map(row));
    }
    check("docs/commands.md", |_| index + &sections);
}
