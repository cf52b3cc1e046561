//! The facts that do not follow from pods, which one pass leaves to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_model::Name;
use ebbtide_model::config::Config;

use super::ownership::Ownership;
use super::resolved_template::CachedTemplate;
use crate::ObservedTemplate;

/// It is dropped when the config changes. Each part checks for itself whether its other inputs have changed.
#[derive(Debug)]
pub struct FactsCache {
    pub config: Arc<Config>,
    pub ownership: Arc<Ownership>,
    /// By pool.
    pub remembered: Vec<Arc<BTreeMap<Name, Arc<ObservedTemplate>>>>,
    /// By group.
    pub resolved_templates: Vec<Arc<CachedTemplate>>,
}
