//! The container's command line, as Go's pflag reads it.

use ebbtide_model::UsageError;

use super::left_out;
use super::workload::Workload;
use crate::import::manifests::values::{self, Reader};
use crate::import::manifests::{Field, Manifest};
use crate::import::reasons;
use crate::import::report::Fate;

pub struct Flags<'a> {
    pub manifest: &'a Manifest,
    all: Vec<Flag<'a>>,
}

pub struct Flag<'a> {
    /// The argument that it is in, under the name `--flag`.
    pub field: Field<'a>,
    /// What follows its `=`.
    attached: Option<String>,
    /// The next argument, if that is no flag.
    next: Option<String>,
}

impl Flag<'_> {
    fn text(&self) -> &str {
        self.attached.as_deref().or(self.next.as_deref()).unwrap_or_default()
    }

    pub fn read<T>(&self, read: Reader<T>) -> Result<Option<T>, UsageError> {
        self.field.parse(self.text(), read)
    }

    /// Reads it, and reports what it has become.
    pub fn carry<T>(&self, read: Reader<T>, to: &str) -> Result<Option<T>, UsageError> {
        Ok(self.read(read)?.inspect(|_| self.field.carried(to)))
    }

    /// A switch takes no value from the next argument: `--switch false` turns it on.
    pub fn is_on(&self) -> Result<Option<bool>, UsageError> {
        self.field.parse(self.attached.as_deref().unwrap_or("true"), values::flag)
    }
}

impl<'a> Flags<'a> {
    pub fn of(workload: &Workload<'a>) -> Result<Self, UsageError> {
        let arguments = [workload.container.get("command").items()?, workload.container.get("args").items()?].concat();
        let program = arguments.first().and_then(|it| it.value.as_str()?.rsplit('/').next());
        let is_shell = matches!(program, Some("sh" | "bash" | "ash"));
        let mut words = Vec::new();
        for field in &arguments {
            let text = values::scalar(field.value).ok_or_else(|| field.refuse("write this argument in quotes"))?;
            let text = workload.expand(&text);
            let parts = if is_shell { shell_words(&text) } else { vec![text.trim().to_owned()] };
            words.extend(parts.into_iter().map(|word| (field, word)));
        }
        // What comes before the program's name in a script is the shell's own.
        let is_program = |word: &str| word.ends_with("cluster-autoscaler") && !is_flag(word);
        let start = words.iter().position(|(_, word)| is_program(word)).filter(|_| is_shell).unwrap_or(0);
        let mut all = Vec::new();
        for (index, (field, word)) in words.iter().enumerate().skip(start).filter(|(_, (_, word))| is_flag(word)) {
            let word = word.trim_start_matches('-');
            let (name, attached) =
                word.split_once(['=', ' ']).map_or((word, None), |(name, it)| (name, Some(it.into())));
            let next = words.get(index + 1).map(|(_, next)| next.clone()).filter(|next| !is_flag(next));
            all.push(Flag { field: field.named(format!("--{}", name.replace('_', "-"))), attached, next });
        }
        Ok(Self { manifest: workload.manifest, all })
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &Flag<'a>> {
        self.all.iter().filter(move |flag| flag.field.key.strip_prefix("--") == Some(name))
    }

    /// Of a flag that is given twice, the last counts.
    pub fn get(&self, name: &'static str) -> Option<&Flag<'a>> {
        self.all(name).last()
    }

    /// As it is written.
    pub fn text(&self, name: &'static str) -> Option<&str> {
        self.get(name).map(Flag::text)
    }

    /// Reports a default of Cluster Autoscaler's that the config now states.
    pub fn note_default(&self, name: &str, text: impl Into<String>) {
        self.manifest.note(&format!("--{name}"), Fate::Default, text);
    }

    pub fn report_the_rest(&self) {
        for Flag { field, .. } in self.all.iter().filter(|flag| !self.manifest.has_note(&flag.field.key)) {
            match reasons::find(left_out::FLAGS, field.key.trim_start_matches('-')) {
                Some(reason) => field.left_out(reason),
                None => {
                    self.manifest.note(&field.key, Fate::Unknown, "it is not carried over, since no such flag is known")
                }
            }
        }
    }
}

/// `-10` is a value.
fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Splits a script at blanks, and takes its quotes and comments away.
fn shell_words(script: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    for c in lines.flat_map(|line| line.trim_end_matches('\\').chars().chain([' '])) {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (None, ' ' | '\t' | ';') => words.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty())),
            (Some(open), _) if open == c => quote = None,
            _ => word.push(c),
        }
    }
    words
}
