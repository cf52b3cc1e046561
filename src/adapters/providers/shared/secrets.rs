//! Reads secrets as they are needed, and keeps them out of what others wrote.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use ebbtide_model::config::provider::{ApiServer, SecretKey, SecretRef};
use ebbtide_model::provider::ProviderError;
use k8s_openapi::api::core::v1::Secret as SecretObject;
use tokio::time::Instant;

use super::kubernetes::Kubernetes;
use super::{lock, read_file};

/// How long a Secret that was read from the cluster is reused.
const LIFETIME: Duration = Duration::from_secs(30);
const LONGEST_QUOTE: usize = 300;
/// A shorter word of a longer secret, such as `token` in user data, gives nothing away.
const SHORTEST_SECRET_WORD: usize = 12;

/// It has neither `Debug` nor `Display`.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Without the line end that editors and `echo` leave.
    pub fn token(&self) -> &str {
        self.0.trim()
    }
}

pub struct Secrets {
    home: Kubernetes,
    known: Mutex<HashMap<String, (Instant, Secret)>>,
}

impl Secrets {
    pub fn new(home: &kube::Client) -> Self {
        Self { home: Kubernetes::new(ApiServer::default(), home), known: Mutex::default() }
    }

    pub async fn read(&self, source: &SecretRef) -> Result<Secret, ProviderError> {
        match source {
            SecretRef { file: Some(path), .. } => decode(read_file(path)?, &path.display().to_string()),
            SecretRef { secret: Some(key), .. } => self.read_from_cluster(key).await,
            SecretRef { env, .. } => {
                let name = env.as_deref().unwrap_or_default();
                decode(std::env::var(name).unwrap_or_default().into_bytes(), &format!("the variable {name}"))
            }
        }
    }

    pub async fn read_optional(&self, source: Option<&SecretRef>) -> Result<Option<Secret>, ProviderError> {
        match source {
            Some(source) => self.read(source).await.map(Some),
            None => Ok(None),
        }
    }

    async fn read_from_cluster(&self, SecretKey { namespace, name, key }: &SecretKey) -> Result<Secret, ProviderError> {
        let origin = format!("the key {key} of the Secret {namespace}/{name}");
        if let Some((_, secret)) = lock(&self.known).get(&origin).filter(|(read, _)| read.elapsed() < LIFETIME) {
            return Ok(secret.clone());
        }
        let object: Option<SecretObject> =
            self.home.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await?;
        let secret = decode(object.and_then(|object| object.data?.remove(key)).unwrap_or_default().0, &origin)?;
        lock(&self.known).insert(origin, (Instant::now(), secret.clone()));
        Ok(secret)
    }
}

/// Takes text as Windows saves it too: with a byte order mark, in UTF-16, or with CRLF.
fn decode(bytes: Vec<u8>, origin: &str) -> Result<Secret, ProviderError> {
    let mut reader = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&*bytes);
    match std::io::read_to_string(&mut reader) {
        Ok(text) if text.trim().is_empty() => Err(ProviderError::Refused(format!("{origin} is missing or empty"))),
        Ok(text) => Ok(Secret(text.replace("\r\n", "\n"))),
        Err(_) => Err(ProviderError::Refused(format!("{origin} is not text; save it as UTF-8"))),
    }
}

/// A server's words, fit for a log: one short line, less any of `secrets` that it echoed.
pub fn quote<'a>(text: &str, secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    let mut text = text.trim().to_owned();
    for secret in secrets {
        let words = secret.0.split(|c: char| c.is_whitespace() || "\"',=:".contains(c));
        for word in [secret.token()].into_iter().chain(words.filter(|word| word.len() >= SHORTEST_SECRET_WORD)) {
            text = text.replace(word, "***");
        }
    }
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_QUOTE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_saved_on_windows_reads_as_a_clean_one() {
        let utf16 = "\u{feff}abc\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [utf16, "\u{feff}abc\r\n".into(), b"abc".to_vec()] {
            assert_eq!(decode(saved, "it").unwrap().token(), "abc");
        }
        assert!(decode(b" \n".to_vec(), "it").is_err());
    }

    #[test]
    fn an_echoed_secret_is_struck_out_whole_or_in_part() {
        let secrets = [Secret("tiny\n".into()), Secret("join --token=abcdef.0123456789abcdef now".into())];
        assert_eq!(quote("bad tiny\u{1b}: abcdef.0123456789abcdef", &secrets), "bad *** : ***");
    }
}
