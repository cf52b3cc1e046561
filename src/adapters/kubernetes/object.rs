//! Requests about one object, as JSON text.

use ebbtide_model::Name;
use ebbtide_model::cluster::ClusterError;
use http::Method;
use http::header::CONTENT_TYPE;
use kube::Client;
use serde_json::{Value, json};

use super::{CALL_DEADLINE, MANAGER, classify, within};

pub(super) struct Remote<'a> {
    pub client: &'a Client,
    /// Such as `/api/v1/nodes/n1`.
    pub path: String,
    /// Such as `node n1`.
    pub label: String,
}

impl Remote<'_> {
    pub async fn get(&self) -> Result<Option<String>, ClusterError> {
        match self.send("get", Method::GET, "", &Value::Null).await {
            Err(ClusterError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A JSON merge patch.
    pub async fn patch(&self, subresource: &str, patch: &Value) -> Result<(), ClusterError> {
        self.send("patch", Method::PATCH, &format!("{subresource}?fieldManager={MANAGER}"), patch).await.map(drop)
    }

    /// Succeeds if the object with that UID is gone already.
    pub async fn delete(&self, uid: &Name) -> Result<(), ClusterError> {
        match self.send("delete", Method::DELETE, "", &json!({"preconditions": {"uid": uid}})).await {
            Ok(_) | Err(ClusterError::NotFound(_)) => Ok(()),
            Err(ClusterError::Conflict(_)) if self.is_gone(uid).await? => Ok(()),
            Err(other) => Err(other),
        }
    }

    /// A failed UID precondition and a lost race have the same code, and this tells them apart.
    pub async fn is_gone(&self, uid: &Name) -> Result<bool, ClusterError> {
        Ok(self.get_with_uid(uid).await?.is_none())
    }

    pub async fn get_value(&self) -> Result<Option<Value>, ClusterError> {
        let object = self.get().await?.map(|json| serde_json::from_str(&json));
        object.transpose().map_err(|error| self.unreadable(&error))
    }

    pub async fn get_with_uid(&self, uid: &Name) -> Result<Option<Value>, ClusterError> {
        Ok(self.get_value().await?.filter(|object| object["metadata"]["uid"] == uid.as_str()))
    }

    pub fn unreadable(&self, error: &serde_json::Error) -> ClusterError {
        ClusterError::Unavailable(format!("cannot read {}: {error}", self.label))
    }

    async fn send(&self, verb: &str, method: Method, suffix: &str, body: &Value) -> Result<String, ClusterError> {
        self.exchange(verb, method, suffix, body).await?.map_err(|error| classify(verb, &self.label, &error))
    }

    /// The inner result is the server's answer, for a caller that reads it itself.
    pub async fn exchange(
        &self,
        verb: &str,
        method: Method,
        suffix: &str,
        body: &Value,
    ) -> Result<kube::Result<String>, ClusterError> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(format!("{}{suffix}", self.path));
        match request.header(CONTENT_TYPE, content_type).body(body) {
            Ok(request) => within(CALL_DEADLINE, verb, &self.label, self.client.request_text(request)).await,
            Err(error) => Err(ClusterError::Forbidden(format!("cannot {verb} {}: {error}", self.label))),
        }
    }
}
