//! Calls to EC2, and to the services that know its prices, images, clusters and roles.

use std::sync::Arc;

use ebbtide_model::config::provider::Ec2Config;
use ebbtide_model::provider::ProviderError;
use reqwest::Client;
use serde_json::{Value, json};

use crate::providers::shared::Fault;
use crate::providers::shared::aws::Account;
use crate::providers::shared::aws::signed::{Service, Signed, unreadable};
use crate::providers::shared::aws::xml::Xml;

/// It ends the paging of a server that never does.
pub const MOST_PAGES: usize = 500;

pub struct Api {
    pub config: Ec2Config,
    pub account: Arc<Account>,
    signed: Signed,
}

impl Api {
    pub fn new(config: &Ec2Config, home: &kube::Client) -> Self {
        let account = Account::new(&config.region, config.credentials.as_ref(), config.endpoint.as_deref(), home);
        let account = Arc::new(account);
        Self { config: config.clone(), signed: Signed::new(account.clone()), account }
    }

    pub async fn ec2(&self, action: &str, parameters: &Value) -> Result<Xml, Fault> {
        let form = form(action, "2016-11-15", parameters);
        read_xml(action, &self.signed.send(Service::Ec2, action, &|http, url| http.post(url).form(&form)).await?)
    }

    /// What `read` makes of each member of the list `set`, on every page.
    pub async fn describe<T>(
        &self,
        action: &str,
        mut parameters: Value,
        set: &str,
        read: fn(&Xml) -> Option<T>,
    ) -> Result<Vec<T>, ProviderError> {
        let mut found = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.ec2(action, &parameters).await?;
            found.extend(page.items(set).iter().filter_map(read));
            match page.text("nextToken") {
                "" => return Ok(found),
                token => parameters["NextToken"] = token.into(),
            }
        }
        Err(ProviderError::Unavailable(format!("the pages of {action} do not end")))
    }

    pub async fn iam(&self, action: &str, parameters: &Value) -> Result<Xml, Fault> {
        let form = form(action, "2010-05-08", parameters);
        read_xml(action, &self.signed.send(Service::Iam, action, &|http, url| http.get(url).query(&form)).await?)
    }

    /// `target` is the service's prefix and the action, as in `AmazonSSM.GetParameters`.
    pub async fn json(&self, service: Service, target: &str, body: &Value) -> Result<Value, Fault> {
        let action = target.rsplit('.').next().unwrap_or(target);
        let build = |http: &Client, url: &str| {
            let request = http.post(url).header("content-type", "application/x-amz-json-1.1");
            request.header("x-amz-target", target).body(body.to_string())
        };
        serde_json::from_slice(&self.signed.send(service, action, &build).await?).map_err(|_| unreadable(action))
    }

    pub async fn describe_cluster(&self) -> Result<Value, Fault> {
        self.signed.eks("DescribeCluster", &["clusters", &self.config.cluster]).await
    }
}

pub fn filter(name: &str, values: &[&str]) -> Value {
    json!({"Name": name, "Value": values})
}

/// Nested keys are joined with dots, lists count from 1, and nulls are left out.
fn form(action: &str, version: &str, parameters: &Value) -> Vec<(String, String)> {
    fn add(key: &str, value: &Value, fields: &mut Vec<(String, String)>) {
        let under = |part: &str| if key.is_empty() { part.to_owned() } else { format!("{key}.{part}") };
        match value {
            Value::Null => {}
            Value::Object(map) => map.iter().for_each(|(part, value)| add(&under(part), value, fields)),
            Value::Array(list) => list.iter().zip(1..).for_each(|(it, at)| add(&under(&format!("{at}")), it, fields)),
            Value::String(text) => fields.push((key.to_owned(), text.clone())),
            other => fields.push((key.to_owned(), other.to_string())),
        }
    }
    let mut fields = vec![("Action".to_owned(), action.to_owned()), ("Version".to_owned(), version.to_owned())];
    add("", parameters, &mut fields);
    fields
}

/// A proxy's page of HTML must not pass for an empty list.
fn read_xml(action: &str, body: &[u8]) -> Result<Xml, Fault> {
    Xml::parse(body).filter(|root| root.name.strip_suffix("Response") == Some(action)).ok_or_else(|| unreadable(action))
}
