//! Calls to the Hetzner Cloud API: its errors and its pages.

use std::collections::BTreeMap;

use ebbtide_model::config::provider::{HetznerConfig, SecretRef};
use ebbtide_model::provider::ProviderError;
use http::header::AUTHORIZATION;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rate_limit::RateLimit;
use super::wire::Problem;
use crate::providers::shared::Fault;
use crate::providers::shared::https::{self, Https};
use crate::providers::shared::secrets::{Secrets, quote};

/// The most that the API allows.
const PER_PAGE: &str = "50";
const MOST_PAGES: u64 = 200;

pub type Query<'a> = [(&'a str, &'a str)];

pub struct Client {
    url: String,
    token: SecretRef,
    /// What the user data is made from, which an error might echo.
    join: Option<SecretRef>,
    https: Https,
    rate_limit: RateLimit,
    pub secrets: Secrets,
}

impl Client {
    pub fn new(config: &HetznerConfig, home: &kube::Client) -> Self {
        Self {
            url: config.url.trim_end_matches('/').to_owned(),
            token: config.token.clone(),
            join: config.join.talos.clone().or_else(|| config.join.cloud_init.clone()),
            https: Https::new(None),
            rate_limit: RateLimit::default(),
            secrets: Secrets::new(home),
        }
    }

    /// The field `key` of the answer.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<T, Fault> {
        let answer = self.call(Method::GET, path, &[], None).await?;
        Ok(self.decode(path, &answer[key]).await?)
    }

    /// Every item of a collection such as `servers`, by rising ID.
    ///
    /// A deletion moves later items to earlier pages, so a walk from the first page to the last could miss a server that
    /// was there all along. A walk back from the last page can only see one twice.
    pub async fn list<T: DeserializeOwned>(&self, what: &str, query: &Query<'_>) -> Result<Vec<T>, ProviderError> {
        let (mut items, mut page) = (BTreeMap::new(), 1);
        let mut answer = self.page(what, query, page).await?;
        while let Some(next) = answer["meta"]["pagination"]["next_page"].as_u64() {
            let last = answer["meta"]["pagination"]["last_page"].as_u64().unwrap_or(next);
            if last <= page || last > MOST_PAGES {
                return Err(ProviderError::Unavailable(format!("the pages of Hetzner's {what} do not end")));
            }
            page = last;
            answer = self.page(what, query, page).await?;
        }
        loop {
            let found: Vec<Value> = self.decode(what, &answer[what]).await?;
            for item in found {
                items.insert(item["id"].as_u64(), item);
            }
            page -= 1;
            if page == 0 {
                return self.decode(what, &Value::Array(items.into_values().collect())).await;
            }
            answer = self.page(what, query, page).await?;
        }
    }

    async fn page(&self, what: &str, query: &Query<'_>, page: u64) -> Result<Value, Fault> {
        let number = page.to_string();
        let mut query = [query, &[("page", number.as_str()), ("per_page", PER_PAGE)]].concat();
        // These two come and go while they are being read.
        query.extend(["servers", "images"].contains(&what).then_some(("sort", "id:asc")));
        self.call(Method::GET, what, &query, None).await
    }

    /// The one that has this name. `setting` is the key of the config that names it.
    pub async fn named<T: DeserializeOwned>(&self, what: &str, name: &str, setting: &str) -> Result<T, ProviderError> {
        let found = self.list(what, &[("name", name)]).await?.pop();
        found.ok_or_else(|| {
            ProviderError::Refused(format!(
                "none of the Hetzner project's {what} is called {name:?}; correct `{setting}`"
            ))
        })
    }

    pub async fn decode<T: DeserializeOwned>(&self, path: &str, answer: &Value) -> Result<T, ProviderError> {
        let problem = match T::deserialize(answer) {
            Ok(value) => return Ok(value),
            Err(error) => error.to_string(),
        };
        let problem = self.quote(&problem).await;
        Err(ProviderError::Unavailable(format!("cannot read Hetzner's answer for {path}: {problem}")))
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Option<&Value>,
    ) -> Result<Value, Fault> {
        let authorization = https::authorization("Bearer ", self.secrets.read(&self.token).await?.token())?;
        let request = self.https.client(None)?.request(method.clone(), format!("{}/{path}", self.url));
        let mut request = request.query(query).header(AUTHORIZATION, authorization);
        if let Some(body) = body {
            request = request.json(body);
        }
        self.rate_limit.wait_for_turn().await?;
        let https::Answer { status, headers, body: answer, .. } =
            https::exchange(request, &self.url).await.map_err(|it| it.error)?;
        self.rate_limit.observe(status, &headers);
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let problem = Problem::deserialize(&answer["error"]).unwrap_or_default();
        let text = format!("{method} /{path} got {}: {}", status.as_u16(), self.describe(&problem).await);
        Err(Fault { error: classify(status, &problem, text), code: problem.code })
    }

    pub async fn describe(&self, problem: &Problem) -> String {
        match problem.code.as_str() {
            "" => "no reason was given".into(),
            code => self.quote(&format!("{} ({code})", problem.message)).await,
        }
    }

    async fn quote(&self, text: &str) -> String {
        let token = self.secrets.read(&self.token).await.ok();
        let join = self.secrets.read_optional(self.join.as_ref()).await.ok().flatten();
        quote(text, token.iter().chain(&join))
    }
}

fn classify(status: StatusCode, problem: &Problem, text: String) -> ProviderError {
    let refused = |fix: &str| ProviderError::Refused(format!("{text}; {fix}"));
    match (problem.code.as_str(), status.as_u16()) {
        _ if problem.is_sold_out() => ProviderError::SoldOut(text),
        ("token_readonly", _) => refused("make a token with the permission Read & Write"),
        (_, 401) => refused("Hetzner does not accept the token, so make a new one in the project's Security page"),
        ("resource_limit_exceeded", _) => refused("ask Hetzner to raise the project's limits"),
        ("locked" | "conflict" | "maintenance", _) | (_, 408 | 429 | 500..) => ProviderError::Unavailable(text),
        _ => ProviderError::Refused(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limit_on_cores_leaves_other_types_to_try() {
        let error = |message: &str| {
            let problem = Problem { code: "resource_limit_exceeded".into(), message: message.into() };
            classify(StatusCode::FORBIDDEN, &problem, String::new())
        };
        assert!(matches!(error("dedicated core limit exceeded"), ProviderError::SoldOut(_)));
        assert!(matches!(error("server limit reached"), ProviderError::Refused(_)));
    }
}
