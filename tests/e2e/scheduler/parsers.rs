//! Seeded texts, well formed and not, that our parsers and the real API server must read alike.

use ebbtide_model::{Labels, Quantity, Selector};
use serde_json::json;

use super::dice::{Dice, setting};
use crate::harness::{CONFIG_MAPS, ControlPlane, NODES, Options, names};

#[tokio::test]
async fn quantities_and_selectors_are_read_as_the_api_server_reads_them() {
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let texts = setting("PARSER_TEXTS", 600) as usize;
    let faults = [compare_quantities(&plane, texts).await, compare_selectors(&plane, texts).await].concat();
    assert!(faults.is_empty(), "{} texts are read differently:\n{}", faults.len(), faults.join("\n"));
}

/// Drops, repeats or replaces a part of some texts.
fn mutate(dice: &mut Dice, mut parts: Vec<&'static str>, strays: &[&'static str]) -> String {
    while dice.chance(40) && !parts.is_empty() {
        let at = dice.below(parts.len());
        match dice.below(3) {
            0 => drop(parts.remove(at)),
            1 => parts.insert(at, parts[at]),
            _ => parts.insert(at, dice.pick(strays)),
        }
    }
    parts.concat()
}

fn assert_both_answers_are_common(what: &str, accepted: usize, texts: usize) {
    eprintln!("{texts} {what}, {accepted} accepted");
    assert!(10 * accepted > texts && 10 * (texts - accepted) > texts, "{accepted} of {texts} {what} are accepted");
}

fn quantity(dice: &mut Dice) -> String {
    const SUFFIXES: [&str; 24] = [
        "", "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E-2", "e+06",
        "e-12", "K", "GB", "mi",
    ];
    let sign = dice.pick(&["", "", "", "", "+", "-"]);
    let whole = dice.pick(&["", "0", "1", "7", "007", "15", "999", "1024", "123456789", "9223372036854775807"]);
    let fraction = dice.pick(&["", "", "", ".", ".0", ".5", ".001", ".0001", ".3333333333333"]);
    let parts = vec![sign, whole, fraction, dice.pick(&SUFFIXES)];
    mutate(dice, parts, &[".", "-", "i", "x", "_", ",", "µ", "m"])
}

/// The server writes a whole number and a suffix, which takes no parser to read.
fn canonical_millis(text: &str) -> Option<i64> {
    let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |suffixes: [&str; 7], base: i128| Some(base.pow(suffixes.iter().position(|s| *s == suffix)? as u32));
    let factor = match suffix.strip_prefix('e') {
        Some(exponent) => 10_i128.checked_pow((exponent.parse::<i32>().ok()? + 3).try_into().ok()?)?,
        None if suffix == "m" => 1,
        None => {
            1000 * power(["", "k", "M", "G", "T", "P", "E"], 1000)
                .or(power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024))?
        }
    };
    digits.parse::<i128>().ok()?.checked_mul(factor)?.try_into().ok()
}

async fn compare_quantities(plane: &ControlPlane, texts: usize) -> Vec<String> {
    let (mut dice, mut faults, mut accepted) = (Dice::new(1), Vec::new(), 0);
    for text in (0..texts).map(|_| quantity(&mut dice)) {
        let node = json!({"metadata": {"name": "n"}, "status": {"capacity": {"memory": text}}});
        let answer = plane.try_call("POST", &format!("{NODES}?dryRun=All"), Some(node)).await;
        let answer = answer.map(|node| node["status"]["capacity"]["memory"].as_str().unwrap().to_owned());
        let ours = text.parse::<Quantity>().map(Quantity::millis);
        let has_digits = text.split(char::is_alphabetic).next().unwrap().contains(|c: char| c.is_ascii_digit());
        accepted += usize::from(ours.is_ok());
        let agrees = match (&answer, &ours) {
            // The server reads `Gi` or `-` as zero. In a config that is a slip, and the server never writes it.
            (Ok(theirs), Err(_)) => !has_digits && theirs == "0",
            // Beyond 64 bits of thousandths, the server's own figures are not dependable.
            (Ok(theirs), Ok(i64::MAX)) => theirs.parse::<Quantity>().is_ok(),
            (Ok(theirs), Ok(ours)) => {
                theirs.parse::<Quantity>().map(Quantity::millis) == Ok(*ours)
                    && (*theirs == text || canonical_millis(theirs) == Some(*ours))
            }
            // It was parsed, and is no capacity.
            (Err((422, _)), Ok(ours)) => *ours < 0,
            (Err((400, _)), Err(_)) => true,
            (Err(_), _) => false,
        };
        if !agrees {
            faults.push(format!("{text:?}: the server says {answer:?}, and we say {ours:?}"));
        }
    }
    assert_both_answers_are_common("quantities", accepted, texts);
    faults
}

const KEYS: [&str; 4] = ["a", "b", "example.com/c", "in"];
const VALUES: [&str; 6] = ["1", "20", "x", "X_y.z", "", "notin"];

fn selector(dice: &mut Dice) -> String {
    let requirement = |dice: &mut Dice| {
        let (key, value, blank) = (dice.pick(&KEYS), dice.pick(&VALUES), dice.pick(&["", "", " "]));
        match dice.below(6) {
            0 => vec![dice.pick(&["", "!"]), blank, key],
            1 => vec![key, dice.pick(&[" in", " notin"]), blank, "(", value, ")"],
            2 => vec![key, dice.pick(&[" in", " notin"]), "(", value, ",", blank, dice.pick(&VALUES), ")"],
            3 => vec![key, dice.pick(&[">", "<"]), blank, dice.pick(&["0", "5", "020", "x"])],
            _ => vec![key, blank, dice.pick(&["=", "==", "!="]), value],
        }
    };
    let parts = dice.some(2, requirement).join(&",");
    mutate(dice, parts, &[",", "(", ")", "=", "!", " ", "\t", "-", "/", "é", "*", "A."])
}

async fn compare_selectors(plane: &ControlPlane, texts: usize) -> Vec<String> {
    let (mut dice, mut faults, mut accepted) = (Dice::new(2), Vec::new(), 0);
    let mut labelled = Vec::new();
    for name in (10..30).map(|at| format!("m{at}")) {
        let labels: Labels = dice.some(5, |dice| (dice.pick(&KEYS), dice.pick(&VALUES))).into_iter().collect();
        plane.create(CONFIG_MAPS, json!({"metadata": {"name": name, "labels": labels}})).await;
        labelled.push((name, labels));
    }
    for text in (0..texts).map(|_| selector(&mut dice)) {
        let escaped: String = text.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = plane.try_call("GET", &format!("{CONFIG_MAPS}?labelSelector={escaped}"), None).await;
        let theirs = answer.as_ref().map(|list| names(list["items"].as_array().unwrap()));
        let ours = text.parse::<Selector>().map(|selector| {
            let matching = labelled.iter().filter(|(_, labels)| selector.matches(labels));
            matching.map(|(name, _)| name.as_str()).collect::<Vec<_>>()
        });
        accepted += usize::from(ours.is_ok());
        if !matches!((&theirs, &ours), (Err((400, _)), Err(_)))
            && theirs.as_ref().ok().is_none_or(|t| Ok(t) != ours.as_ref())
        {
            faults.push(format!("{text:?}: the server says {theirs:?}, and we say {ours:?}"));
        }
    }
    assert_both_answers_are_common("selectors", accepted, texts);
    faults
}
