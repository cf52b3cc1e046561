//! The CEL values that Kubernetes adds: quantities, versions, and the variable `device`.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use ebbtide_model::{Attribute, Device, Name, Quantity};

macro_rules! opaque_value {
    ($name:ident is $cel_name:literal) => {
        impl StaticVal for $name {}

        impl Val for $name {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type($cel_name));
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CelQuantity(pub Quantity);
opaque_value!(CelQuantity is "kubernetes.Quantity");

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CelSemver(pub semver::Version);
opaque_value!(CelSemver is "kubernetes.Semver");

impl CelSemver {
    /// What follows a `+` has no bearing on the order, and is dropped.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..text.parse().ok()? }))
    }
}

/// A map from domains to their attributes or capacities. A domain that is not in it reads as an empty map.
#[derive(Clone, Debug)]
struct Domains(CelMap<'static>);

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        self.0.as_iterable()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(map([]))),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Indexer::get(&*self, domain).map(CowVal::into_owned)
    }
}

type Boxed = Box<dyn Val>;

fn map<'k>(entries: impl IntoIterator<Item = (&'k str, Boxed)>) -> CelMap<'static> {
    let entries = entries.into_iter().map(|(key, value)| (CelMapKey::from(key.to_owned()), value));
    CelMap::from(entries.collect::<HashMap<_, _>>())
}

fn by_domain<T>(
    driver: &str,
    values: &BTreeMap<Name, T>,
    convert: impl Fn(&T) -> Result<Boxed, Name>,
) -> Result<Boxed, Name> {
    let mut domains: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().push((name, convert(value)?));
    }
    Ok(Box::new(Domains(map(domains.into_iter().map(|(domain, values)| (domain, Box::new(map(values)) as Boxed))))))
}

pub fn of_device(driver: &str, device: &Device) -> Result<Boxed, Name> {
    let attribute = |attribute: &Attribute| -> Result<Boxed, Name> {
        Ok(match attribute {
            Attribute::Bool(value) => Box::new(CelBool::from(*value)),
            Attribute::Int(value) => Box::new(CelInt::from(*value)),
            Attribute::String(text) => Box::new(CelString::from(text.to_string())),
            Attribute::Version { version } => {
                Box::new(CelSemver::parse(version).ok_or_else(|| format!("{version:?} is not a version"))?)
            }
        })
    };
    Ok(Box::new(map([
        ("driver", Box::new(CelString::from(driver.to_owned())) as Boxed),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.shareable))),
        ("attributes", by_domain(driver, &device.attributes, attribute)?),
        ("capacity", by_domain(driver, &device.capacity, |amount| Ok(Box::new(CelQuantity(*amount))))?),
    ])))
}
