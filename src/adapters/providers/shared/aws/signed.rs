//! Signs and sends calls to the AWS services for which we have no client of the SDK.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sdk_sqs::config::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4;
use ebbtide_model::provider::ProviderError;
use http::HeaderValue;
use reqwest::{Client, Request, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use super::Account;
use super::xml::Xml;
use crate::providers::shared::https::{self, Https};
use crate::providers::shared::{CALL_DEADLINE, Fault};

/// Before each repeat of a call. Every call here can be repeated, `CreateFleet` by its token.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Service {
    Ec2,
    Eks,
    Iam,
    Pricing,
    Ssm,
}

impl Service {
    /// The host, and the region that a request to it is signed for.
    fn address(self, region: &str) -> (String, &str) {
        let (is_china, name) = (region.starts_with("cn-"), <&str>::from(self));
        let domain = if is_china { "amazonaws.com.cn" } else { "amazonaws.com" };
        match self {
            Self::Iam if is_china => (format!("iam.cn-north-1.{domain}"), "cn-north-1"),
            Self::Iam if region.starts_with("us-gov-") => (format!("iam.us-gov.{domain}"), "us-gov-west-1"),
            Self::Iam => (format!("iam.{domain}"), "us-east-1"),
            Self::Pricing => {
                let nearest = match region.split('-').next() {
                    Some("ap") => "ap-south-1",
                    Some("cn") => "cn-northwest-1",
                    Some("eu") => "eu-central-1",
                    _ => "us-east-1",
                };
                (format!("api.pricing.{nearest}.{domain}"), nearest)
            }
            Self::Ec2 | Self::Eks | Self::Ssm => (format!("{name}.{region}.{domain}"), region),
        }
    }
}

pub struct Signed {
    account: Arc<Account>,
    https: Https,
}

impl Signed {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, https: Https::new(None) }
    }

    /// Reads the object at this path of EKS.
    pub async fn eks(&self, action: &str, path: &[&str]) -> Result<Value, Fault> {
        let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if let Some(name) = path.iter().find(|part| !is_plain(part)) {
            return Err(
                ProviderError::Refused(format!("{name:?} cannot be the name of an EKS cluster or node group")).into()
            );
        }
        let answer = self.send(Service::Eks, action, &|http, url| http.get(format!("{url}{}", path.join("/")))).await?;
        serde_json::from_slice(&answer).map_err(|_| unreadable(action))
    }

    pub async fn send(&self, service: Service, action: &str, build: &Build<'_>) -> Result<Vec<u8>, Fault> {
        let started = Instant::now();
        for pause in PAUSES {
            match self.send_once(service, action, build).await {
                // A stock-out has the status of a server error, and is for the planner to get around.
                Err(Fault { code, error: ProviderError::Unavailable(_) })
                    if !code.starts_with("Insufficient") && started.elapsed() < CALL_DEADLINE => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
        }
        self.send_once(service, action, build).await
    }

    async fn send_once(&self, service: Service, action: &str, build: &Build<'_>) -> Result<Vec<u8>, Fault> {
        let (session, http) = (self.account.session().await?, self.https.client(None)?);
        let credentials = session.credentials().await?;
        let (host, region) = service.address(&self.account.region);
        let base = self.account.endpoint.clone().unwrap_or_else(|| format!("https://{host}"));
        let request = build(&http, &format!("{}/", base.trim_end_matches('/'))).build().ok();
        let request = request.and_then(|it| sign(it, credentials, service.into(), region, SystemTime::now()));
        let request = request.ok_or_else(|| {
            ProviderError::Refused(format!("cannot sign {action}; each of the credentials must be one line of text"))
        })?;
        let answer = https::send(RequestBuilder::from_parts(http, request), &base).await;
        let (status, body) = answer.map_err(|unanswered| unanswered.error)?;
        if status.is_success() {
            return Ok(body);
        }
        let (code, message) = read_error(&body).unwrap_or_default();
        let code = if code.is_empty() { format!("status {}", status.as_u16()) } else { code };
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(Fault { error: session.refusal(action, &code, &message, is_passing), code })
    }
}

/// Makes the request, given the service's URL with its closing slash.
type Build<'a> = dyn Fn(&Client, &str) -> RequestBuilder + Sync + 'a;

fn sign(mut request: Request, keys: Credentials, service: &str, region: &str, time: SystemTime) -> Option<Request> {
    let identity = keys.into();
    let parameters = v4::SigningParams::builder().identity(&identity).region(region).name(service).time(time);
    let parameters = parameters.settings(SigningSettings::default()).build().ok()?.into();
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body).ok()?;
    let (instructions, _) = aws_sigv4::http_request::sign(signable, &parameters).ok()?.into_parts();
    for header in instructions.into_parts().0 {
        let mut value = HeaderValue::from_str(header.value()).ok()?;
        value.set_sensitive(true);
        request.headers_mut().insert(header.name(), value);
    }
    Some(request)
}

pub fn unreadable(action: &str) -> Fault {
    ProviderError::Unavailable(format!("cannot read the answer to {action}")).into()
}

/// The code and the message, in whichever form the service gives them.
fn read_error(body: &[u8]) -> Option<(String, String)> {
    if let Some(root) = Xml::parse(body) {
        let error = root.at("Errors/Error").or_else(|| root.at("Error"))?;
        return Some((error.text("Code").into(), error.text("Message").into()));
    }
    let error: Value = serde_json::from_slice(body).ok()?;
    let code = error["__type"].as_str().and_then(|name| name.rsplit('#').next());
    let message = error["message"].as_str().or(error["Message"].as_str());
    Some((code.unwrap_or_default().into(), message.unwrap_or_default().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The case `get-vanilla` of AWS's test suite for Signature Version 4.
    #[test]
    fn a_request_gets_the_signature_that_aws_publishes() {
        let keys = Credentials::new("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", None, None, "test");
        let request = Request::new(http::Method::GET, "https://example.amazonaws.com/".parse().unwrap());
        let time = "2015-08-30T12:36:00Z".parse::<jiff::Timestamp>().unwrap().into();
        let signed = sign(request, keys, "service", "us-east-1", time).unwrap();
        let signature = signed.headers()["authorization"].to_str().unwrap().rsplit('=').next();
        assert_eq!(signature, Some("5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"));
    }

    #[test]
    fn global_services_are_asked_where_they_are() {
        for (service, region, host, signed_for) in [
            (Service::Ec2, "eu-west-1", "ec2.eu-west-1.amazonaws.com", "eu-west-1"),
            (Service::Ssm, "cn-north-1", "ssm.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            (Service::Iam, "eu-west-1", "iam.amazonaws.com", "us-east-1"),
            (Service::Pricing, "eu-west-1", "api.pricing.eu-central-1.amazonaws.com", "eu-central-1"),
            (Service::Pricing, "sa-east-1", "api.pricing.us-east-1.amazonaws.com", "us-east-1"),
        ] {
            assert_eq!(service.address(region), (host.to_owned(), signed_for));
        }
    }
}
