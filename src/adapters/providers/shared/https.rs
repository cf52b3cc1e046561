//! An HTTP client that verifies its server, and follows a rotation of the CA or of its own certificate.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use ebbtide_model::provider::ProviderError;
use http::{HeaderMap, HeaderValue};
use hyper::ext::ReasonPhrase;
use reqwest::{Certificate, Client, Identity, RequestBuilder, StatusCode};

use super::{CALL_DEADLINE, lock, read_file, root_cause};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Proxmox closes a connection after 5 s, and a write that meets the closing is lost.
const IDLE: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 32 << 20;

/// The CA, and the client's certificate and key, as PEM.
type Material = (Option<Vec<u8>>, Option<String>);

pub struct Https {
    ca_file: Option<PathBuf>,
    built: Mutex<Option<(Material, Client)>>,
}

impl Https {
    pub fn new(ca_file: Option<PathBuf>) -> Self {
        Self { ca_file, built: Mutex::default() }
    }

    pub fn client(&self, identity: Option<String>) -> Result<Client, ProviderError> {
        let material = (self.ca_file.as_deref().map(read_file).transpose()?, identity);
        let mut built = lock(&self.built);
        if let Some((_, client)) = built.as_ref().filter(|(known, _)| *known == material) {
            return Ok(client.clone());
        }
        let client = build(&material)?;
        *built = Some((material, client.clone()));
        Ok(client)
    }
}

fn build((ca, identity): &Material) -> Result<Client, ProviderError> {
    let refused = |problem: &str| ProviderError::Refused(problem.to_owned());
    // A redirect or a proxy would take credentials and user data to an address that nobody configured.
    let mut builder = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_DEADLINE)
        .pool_idle_timeout(IDLE)
        .timeout(CALL_DEADLINE)
        .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")));
    if let Some(pem) = ca {
        let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(roots.ok_or_else(|| refused("`ca_file` holds no PEM certificate"))?);
    }
    if let Some(pem) = identity {
        let identity = Identity::from_pem(pem.as_bytes());
        builder = builder.identity(identity.map_err(|_| refused("the client certificate or its key is not PEM"))?);
    }
    builder.build().map_err(|error| refused(&format!("cannot set up TLS: {}", root_cause(&error))))
}

pub fn authorization(scheme: &str, token: &str) -> Result<HeaderValue, ProviderError> {
    let mut value = HeaderValue::try_from(format!("{scheme}{token}"))
        .map_err(|_| ProviderError::Refused("the token must be one line of plain text".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// A request that got no whole answer.
pub struct Unanswered {
    /// If not, the server has not seen it.
    pub was_sent: bool,
    pub error: ProviderError,
}

pub async fn send(request: RequestBuilder, server: &str) -> Result<(StatusCode, Vec<u8>), Unanswered> {
    exchange(request, server).await.map(|answer| (answer.status, answer.body))
}

pub struct Answer {
    pub status: StatusCode,
    /// The words of the status line, if they are not the usual ones for the status.
    pub reason: Option<String>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// As [`send`], with all of the answer.
pub async fn exchange(request: RequestBuilder, server: &str) -> Result<Answer, Unanswered> {
    let unanswered = |error: reqwest::Error| {
        let cause = root_cause(&error);
        let hint =
            if cause.contains("certificate") { "; check `ca_file`, and the names in the certificate" } else { "" };
        let was_sent = !error.is_connect();
        Unanswered { was_sent, error: ProviderError::Unavailable(format!("no answer from {server}: {cause}{hint}")) }
    };
    let mut response = request.send().await.map_err(unanswered)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            let error = ProviderError::Unavailable(format!("the answer from {server} is larger than 32 MiB"));
            return Err(Unanswered { was_sent: true, error });
        }
    }
    let reason = response.extensions().get::<ReasonPhrase>().map(|it| String::from_utf8_lossy(it.as_bytes()).into());
    Ok(Answer { status: response.status(), reason, headers: std::mem::take(response.headers_mut()), body })
}
