//! What one survey leaves to the next, to spare it work.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::config::Config;

use super::ownership::Ownership;
use super::resolved_template::CachedTemplate;
use crate::ObservedTemplate;

#[derive(Clone, Debug, Default)]
pub struct Cache(Option<Arc<Contents>>);

/// Each part knows what else than the config it follows from.
#[derive(Debug)]
pub struct Contents {
    pub config: Arc<Config>,
    pub ownership: Arc<Ownership>,
    /// By pool.
    pub remembered: Vec<Arc<BTreeMap<Name, Arc<ObservedTemplate>>>>,
    /// By group.
    pub resolved_templates: Vec<Arc<CachedTemplate>>,
}

impl Cache {
    pub(super) fn new(contents: Contents) -> Self {
        Self(Some(Arc::new(contents)))
    }

    pub fn ownership(&self) -> Option<&Arc<Ownership>> {
        Some(&self.0.as_ref()?.ownership)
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
