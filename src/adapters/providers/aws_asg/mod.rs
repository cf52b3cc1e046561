//! EC2 Auto Scaling: a group is one Auto Scaling group.

mod check;
mod client;
mod fleet;
mod management;
mod template;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_autoscaling::types::Activity;
use ebbtide_model::config::provider::{AwsConfig, Tags};
use ebbtide_model::provider::{Finding, GroupSpec, Order, Provider, ProviderError, Removed};
use ebbtide_model::{FailureClass, Listing, Name, Time};
use tokio::time::Instant;

use self::client::Clients;
use self::fleet::{Fleet, Standing, Termination};
use self::management::Managements;
use self::template::Described;
use super::shared::aws::Account;
use super::shared::aws::notices::{Follower, Notices};
use super::shared::listings::Listings;
use super::shared::secrets::quote;
use super::shared::{failure_class, lock, now, target_of};

/// An older failure says little of whether a launch would work now.
const FAILURE_LIFETIME: Duration = Duration::from_secs(900);
/// How long AWS might still describe an instance as it was before we terminated it.
const DESCRIBE_LAG: Duration = Duration::from_secs(120);

pub struct AwsAsg {
    config: AwsConfig,
    aws: Arc<Account>,
    listings: Arc<Listings>,
    managements: Managements,
    notices: Arc<Notices>,
    follower: Follower,
    /// AWS cannot guard a write, so ours at least take turns.
    write_lock: tokio::sync::Mutex<()>,
    terminated: Mutex<BTreeMap<Name, Instant>>,
    /// For each group, the latest finished activity before we last raised its target. No clocks are compared that way.
    before_order: Mutex<BTreeMap<Name, String>>,
}

impl AwsAsg {
    pub fn new(config: &AwsConfig, home: &kube::Client) -> Self {
        let aws = Arc::new(Account::new(&config.region, config.credentials.as_ref(), config.endpoint.as_deref(), home));
        Self {
            config: config.clone(),
            managements: Managements::new(aws.clone(), config.refresh),
            aws,
            listings: Arc::new(Listings::new(config.refresh)),
            notices: Arc::default(),
            follower: Follower::default(),
            write_lock: tokio::sync::Mutex::default(),
            terminated: Mutex::default(),
            before_order: Mutex::default(),
        }
    }

    async fn read(&self, group: &GroupSpec) -> Result<(Clients, Fleet), ProviderError> {
        let clients = Clients(self.aws.session().await?);
        if let Some(tags) = &group.config.discover {
            return Err(ProviderError::Refused(match clients.discover(tags, &[]).await?.as_slice() {
                [] => "no Auto Scaling group has the tags in `discover`; check them and the provider's `region`".into(),
                [first, ..] => {
                    format!("its tags match {first}, which is new or belongs to another group of the config")
                }
            }));
        }
        let fleet = Fleet::new(clients.describe(group.config.id()).await?)?;
        Ok((clients, fleet))
    }

    async fn fetch(&self, group: &GroupSpec) -> Result<Listing, ProviderError> {
        let (clients, fleet) = self.read(group).await?;
        let id = group.config.id();
        self.notices.note_listing(id, fleet.machines().map(|machine| machine.id).collect());
        let activities =
            if fleet.target() > fleet.live() { clients.activities(fleet.name()).await? } else { Vec::new() };
        let management = self.managements.of(&clients, &fleet).await?;
        let Described { template, varying_labels, .. } =
            Described::new(&self.config, &group.config, &fleet, &management.node_group);
        Ok(Listing {
            catalogue: None,
            machines: fleet.machines().map(|machine| self.notices.apply_to(machine)).collect(),
            target: Some(fleet.target()),
            counts_deleting: false,
            min: fleet.min(),
            max: Some(fleet.max()),
            weight: fleet.weight_of_new(),
            max_weight: fleet.max_weight_of_new(),
            template,
            varying_labels,
            zones: fleet.group.availability_zones().iter().map(|zone| zone.as_str().into()).collect(),
            unsettled: fleet.unsettled().or_else(|| management.unsettled(fleet.name())),
            launch_failure: launch_failure(&activities, lock(&self.before_order).get(id)),
        })
    }
}

fn status(activity: &Activity) -> &str {
    activity.status_code().map_or("", |code| code.as_str())
}

fn is_finished(activity: &Activity) -> bool {
    ["Successful", "Failed", "Cancelled"].contains(&status(activity))
}

/// One that fills the warm pool is for no order of ours. One "from warm pool" is.
fn is_launch(activity: &Activity) -> bool {
    activity.description().is_some_and(|text| text.starts_with("Launching") && !text.contains("into warm pool"))
}

