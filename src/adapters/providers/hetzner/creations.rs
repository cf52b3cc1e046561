//! Follows each server that Hetzner has accepted until it runs.
//!
//! A creation can still fail after the reply, and the server then vanishes or stays off. Only its action says why. To
//! spare the rate limit, the action is read only once a listing gives cause.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ebbtide_model::provider::{GroupSpec, ProviderError};
use ebbtide_model::{FailureClass, Machine, MachineState, Name};

use super::client::Client;
use super::wire::{Action, Server};
use crate::providers::shared::lock;

/// Keyed by the server's name.
#[derive(Default)]
pub struct Creations(Mutex<BTreeMap<Name, Creation>>);

#[derive(Clone)]
pub struct Creation {
    group: Name,
    action: u64,
    machine: Machine,
}

impl Creations {
    pub fn add(&self, group: &GroupSpec, action: u64, machine: Machine) {
        lock(&self.0).insert(machine.id.clone(), Creation { group: group.config.id().clone(), action, machine });
    }

    pub fn forget(&self, name: &Name) {
        lock(&self.0).remove(name);
    }

    pub fn of(&self, group: &GroupSpec) -> Vec<Creation> {
        lock(&self.0).values().filter(|it| it.group == *group.config.id()).cloned().collect()
    }

    /// The machines that could not be made. `servers` must have been listed after `creations` was taken.
    pub async fn failed(
        &self,
        client: &Client,
        creations: Vec<Creation>,
        servers: &[Server],
    ) -> Result<Vec<Machine>, ProviderError> {
        let mut failed = Vec::new();
        for Creation { action, mut machine, .. } in creations {
            match servers.iter().find(|server| server.name == machine.id).map(|server| server.status.as_str()) {
                Some("running" | "deleting") => self.forget(&machine.id),
                _ if matches!(machine.state, MachineState::Failed { .. }) => failed.push(machine),
                None | Some("off") => match client.get::<Action>(&format!("actions/{action}"), "action").await {
                    Ok(Action { error: Some(problem), .. }) => {
                        let class = if problem.is_sold_out() { FailureClass::SoldOut } else { FailureClass::Other };
                        machine.state = MachineState::Failed { class, message: client.describe(&problem).await };
                        if let Some(creation) = lock(&self.0).get_mut(&machine.id) {
                            creation.machine = machine.clone();
                        }
                        failed.push(machine);
                    }
                    Ok(action) if action.status == "running" => {}
                    Err(failure) if failure.code != "not_found" => return Err(failure.error),
                    _ => self.forget(&machine.id),
                },
                Some(_) => {}
            }
        }
        Ok(failed)
    }
}
