//! A server of the user's own, behind three HTTP calls: list, create by name and delete by name. A fourth call
//! serves a catalogue.

mod catalogue;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use ebbtide_model::config::provider::WebhookConfig;
use ebbtide_model::provider::{Finding, GroupSpec, Launch, NewMachine, Order, Provider, ProviderError, Removed};
use ebbtide_model::{Catalogue, CatalogueEntry, Listing, Machine, Name};
use futures::future::join_all;
use reqwest::{Method, StatusCode};

use self::catalogue::{Offering, Served};
use self::wire::{Create, List, Listed, Problem, State};
use super::shared::https::{self, Https};
use super::shared::launches::{self, AT_ONCE};
use super::shared::listings::Listings;
use super::shared::refreshed::Refreshed;
use super::shared::secrets::{Secret, Secrets, quote};
use super::shared::{combine, launch_of, names_of, not_ours, require_dns_label, user_data};

pub struct Webhook {
    config: WebhookConfig,
    secrets: Secrets,
    https: Https,
    listings: Listings,
    catalogue: Refreshed<Catalogue>,
}

impl Webhook {
    pub fn new(config: &WebhookConfig, home: &kube::Client) -> Self {
        Self {
            config: config.clone(),
            secrets: Secrets::new(home),
            https: Https::new(config.ca_file.clone()),
            listings: Listings::new(config.refresh),
            catalogue: Refreshed::new("the webhook's catalogue", config.catalogue_refresh),
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Create<'_>>) -> Result<Vec<u8>, ProviderError> {
        let certificate = self.secrets.read_optional(self.config.client_certificate.as_ref()).await?;
        let key = self.secrets.read_optional(self.config.client_key.as_ref()).await?;
        let identity = certificate.zip(key).map(|(certificate, key)| format!("{}\n{}", certificate.text(), key.text()));
        let url = format!("{}{path}", self.config.url.trim_end_matches('/'));
        let mut request = self.https.client(identity)?.request(method.clone(), url);
        if let Some(token) = self.secrets.read_optional(self.config.token.as_ref()).await? {
            request = request.header(http::header::AUTHORIZATION, https::authorization("Bearer ", token.token())?);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let (status, answer) = https::send(request, &self.config.url).await.map_err(|it| it.error)?;
        if status.is_success() || method == Method::DELETE && status == StatusCode::NOT_FOUND {
            return Ok(answer);
        }
        let problem = serde_json::from_slice::<Problem>(&answer).map(|it| format!(": {}", it.message));
        let text = format!("{method} {path} got {status}{}", quote(&problem.unwrap_or_default(), &self.sent().await));
        Err(match status.as_u16() {
            507 => ProviderError::SoldOut(text),
            408 | 429 | 500.. => ProviderError::Unavailable(text),
            _ => ProviderError::Refused(text),
        })
    }

    /// The secrets that the server has seen, and so might echo.
    async fn sent(&self) -> Vec<Secret> {
        let mut sent = Vec::new();
        for source in [&self.config.token, &self.config.user_data].into_iter().flatten() {
            sent.extend(self.secrets.read(source).await);
        }
        sent
    }

    async fn fetch(&self, group: &GroupSpec) -> Result<List, ProviderError> {
        let path = machines_path(group);
        let answer = self.call(Method::GET, &path, None).await?;
        let sent = self.sent().await;
        let unreadable = |why: &str| ProviderError::Unavailable(format!("cannot read {path}: {}", quote(why, &sent)));
        let mut list: List = serde_json::from_slice(&answer).map_err(|error| unreadable(&error.to_string()))?;
        let mut names = BTreeSet::new();
        for machine in &mut list.machines {
            if !names.insert(machine.name.clone()) {
                return Err(unreadable(&format!("it lists {} twice", machine.name)));
            }
            machine.message = machine.message.take().map(|message| quote(&message, &sent));
        }
        Ok(list)
    }

    async fn catalogue(&self) -> Result<Arc<Catalogue>, ProviderError> {
        let fetch = async {
            let answer = self.call(Method::GET, "/catalogue", None).await?;
            let sent = self.sent().await;
            let served = serde_json::from_slice::<Served>(&answer).map_err(|error| error.to_string());
            let unusable =
                |why: String| ProviderError::Refused(format!("cannot use /catalogue: {}", quote(&why, &sent)));
            served.and_then(Served::into_catalogue).map_err(unusable)
        };
        self.catalogue.get(fetch).await
    }

    fn owns(&self, machine: &Listed) -> bool {
        machine.owner.as_ref() == Some(&self.config.owner)
    }

    /// The state of a machine of ours, straight from the server. It is an error if the name is someone else's.
    async fn state_of(&self, group: &GroupSpec, name: &Name) -> Result<Option<State>, ProviderError> {
        match self.fetch(group).await?.machines.into_iter().find(|machine| machine.name == *name) {
            Some(machine) if !self.owns(&machine) => Err(not_ours(name)),
            machine => Ok(machine.map(|machine| machine.state)),
        }
    }

    async fn user_data(&self, group: &GroupSpec, machine: &NewMachine) -> Result<Option<String>, ProviderError> {
        let template = self.secrets.read_optional(self.config.user_data.as_ref()).await?;
        template.map(|template| user_data::render(template.text(), group, machine)).transpose()
    }

    /// Machines that exist are asked for again, which finishes any that is half made.
    async fn launch(&self, group: &GroupSpec, launch: &Launch) -> Result<(), ProviderError> {
        let create = |entry: CatalogueEntry, machine: NewMachine| async move {
            self.create(group, &machine, Some(Offering::of(&entry))).await
        };
        let catalogue = self.catalogue().await?;
        let outcome = launches::fill(launch, &catalogue, launch.machines().collect(), create).await;
        self.listings.forget();
        outcome
    }

    async fn create(
        &self,
        group: &GroupSpec,
        machine: &NewMachine,
        offering: Option<Offering>,
    ) -> Result<(), ProviderError> {
        let body = Create {
            owner: &self.config.owner,
            pool: &group.key.pool,
            labels: &machine.labels,
            taints: &machine.taints,
            size: (group.config.size).map(|it| wire::Size {
                cpus: it.cpus,
                memory_bytes: it.memory.0,
                disk_bytes: it.disk.0,
            }),
            offering,
            user_data: self.user_data(group, machine).await?,
        };
        self.call(Method::PUT, &format!("{}/{}", machines_path(group), machine.name), Some(body)).await.map(drop)
    }
}

fn machines_path(group: &GroupSpec) -> String {
    format!("/groups/{}/machines", group.config.id())
}

#[async_trait]
impl Provider for Webhook {
    async fn list(&self, group: &GroupSpec) -> Result<Arc<Listing>, ProviderError> {
        let fetch = async {
            let catalogue = if group.config.requirements.is_some() { Some(self.catalogue().await?) } else { None };
            let List { machines, max } = self.fetch(group).await?;
            let (ours, others): (Vec<_>, Vec<_>) = machines.into_iter().partition(|machine| self.owns(machine));
            let max = max.map(|max| max.saturating_sub(others.len() as u32));
            let mut machines: Vec<_> = ours.into_iter().map(Machine::from).collect();
            for machine in &mut machines {
                machine.token = catalogue.as_ref().and_then(|_| Launch::token_of(&machine.id));
                machine.offering = machine.offering.take().filter(|_| catalogue.is_some());
            }
            Ok(Listing { machines, max, catalogue, ..Listing::default() })
        };
        self.listings.get(group, fetch).await
    }

    async fn order(&self, group: &GroupSpec, order: &Order) -> Result<(), ProviderError> {
        if group.config.requirements.is_some() {
            return self.launch(group, launch_of(order)?).await;
        }
        for machines in names_of(order)?.chunks(AT_ONCE) {
            let outcomes = join_all(machines.iter().map(|machine| self.create(group, machine, None))).await;
            self.listings.forget();
            combine(outcomes)?;
        }
        Ok(())
    }

    /// Only the list says that a machine is gone: a 404 may as well come from a gateway that has lost its route.
    async fn remove(&self, group: &GroupSpec, machine: &Name) -> Result<Removed, ProviderError> {
        require_dns_label(machine)?;
        let is_going = |state: Option<State>| state.is_none_or(|state| state == State::Deleting);
        if is_going(self.state_of(group, machine).await?) {
            return Ok(Removed::Yes);
        }
        let deleted = self.call(Method::DELETE, &format!("{}/{machine}", machines_path(group)), None).await;
        self.listings.forget();
        deleted?;
        Ok(if is_going(self.state_of(group, machine).await?) { Removed::Yes } else { Removed::NotYet })
    }

    async fn check(&self, group: &GroupSpec) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Err(error) = self.user_data(group, &user_data::sample()).await {
            findings.push(Finding::failure(error.to_string(), "correct the provider's `user_data`"));
        }
        let listed = self.fetch(group).await.map(|list| list.machines).unwrap_or_default();
        if let Some(machine) = listed.iter().find(|machine| machine.owner.is_none()) {
            findings.push(Finding::warning(
                format!("the server lists {} with no owner, so it will never be removed", machine.name),
                "if ebbtide made it, have the server store `owner` and list it",
            ));
        }
        // A failure to read the catalogue fails the listing too, and is reported as that.
        if group.config.requirements.is_some()
            && let Ok(catalogue) = self.catalogue().await
        {
            findings.extend(launches::unpriced(&catalogue, group));
            let is_known = |offering: &Offering| catalogue.entry(&offering.name()).is_some();
            if let Some(machine) = listed.iter().find(|it| self.owns(it) && !it.offering.as_ref().is_some_and(is_known))
            {
                findings.push(Finding::warning(
                    format!(
                        "the server lists {} with no offering of its catalogue, so its price is unknown",
                        machine.name
                    ),
                    "have the server list `offering` as it was ordered, and keep it in the catalogue as not available",
                ));
            }
        }
        findings
    }
}
