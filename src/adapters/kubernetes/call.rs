//! One request to the API server: its deadline, and what its failure means.

use std::error::Error;
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use kube::client::AuthError;
use kube::core::Status;

pub const CALL_DEADLINE: Duration = Duration::from_secs(15);

/// Makes a request under [`CALL_DEADLINE`]. Its errors read "cannot `verb` `object`: ...".
pub async fn call<T>(
    verb: &str,
    object: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ClusterError> {
    within(CALL_DEADLINE, verb, object, request).await?.map_err(|error| classify(verb, object, &error))
}

/// Only the deadline, for a caller that reads the server's answer itself.
pub async fn within<T>(
    deadline: Duration,
    verb: &str,
    object: &str,
    request: impl Future<Output = T>,
) -> Result<T, ClusterError> {
    tokio::time::timeout(deadline, request).await.map_err(|_| {
        ClusterError::Unavailable(format!("cannot {verb} {object}: no answer in {} s", deadline.as_secs()))
    })
}

/// The API server's own answer, if it gave one.
pub fn status_of(error: &kube::Error) -> Option<&Status> {
    match error {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

pub fn classify(verb: &str, object: &str, error: &kube::Error) -> ClusterError {
    let cannot = |cause: &str| format!("cannot {verb} {object}: {cause}");
    let Some(status) = status_of(error) else {
        return ClusterError::Unavailable(cannot(&root_cause(error)));
    };
    match status.code {
        401 => ClusterError::Forbidden(cannot("the credentials were not accepted; log in again or renew them")),
        403 if status.message.contains(" cannot ") => {
            ClusterError::Forbidden(cannot(&format!("{}; grant that right in a role", status.message)))
        }
        404 => ClusterError::NotFound(object.to_owned()),
        409 => ClusterError::Conflict(object.to_owned()),
        408 | 410 | 429 | 500.. => ClusterError::Unavailable(cannot(&status.message)),
        _ => ClusterError::Forbidden(cannot(&status.message)),
    }
}

/// The innermost error says what happened. The outer ones only name layers of the client.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut cause = error;
    loop {
        // Their own messages hold the plugin's environment and output, and so perhaps a token.
        if let Some(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_)) = cause.downcast_ref() {
            return "the kubeconfig's credential plugin gave no credentials; try it with kubectl".to_owned();
        }
        match cause.source() {
            Some(inner) => cause = inner,
            None => return cause.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: u16, message: &str) -> ClusterError {
        classify("patch", "node n1", &kube::Error::Api(Status::failure(message, "").with_code(code).boxed()))
    }

    #[test]
    fn only_faults_that_can_pass_are_worth_another_try() {
        for code in [408, 429, 500, 503, 504] {
            assert!(matches!(answer(code, ""), ClusterError::Unavailable(_)), "{code}");
        }
        for code in [400, 401, 403, 422] {
            assert!(matches!(answer(code, ""), ClusterError::Forbidden(_)), "{code}");
        }
        assert_eq!(answer(404, "").to_string(), "node n1 does not exist");
        assert_eq!(answer(409, "").to_string(), "someone else changed node n1 first");
    }
}
