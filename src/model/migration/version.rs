//! Compares the versions of kernels, distributions and kubelets, few of which follow semver.

use std::cmp::Ordering;

/// Words that put a version before its release.
pub const PRE_RELEASE: [&str; 4] = ["alpha", "beta", "pre", "rc"];

/// One component of a version. The variants are declared in the order in which different kinds compare.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    PreRelease(String),
    End,
    Word(String),
    /// The digit count and the digits, without leading zeros. Compared as text, so that no number can overflow.
    Number(usize, &'a str),
}

const ZERO: Part<'static> = Part::Number(0, "");

pub fn is_version(text: &str) -> bool {
    bare(text).starts_with(|c: char| c.is_ascii_digit())
}

fn bare(text: &str) -> &str {
    text.strip_prefix(['v', 'V']).unwrap_or(text)
}

/// Splits a version into runs of digits and runs of letters. Any other character is a separator.
fn parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    let mut rest = bare(text);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let is_number = rest.chars().next()?.is_ascii_digit();
        let ends = |c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != is_number;
        let (run, after) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        rest = after;
        Some(match run.to_ascii_lowercase() {
            _ if is_number => Part::Number(run.trim_start_matches('0').len(), run.trim_start_matches('0')),
            word if PRE_RELEASE.contains(&word.as_str()) => Part::PreRelease(word),
            word => Part::Word(word),
        })
    })
}

/// The parts without the zeros before a pre-release, since `6.8.0-rc3` equals `6.8-rc3`.
fn significant(text: &str) -> Vec<Part<'_>> {
    let mut kept = Vec::new();
    for part in parts(text) {
        while matches!(part, Part::PreRelease(_)) && kept.last() == Some(&ZERO) {
            kept.pop();
        }
        kept.push(part);
    }
    kept
}

/// Compares only as many parts as the target has, so that `5.15.0-1034-aws` equals both `5.15` and `5.15.0`.
pub fn compare(version: &str, target: &str) -> Ordering {
    let mut own = significant(version).into_iter();
    for wanted in significant(target) {
        match own.next().unwrap_or(if wanted == ZERO { ZERO } else { Part::End }).cmp(&wanted) {
            Ordering::Equal => {}
            unequal => return unequal,
        }
    }
    if matches!(own.next(), Some(Part::PreRelease(_))) { Ordering::Less } else { Ordering::Equal }
}

/// The release in an `osImage`: its first number with a dot, or else its first that is not part of a word.
pub fn release_of(os_image: &str) -> Option<&str> {
    let words = || os_image.split([' ', '(', ')', '/', '-', '_']).filter(|word| is_version(word));
    words().find(|word| word.contains('.')).or_else(|| words().next())
}

#[cfg(test)]
mod tests {
    use Ordering::*;

    use super::*;

    #[test]
    fn real_versions_compare_as_an_operator_would_expect() {
        for (version, expected, target) in [
            ("5.15.0-1034-aws", Equal, "5.15.0"),
            ("5.15.0-1034-aws", Equal, "5.15"),
            ("5.15.0-1034-aws", Greater, "5.4.0-1100-aws"),
            ("5.15.0-1034-aws", Greater, "5.15.0-999-aws"),
            ("5.15.0-1034-aws", Less, "5.15.0-1035"),
            ("5.15.0-1034-aws", Less, "5.150"),
            ("5.15.0", Less, "5.15.0-1034-aws"),
            ("6.1.94-99.176.amzn2023.x86_64", Equal, "6.1.94-99.176.amzn2023.x86_64"),
            ("6.1.94-99.176.amzn2023.x86_64", Less, "6.1.102-108.177.amzn2023.x86_64"),
            ("6.1.94-99.176.amzn2023.aarch64", Equal, "6.1.94-99.176"),
            ("6.1.94-99.176.amzn2023.x86_64", Greater, "6.1.9"),
            ("4.18.0-513.el8.x86_64", Less, "4.18.0-513.5.1.el8_9.x86_64"),
            ("6.6.56+", Equal, "6.6.56"),
            ("6.8.0-rc3", Less, "6.8.0"),
            ("6.8.0-rc3", Less, "6.8"),
            ("6.8.0-rc3", Greater, "6.7"),
            ("6.0.0-rc3", Less, "6"),
            ("6.8.1-rc1", Equal, "6.8"),
            ("6.8.0-rc1", Less, "6.8-rc3"),
            ("6.8-rc3", Equal, "6.8.0-rc3"),
            ("6.8.0-0.rc3.26.fc40.x86_64", Less, "6.8.0"),
            ("22.04.3", Equal, "22.04"),
            ("6.8.0-rc10", Greater, "6.8.0-rc3"),
            ("6.8.0", Greater, "6.8.0-rc3"),
            ("6.8.0-31-generic", Greater, "6.8.0-rc3"),
            ("v1.29.3-eks-ae9a62a", Equal, "1.29.3"),
            ("v1.30.4+k3s1", Greater, "v1.9"),
            ("v1.31.0-alpha.2", Less, "v1.31.0-beta.0"),
            ("22.04", Equal, "22.4.0"),
            ("2023", Less, "2023.4"),
            ("1.99999999999999999999999999", Greater, "1.9999999999999999999999999"),
        ] {
            assert_eq!(compare(version, target), expected, "{version} against {target}");
        }
    }

    #[test]
    fn the_release_is_found_in_real_os_images() {
        for (image, release) in [
            ("Ubuntu 22.04.3 LTS", Some("22.04.3")),
            ("Amazon Linux 2", Some("2")),
            ("Amazon Linux 2023.5.20240701", Some("2023.5.20240701")),
            ("Debian GNU/Linux 12 (bookworm)", Some("12")),
            ("Bottlerocket OS 1.19.2 (aws-k8s-1.29)", Some("1.19.2")),
            ("Talos (v1.7.0)", Some("v1.7.0")),
            ("K3s v1.29.3+k3s1", Some("v1.29.3+k3s1")),
            ("Container-Optimized OS from Google", None),
        ] {
            assert_eq!(release_of(image), release, "{image}");
        }
    }
}
