//! What a provider talks to, as a test sees it, and one group on it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_adapters::providers;
use ebbtide_model::config::provider::ProviderConfig;
use ebbtide_model::config::{Group, Pool};
use ebbtide_model::provider::{GroupSpec, Launch, NewMachine, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Catalogue, Effect, Labels, Listing, Name, Selector, Taint};
use serde_json::{Value, json};

use super::gate::Gate;
use crate::harness::{ControlPlane, DEADLINE, free_port, objects};

pub type Names = BTreeSet<String>;

#[async_trait(?Send)]
pub trait Platform {
    /// The provider's config, which points at the gate.
    fn config(&self) -> Value;

    fn gate(&self) -> &Gate;

    /// Set if groups buy from a catalogue. They should allow only on-demand machines of two cores, so that each pod of
    /// the tests under the daemon takes a machine.
    fn requirements(&self) -> Option<Vec<&'static str>> {
        None
    }

    async fn add_group(&self, id: &str);

    /// Lets whatever works in the background do what it has been asked to.
    async fn work(&self, _id: &str) {}

    /// Ends the deletions that linger after `work`.
    async fn finish_deletions(&self, _id: &str) {}

    /// The truth about what the group has that is not being deleted, by the ids that the provider lists.
    async fn machines(&self, id: &str) -> Names;

    /// Makes a machine as near to the group as can be without being ours, and returns its name.
    async fn add_stranger(&self, id: &str) -> String;

    async fn has_stranger(&self, id: &str, name: &str) -> bool {
        self.machines(id).await.contains(name)
    }

    async fn sell_out(&self, id: &str);

    /// With a catalogue: capacity runs out after this many more machines, whatever their offering.
    async fn leave_stock(&self, _id: &str, _count: u32) {}

    /// The Node that a machine registers, once it has got that far. Its name ends with the machine's id, and it has every
    /// resource that the group or the offering promises.
    async fn node_of(&self, _id: &str, machine: &str) -> Option<Value> {
        Some(small_node(machine))
    }
}

/// It has every resource that `size: small` promises, or it would count as still starting.
pub fn small_node(name: &str) -> Value {
    let mut node = objects::node(name, "1950m", "3400Mi", &[]);
    node["status"]["allocatable"]["ephemeral-storage"] = "43Gi".into();
    node
}

pub fn write(folder: &Path, name: &str, text: &str) -> PathBuf {
    std::fs::write(folder.join(name), text).unwrap();
    folder.join(name)
}

pub fn names(names: &[&str]) -> Names {
    names.iter().map(|name| (*name).to_owned()).collect()
}

/// A group of the platform, as the config would have it.
pub fn group_of(platform: &dyn Platform, name: &str) -> Value {
    match platform.requirements() {
        Some(requirements) => json!({"name": name, "requirements": requirements}),
        None => json!({"name": name, "size": "small"}),
    }
}

fn marks() -> (Labels, Vec<Taint>) {
    (Labels::from_iter([("worker-type", "burst")]), vec![Taint::new("spot", "true", Effect::NoSchedule)])
}

pub fn launch(token: &str, count: u32, offerings: &[&str]) -> Order {
    let ((labels, taints), offerings) = (marks(), offerings.iter().copied().map(Name::from).collect());
    Order::Launch(Launch { token: token.into(), count, offerings, labels, taints })
}

/// The cheapest offering that meets the requirements, and one that is in stock if there is any.
fn cheapest(catalogue: &Catalogue, requirements: &Selector) -> Name {
    let allowed = catalogue.entries().iter().filter(|entry| requirements.matches(&entry.template.labels));
    let ranked = allowed.filter_map(|entry| Some(((!entry.is_available, entry.price()?), &entry.name)));
    ranked.min_by(|a, b| a.partial_cmp(b).unwrap()).expect("no offering meets the requirements").1.clone()
}

pub fn by_name(names: &[&str]) -> Order {
    let (labels, taints) = marks();
    let machine = |name: &&str| NewMachine { name: (*name).into(), labels: labels.clone(), taints: taints.clone() };
    Order::Names(names.iter().map(machine).collect())
}

/// A provider and one of its groups.
pub struct Subject<'a> {
    pub platform: &'a dyn Platform,
    pub provider: Arc<dyn Provider>,
    pub spec: GroupSpec,
    pub id: String,
}

impl<'a> Subject<'a> {
    pub async fn new(platform: &'a dyn Platform, id: &str) -> Self {
        platform.add_group(id).await;
        Self::with(platform, id, json!({}))
    }

