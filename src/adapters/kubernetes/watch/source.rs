//! A collection on the API server, and listing it in pages.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use futures::AsyncBufRead;
use http::HeaderValue;
use http::header::ACCEPT_ENCODING;
use kube::Client;
use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::kubernetes::{call, classify, within};

const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// Pages are sized by their bytes, since objects differ a hundredfold between clusters.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_OBJECTS: usize = 200;

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    /// Such as `/apis/apps/v1/daemonsets`.
    pub path: String,
    /// What errors call it.
    pub plural: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Compressed lists are quicker from afar, and cost both ends CPU.
    pub compressed: bool,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl Source {
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        let path = path.into();
        let plural = path.rsplit('/').next().unwrap_or_default().to_owned();
        Self { client: client.clone(), path, plural, labels: None, fields: None, compressed: false }
    }

    /// Hands over each object's JSON as of one moment, and returns that moment's `resourceVersion`.
    pub async fn list(&self, each: &mut (dyn FnMut(&str) + Send)) -> Result<String, ClusterError> {
        let mut params = ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            limit: Some(FIRST_PAGE_OBJECTS as u32),
            ..ListParams::default()
        };
        let mut body = Vec::new();
        loop {
            within(PAGE_DEADLINE, "list", &self.plural, self.read_page(&params, &mut body)).await??;
            let page: Page = serde_json::from_slice(&body).map_err(|error| self.fault("list", error))?;
            let items = page.items.unwrap_or_default();
            items.iter().for_each(|item| each(item.get()));
            params.continue_token = page.metadata.next.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version);
            }
            params.limit = Some((PAGE_BYTES * items.len() / body.len()).clamp(20, 2000) as u32);
        }
    }

    async fn read_page(&self, params: &ListParams, body: &mut Vec<u8>) -> Result<(), ClusterError> {
        let request = Request::new(&self.path).list(params).map_err(|error| self.fault("list", error))?;
        let request = if self.compressed { request } else { uncompressed(request) };
        let stream = self.client.request_stream(request).await;
        let stream = stream.map_err(|error| classify("list", &self.plural, &error))?;
        body.clear();
        // `read_to_end` would zero all of the buffer's spare room again for each chunk that arrives.
        futures::io::copy_buf(stream, body).await.map(drop).map_err(|error| self.fault("list", error))
    }

    /// The changes after `version`, one to a line, for as long as `span`.
    pub(super) async fn watch(&self, version: &str, span: Duration) -> Result<impl AsyncBufRead + use<>, ClusterError> {
        let params = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(span.as_secs() as u32),
            bookmarks: true,
            ..WatchParams::default()
        };
        let request = Request::new(&self.path).watch(&params, version).map_err(|error| self.fault("watch", error))?;
        call("watch", &self.plural, self.client.request_stream(uncompressed(request))).await
    }

    pub fn fault(&self, verb: &str, cause: impl std::fmt::Display) -> ClusterError {
        ClusterError::Unavailable(format!("cannot {verb} {}: {cause}", self.plural))
    }
}

fn uncompressed(mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    request
}
