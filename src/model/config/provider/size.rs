//! The size of a VM.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{EPHEMERAL_STORAGE, Quantity, Resources};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

/// A quantity such as `8Gi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub i64);

impl Bytes {
    pub const fn gib(count: i64) -> Self {
        Self(count * GIB)
    }

    /// Rounded up.
    pub fn mib(self) -> u64 {
        self.0.unsigned_abs().div_ceil(MIB as u64)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = serde_json::Value::deserialize(deserializer)?;
        let text = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
        match text.parse::<Quantity>().map_err(D::Error::custom)?.units() {
            bytes @ (0 | MIB..) => Ok(Self(bytes)),
            _ => Err(D::Error::custom(format!("{text} is counted in bytes; give it a unit, such as 8Gi"))),
        }
    }
}

impl JsonSchema for Bytes {
    fn schema_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"]})
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Size {
    pub cpus: u16,
    pub memory: Bytes,
    pub disk: Bytes,
}

impl Size {
    fn named(name: &str) -> Option<Self> {
        let scale = 1 << ["small", "medium", "large"].iter().position(|known| *known == name)?;
        Some(Self {
            cpus: 2 * scale,
            memory: Bytes::gib(4 * i64::from(scale)),
            disk: Bytes::gib(50 * i64::from(scale)),
        })
    }

    /// What is left for pods after the kernel, the system and the kubelet's eviction thresholds. It errs low, since a
    /// machine that turns out too small for the pod it was bought for is wasted.
    pub fn allocatable(self) -> Resources {
        let memory = (self.memory.0 / 100 * 93 - 512 * MIB) / MIB * MIB;
        let mut allocatable = Resources::new(i64::from(self.cpus) * 1000 - 100, memory, 110);
        allocatable.set(EPHEMERAL_STORAGE, (self.disk.0 / 5 * 4 - 2 * GIB).max(0));
        allocatable
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SizeVisitor)
    }
}

struct SizeVisitor;

impl<'de> Visitor<'de> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("small, medium, large, or figures such as {cpus: 6, memory: 12Gi, disk: 80Gi}")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Size, E> {
        Size::named(name).ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(name), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Size, A::Error> {
        let size = Size::deserialize(MapAccessDeserializer::new(map))?;
        if size.cpus == 0 || size.memory.0 < GIB || size.disk.0 < GIB {
            return Err(A::Error::custom(
                "that is too small for a node; give it at least 1 CPU and 1Gi of memory and disk",
            ));
        }
        Ok(size)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let bytes = generator.subschema_for::<Bytes>();
        json_schema!({"anyOf": [
            {"type": "string", "enum": ["small", "medium", "large"]},
            {
                "type": "object",
                "properties": {"cpus": {"type": "integer", "minimum": 1}, "memory": bytes, "disk": bytes},
                "required": ["cpus", "memory", "disk"],
                "additionalProperties": false,
            },
        ]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Group;

    fn size(text: &str) -> Result<Size, String> {
        serde_yaml::from_str(text).map_err(|error| error.to_string())
    }

    #[test]
    fn the_named_sizes_have_their_documented_figures() {
        assert_eq!(size("small"), size("{cpus: 2, memory: 4Gi, disk: 50Gi}"));
        assert_eq!(size("medium"), size("{cpus: 4, memory: 8Gi, disk: 100Gi}"));
        assert_eq!(size("large"), size("{cpus: 8, memory: 16Gi, disk: 200Gi}"));
        assert_eq!(size(&serde_yaml::to_string(&size("large").unwrap()).unwrap()), size("large"));
    }

    #[test]
    fn a_wrong_size_says_what_to_write() {
        assert!(size("huge").unwrap_err().contains("small, medium, large"));
        assert!(size("{cpus: 2, memory: 4096, disk: 50Gi}").unwrap_err().contains("give it a unit"));
        assert!(size("{cpus: 0, memory: 4Gi, disk: 50Gi}").unwrap_err().contains("at least 1 CPU"));
    }

    #[test]
    fn a_stated_allocatable_goes_before_the_one_from_the_size() {
        let group: Group = serde_yaml::from_str("{name: a, size: small, node: {allocatable: {pods: 30}}}").unwrap();
        let promised = group.promised().allocatable;
        assert_eq!((promised.cpu(), promised.memory() / MIB, promised.pods()), (1900, 3297, 30));
    }
}
