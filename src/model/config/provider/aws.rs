//! The settings of the `aws-asg` provider.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, SecretRef, require_url, require_word};
use crate::Resources;
use crate::config::values;

/// Scales EC2 Auto Scaling groups. A group's `id` is the name of one, or `tag:KEY=VALUE,KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwsConfig {
    /// Such as `eu-west-1`.
    pub region: String,
    /// The default is the AWS SDK's chain: variables, profile, web identity, pod identity, instance role.
    pub credentials: Option<AwsCredentials>,
    /// An SQS queue that gets spot interruption warnings and rebalance recommendations.
    pub queue_url: Option<String>,
    /// The allocatable of each instance type, so that a group of several is planned on the smallest.
    #[serde(default)]
    pub instance_types: BTreeMap<String, Allocatable>,
    /// A URL to call in place of AWS's own, for both Auto Scaling and SQS.
    pub endpoint: Option<String>,
    /// How long a listing is reused.
    #[serde(default = "default_refresh", with = "values::duration")]
    #[schemars(with = "String")]
    pub refresh: Duration,
}

/// The rate limit is shared by the whole account.
fn default_refresh() -> Duration {
    Duration::from_secs(30)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allocatable(
    #[serde(with = "values::quantities")]
    #[schemars(with = "BTreeMap<String, values::QuantitySchema>")]
    pub Resources,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwsCredentials {
    pub access_key_id: SecretRef,
    pub secret_access_key: SecretRef,
    pub session_token: Option<SecretRef>,
}

impl AwsConfig {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        SecretRef::files(self.credentials.iter_mut().flat_map(|keys| {
            [Some(&mut keys.access_key_id), Some(&mut keys.secret_access_key), keys.session_token.as_mut()]
        }))
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require_word(&self.region, "region")?;
        self.queue_url.iter().try_for_each(|url| require_url(url, "queue_url"))?;
        self.endpoint.iter().try_for_each(|url| require_url(url, "endpoint"))
    }
}

/// How a group of the config names its Auto Scaling group.
#[derive(Debug, PartialEq)]
pub enum GroupId<'a> {
    Name(&'a str),
    Tags(Vec<(&'a str, &'a str)>),
}

impl<'a> GroupId<'a> {
    /// The name of an Auto Scaling group cannot hold a colon.
    pub fn parse(id: &'a str) -> Result<Self, String> {
        let wrong = || format!("{id:?} names no Auto Scaling group; write its name, or tag:KEY=VALUE,KEY=VALUE");
        match id.strip_prefix("tag:") {
            None if id.is_empty() || id.contains(':') => Err(wrong()),
            None => Ok(Self::Name(id)),
            Some(tags) => {
                let pairs = tags.split(',').map(|tag| tag.split_once('=').filter(|(key, _)| !key.is_empty()));
                pairs.collect::<Option<_>>().map(Self::Tags).ok_or_else(wrong)
            }
        }
    }
}

/// By key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tags(pub BTreeMap<String, TagValue>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a tag's value as text in quotes, as keys with such values, or as null for any")]
pub enum TagValue {
    /// Any value will do.
    Any,
    Text(String),
    /// The tag holds a JSON object with at least these fields.
    Json(BTreeMap<String, String>),
}

impl Tags {
    pub fn is_narrow(&self) -> bool {
        !self.0.is_empty() && !self.0.values().any(|value| *value == TagValue::Json(BTreeMap::new()))
    }
}

impl TagValue {
    pub fn matches(&self, value: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Text(text) => text == value,
            Self::Json(fields) => serde_json::from_str::<serde_json::Value>(value)
                .is_ok_and(|json| fields.iter().all(|(key, wanted)| json[key] == *wanted)),
        }
    }
}
