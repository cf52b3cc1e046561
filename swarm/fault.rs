//! Injected failures.

use std::fmt;
use std::str::FromStr;

use kube::ResourceExt;

use super::server::Object;

/// On a MachineDeployment it holds a [`Rule`] for new machines. On a Machine or a Node it holds that one's fault.
pub const ANNOTATION: &str = "swarm.ebbtide.dev/fault";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    SoldOut,
    NeverJoins,
    Slow,
    /// Its kubelet falls silent after a while.
    Dies,
    /// Its kubelet is silent.
    Dead,
}

impl Fault {
    const ALL: [Self; 5] = [Self::SoldOut, Self::NeverJoins, Self::Slow, Self::Dies, Self::Dead];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::SoldOut => "sold-out",
            Self::NeverJoins => "never-joins",
            Self::Slow => "slow",
            Self::Dies => "dies",
            Self::Dead => "dead",
        }
    }

    pub fn of(object: &Object) -> anyhow::Result<Option<Self>> {
        Ok(Rule::of(object)?.map(|rule| rule.fault))
    }
}

/// A fault, and the share of machines that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    fault: Fault,
    percent: u32,
}

impl Rule {
    pub fn of(object: &Object) -> anyhow::Result<Option<Self>> {
        let rule = object.annotations().get(ANNOTATION).map(|text| text.parse()).transpose();
        rule.map_err(|error| anyhow::anyhow!("the annotation {ANNOTATION}: {error}"))
    }

    /// The fault of a group's machine with this serial number. Faults are spread evenly, so a run can be repeated.
    pub fn fault_of(self, serial: u32) -> Option<Fault> {
        (serial % 100 * self.percent % 100 < self.percent).then_some(self.fault)
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, share) = text.split_once(':').unwrap_or((text, "100%"));
        let fault = Fault::ALL.into_iter().find(|fault| fault.as_str() == name);
        let known = || Fault::ALL.map(Fault::as_str).join(", ");
        let percent = share.strip_suffix('%').and_then(|number| number.parse().ok()).filter(|percent| *percent <= 100);
        Ok(Self {
            fault: fault.ok_or_else(|| format!("{name:?} is not a fault; use one of {}", known()))?,
            percent: percent.ok_or_else(|| format!("{share:?} is not a share; write it from 0% to 100%"))?,
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}%", self.fault.as_str(), self.percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_hits_exactly_that_many_of_a_hundred() {
        for percent in 0..=100 {
            let rule: Rule = format!("dies:{percent}%").parse().unwrap();
            assert_eq!((1..=100).filter_map(|serial| rule.fault_of(serial)).count(), percent);
        }
    }

    #[test]
    fn a_wrong_rule_says_what_is_right() {
        assert!("soldout".parse::<Rule>().unwrap_err().contains("sold-out"));
        assert!("slow:0.5".parse::<Rule>().unwrap_err().contains("0% to 100%"));
    }
}
