//! What the two AWS providers share: credentials, the SDK's clients, and the meaning of AWS's errors.

pub mod notices;
pub mod signed;
pub mod xml;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::config::{Credentials, ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use ebbtide_model::config::provider::AwsCredentials;
use ebbtide_model::provider::ProviderError;

use super::secrets::{Secret, Secrets, quote};
use super::{CALL_DEADLINE, root_cause};

const ATTEMPT_DEADLINE: Duration = Duration::from_secs(15);
/// Credentials are fetched again after this long, or this long before they expire.
const RENEWAL: Duration = Duration::from_secs(240);

pub struct Account {
    region: String,
    credentials: Option<AwsCredentials>,
    endpoint: Option<String>,
    secrets: Secrets,
    built: tokio::sync::Mutex<Option<Arc<Session>>>,
}

/// The clients for one set of keys. It is replaced when the keys rotate.
pub struct Session {
    pub scaling: aws_sdk_autoscaling::Client,
    pub sqs: aws_sdk_sqs::Client,
    source: Option<SharedCredentialsProvider>,
    /// With the time until which they are reused. The SDK's own cache serves only its clients.
    fetched: tokio::sync::Mutex<Option<(Credentials, SystemTime)>>,
    /// Those that the clients were built with. None, if the SDK finds its own.
    keys: Vec<Secret>,
}

impl Account {
    pub fn new(region: &str, keys: Option<&AwsCredentials>, endpoint: Option<&str>, home: &kube::Client) -> Self {
        Self {
            region: region.to_owned(),
            credentials: keys.cloned(),
            endpoint: endpoint.map(str::to_owned),
            secrets: Secrets::new(home),
            built: tokio::sync::Mutex::default(),
        }
    }

    pub async fn session(&self) -> Result<Arc<Session>, ProviderError> {
        let mut keys = Vec::new();
        if let Some(it) = &self.credentials {
            for source in [&it.access_key_id, &it.secret_access_key].into_iter().chain(&it.session_token) {
                keys.push(self.secrets.read(source).await?);
            }
        }
        let mut built = self.built.lock().await;
        if let Some(session) = built.as_ref().filter(|session| session.keys == keys) {
            return Ok(session.clone());
        }
        let shared = self.sdk_config(&keys).await;
        let session = Session {
            scaling: aws_sdk_autoscaling::Client::new(&shared),
            sqs: aws_sdk_sqs::Client::new(&shared),
            source: shared.credentials_provider(),
            fetched: tokio::sync::Mutex::default(),
            keys,
        };
        Ok(built.insert(Arc::new(session)).clone())
    }

    /// With keys in the config, the SDK's own search for credentials and profiles is left out altogether.
    async fn sdk_config(&self, keys: &[Secret]) -> SdkConfig {
        let region = Region::new(self.region.clone());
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
        if let Some(endpoint) = &self.endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        let deadlines =
            TimeoutConfig::builder().operation_timeout(CALL_DEADLINE).operation_attempt_timeout(ATTEMPT_DEADLINE);
        let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(250));
        builder.retry_config(retries).timeout_config(deadlines.build()).build()
    }
}

impl Session {
    /// For a request that no client of the SDK signs.
    pub async fn credentials(&self) -> Result<Credentials, ProviderError> {
        let (mut fetched, now) = (self.fetched.lock().await, SystemTime::now());
        if let Some((credentials, _)) = fetched.as_ref().filter(|(_, until)| now < *until) {
            return Ok(credentials.clone());
        }
        let missing = |cause: &str| {
            let fix = "give ebbtide's pod an IAM role, or set the provider's `credentials`";
            ProviderError::Unavailable(format!("no AWS credentials were found: {}; {fix}", quote(cause, &self.keys)))
        };
        let source = self.source.as_ref().ok_or_else(|| missing("there is no source"))?;
        let answer = tokio::time::timeout(CALL_DEADLINE, source.provide_credentials()).await;
        let credentials = answer.map_err(|_| missing("timed out"))?.map_err(|error| missing(&root_cause(&error)))?;
        let before_expiry = credentials.expiry().and_then(|expiry| expiry.checked_sub(RENEWAL));
        *fetched = Some((credentials.clone(), before_expiry.unwrap_or(now + RENEWAL)));
        Ok(credentials)
    }

    pub fn classify<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        call: &str,
        error: &SdkError<E>,
    ) -> ProviderError {
        let Some(code) = error.code() else {
            return ProviderError::Unavailable(format!("{call} failed: {}", quote(&root_cause(error), &self.keys)));
        };
        let is_passing = error.raw_response().is_some_and(|response| response.status().is_server_error());
        self.refusal(call, code, error.message().unwrap_or_default(), is_passing)
    }

    /// `is_passing` if the answer's status says that a repeat may work.
    pub fn refusal(&self, call: &str, code: &str, message: &str, is_passing: bool) -> ProviderError {
        // The message of a wrong signature quotes the request, session token and all.
        let is_about_keys = code.contains("Signature")
            || message.to_ascii_lowercase().contains("signature")
            || ["AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException"].contains(&code);
        let message = if is_about_keys { "check the credentials, and this machine's clock" } else { message };
        let text = format!("{call} failed with {}: {}", quote(code, &self.keys), quote(message, &self.keys));
        match code {
            "ScalingActivityInProgress" => ProviderError::Conflict(text),
            "RequestLimitExceeded" | "InvalidNextToken" | "ExpiredToken" | "RequestExpired" => {
                ProviderError::Unavailable(text)
            }
            _ if is_passing || code.contains("Throttl") => ProviderError::Unavailable(text),
            _ => ProviderError::Refused(text),
        }
    }
}
