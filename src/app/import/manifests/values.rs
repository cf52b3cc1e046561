//! Values as Go programs and the API server read them.

use std::time::Duration;

use ebbtide_model::{Quantity, keys};
use serde_yaml::Value;

/// Gives a value's meaning, or the cause and the fix.
pub type Reader<T> = fn(&str) -> Result<T, String>;

/// The most that a config takes.
const MOST_COUNT: u32 = 1_000_000;
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// `None` for null, a list or a map.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// kubectl reads the older YAML, in which `yes` is true.
pub fn flag(text: &str) -> Result<bool, String> {
    let is_true = keys::is_one_of(text, &keys::TRUE);
    let is_valid = is_true || keys::is_one_of(text, &keys::FALSE);
    is_valid.then_some(is_true).ok_or_else(|| format!("found {text:?}; write true or false"))
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = text.parse::<u64>().map_err(|_| format!("found {text:?}; write a whole number, zero or more"))?;
    Ok(count.min(MOST_COUNT.into()) as u32)
}

pub fn integer(text: &str) -> Result<i32, String> {
    text.parse().map_err(|_| format!("found {text:?}; write a whole number"))
}

pub fn span(text: &str) -> Result<Duration, String> {
    // humantime would take 5M for months.
    let span = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    span.map(|span| span.min(CENTURY))
        .ok_or_else(|| format!("{text:?} is not a duration; write one such as 30s or 1h30m"))
}

pub fn quantity(text: &str) -> Result<String, String> {
    match text.parse::<Quantity>() {
        Ok(quantity) if quantity.millis() < 0 => Err(format!("{text} is negative; write zero or more")),
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn label_key(text: &str) -> Result<String, String> {
    let problem = || format!("Kubernetes refuses the key {text:?}; write one such as example.com/name");
    keys::is_label_key(text).then(|| text.to_owned()).ok_or_else(problem)
}

pub fn label_value(text: &str) -> Result<String, String> {
    let problem = || format!("Kubernetes refuses the value {text:?}; use up to 63 letters, digits, `-`, `_` and `.`");
    keys::is_label_value(text).then(|| text.to_owned()).ok_or_else(problem)
}
