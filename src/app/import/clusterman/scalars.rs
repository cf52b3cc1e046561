//! Values as Clusterman reads them: YAML 1.1, with text converted to the type that is wanted.

use std::time::Duration;

use ebbtide_model::{CPU, EPHEMERAL_STORAGE, MEMORY, keys};
use serde_yaml::Value;

/// The most that a config takes for `max_nodes`.
const MOST: u32 = 1_000_000;
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

pub fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Err("write one value, and no list or tag".into()),
    }
}

pub fn flag(value: &Value) -> Result<bool, String> {
    let text = text(value)?;
    match text.trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("found {text:?}; write true or false")),
    }
}

/// Python reads a quoted "false" as true where it does not convert it, so nobody can tell what was meant.
pub fn unconverted_flag(value: &Value) -> Result<bool, String> {
    match (flag(value)?, value.as_str().map(str::to_lowercase).as_deref()) {
        (false, Some("false" | "f" | "n" | "0")) => {
            Err("Clusterman takes this text as true; write true or false, with no quotes".into())
        }
        (flag, _) => Ok(flag),
    }
}

fn number(text: &str) -> Result<f64, String> {
    let digits = text.trim().replace('_', "");
    if digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("Clusterman may read {text:?} as octal; write it with no leading zero"));
    }
    let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| format!("found {text:?}; write a number with no unit, such as 10 or 0.7"))
}

fn whole(text: &str, least: i64, most: i64) -> Result<i64, String> {
    let number = number(text)?;
    let is_valid = number.fract() == 0.0 && (least as f64..=most as f64).contains(&number);
    is_valid
        .then_some(number as i64)
        .ok_or_else(|| format!("found {text}; write a whole number from {least} to {most}"))
}

pub fn count(value: &Value) -> Result<u32, String> {
    whole(&text(value)?, 0, MOST.into()).map(|count| count as u32)
}

/// `None` for no limit.
pub fn count_or_infinity(value: &Value) -> Result<Option<u32>, String> {
    let text = text(value)?;
    let is_infinite = ["inf", ".inf"].contains(&text.trim().to_lowercase().as_str());
    if is_infinite { Ok(None) } else { whole(&text, 0, u32::MAX.into()).map(|count| Some(count as u32)) }
}

/// A negative number, which turns a wait off, is zero.
pub fn seconds(value: &Value) -> Result<Duration, String> {
    let most = CENTURY.as_secs() as i64;
    whole(&text(value)?, -most, most).map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

pub fn share(value: &Value) -> Result<f64, String> {
    let share = number(&text(value)?)?;
    (0.0..=1.0).contains(&share).then_some(share).ok_or_else(|| format!("found {share}; write a share from 0 to 1"))
}

pub fn setpoint(value: &Value) -> Result<f64, String> {
    Some(share(value)?).filter(|share| *share > 0.0).ok_or_else(|| "write a share above 0, such as 0.7".into())
}

/// A count, or a percentage rounded down to a whole one. Only zero becomes zero.
pub fn portion(value: &Value) -> Result<Value, String> {
    let text = text(value)?;
    match text.trim().strip_suffix('%').map(number).transpose()? {
        None => count(value).map(Value::from),
        Some(0.0) => Ok(0.into()),
        Some(percent @ 0.0..=100.0) => Ok(format!("{}%", percent.floor().max(1.0)).into()),
        Some(_) => Err(format!("found {text}; write a percentage from 0 to 100")),
    }
}

/// English such as `90d` or `1 hour and 30 minutes`, in which `M` is minutes too.
pub fn span(value: &Value) -> Result<Duration, String> {
    let text = text(value)?;
    let plain = text.to_lowercase().replace(", ", " ").replace(" and ", " ");
    let span = humantime::parse_duration(plain.trim()).ok().filter(|span| *span <= CENTURY);
    span.ok_or_else(|| format!("{text:?} is not a length of time; write digits and a unit, such as 10m, 2h or 90d"))
}

pub fn label_key(value: &Value) -> Result<String, String> {
    let key = text(value)?;
    let problem = format!("Kubernetes refuses the key {key:?}; write one such as example.com/name");
    keys::is_label_key(&key).then_some(key).ok_or(problem)
}

/// Under Kubernetes' names.
pub fn resources(value: &Value) -> Result<Vec<&'static str>, String> {
    let names = value.as_sequence().ok_or("write a list, such as [disk, gpus]")?;
    let translate = |name: &Value| match text(name)?.as_str() {
        "cpus" => Ok(CPU),
        "mem" => Ok(MEMORY),
        "disk" => Ok(EPHEMERAL_STORAGE),
        "gpus" => Ok("nvidia.com/gpu"),
        other => Err(format!("Clusterman knows no resource {other:?}; write cpus, mem, disk or gpus, or remove it")),
    };
    names.iter().map(translate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::output::duration;

    fn yaml(text: &str) -> Value {
        serde_yaml::from_str(text).unwrap()
    }

    /// The expected lengths are those that parsedatetime gives.
    #[test]
    fn spans_are_as_long_as_clusterman_takes_them() {
        for (text, expected) in [
            ("5M", "5m"),
            ("5 mins", "5m"),
            ("2 hours", "2h"),
            ("1.5h", "90m"),
            ("1 hour and 30 minutes", "90m"),
            ("1 hour, 30 minutes", "90m"),
            ("2w", "14d"),
            ("90d", "90d"),
        ] {
            assert_eq!(span(&yaml(text)).map(duration), Ok(expected.into()), "{text}");
        }
        // Clusterman takes 300 for three o'clock.
        assert!(span(&yaml("300")).is_err() && span(&yaml("1,5h")).is_err());
    }

    #[test]
    fn numbers_and_flags_follow_the_older_yaml() {
        assert_eq!(["1_000", "'1000'", "1000.0"].map(|text| count(&yaml(text))), [Ok(1000), Ok(1000), Ok(1000)]);
        assert!(["010", "1:30", "10.5", "-1", "1,000", ".nan", "true"].iter().all(|text| count(&yaml(text)).is_err()));
        assert_eq!(["inf", ".inf", "7"].map(|it| count_or_infinity(&yaml(it))), [Ok(None), Ok(None), Ok(Some(7))]);
        assert_eq!(["Yes", "off", "'false'"].map(|text| flag(&yaml(text))), [Ok(true), Ok(false), Ok(false)]);
        assert!(unconverted_flag(&yaml("'false'")).is_err() && unconverted_flag(&yaml("no")) == Ok(false));
        assert_eq!(
            ["2.9%", "0.5%", "0%", "'3'"].map(|it| portion(&yaml(it)).unwrap()),
            ["2%", "1%", "0", "3"].map(yaml)
        );
    }
}