    /// A new provider, with these settings in place of the platform's. Its home cluster is a port of ours that is shut.
    pub fn with(platform: &'a dyn Platform, id: &str, settings: Value) -> Self {
        thread_local!(static SHUT: u16 = free_port());
        let home = kube::Config::new(format!("http://127.0.0.1:{}", SHUT.with(|port| *port)).parse().unwrap());
        Self::at_home(platform, id, settings, &home.try_into().unwrap())
    }

    pub fn at_home(platform: &'a dyn Platform, id: &str, settings: Value, home: &kube::Client) -> Self {
        let mut config = platform.config();
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let config: ProviderConfig = serde_json::from_value(config).unwrap();
        let group = Group { id: Some(id.into()), ..serde_json::from_value(group_of(platform, "group")).unwrap() };
        assert_eq!(config.validate().and(config.validate_group(&group)), Ok(()));
        let spec = GroupSpec::new(&Pool::new("pool", 100), &group);
        Self { platform, provider: providers::build(&config, home), spec, id: id.to_owned() }
    }

    /// As after a crash: it remembers nothing.
    pub fn restarted(&self) -> Self {
        Self::with(self.platform, &self.id, json!({}))
    }

    pub async fn list(&self) -> Result<Arc<Listing>, ProviderError> {
        self.provider.list(&self.spec).await
    }

    pub async fn order(&self, order: &Order) -> Result<(), ProviderError> {
        self.provider.order(&self.spec, order).await
    }

    pub async fn remove_once(&self, machine: &str) -> Result<Removed, ProviderError> {
        self.provider.remove(&self.spec, &machine.into()).await
    }

    /// Calls again until it is done, as the controller does.
    pub async fn remove(&self, machine: &str) -> Result<(), ProviderError> {
        while self.remove_once(machine).await? == Removed::NotYet {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// The platform works on meanwhile, and once more afterwards.
    pub async fn alongside<T>(&self, action: impl Future<Output = T>) -> T {
        let is_done = Cell::new(false);
        let action = async {
            let outcome = tokio::time::timeout(DEADLINE, action).await;
            is_done.set(true);
            outcome.unwrap_or_else(|_| panic!("gave up on {}", self.id))
        };
        let work = async {
            while !is_done.get() {
                tokio::time::sleep(Duration::from_millis(40)).await;
                self.platform.work(&self.id).await;
            }
        };
        let (outcome, ()) = tokio::join!(action, work);
        self.platform.work(&self.id).await;
        outcome
    }

    pub async fn listed(&self, holds: impl Fn(&Listing) -> bool) -> Arc<Listing> {
        let started = std::time::Instant::now();
        loop {
            match self.list().await {
                Ok(listing) if holds(&listing) => return listing,
                other => assert!(started.elapsed() < DEADLINE, "{} stays {other:?}", self.id),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn truth(&self) -> Names {
        self.platform.machines(&self.id).await
    }

    /// An order for this many machines in an empty group, in the form that the provider takes.
    pub async fn first_order(&self, count: u32) -> Order {
        let names: Vec<String> = (0..count).map(|serial| format!("{}-{serial}", self.id)).collect();
        let listing = self.list().await.unwrap();
        match (listing.catalogue.as_deref().zip(self.spec.config.requirements.as_ref()), listing.target) {
            (Some((catalogue, requirements)), _) => {
                launch(&format!("{}-first", self.id), count, &[cheapest(catalogue, requirements).as_str()])
            }
            (None, Some(_)) => Order::Target { from: 0, to: count },
            (None, None) => by_name(&names.iter().map(String::as_str).collect::<Vec<_>>()),
        }
    }

    pub async fn filled(&self, count: u32) -> Vec<String> {
        self.alongside(self.order(&self.first_order(count).await)).await.unwrap();
        self.listed(|listing| listing.live() == count).await.machines.iter().map(|it| it.id.to_string()).collect()
    }

    /// The problems that `check` finds.
    pub async fn problems(&self) -> String {
        self.provider.check(&self.spec).await.iter().map(|finding| format!("{}\n", finding.problem)).collect()
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Binds the roles on a page of the docs to a service account of the namespace `default`.
pub async fn grant_documented_roles(plane: &ControlPlane, page: &str, account: &str) {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    let roles = text.split("```yaml").filter_map(|rest| rest.split("```").next()).find(|it| it.contains("kind: Role"));
    for role in roles.unwrap().split("\n---") {
        let role = plane.apply(serde_yaml::from_str(role).unwrap()).await;
        let (kind, metadata) = (role["kind"].as_str().unwrap(), &role["metadata"]);
        let binding = json!({
            "apiVersion": role["apiVersion"],
            "kind": format!("{kind}Binding"),
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        });
        plane.apply(binding).await;
    }
}
