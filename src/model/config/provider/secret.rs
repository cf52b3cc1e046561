//! Where a secret is kept. The config never holds one.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::keys;

/// Exactly one of a file, a variable and a key of a Secret. It is read again as it is used, so it may rotate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schemars(!remote)]
pub struct SecretRef {
    /// A relative path starts at the config's folder.
    pub file: Option<PathBuf>,
    /// The name of an environment variable.
    pub env: Option<String>,
    /// A Secret in the cluster that is being scaled.
    pub secret: Option<SecretKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl SecretRef {
    pub(super) fn files<'a>(
        all: impl IntoIterator<Item = Option<&'a mut Self>>,
    ) -> impl Iterator<Item = &'a mut PathBuf> {
        all.into_iter().flatten().filter_map(|secret| secret.file.as_mut())
    }
}

impl Serialize for SecretRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for SecretRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

const FORMS: &str = "one of {file: PATH}, {env: NAME} and {secret: {namespace: NS, name: NAME, key: KEY}}";

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = SecretRef;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMS)
    }

    /// The usual error would quote the text.
    fn visit_str<E: Error>(self, _: &str) -> Result<SecretRef, E> {
        Err(E::custom(format!("a secret is never written in the config; write {FORMS}")))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<SecretRef, A::Error> {
        match SecretRef::deserialize(MapAccessDeserializer::new(map))? {
            SecretRef { secret: Some(it), .. }
                if ![&it.namespace, &it.name].iter().all(|it| keys::is_dns_subdomain(it)) =>
            {
                Err(A::Error::custom("a Secret's namespace and name take lower-case letters, digits, `-` and `.`"))
            }
            it if [it.file.is_some(), it.env.is_some(), it.secret.is_some()].iter().filter(|set| **set).count()
                == 1 =>
            {
                Ok(it)
            }
            _ => Err(A::Error::custom(format!("write exactly {FORMS}"))),
        }
    }
}
