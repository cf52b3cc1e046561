//! What one survey leaves to the next, to spare it work.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::config::Config;

use super::outline::KnownOutline;
use super::roster::Roster;
use crate::Learned;

#[derive(Clone, Debug, Default)]
pub struct Cache(Option<Arc<Contents>>);

/// Each part knows what else than the config it follows from.
#[derive(Debug)]
pub struct Contents {
    pub config: Arc<Config>,
    pub roster: Arc<Roster>,
    /// By pool.
    pub remembered: Vec<Arc<BTreeMap<Name, Arc<Learned>>>>,
    /// By group.
    pub outlines: Vec<Arc<KnownOutline>>,
}

impl Cache {
    pub(super) fn new(contents: Contents) -> Self {
        Self(Some(Arc::new(contents)))
    }

    pub fn roster(&self) -> Option<&Arc<Roster>> {
        Some(&self.0.as_ref()?.roster)
    }

    pub(super) fn under(&self, config: &Config) -> Option<&Contents> {
        self.0.as_deref().filter(|contents| *contents.config == *config)
    }
}

/// It changes no plan, so memories that differ only in it are the same.
impl PartialEq for Cache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
