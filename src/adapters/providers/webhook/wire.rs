//! The JSON of the three calls on machines, as `config/providers/webhook-openapi.yaml` describes it.

use ebbtide_model::{FailureClass, Labels, Machine, MachineState, Name, Taint, Time};
use serde::{Deserialize, Serialize};

use super::catalogue::Offering;

#[derive(Deserialize)]
pub struct List {
    /// It has no default, so that some other JSON is never taken for an empty group.
    pub machines: Vec<Listed>,
    pub max: Option<u32>,
}

#[derive(Deserialize)]
pub struct Listed {
    pub name: Name,
    pub owner: Option<String>,
    pub state: State,
    pub message: Option<String>,
    created: Option<Time>,
    provider_id: Option<Name>,
    system_uuid: Option<Name>,
    node_name: Option<Name>,
    interrupted: Option<bool>,
    at_risk: Option<bool>,
    pub offering: Option<Offering>,
    drifted: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Starting,
    Running,
    Deleting,
    Failed,
    SoldOut,
}

impl From<Listed> for Machine {
    fn from(listed: Listed) -> Self {
        let failed = |class| MachineState::Failed { class, message: listed.message.unwrap_or_default() };
        let known = |value: Option<Name>| value.filter(|value| !value.is_empty());
        Self {
            id: listed.name.clone(),
            state: match listed.state {
                State::Starting => MachineState::Starting,
                State::Running => MachineState::Running,
                State::Deleting => MachineState::Deleting,
                State::Failed => failed(FailureClass::Other),
                State::SoldOut => failed(FailureClass::SoldOut),
            },
            created: listed.created,
            provider_id: known(listed.provider_id),
            node_ref: known(listed.node_name),
            system_uuid: known(listed.system_uuid),
            hostname: Some(listed.name),
            host: None,
            interrupted: listed.interrupted.unwrap_or(false),
            at_risk: listed.at_risk == Some(true) && listed.interrupted != Some(true),
            offering: listed.offering.as_ref().map(Offering::name),
            drifted: listed.drifted == Some(true),
            ..Self::default()
        }
    }
}

#[derive(Serialize)]
pub struct Create<'a> {
    pub owner: &'a str,
    pub pool: &'a str,
    pub labels: &'a Labels,
    pub taints: &'a [Taint],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offering: Option<Offering>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
}

#[derive(Serialize)]
pub struct Size {
    pub cpus: u16,
    pub memory_bytes: i64,
    pub disk_bytes: i64,
}

#[derive(Deserialize)]
pub struct Problem {
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_is_told_from_a_notice() {
        let flags = |more: &str| {
            let json = format!(r#"{{"name": "a", "state": "running"{more}}}"#);
            let machine = Machine::from(serde_json::from_str::<Listed>(&json).unwrap());
            (machine.at_risk, machine.interrupted)
        };
        assert_eq!(flags(""), (false, false));
        assert_eq!(flags(r#", "at_risk": true"#), (true, false));
        assert_eq!(flags(r#", "at_risk": true, "interrupted": true"#), (false, true));
    }
}
