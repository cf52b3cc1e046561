//! Calls to Auto Scaling, through the official SDK.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_autoscaling::config::{Credentials, SharedCredentialsProvider};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder;
use aws_sdk_autoscaling::types::{Activity, AutoScalingGroup, Filter};
use ebbtide_model::Name;
use ebbtide_model::config::provider::{AwsConfig, GroupId, Tags};
use ebbtide_model::provider::ProviderError;

use crate::providers::shared::secrets::{Secret, Secrets, quote};
use crate::providers::shared::{CALL_DEADLINE, root_cause};

const ATTEMPT_DEADLINE: Duration = Duration::from_secs(15);
/// Far more than an account can have groups for. It ends the paging of a server that never does.
const MOST_PAGES: usize = 200;

#[derive(Clone)]
pub struct Clients {
    scaling: aws_sdk_autoscaling::Client,
    pub sqs: aws_sdk_sqs::Client,
    /// Those that the clients were built with. None, if the SDK finds its own.
    keys: Vec<Secret>,
}

pub struct Aws {
    pub config: AwsConfig,
    secrets: Secrets,
    built: tokio::sync::Mutex<Option<Clients>>,
}

impl Aws {
    pub fn new(config: &AwsConfig, home: &kube::Client) -> Self {
        Self { config: config.clone(), secrets: Secrets::new(home), built: tokio::sync::Mutex::default() }
    }

    pub async fn clients(&self) -> Result<Clients, ProviderError> {
        let mut keys = Vec::new();
        if let Some(it) = &self.config.credentials {
            for source in [&it.access_key_id, &it.secret_access_key].into_iter().chain(&it.session_token) {
                keys.push(self.secrets.read(source).await?);
            }
        }
        let mut built = self.built.lock().await;
        if let Some(clients) = built.as_ref().filter(|clients| clients.keys == keys) {
            return Ok(clients.clone());
        }
        let shared = self.sdk_config(&keys).await;
        let clients = Clients {
            scaling: aws_sdk_autoscaling::Client::new(&shared),
            sqs: aws_sdk_sqs::Client::new(&shared),
            keys,
        };
        Ok(built.insert(clients).clone())
    }

    /// With keys in the config, the SDK's own search for credentials and profiles is left out altogether.
    async fn sdk_config(&self, keys: &[Secret]) -> SdkConfig {
        let region = Region::new(self.config.region.clone());
        let mut builder = if let [id, secret, session @ ..] = keys {
            let session = session.first().map(|token| token.token().to_owned());
            let credentials =
                SharedCredentialsProvider::new(Credentials::new(id.token(), secret.token(), session, None, "config"));
            SdkConfig::builder()
                .behavior_version(BehaviorVersion::latest())
                .region(region)
                .credentials_provider(credentials)
        } else {
            aws_config::defaults(BehaviorVersion::latest()).region(region).load().await.into_builder()
        };
        if let Some(endpoint) = &self.config.endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        let deadlines =
            TimeoutConfig::builder().operation_timeout(CALL_DEADLINE).operation_attempt_timeout(ATTEMPT_DEADLINE);
        let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(250));
        builder.retry_config(retries).timeout_config(deadlines.build()).build()
    }
}

impl Clients {
    pub async fn describe(&self, id: &str) -> Result<AutoScalingGroup, ProviderError> {
        let wanted = GroupId::parse(id).map_err(ProviderError::Refused)?;
        let mut request = self.scaling.describe_auto_scaling_groups().max_records(100);
        match &wanted {
            GroupId::Name(name) => request = request.auto_scaling_group_names(*name),
            GroupId::Tags(tags) => {
                for (key, value) in tags {
                    request = request.filters(Filter::builder().name(format!("tag:{key}")).values(*value).build());
                }
            }
        }
        only(self.all_pages(request, |group| matches(group, &wanted)).await?, id)
    }

    /// Sorted. AWS cannot look into a tag's JSON, so it filters by one key alone.
    pub async fn discover(&self, tags: &Tags, besides: &[Name]) -> Result<Vec<Name>, ProviderError> {
        let filter = Filter::builder().name("tag-key").set_values(Some(tags.0.keys().take(1).cloned().collect()));
        let request = self.scaling.describe_auto_scaling_groups().max_records(100).filters(filter.build());
        let is_wanted = |group: &AutoScalingGroup| {
            let value_of = |key: &str| group.tags().iter().find(|tag| tag.key() == Some(key))?.value();
            tags.0.iter().all(|(key, wanted)| value_of(key).is_some_and(|value| wanted.matches(value)))
                && !besides.iter().any(|id| GroupId::parse(id).is_ok_and(|id| matches(group, &id)))
        };
        let found = self.all_pages(request, is_wanted).await?;
        let names = found.into_iter().filter_map(|group| group.auto_scaling_group_name).map(Name::from);
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    async fn all_pages(
        &self,
        request: DescribeAutoScalingGroupsFluentBuilder,
        is_wanted: impl Fn(&AutoScalingGroup) -> bool,
    ) -> Result<Vec<AutoScalingGroup>, ProviderError> {
        let (mut found, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = request.clone().set_next_token(token).send().await;
            let page = page.map_err(|error| self.classify("DescribeAutoScalingGroups", &error))?;
            found.extend(page.auto_scaling_groups.into_iter().flatten().filter(&is_wanted));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(found);
            }
        }
        Err(ProviderError::Unavailable("the pages of DescribeAutoScalingGroups do not end".into()))
    }

