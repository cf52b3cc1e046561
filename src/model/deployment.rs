//! Deployments, as far as they decide whether a lone replica can have a second copy.

use serde::{Deserialize, Serialize};

use crate::ObjectKey;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub key: ObjectKey,
    pub replicas: u32,
    /// The strategy is `RollingUpdate` with a `maxSurge` above zero, so the owner accepts an extra pod.
    pub may_surge: bool,
    /// Some pod of the Deployment has been Ready for `minReadySeconds`.
    pub is_available: bool,
}