/// The outcome of the latest launch since our order, if it failed.
fn launch_failure(activities: &[Activity], before_order: Option<&String>) -> Option<(FailureClass, String)> {
    let mut since_order =
        activities.iter().take_while(|it| before_order.is_none() || it.activity_id.as_ref() != before_order);
    let latest = since_order.find(|activity| is_launch(activity) && is_finished(activity))?;
    let is_recent = now().since(Time::from_seconds(latest.start_time()?.secs())) < FAILURE_LIFETIME;
    let message = latest.status_message().unwrap_or("a launch failed");
    (is_recent && status(latest) != "Successful").then(|| (failure_class(message), quote(message, [])))
}

#[async_trait]
impl Provider for AwsAsg {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        if group.config.discover.is_some() {
            // Its failure is kept under an id that no Auto Scaling group can have.
            let mut group = group.clone();
            group.config.id = Some(format!("discover:{}", group.key).into());
            return self.listings.get(&group, self.fetch(&group)).await;
        }
        self.listings.get(group, self.fetch(group)).await
    }

    async fn discover(&self, tags: &Tags, besides: &[Name]) -> Result<Vec<Name>, ProviderError> {
        Clients(self.aws.session().await?).discover(tags, besides).await
    }

    /// The first wait begins to read the queue. Whatever must not is given settings with none.
    async fn changed(&self) {
        if let Some(queue) = &self.config.queue_url {
            self.follower.start(queue, &self.aws, &self.notices, &self.listings);
        }
        self.listings.changed().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let (from, to) = target_of(order)?;
        let _guard = self.write_lock.lock().await;
        self.notices.allow_deleting();
        let (clients, fleet) = self.read(group).await?;
        let (name, target) = (fleet.name(), fleet.target());
        if target != from || target == to {
            self.listings.forget_group(group.config.id());
            let conflict = ProviderError::Conflict(format!("the target of {name} is {target}, not {from}"));
            return if target == to { Ok(()) } else { Err(conflict) };
        }
        if if to > from { to > fleet.max() } else { to < fleet.min() } {
            return Err(ProviderError::Refused(format!("{to} machines are outside the MinSize and MaxSize of {name}")));
        }
        let activities = clients.activities(name).await?;
        if to > from {
            let latest = activities.into_iter().find(is_finished).and_then(|activity| activity.activity_id);
            lock(&self.before_order).extend(latest.map(|latest| (group.config.id().clone(), latest)));
        } else if to < fleet.live() || activities.iter().any(|activity| is_launch(activity) && !is_finished(activity)) {
            // AWS would choose the victim.
            return Err(ProviderError::Conflict(format!("lowering {name} to {to} could cost a machine")));
        }
        let outcome = clients.set_desired(name, fleet.units_for(to)).await;
        self.listings.forget_group(group.config.id());
        outcome
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        let _guard = self.write_lock.lock().await;
        self.notices.allow_deleting();
        lock(&self.terminated).retain(|_, at| at.elapsed() < DESCRIBE_LAG);
        if lock(&self.terminated).contains_key(machine) {
            return Ok(Removed::Yes);
        }
        let (clients, fleet) = self.read(group).await?;
        let refused = |why: &str| Err(ProviderError::Refused(format!("{machine} of {} {why}", fleet.name())));
        let termination = match fleet.instance(machine).map(|instance| (fleet.standing(instance), instance)) {
            None if clients.is_in_some_group(machine).await? => {
                return refused("has moved to another group, or never was in it");
            }
            None | Some((Standing::Terminating, _)) => return Ok(Removed::Yes),
            Some((Standing::Pinned, _)) => return refused("is protected from scale-in; lift that to let it go"),
            Some((Standing::Aside, _)) => return refused("is on standby, in the warm pool or being detached"),
            Some((Standing::Starting | Standing::Running, instance)) => fleet.termination(instance),
        };
        if let Termination::RaisingFirst(units) = termination {
            clients.set_desired(fleet.name(), units).await?;
        }
        let outcome = clients.terminate(machine, termination != Termination::Replacing).await;
        self.listings.forget_group(group.config.id());
        match outcome {
            Err(ProviderError::Conflict(_)) => Ok(Removed::NotYet),
            Err(error) => Err(error),
            Ok(()) => {
                lock(&self.terminated).insert(machine.clone(), Instant::now());
                Ok(Removed::Yes)
            }
        }
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let Ok((clients, fleet)) = self.read(group).await else {
            return Vec::new();
        };
        self.inspect(group, &clients, &fleet).await
    }
}
