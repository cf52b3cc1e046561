//! From flags and the environment to a client.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::call::{call, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// There is no usable kubeconfig or service account.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// A client that never retries by itself: a budget refuses an eviction with the same code as a rate limit.
#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// The API server's address, for messages.
    pub server: String,
}

impl Connection {
    /// Takes the first of `kubeconfig`, `$KUBECONFIG`, `~/.kube/config` and the pod's service account. One that is
    /// named but unusable is an error, and never leads to the next, which may be another cluster. It sends nothing.
    pub async fn open(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, ConnectError> {
        let mut config = match read_kubeconfig(kubeconfig)? {
            Some(kubeconfig) => select_context(kubeconfig, context).await?,
            None => in_cluster(context)?,
        };
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let url = &config.cluster_url;
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit_once('@').map_or(authority, |(_credentials, host)| host);
        let server = format!("{}://{host}", url.scheme_str().unwrap_or("https"));
        let client = Client::try_from(config).map_err(|error| {
            ConnectError(format!("cannot use the kubeconfig's settings for {server}: {}", root_cause(&error)))
        })?;
        Ok(Self { client, server })
    }

    /// Fails, naming the server, unless it answers and knows who we are.
    pub async fn probe(&self) -> Result<(), ClusterError> {
        let server = format!("the API server at {}", self.server);
        call("reach", &server, self.client.apiserver_version()).await.map(drop)
    }
}

fn read_kubeconfig(named: Option<&Path>) -> Result<Option<Kubeconfig>, ConnectError> {
    if let Some(path) = named {
        return Kubeconfig::read_from(path).map(Some).map_err(|error| unreadable(&path.display().to_string(), &error));
    }
    if let Some(merged) = Kubeconfig::from_env().map_err(|error| unreadable("named by KUBECONFIG", &error))? {
        return Ok(Some(merged));
    }
    let default: Option<PathBuf> = std::env::home_dir().map(|home| home.join(".kube").join("config"));
    default.filter(|path| path.exists()).map_or(Ok(None), |path| read_kubeconfig(Some(&path)))
}

fn unreadable(origin: &str, error: &KubeconfigError) -> ConnectError {
    ConnectError(match error {
        KubeconfigError::ReadConfig(cause, path) => {
            format!("cannot read the kubeconfig {}: {cause}; check --kubeconfig and KUBECONFIG", path.display())
        }
        // The parser's own message quotes the file, tokens and all.
        KubeconfigError::Parse(cause) => {
            let place = cause.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
            format!("the kubeconfig {origin} is malformed{place}; check it with `kubectl config view`")
        }
        other => format!("cannot use the kubeconfig {origin}: {other}"),
    })
}

async fn select_context(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, ConnectError> {
    let names: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let fix = match names.as_slice() {
        [] => "it has no contexts at all, so name another file with --kubeconfig".to_owned(),
        names => format!("pass --context with one of: {}", names.join(", ")),
    };
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| {
        ConnectError(match error {
            KubeconfigError::CurrentContextNotSet => format!("the kubeconfig has no current context; {fix}"),
            KubeconfigError::LoadContext(name) => format!("the kubeconfig has no context {name:?}; {fix}"),
            other => format!("cannot use the kubeconfig: {other}"),
        })
    })
}

fn in_cluster(context: Option<&str>) -> Result<Config, ConnectError> {
    if context.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Err(ConnectError("found no kubeconfig; pass --kubeconfig FILE or set KUBECONFIG".to_owned()));
    }
    Config::incluster().map_err(|error| {
        ConnectError(format!(
            "cannot use this pod's service account: {error}; set automountServiceAccountToken, or pass --kubeconfig"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_CONTEXTS: &str = "
clusters: [{name: c, cluster: {server: 'http://me:hunter2@127.0.0.1:1'}}]
users: [{name: u, user: {token: hunter2}}]
contexts: [{name: one, context: {cluster: c, user: u}}, {name: two, context: {cluster: c, user: u}}]
";

    async fn open(text: &str, context: Option<&str>) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let opened = Connection::open(Some(file.path()), context).await;
        opened.map(|connection| connection.server).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_wrong_context_is_told_the_right_ones() {
        let error = open(TWO_CONTEXTS, Some("three")).await.unwrap_err();
        assert_eq!(error, "the kubeconfig has no context \"three\"; pass --context with one of: one, two");
    }

    #[tokio::test]
    async fn no_message_holds_a_secret_of_the_kubeconfig() {
        assert_eq!(open(TWO_CONTEXTS, Some("two")).await.unwrap(), "http://127.0.0.1:1");
        let error = open("users:\n- user: {token: hunter2\n  name: [", None).await.unwrap_err();
        assert!(error.contains("malformed at line") && !error.contains("hunter2"), "{error}");
    }
}
