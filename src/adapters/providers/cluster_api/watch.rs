//! Keeps the Cluster API objects of one namespace current.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::Name;
use ebbtide_model::provider::ProviderError;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use super::Management;
use super::family::Objects;
use super::objects::{Kind, MachineObject, Object, Scalable};
use crate::kubernetes::{Mirror, Source};

/// Watches that keep failing are replaced after this long: the kubeconfig may have rotated, or an upgrade of Cluster
/// API may have withdrawn our version.
const RENEWAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Watches {
    pub changed: Arc<Notify>,
    running: Mutex<Option<Arc<Mirrors>>>,
}

struct Mirrors {
    started: Instant,
    deployments: Mirror<Scalable>,
    sets: Mirror<Scalable>,
    machines: Mirror<MachineObject>,
}

impl Watches {
    /// Starts the watches if need be, and waits for their first lists.
    pub async fn read(&self, management: &Management) -> Result<Objects, ProviderError> {
        let mirrors = self.mirrors(management).await?;
        match tokio::try_join!(mirrors.deployments.read(), mirrors.sets.read(), mirrors.machines.read()) {
            Ok((deployments, sets, machines)) => Ok(Objects { deployments, sets, machines }),
            Err(error) => {
                if self.running.lock().await.take_if(|running| running.started.elapsed() > RENEWAL).is_some() {
                    management.forget_version();
                }
                Err(error.into())
            }
        }
    }

    async fn mirrors(&self, management: &Management) -> Result<Arc<Mirrors>, ProviderError> {
        if let Some(mirrors) = self.running.lock().await.clone() {
            return Ok(mirrors);
        }
        let client = management.api.client().await?;
        let source = async |kind| management.collection(kind).await.map(|path| Source::new(&client, path));
        let (deployments, sets) = (source(Kind::MachineDeployment).await?, source(Kind::MachineSet).await?);
        let machines = source(Kind::Machine).await?;
        let start = || Mirrors {
            started: Instant::now(),
            deployments: Mirror::spawn(
                deployments,
                |json| scalable(Kind::MachineDeployment, json),
                self.changed.clone(),
            ),
            sets: Mirror::spawn(sets, |json| scalable(Kind::MachineSet, json), self.changed.clone()),
            machines: Mirror::spawn(machines, member, self.changed.clone()),
        };
        Ok(self.running.lock().await.get_or_insert_with(|| Arc::new(start())).clone())
    }
}

fn scalable(kind: Kind, json: &str) -> serde_json::Result<(Name, Scalable)> {
    serde_json::from_str(json).map(|object: Object| (object.metadata.name.clone(), Scalable::new(kind, object)))
}

fn member(json: &str) -> serde_json::Result<(Name, MachineObject)> {
    serde_json::from_str(json).map(|object: Object| (object.metadata.name.clone(), MachineObject::new(object)))
}
