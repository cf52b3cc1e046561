//! A migration's condition, such as `kernel ge 5.15`: how it is parsed, and whether a node meets it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::version::{self, is_version};
use crate::{Labels, Name, Node, Time, keys};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub subject: Trait,
    pub comparison: Comparison,
    /// Only `in` and `notin` have more than one.
    pub targets: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trait {
    Kernel,
    Lsbrelease,
    Kubelet,
    InstanceType,
    Uptime,
    Label(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Comparison {
    Gt,
    Ge,
    Eq,
    Ne,
    Lt,
    Le,
    In,
    NotIn,
}

impl Comparison {
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Gt | Self::Ge | Self::Lt | Self::Le)
    }

    /// `orders` holds the result of comparing the value with each target.
    fn holds(self, mut orders: impl Iterator<Item = Ordering>) -> bool {
        match self {
            Self::Gt => orders.all(Ordering::is_gt),
            Self::Ge => orders.all(Ordering::is_ge),
            Self::Lt => orders.all(Ordering::is_lt),
            Self::Le => orders.all(Ordering::is_le),
            Self::Eq | Self::In => orders.any(Ordering::is_eq),
            Self::Ne | Self::NotIn => orders.all(Ordering::is_ne),
        }
    }
}

impl Trait {
    fn parse(text: &str) -> Result<Self, String> {
        let named = [Self::Kernel, Self::Lsbrelease, Self::Kubelet, Self::InstanceType, Self::Uptime];
        match text.strip_prefix("label:") {
            Some(key) if keys::is_label_key(key) => Ok(Self::Label(key.into())),
            Some(key) => Err(format!("{key:?} is not the key of a label")),
            None => named.into_iter().find(|each| each.to_string() == text).ok_or_else(|| {
                format!("{text:?} is no trait; write kernel, lsbrelease, kubelet, instance_type, uptime or label:KEY")
            }),
        }
    }

    /// The node's value for this trait, if it reports one. Always `None` for uptime, which needs a launch time.
    pub fn of<'a>(&self, node: &'a Node) -> Option<&'a str> {
        let value = match self {
            Self::Kernel => &node.info.kernel_version,
            Self::Kubelet => &node.info.kubelet_version,
            Self::Lsbrelease => return version::release_of(&node.info.os_image),
            _ => return self.in_labels(&node.labels),
        };
        is_version(value).then_some(value)
    }

    pub fn in_labels<'a>(&self, labels: &'a Labels) -> Option<&'a str> {
        let value = match self {
            Self::InstanceType => labels.get(keys::INSTANCE_TYPE).or_else(|| labels.get(keys::BETA_INSTANCE_TYPE)),
            Self::Label(key) => labels.get(key),
            _ => None,
        };
        value.map(Name::as_str)
    }
}

impl Condition {
    /// Parses the trait, operator and target of a NodeMigration. The error says what to write instead.
    pub fn parse(subject: &str, comparison: &str, target: &str) -> Result<Self, String> {
        let subject = Trait::parse(subject)?;
        let comparison: Comparison = (comparison.parse())
            .map_err(|_| format!("{comparison:?} is no operator; write gt, ge, eq, ne, lt, le, in or notin"))?;
        match (&subject, comparison.is_ordered()) {
            (Trait::Uptime, false) => return Err("uptime takes gt, ge, lt or le".into()),
            (Trait::InstanceType, true) => return Err("instance_type takes eq, ne, in or notin".into()),
            _ => {}
        }
        let targets: Vec<Name> = target.split(',').map(|each| each.trim().into()).collect();
        if targets.len() > 1 && !matches!(comparison, Comparison::In | Comparison::NotIn) {
            return Err(format!("{comparison} takes one target; a list goes with in or notin"));
        }
        let condition = Self { subject, comparison, targets };
        condition.targets.iter().try_for_each(|target| condition.check(target))?;
        Ok(condition)
    }

    fn check(&self, target: &str) -> Result<(), String> {
        let (is_valid, wanted) = match self.subject {
            Trait::Uptime => (span(target).is_some(), "a number of seconds, or a span such as 12h or 90d"),
            _ if self.compares_versions() => {
                (is_version(target) && !target.contains(char::is_whitespace), "a version, such as 5.15 or 1.30.2")
            }
            _ => (!target.is_empty() && keys::is_label_value(target), "the value of a label"),
        };
        is_valid.then_some(()).ok_or_else(|| format!("the target {target:?} is not {wanted}"))
    }

    pub fn compares_versions(&self) -> bool {
        match self.subject {
            Trait::Kernel | Trait::Lsbrelease | Trait::Kubelet => true,
            Trait::Label(_) => self.comparison.is_ordered(),
            Trait::InstanceType | Trait::Uptime => false,
        }
    }

