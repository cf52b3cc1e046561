//! Tables that say why a setting has no counterpart.

/// Keys, and their reason. A reason also covers the keys below its own, and `*` in a key stands for any text.
pub type Reasons = &'static [(&'static [&'static str], &'static str)];

pub fn find(reasons: Reasons, key: &str) -> Option<&'static str> {
    let covers = |known: &&str| {
        let mut parts = key.split('.').filter_map(|part| part.split('[').next());
        known.split('.').all(|known| parts.next().is_some_and(|part| is_like(part, known)))
    };
    reasons.iter().find(|(keys, _)| keys.iter().any(covers)).map(|(_, reason)| *reason)
}

fn is_like(part: &str, known: &str) -> bool {
    known.split_once('*').map_or(part == known, |(start, end)| part.starts_with(start) && part.ends_with(end))
}