    /// The latest ones, with those that are under way first.
    pub async fn activities(&self, group: &str) -> Result<Vec<Activity>, ProviderError> {
        let page =
            self.scaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100).send().await;
        Ok(page.map_err(|error| self.classify("DescribeScalingActivities", &error))?.activities.unwrap_or_default())
    }

    pub async fn is_in_some_group(&self, instance: &str) -> Result<bool, ProviderError> {
        let page = self.scaling.describe_auto_scaling_instances().instance_ids(instance).send().await;
        let page = page.map_err(|error| self.classify("DescribeAutoScalingInstances", &error))?;
        let mut found = page.auto_scaling_instances().iter().filter(|it| it.instance_id() == Some(instance));
        Ok(found.any(|it| !it.lifecycle_state().unwrap_or_default().starts_with("Terminat")))
    }

    pub async fn set_desired(&self, group: &str, units: u32) -> Result<(), ProviderError> {
        let request = self.scaling.set_desired_capacity().auto_scaling_group_name(group).honor_cooldown(false);
        let request = request.desired_capacity(units.try_into().unwrap_or(i32::MAX));
        let outcome = request.customize().config_override(once()).send().await;
        outcome.map(drop).map_err(|error| self.classify("SetDesiredCapacity", &error))
    }

    pub async fn terminate(&self, instance: &str) -> Result<(), ProviderError> {
        let request = self.scaling.terminate_instance_in_auto_scaling_group().instance_id(instance);
        let outcome = request.should_decrement_desired_capacity(true).customize().config_override(once()).send().await;
        outcome.map(drop).map_err(|error| self.classify("TerminateInstanceInAutoScalingGroup", &error))
    }

    pub fn classify<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        call: &str,
        error: &SdkError<E>,
    ) -> ProviderError {
        let Some(code) = error.code() else {
            return ProviderError::Unavailable(format!("{call} failed: {}", quote(&root_cause(error), &self.keys)));
        };
        // The message of a wrong signature quotes the request, session token and all.
        let message =
            if code.contains("Signature") { "check the credentials" } else { error.message().unwrap_or_default() };
        let text = format!("{call} failed with {code}: {}", quote(message, &self.keys));
        let is_server_fault = error.raw_response().is_some_and(|response| response.status().is_server_error());
        match code {
            "ScalingActivityInProgress" => ProviderError::Conflict(text),
            "RequestLimitExceeded" | "InvalidNextToken" | "ExpiredToken" => ProviderError::Unavailable(text),
            _ if is_server_fault || code.contains("Throttl") => ProviderError::Unavailable(text),
            _ => ProviderError::Refused(text),
        }
    }
}

/// AWS has no guard for these writes, so each is repeated only after another look at the group.
fn once() -> aws_sdk_autoscaling::config::Builder {
    aws_sdk_autoscaling::config::Builder::default().retry_config(RetryConfig::disabled())
}

/// What decides which machines we may destroy is not left to the server's filter alone.
fn matches(group: &AutoScalingGroup, wanted: &GroupId<'_>) -> bool {
    match wanted {
        GroupId::Name(name) => group.auto_scaling_group_name() == Some(name),
        GroupId::Tags(tags) => tags
            .iter()
            .all(|(key, value)| group.tags().iter().any(|it| it.key() == Some(key) && it.value() == Some(value))),
    }
}

fn only(mut found: Vec<AutoScalingGroup>, id: &str) -> Result<AutoScalingGroup, ProviderError> {
    if found.len() > 1 {
        let names = Vec::from_iter(found.iter().filter_map(AutoScalingGroup::auto_scaling_group_name)).join(", ");
        return Err(ProviderError::Refused(format!(
            "{id} matches {names}; narrow it to one, or write `discover` in place of `id`"
        )));
    }
    let missing = format!("there is no Auto Scaling group {id}; check the group's `id` and the provider's `region`");
    found.pop().ok_or(ProviderError::Refused(missing))
}
