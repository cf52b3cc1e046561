//! EC2 with no Auto Scaling group: a group is the instances that carry its tags, of any type in the catalogue.

mod allocatable;
mod api;
mod bottlerocket;
mod catalogue;
mod check;
mod fleet;
mod images;
mod instance_type;
mod instances;
mod nodeadm;
mod prices;
mod setup;
mod shortages;
mod stock;
mod template;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ebbtide_model::config::provider::Ec2Config;
use ebbtide_model::provider::{Finding, GroupSpec, Launch, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Catalogue, Listing, Machine, MachineState, Name};
use serde_json::json;

use self::api::Api;
use self::catalogue::Publisher;
use self::fleet::Fleet;
use self::instances::{DESCRIBE_LAG, Instance, Recent, State, Tags, group_tags, order_tags};
use self::shortages::{ShortageLog, is_lack_of_capacity};
use self::stock::{Stock, Supplier};
use self::template::{Template, is_missing};
use super::shared::Fault;
use super::shared::aws::notices::{Follower, Notices, check_queue};
use super::shared::listings::Listings;
use super::shared::secrets::Secrets;
use super::shared::{launch_of, lock, not_ours, now};

pub struct Ec2 {
    api: Arc<Api>,
    secrets: Secrets,
    supplier: Supplier,
    publisher: Mutex<Publisher>,
    shortages: ShortageLog,
    recent: Recent,
    listings: Arc<Listings>,
    notices: Arc<Notices>,
    follower: Follower,
}

impl Ec2 {
    pub fn new(config: &Ec2Config, home: &kube::Client) -> Self {
        let api = Arc::new(Api::new(config, home));
        Self {
            supplier: Supplier::new(api.clone()),
            api,
            secrets: Secrets::new(home),
            publisher: Mutex::default(),
            shortages: ShortageLog::default(),
            recent: Recent::default(),
            listings: Arc::new(Listings::new(config.refresh)),
            notices: Arc::default(),
            follower: Follower::default(),
        }
    }

    async fn instances(&self, tags: &Tags) -> Result<Vec<Instance>, ProviderError> {
        Ok(self.recent.complete(instances::find(&self.api, tags).await?, tags))
    }

    fn catalogue(&self, stock: &Arc<Stock>, instances: &[Instance]) -> Result<Arc<Catalogue>, ProviderError> {
        lock(&self.publisher).publish(&self.api.config, stock, self.shortages.current(), instances)
    }

    async fn fetch(&self, group: &GroupSpec, key: &Name) -> Result<Listing, ProviderError> {
        let stock = self.supplier.stock().await?;
        let mut instances = self.instances(&group_tags(&self.api.config, group)).await?;
        instances.retain(|instance| instance.state != State::Terminated);
        self.notices.note_listing(key, instances.iter().map(|instance| instance.id.clone()).collect());
        let (types, images) = (stock.types.get()?, stock.images.get()?);
        let machine = |instance: &Instance| {
            let kind = types.get(&instance.kind).filter(|_| stock.images.error.is_none());
            let drifted = kind.is_some_and(|kind| images.has_drifted(instance, kind));
            self.notices.apply_to(Machine { drifted, ..instance.machine() })
        };
        let machines = instances.iter().map(machine).collect();
        Ok(Listing { machines, catalogue: Some(self.catalogue(&stock, &instances)?), ..Listing::default() })
    }

