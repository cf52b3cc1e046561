//! Text that a script or a reader was meant to replace, such as `${CLUSTER_NAME}` or `<<ZONE>>`.

use std::ops::Range;

use serde_yaml::Value;

/// Begins each word that stands in for a value, so that one search finds them all.
pub const FILL_IN: &str = "fill-in";
const BRACKETS: [(&str, &str); 5] = [("${", "}"), ("$(", ")"), ("<<", ">>"), ("{{", "}}"), ("<", ">")];

/// Where the first placeholder is.
pub fn find(text: &str) -> Option<Range<usize>> {
    text.match_indices(['$', '<', '{']).find_map(|(start, _)| {
        let rest = &text[start..];
        let bracketed =
            |(open, close): &(&str, &str)| Some(rest.strip_prefix(open)?.find(close)? + open.len() + close.len());
        let variable = || {
            let name = rest.strip_prefix('$').filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))?;
            Some(1 + name.bytes().take_while(|c| matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b'_')).count())
        };
        BRACKETS.iter().find_map(bracketed).or_else(variable).map(|length| start..start + length)
    })
}

/// The text with a word in place of each placeholder, and the placeholders. Any label or name may hold such a word.
pub fn fill(mut text: &str) -> (String, Vec<&str>) {
    let (mut filled, mut found) = (String::new(), Vec::new());
    while let Some(Range { start, end }) = find(text) {
        let words = text[start..end].split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let words = Vec::from_iter(std::iter::once(FILL_IN).chain(words.take(5)));
        filled.extend([&text[..start], words.join("-").to_lowercase().as_str()]);
        found.push(&text[start..end]);
        text = &text[end..];
    }
    (filled + text, found)
}

/// YAML with a plain word in place of each `${…}`.
pub struct Masked {
    pub text: String,
    originals: Vec<String>,
}

const MASK: &str = "_ebbtide_mask_";

impl Masked {
    pub fn new(yaml: &str) -> Self {
        let mut masked = Self { text: String::new(), originals: Vec::new() };
        for mut line in yaml.split_inclusive('\n') {
            while let Some((before, (name, after))) =
                line.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
            {
                masked.text += &format!("{before}{MASK}{}{MASK}", masked.originals.len());
                masked.originals.push(format!("${{{name}}}"));
                line = after;
            }
            masked.text += line;
        }
        masked
    }

    pub fn restore(&self, value: Value) -> Value {
        match value {
            Value::String(text) => {
                let original = |number: &str| self.originals.get(number.parse::<usize>().ok()?).map(String::as_str);
                let parts = text.split(MASK).enumerate();
                parts
                    .map(|(at, part)| original(part).filter(|_| at % 2 == 1).unwrap_or(part))
                    .collect::<String>()
                    .into()
            }
            Value::Sequence(items) => Value::Sequence(items.into_iter().map(|item| self.restore(item)).collect()),
            Value::Mapping(entries) => {
                Value::Mapping(entries.into_iter().map(|(key, it)| (self.restore(key), self.restore(it))).collect())
            }
            other => other,
        }
    }
}
