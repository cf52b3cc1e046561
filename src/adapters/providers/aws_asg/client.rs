//! Calls to Auto Scaling, through the official SDK.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_config::retry::RetryConfig;
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder;
use aws_sdk_autoscaling::types::{Activity, AutoScalingGroup, Filter};
use ebbtide_model::Name;
use ebbtide_model::config::provider::{GroupId, Tags};
use ebbtide_model::provider::ProviderError;

use crate::providers::shared::aws::Session;

/// Far more than an account can have groups for. It ends the paging of a server that never does.
const MOST_PAGES: usize = 200;

pub struct Clients(pub Arc<Session>);

impl Clients {
    pub async fn describe(&self, id: &str) -> Result<AutoScalingGroup, ProviderError> {
        let wanted = GroupId::parse(id).map_err(ProviderError::Refused)?;
        let mut request = self.0.scaling.describe_auto_scaling_groups().max_records(100);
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
        let request = self.0.scaling.describe_auto_scaling_groups().max_records(100).filters(filter.build());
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
            let page = page.map_err(|error| self.0.classify("DescribeAutoScalingGroups", &error))?;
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
            self.0.scaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100).send().await;
        Ok(page.map_err(|error| self.0.classify("DescribeScalingActivities", &error))?.activities.unwrap_or_default())
    }

    /// Whether the latest instance refresh is still replacing instances.
    pub async fn is_refreshing(&self, group: &str) -> Result<bool, ProviderError> {
        let page =
            self.0.scaling.describe_instance_refreshes().auto_scaling_group_name(group).max_records(1).send().await;
        let page = page.map_err(|error| self.0.classify("DescribeInstanceRefreshes", &error))?;
        let status =
            page.instance_refreshes().first().and_then(|refresh| refresh.status()).map_or("", |it| it.as_str());
        Ok(["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"].contains(&status))
    }

    pub async fn is_in_some_group(&self, instance: &str) -> Result<bool, ProviderError> {
        let page = self.0.scaling.describe_auto_scaling_instances().instance_ids(instance).send().await;
        let page = page.map_err(|error| self.0.classify("DescribeAutoScalingInstances", &error))?;
        let mut found = page.auto_scaling_instances().iter().filter(|it| it.instance_id() == Some(instance));
        Ok(found.any(|it| !it.lifecycle_state().unwrap_or_default().starts_with("Terminat")))
    }

    pub async fn set_desired(&self, group: &str, units: u32) -> Result<(), ProviderError> {
        let request = self.0.scaling.set_desired_capacity().auto_scaling_group_name(group).honor_cooldown(false);
        let request = request.desired_capacity(units.try_into().unwrap_or(i32::MAX));
        let outcome = request.customize().config_override(once()).send().await;
        outcome.map(drop).map_err(|error| self.0.classify("SetDesiredCapacity", &error))
    }

    pub async fn terminate(&self, instance: &str, lowers: bool) -> Result<(), ProviderError> {
        let request = self.0.scaling.terminate_instance_in_auto_scaling_group().instance_id(instance);
        let outcome =
            request.should_decrement_desired_capacity(lowers).customize().config_override(once()).send().await;
        outcome.map(drop).map_err(|error| self.0.classify("TerminateInstanceInAutoScalingGroup", &error))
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
