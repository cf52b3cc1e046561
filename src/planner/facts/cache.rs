//! Caches, from one pass to the next, the facts that do not depend on pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::config::Config;

use super::ownership::Ownership;
use super::resolved_template::CachedTemplate;
use crate::ObservedTemplate;

/// The cache is dropped when the config changes. Each part checks for itself whether its other inputs have changed.
#[derive(Debug)]
pub struct FactsCache {
    pub config: Arc<Config>,
    pub ownership: Arc<Ownership>,
    /// For each pool, the stored observed templates that this cache was built from.
    pub remembered: Vec<Arc<BTreeMap<Name, Arc<ObservedTemplate>>>>,
    /// Indexed by group.
    pub resolved_templates: Vec<Arc<CachedTemplate>>,
}
