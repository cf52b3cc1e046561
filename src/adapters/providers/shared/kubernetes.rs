//! A Kubernetes API that a provider talks to: the cluster that is being scaled, or another.

use std::sync::Mutex;

use ebbtide_model::cluster::ClusterError;
use ebbtide_model::config::provider::ApiServer;
use ebbtide_model::provider::{Finding, ProviderError};
use http::Method;
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{lock, read_file};
use crate::kubernetes::{call, classify};

const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub struct Right<'a> {
    /// Empty for the whole cluster.
    pub namespace: &'a str,
    pub group: &'a str,
    /// Such as `pods` or `pods/eviction`.
    pub resource: &'a str,
    /// Set if it is needed on one object only.
    pub name: Option<&'a str>,
    pub verbs: &'a [&'a str],
}

pub struct Kubernetes {
    server: ApiServer,
    home: Client,
    /// With the files that it was built from, so that it follows a rotation.
    connected: Mutex<Option<(Vec<Vec<u8>>, Client)>>,
}

impl Kubernetes {
    pub fn new(server: ApiServer, home: &Client) -> Self {
        Self { server, home: home.clone(), connected: Mutex::default() }
    }

    pub async fn client(&self) -> Result<Client, ProviderError> {
        let files = [&self.server.kubeconfig, &self.server.token_file, &self.server.ca_file];
        let contents = files.into_iter().flatten().map(|path| read_file(path)).collect::<Result<Vec<_>, _>>()?;
        if contents.is_empty() {
            return Ok(self.home.clone());
        }
        if let Some((_, client)) = lock(&self.connected).as_ref().filter(|(known, _)| *known == contents) {
            return Ok(client.clone());
        }
        let client = self.connect().await?;
        *lock(&self.connected) = Some((contents, client.clone()));
        Ok(client)
    }

    async fn connect(&self) -> Result<Client, ProviderError> {
        let ApiServer { kubeconfig, context, server, token_file, ca_file } = &self.server;
        // A parser's complaint would quote the file, and with it a token.
        let unreadable =
            || ProviderError::Refused("the provider's kubeconfig is not valid; try it with kubectl".into());
        let kubeconfig = match kubeconfig {
            Some(path) => Kubeconfig::read_from(path).map_err(|_| unreadable())?,
            None => serde_json::from_value(json!({
                "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority": ca_file}}],
                "users": [{"name": "it", "user": {"tokenFile": token_file}}],
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "current-context": "it",
            }))
            .map_err(|_| unreadable())?,
        };
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(|error| ProviderError::Refused(format!("the provider's credentials cannot be used: {error}")))?;
        config.default_retry = false;
        Client::try_from(config).map_err(|error| classify("connect to", "the provider's API server", &error).into())
    }

    /// `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ProviderError> {
        parse(path, self.send(Method::GET, path, JSON, None).await?)
    }

    /// Lists objects with nothing but their metadata.
    pub async fn list_metadata<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ProviderError> {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        parse(path, self.send(Method::GET, path, accept, None).await?)
    }

    /// A merge patch. One that holds a stale `resourceVersion` fails with `Conflict`.
    pub async fn patch<T: DeserializeOwned>(&self, path: &str, patch: Value) -> Result<T, ProviderError> {
        let patched = parse(path, self.send(Method::PATCH, path, JSON, Some(patch)).await?)?;
        patched.ok_or_else(|| ProviderError::Conflict(format!("{path} is gone")))
    }

    /// Deletes the object with this UID, and never a later one of the same name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), ProviderError> {
        let options = json!({"preconditions": {"uid": uid}});
        parse::<IgnoredAny>(path, self.send(Method::DELETE, path, JSON, Some(options)).await?).map(drop)
    }

    /// A finding if any of its verbs is not allowed.
    pub async fn missing_right(&self, right: Right<'_>) -> Option<Finding> {
        let Right { namespace, group, resource: plural, name, verbs } = right;
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let (resource, subresource) = plural.split_once('/').unwrap_or((plural, ""));
        let mut missing = Vec::new();
        for &verb in verbs {
            let review = json!({"spec": {"resourceAttributes": {
                "namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb,
                "name": name,
            }}});
            match self.send(Method::POST, path, JSON, Some(review)).await.and_then(|text| parse::<Value>(path, text)) {
                Ok(Some(review)) if review["status"]["allowed"] == true => {}
                Ok(_) => missing.push(verb),
                Err(error) => return Some(Finding::failure(error.to_string(), "check the address and credentials")),
            }
        }
        let verbs = missing.join(", ");
        let (scope, role) = match namespace {
            "" => (String::new(), "ClusterRole"),
            _ => (format!(" in the namespace {namespace}"), "Role"),
        };
        let only = name.map(|name| format!(" resourceNames: [{name}],")).unwrap_or_default();
        (!missing.is_empty()).then(|| {
            Finding::failure(
                format!("may not {verbs} {plural}{scope}"),
                format!("add to its {role}: {{apiGroups: [{group:?}], resources: [{plural}],{only} verbs: [{verbs}]}}"),
            )
        })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<Value>,
    ) -> Result<Option<String>, ProviderError> {
        let verb = method.as_str().to_ascii_lowercase();
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = (http::Request::builder().method(method).uri(path))
            .header(http::header::ACCEPT, accept)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|error| ProviderError::Refused(format!("cannot ask for {path:?}: {error}")))?;
        match call(&verb, path, self.client().await?.request_text(request)).await {
            Err(ClusterError::NotFound(_)) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }
}

fn parse<T: DeserializeOwned>(path: &str, text: Option<String>) -> Result<Option<T>, ProviderError> {
    let parsed = text.map(|text| serde_json::from_str(&text)).transpose();
    parsed.map_err(|error| ProviderError::Unavailable(format!("cannot read the answer for {path}: {error}")))
}