    /// Whether a node that was launched at `born` meets the condition. `None` if that cannot be determined.
    ///
    /// Uptime is measured at the fixed time `asked`, so that the set of failing nodes does not grow while they are
    /// being replaced.
    pub fn is_met_by(&self, node: &Node, born: Option<Time>, asked: Time) -> Option<bool> {
        match (&self.subject, self.subject.of(node)) {
            (Trait::Uptime, _) => {
                let target = span(self.targets.first()?)?.as_millis() as i128;
                let uptime = i128::from(asked.millis() - born?.millis());
                Some(self.comparison.holds([uptime.cmp(&target)].into_iter()))
            }
            // As for a selector, a missing label differs from every value.
            (Trait::Label(_), None) => Some(matches!(self.comparison, Comparison::Ne | Comparison::NotIn)),
            (_, value) => self.accepts(value?),
        }
    }

    /// Whether `value` meets the condition. `None` if the condition compares versions and `value` is not a version.
    pub fn accepts(&self, value: &str) -> Option<bool> {
        let order = |target: &Name| match self.subject {
            _ if self.compares_versions() => version::compare(value, target),
            Trait::InstanceType => value.to_ascii_lowercase().cmp(&target.to_ascii_lowercase()),
            _ => value.cmp(target.as_str()),
        };
        (!self.compares_versions() || is_version(value)).then(|| self.comparison.holds(self.targets.iter().map(order)))
    }

    /// The targets as a NodeMigration writes them, separated by commas.
    pub fn target(&self) -> String {
        self.targets.iter().map(Name::as_str).collect::<Vec<_>>().join(",")
    }
}

fn span(text: &str) -> Option<Duration> {
    // humantime reads `M` as months, which few users mean, so reject it.
    let in_words = || humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    text.parse().ok().map(Duration::from_secs).or_else(in_words)
}

impl fmt::Display for Trait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Kernel => Cow::from("kernel"),
            Self::Lsbrelease => "lsbrelease".into(),
            Self::Kubelet => "kubelet".into(),
            Self::InstanceType => "instance_type".into(),
            Self::Uptime => "uptime".into(),
            Self::Label(key) => format!("label:{key}").into(),
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.subject, self.comparison, self.target())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SystemInfo;

    fn parse(text: &str) -> Result<Condition, String> {
        let words: Vec<_> = text.splitn(3, ' ').collect();
        Condition::parse(words[0], words[1], words[2])
    }

    #[test]
    fn each_trait_is_judged_by_each_of_its_operators() {
        let node = Node {
            labels: Labels::from_iter([(keys::INSTANCE_TYPE, "Standard_D4s_v3"), ("image", "v10"), ("team", "Red")]),
            info: SystemInfo {
                kernel_version: "5.15.0-1034-aws".into(),
                os_image: "Ubuntu 22.04.3 LTS".into(),
                kubelet_version: "v1.29.3-eks-ae9a62a".into(),
                ..SystemInfo::default()
            },
            ..Node::default()
        };
        let (born, asked) = (Time::from_seconds(0), Time::from_seconds(3 * 86_400));
        let met = "kernel ge 5.15.0; kernel gt 5.4; kernel le 5.15; kernel lt 6; kernel eq 5.15.0-1034-aws; \
            kernel ne 5.15.0-1035; kernel in 6.1, 5.15; kernel notin 6.1,5.4; lsbrelease eq 22.04; kubelet lt 1.30; \
            instance_type eq standard_d4s_v3; instance_type notin m5.large,m6i.large; uptime lt 90d; \
            uptime le 259200; uptime gt 2 days; label:image gt v9; label:team in Red,Blue; label:absent ne x";
        let failed = "kernel gt 5.15; kernel lt 5.15.0; kernel ge 6.1.94-99.176.amzn2023.x86_64; kernel notin 5.15; \
            lsbrelease ge 24.04; kubelet ne v1.29; instance_type in m5.large; uptime lt 3d; uptime ge 1w; \
            label:image eq v010; label:team eq red; label:absent eq x; label:absent ge 1";
        for (cases, expected) in [(met, Some(true)), (failed, Some(false)), ("label:team ge 2", None)] {
            for case in cases.split("; ") {
                assert_eq!(parse(case).unwrap().is_met_by(&node, Some(born), asked), expected, "{case}");
            }
        }
        for case in ["kernel ne 5", "lsbrelease ge 1", "kubelet lt 2", "instance_type ne a", "uptime lt 1d"] {
            assert_eq!(parse(case).unwrap().is_met_by(&Node::default(), None, asked), None, "{case}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (case, fix) in [
            ("kernal ge 5", "write kernel"),
            ("kernel >= 5", "write gt"),
            ("kernel ge latest", "not a version"),
            ("kernel ge ", "not a version"),
            ("kernel in 5.15,", "not a version"),
            ("kernel in 5.15 6.1", "not a version"),
            ("kernel eq 5.15,6.1", "in or notin"),
            ("uptime eq 5d", "takes gt"),
            ("uptime lt 5M", "such as 12h"),
            ("instance_type gt m5.large", "takes eq"),
            ("instance_type ne ", "value of a label"),
            ("label: eq a", "key of a label"),
        ] {
            assert!(parse(case).is_err_and(|error| error.contains(fix)), "{case}: {:?}", parse(case));
        }
    }
}
