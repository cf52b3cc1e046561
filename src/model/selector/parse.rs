//! Parses label selectors in kubectl's syntax.

use std::iter::Peekable;
use std::str::FromStr;
use std::vec::IntoIter;

use super::{Operator, Requirement, Selector};
use crate::Name;
use crate::keys::{is_label_key, is_label_value};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a selector: {problem}; write it as for kubectl, such as `pool=batch,zone in (a,b),!spot`")]
pub struct SelectorError {
    text: String,
    problem: String,
}

type Tokens<'a> = Peekable<IntoIter<&'a str>>;

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        selector(&mut tokens(text)).map_err(|problem| SelectorError { text: text.to_owned(), problem })
    }
}

fn tokens(text: &str) -> Tokens<'_> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start_matches(BLANKS);
    while !rest.is_empty() {
        let length = if rest.starts_with("==") || rest.starts_with("!=") {
            2
        } else {
            rest.find(|c| SYMBOLS.contains(&c) || BLANKS.contains(&c)).unwrap_or(rest.len()).max(1)
        };
        let (token, after) = rest.split_at(length);
        tokens.push(token);
        rest = after.trim_start_matches(BLANKS);
    }
    tokens.into_iter().peekable()
}

fn selector(tokens: &mut Tokens<'_>) -> Result<Selector, String> {
    let mut requirements = Vec::new();
    while tokens.peek().is_some() {
        if !requirements.is_empty() {
            expect(tokens, ",")?;
        }
        requirements.push(requirement(tokens)?);
    }
    Ok(Selector { requirements })
}

fn requirement(tokens: &mut Tokens<'_>) -> Result<Requirement, String> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next().ok_or("a label key is missing at the end")?;
    if !is_label_key(key) {
        return Err(format!("{key:?} is not a label key"));
    }
    let (operator, values) = match tokens.next_if(|token| !negated && *token != ",") {
        None if negated => (Operator::DoesNotExist, Vec::new()),
        None => (Operator::Exists, Vec::new()),
        Some("=" | "==") => (Operator::In, vec![value(tokens)?]),
        Some("!=") => (Operator::NotIn, vec![value(tokens)?]),
        Some("in") => (Operator::In, set(tokens)?),
        Some("notin") => (Operator::NotIn, set(tokens)?),
        Some(">") => (Operator::Gt, vec![integer(tokens)?]),
        Some("<") => (Operator::Lt, vec![integer(tokens)?]),
        Some(other) => return Err(format!("{other:?} is not an operator")),
    };
    Ok(Requirement { key: key.into(), operator, values })
}

/// A label's value may be empty.
fn value(tokens: &mut Tokens<'_>) -> Result<Name, String> {
    let value = tokens.next_if(|token| !token.starts_with(SYMBOLS)).unwrap_or_default();
    if is_label_value(value) { Ok(value.into()) } else { Err(format!("{value:?} is not a label value")) }
}

fn integer(tokens: &mut Tokens<'_>) -> Result<Name, String> {
    let value = value(tokens)?;
    if value.parse::<i64>().is_ok() { Ok(value) } else { Err(format!("{value:?} is not an integer")) }
}

fn set(tokens: &mut Tokens<'_>) -> Result<Vec<Name>, String> {
    expect(tokens, "(")?;
    let mut values = vec![value(tokens)?];
    while tokens.next_if_eq(&",").is_some() {
        values.push(value(tokens)?);
    }
    // Match the API server, whose parser consumes commas in pairs and rejects a `)` right after a pair.
    let last_commas = values[1..].iter().rev().take_while(|value| value.is_empty()).count();
    if last_commas > 0 && last_commas % 2 == 0 {
        return Err("a list ends in two commas".to_owned());
    }
    expect(tokens, ")")?;
    Ok(values)
}

fn expect(tokens: &mut Tokens<'_>, wanted: &str) -> Result<(), String> {
    match tokens.next() {
        Some(token) if token == wanted => Ok(()),
        Some(token) => Err(format!("expected {wanted:?} before {token:?}")),
        None => Err(format!("{wanted:?} is missing at the end")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Labels;

    #[test]
    fn every_operator_matches_as_kubectl_does() {
        let labels = Labels::from_iter([("a", "1"), ("example.com/b", "")]);
        for (text, matches) in [
            ("", true),
            ("a==1, example.com/b=", true),
            ("a in (2, 1),!c", true),
            ("c notin (1),c!=2", true),
            ("a>0,a<2", true),
            ("a!=1", false),
            ("c", false),
            ("example.com/b>0", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["a=1,", ",a", "a b", "a in 1", "a in (1", "!a=1", "a>x", "a=b=c", "a:b", "a=é", "a in (1,,)"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
