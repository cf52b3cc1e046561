//! The regular expressions that people write for names of groups: all of Go's syntax but `{n}` and `(?…)`.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

/// Bounds the time that a search takes.
const MAX_DEPTH: usize = 3;

/// Alternatives, each a row of parts.
pub struct Pattern(Vec<Vec<Part>>);

enum Part {
    Start,
    End,
    Char { ranges: Vec<RangeInclusive<char>>, is_negated: bool },
    Group(Pattern),
    Repeated { part: Box<Part>, may_lack: bool, may_repeat: bool },
}

type Text<'a> = Peekable<Chars<'a>>;
/// The places in a name that the parts so far can reach.
type Places = BTreeSet<usize>;

impl Pattern {
    pub fn new(text: &str) -> Option<Self> {
        Self::parse(&mut text.chars().peekable(), 0)
    }

    fn parse(text: &mut Text<'_>, depth: usize) -> Option<Self> {
        let (mut rows, mut row) = (Vec::new(), Vec::new());
        loop {
            match text.next() {
                None if depth == 0 => break,
                Some(')') if depth > 0 => break,
                Some('|') => rows.push(std::mem::take(&mut row)),
                first => row.push(Part::parse(first?, text, depth)?),
            }
        }
        rows.push(row);
        Some(Self(rows))
    }

    /// Anywhere in the name, as Cluster Autoscaler searches.
    pub fn is_found_in(&self, name: &str) -> bool {
        let name = Vec::from_iter(name.chars());
        !self.advance(&name, &(0..=name.len()).collect()).is_empty()
    }

    fn advance(&self, name: &[char], from: &Places) -> Places {
        self.0
            .iter()
            .flat_map(|row| row.iter().fold(from.clone(), |places, part| part.advance(name, &places)))
            .collect()
    }
}

impl Part {
    fn parse(first: char, text: &mut Text<'_>, depth: usize) -> Option<Self> {
        let part = match first {
            '^' => Self::Start,
            '$' => Self::End,
            '.' => Self::Char { ranges: Vec::new(), is_negated: true },
            '(' if depth < MAX_DEPTH => Self::Group(Pattern::parse(text, depth + 1)?),
            '[' => Self::class(text)?,
            '\\' => Self::Char { ranges: escaped(text.next()?)?, is_negated: false },
            '(' | ')' | '{' | '*' | '+' | '?' => return None,
            plain => Self::Char { ranges: vec![plain..=plain], is_negated: false },
        };
        let Some(sign) = text.next_if(|c| "*+?".contains(*c)) else { return Some(part) };
        // A lazy repeat finds the same names.
        text.next_if_eq(&'?');
        Some(Self::Repeated { part: Box::new(part), may_lack: sign != '+', may_repeat: sign != '?' })
    }

    fn class(text: &mut Text<'_>) -> Option<Self> {
        let is_negated = text.next_if_eq(&'^').is_some();
        let mut ranges = Vec::new();
        loop {
            match text.next()? {
                ']' if !ranges.is_empty() => return Some(Self::Char { ranges, is_negated }),
                '[' => return None,
                '\\' => ranges.extend(escaped(text.next()?)?),
                first if text.next_if_eq(&'-').is_some() => match text.next_if(|last| *last != ']') {
                    Some(last) => ranges.push(first..=last),
                    None => ranges.extend([first..=first, '-'..='-']),
                },
                plain => ranges.push(plain..=plain),
            }
        }
    }

    fn advance(&self, name: &[char], from: &Places) -> Places {
        match self {
            Self::Start => from.iter().copied().filter(|at| *at == 0).collect(),
            Self::End => from.iter().copied().filter(|at| *at == name.len()).collect(),
            Self::Char { ranges, is_negated } => {
                let fits = |c: &char| ranges.iter().any(|range| range.contains(c)) != *is_negated;
                from.iter().filter(|at| name.get(**at).is_some_and(fits)).map(|at| at + 1).collect()
            }
            Self::Group(pattern) => pattern.advance(name, from),
            Self::Repeated { part, may_lack, may_repeat } => {
                let mut reached = part.advance(name, from);
                let mut new = reached.clone();
                while *may_repeat && !new.is_empty() {
                    new = &part.advance(name, &new) - &reached;
                    reached.extend(&new);
                }
                if *may_lack { &reached | from } else { reached }
            }
        }
    }
}

fn escaped(c: char) -> Option<Vec<RangeInclusive<char>>> {
    match c {
        'd' => Some(vec!['0'..='9']),
        'w' => Some(vec!['0'..='9', 'a'..='z', 'A'..='Z', '_'..='_']),
        _ => c.is_ascii_punctuation().then(|| vec![c..=c]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_searched_as_go_does_it() {
        for (pattern, found, missed) in [
            (r".*t2\.large.*", "eks-t2.large-1", "eks-t2xlarge"),
            ("spot", "eks-spot-a", "eks-ondemand"),
            ("^eks-(spot|cheap)-[a-c]$", "eks-cheap-b", "eks-cheap-bb"),
            (r"^m\d+g?-[^x-]+$", "m10g-ab", "m5-a-b"),
            ("^(ab*)*c|z$", "abbaac", "abbzd"),
        ] {
            let parsed = Pattern::new(pattern).unwrap();
            assert!(parsed.is_found_in(found) && !parsed.is_found_in(missed), "{pattern}");
        }
        assert!(["(?i)a", "a{2}", "*a", "(a", "a)", "[a", r"\b"].iter().all(|text| Pattern::new(text).is_none()));
    }
}