    async fn design<'a>(
        &self,
        stock: &'a Arc<Stock>,
        group: &GroupSpec,
        launch: &Launch,
    ) -> Result<(Fleet<'a>, Template), ProviderError> {
        let (config, catalogue) = (&self.api.config, self.catalogue(stock, &[])?);
        let fleet = Fleet::plan(config, stock, &catalogue, &self.shortages.current(), group, launch)?;
        let machines = (fleet.planned.image, fleet.is_spot);
        let template = Template::design(config, &self.secrets, stock, machines, group, launch).await?;
        Ok((fleet, template))
    }

    async fn launch(&self, group: &GroupSpec, launch: &Launch) -> Result<(), ProviderError> {
        let earlier = self.instances(&order_tags(&self.api.config, group, &launch.token)).await?;
        if earlier.len() >= launch.count as usize {
            return Ok(());
        }
        // Soon after a call, only EC2's stored answer tells a partial fill from a lagging list. Much later, EC2 may
        // have forgotten the token, and would launch the whole order again.
        if earlier.iter().any(|instance| instance.launched.is_none_or(|at| now().since(at) > DESCRIBE_LAG)) {
            return Err(ProviderError::SoldOut(format!("EC2 made {} of {} instances", earlier.len(), launch.count)));
        }
        let stock = self.supplier.stock().await?;
        let (fleet, template) = self.design(&stock, group, launch).await?;
        template.ensure(&self.api).await?;
        let session = self.api.account.session().await?;
        let answer = self.api.ec2("CreateFleet", &fleet.request(&self.api.config, &template)).await;
        let answer = answer.map_err(|fault| self.launch_failure(&fleet, fault))?;
        let made = fleet.instances(&answer);
        let outcome = fleet.outcome(&answer, made.len(), &session);
        made.into_iter().for_each(|instance| self.recent.note(instance));
        fleet.shortages(&answer).into_iter().for_each(|shortage| self.shortages.note(shortage));
        outcome
    }

    fn launch_failure(&self, fleet: &Fleet<'_>, Fault { code, error }: Fault) -> ProviderError {
        if let Some(shortage) = fleet.shortage(&code, "") {
            self.shortages.note(shortage);
        }
        match code.as_str() {
            // The image or the subnet has changed since a call whose reply was lost. A repeat finds what that call made.
            "IdempotentParameterMismatch" | "IdempotentCallInProgress" => {
                ProviderError::Unavailable("EC2 has taken this order before, and does not list all of it yet".into())
            }
            // EC2 takes a moment to know of a new template.
            code if is_missing(code) => ProviderError::Unavailable(error.to_string()),
            code if is_lack_of_capacity(code) => ProviderError::SoldOut(error.to_string()),
            _ => error,
        }
    }

    async fn try_rights(&self, group: &GroupSpec) -> Result<Vec<Finding>, ProviderError> {
        let (api, listing, stock) = (&self.api, self.list(group).await?, self.supplier.stock().await?);
        let catalogue = self.catalogue(&stock, &[])?;
        let mut findings = check::gaps(&api.config, &stock, &catalogue, group);
        if let Some(launch) = check::sample(&catalogue, group) {
            match self.design(&stock, group, &launch).await {
                Ok((fleet, template)) => findings.extend(check::try_launching(api, &fleet, &template).await),
                Err(error) => findings.push(Finding::failure(error.to_string(), "nothing can be launched until then")),
            }
        }
        let live = listing.machines.iter().find(|machine| machine.state != MachineState::Deleting);
        findings.extend(check::try_terminating(api, live.map(|machine| &machine.id)).await);
        let session = api.account.session().await?;
        findings.extend(check_queue(&session, api.config.queue_url.as_deref()).await);
        Ok(findings)
    }
}

#[async_trait]
impl Provider for Ec2 {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        // Listings are kept by id, and groups of two pools may have the same.
        let key = Name::from(format!("{}/{}", group.key.pool, group.config.id()));
        let mut keyed = group.clone();
        keyed.config.id = Some(key.clone());
        self.listings.get(&keyed, self.fetch(group, &key)).await
    }

    /// The first wait begins to read the queue. Whatever must not is given settings with none.
    async fn changed(&self) {
        if let Some(queue) = &self.api.config.queue_url {
            self.follower.start(queue, &self.api.account, &self.notices, &self.listings);
        }
        self.listings.changed().await;
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        let launch = launch_of(order)?;
        self.notices.allow_deleting();
        let outcome = self.launch(group, launch).await;
        self.listings.forget();
        outcome
    }

    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        self.notices.allow_deleting();
        let tags = group_tags(&self.api.config, group);
        let described = Vec::from_iter(instances::find_by_id(&self.api, machine).await?);
        let instance = match self.recent.complete(described, &tags).into_iter().find(|it| it.id == *machine) {
            Some(instance) if !instance.has(&tags) => return Err(not_ours(machine)),
            Some(instance) if instance.is_alive() => instance,
            _ => return Ok(Removed::Yes),
        };
        let outcome = self.api.ec2("TerminateInstances", &json!({"InstanceId": [machine]})).await;
        if outcome.is_ok() {
            self.recent.note(Instance { state: State::ShuttingDown, ..instance });
        }
        self.listings.forget();
        match outcome {
            Ok(_) => Ok(Removed::Yes),
            // It is so new that this part of EC2 has not heard of it.
            Err(fault) if fault.code == "InvalidInstanceID.NotFound" => Ok(Removed::NotYet),
            Err(fault) => Err(fault.error),
        }
    }

    /// A listing that fails is reported by the caller.
    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        self.try_rights(group).await.unwrap_or_default()
    }
}
