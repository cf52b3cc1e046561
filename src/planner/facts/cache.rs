//! Caches, from one pass to the next, the facts that seldom change.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ebbtide_model::Name;
use ebbtide_model::config::Config;

use super::catalogue::ResolvedCatalogue;
use super::ownership::Ownership;
use super::pod_counts::PodCounts;
use super::resolved_template::CachedTemplate;
use crate::ObservedTemplate;
use crate::scheduling::Lookups;

/// The cache is dropped when the config changes. Each part checks for itself whether its other inputs have changed.
#[derive(Debug)]
pub struct FactsCache {
    pub config: Arc<Config>,
    pub lookups: Lookups,
    pub ownership: Arc<Ownership>,
    /// For each pool, the stored observed templates that this cache was built from.
    pub remembered: Vec<Arc<BTreeMap<Name, Arc<ObservedTemplate>>>>,
    pub groups: Vec<CachedGroup>,
    /// Set if the pass counted the pods.
    pub pod_counts: OnceLock<PodCounts>,
}

#[derive(Clone, Debug)]
pub struct CachedGroup {
    pub template: Arc<CachedTemplate>,
    pub catalogue: Option<Arc<ResolvedCatalogue>>,
}
