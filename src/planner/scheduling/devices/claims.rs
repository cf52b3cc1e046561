//! Resolves a pod's claims: finds their templates and classes, and compiles their selectors.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ebbtide_model::snapshot::ClusterState;
use ebbtide_model::{
    DeviceAlternative, DeviceClaim, DeviceClaimRef, DeviceClaimTemplate, DeviceClass, DeviceRequest, DeviceRequests,
    Name, ObjectKey, PodSpec, SharedSpec, SpecId,
};
use rustc_hash::FxHashMap;

use super::cel::{CompiledSelector, Selectors};
use super::pool::Pool;

/// What the selectors of one namespace may cost in one pass, over all the cluster's devices. That takes about a second
/// with an empty cache. Each namespace has its own allowance, so that one team's claims cannot stop another's.
const SELECTOR_ALLOWANCE: u64 = 20_000_000;
/// In a very large cluster a namespace still gets this much for each device, which is about a hundred usual selectors.
const LEAST_ALLOWANCE_A_DEVICE: u64 = 2000;
/// Parsing one byte takes as long as this much of a selector's cost.
const COST_OF_A_BYTE: u64 = 100;
/// The steps that the searches for one namespace's claims may take in one pass, beyond those that every search gets.
const SEARCH_ALLOWANCE: i64 = 5_000_000;

/// What a device's selectors say of it.
#[derive(Clone, PartialEq)]
pub enum Match {
    Yes,
    /// Holds the first selector that is false.
    No(Name),
    Error {
        selector: Name,
        error: Name,
    },
}

pub struct Alternative {
    pub wanted: DeviceAlternative,
    /// The class's, and then its own.
    selectors: Vec<Arc<CompiledSelector>>,
    cache: Arc<Selectors>,
    /// For each [`Pool::digest`], one entry for each device.
    matches: Mutex<FxHashMap<u64, Arc<[Match]>>>,
}

impl Alternative {
    pub fn matches(&self, pool: &Pool) -> Arc<[Match]> {
        let judge = |device| {
            let failure = self.selectors.iter().find_map(|it| match self.cache.judge(it, &pool.driver, device) {
                Ok(true) => None,
                Ok(false) => Some(Match::No(it.text.clone())),
                Err(error) => Some(Match::Error { selector: it.text.clone(), error }),
            });
            failure.unwrap_or(Match::Yes)
        };
        let devices = pool.devices.iter().map(|listed| &*listed.device).zip(pool.digests.iter().copied());
        let mut matches = self.matches.lock().unwrap_or_else(PoisonError::into_inner);
        matches.entry(pool.digest).or_insert_with(|| devices.map(judge).collect()).clone()
    }
}

/// What one claim asks for, ready for the allocator.
pub struct Requests {
    pub wanted: Arc<DeviceRequests>,
    /// For each request, in the order in which they are tried.
    pub alternatives: Vec<Vec<Alternative>>,
    /// The fewest devices that satisfy the claim, without those for admin access.
    pub least_devices: usize,
    /// Shared by the claims of one namespace.
    steps_left: Arc<AtomicI64>,
}

impl Requests {
    pub fn has_steps_left(&self) -> bool {
        self.steps_left.load(Ordering::Relaxed) > 0
    }

    pub fn spend(&self, steps: u32) {
        self.steps_left.fetch_sub(steps.into(), Ordering::Relaxed);
    }
}

pub struct PodClaim {
    /// The name of the claim, of its template, or of the resource that it stands for.
    pub name: Name,
    pub requests: Arc<Requests>,
    pub source: Source,
}

pub enum Source {
    Template,
    Shared(Arc<DeviceClaim>),
    /// A node that lists the resource serves this many of it, with no claim.
    Extended(i64),
}

/// The error says why the pod is not modelled, in words that follow its name.
pub type PodClaims = Result<Arc<[PodClaim]>, Name>;

struct Namespace {
    allowance: u64,
    steps_left: Arc<AtomicI64>,
    resolved: FxHashMap<Arc<DeviceRequests>, Result<Arc<Requests>, String>>,
}

pub struct Resolver {
    classes: Arc<BTreeMap<Name, DeviceClass>>,
    templates: Arc<BTreeMap<ObjectKey, DeviceClaimTemplate>>,
    claims: Arc<BTreeMap<ObjectKey, Arc<DeviceClaim>>>,
    selectors: Arc<Selectors>,
    devices: u64,
    namespaces: FxHashMap<Name, Namespace>,
    pods: FxHashMap<SpecId, PodClaims>,
}

impl Resolver {
    pub fn new(cluster: &ClusterState, selectors: Arc<Selectors>) -> Self {
        Self {
            classes: cluster.device_classes.clone(),
            templates: cluster.device_claim_templates.clone(),
            claims: cluster.device_claims.clone(),
            selectors,
            // The devices of new nodes are evaluated too.
            devices: 100 + cluster.device_slices.values().map(|slice| slice.devices.len() as u64).sum::<u64>(),
            namespaces: FxHashMap::default(),
            pods: FxHashMap::default(),
        }
    }

    pub fn of_pod(&mut self, pod: &SharedSpec) -> PodClaims {
        if let Some(known) = self.pods.get(&pod.id()) {
            return known.clone();
        }
        let claims: Result<Vec<_>, String> = pod.device_claims.iter().map(|claim| self.claim(pod, claim)).collect();
        self.pods.entry(pod.id()).or_insert(claims.map(Arc::from).map_err(Name::from)).clone()
    }

    fn claim(&mut self, pod: &PodSpec, claim: &DeviceClaimRef) -> Result<PodClaim, String> {
        let key = |name: &Name| ObjectKey::new(pod.namespace.clone(), name.clone());
        let (what, name, found) = match claim {
            DeviceClaimRef::Template(name) => {
                let template = self.templates.get(&key(name));
                ("ResourceClaimTemplate", name, template.map(|it| (it.wanted.clone(), Source::Template)))
            }
            DeviceClaimRef::Shared(name) => {
                let claim = self.claims.get(&key(name));
                ("ResourceClaim", name, claim.map(|it| (it.wanted.clone(), Source::Shared(it.clone()))))
            }
            DeviceClaimRef::Extended { resource, count, class } => {
                ("resource", resource, Some((of_class(class, *count), Source::Extended(*count))))
            }
        };
        let (wanted, source) = found.ok_or_else(|| format!("uses the {what} {name}, which was not found"))?;
        let requests = self.requests(&pod.namespace, wanted).map_err(|why| format!("uses the {what} {name}, {why}"))?;
        Ok(PodClaim { name: name.clone(), requests, source })
    }

    fn requests(&mut self, namespace: &Name, wanted: Arc<DeviceRequests>) -> Result<Arc<Requests>, String> {
        let Self { classes, selectors, devices, namespaces, .. } = self;
        let Namespace { allowance, steps_left, resolved } = namespaces.entry(namespace.clone()).or_insert_with(|| {
            let allowance = SELECTOR_ALLOWANCE.max(LEAST_ALLOWANCE_A_DEVICE * *devices);
            Namespace { allowance, steps_left: Arc::new(SEARCH_ALLOWANCE.into()), resolved: FxHashMap::default() }
        });
        let mut charge = |cost: u64| {
            *allowance =
                allowance.checked_sub(cost).ok_or("and its namespace has more selectors than are evaluated")?;
            Ok::<_, String>(())
        };
        let mut alternative = |wanted: &DeviceAlternative| {
            let class = classes.get(&wanted.class);
            let class = class.ok_or_else(|| format!("whose DeviceClass {} was not found", wanted.class))?;
            if let Some(what) = &class.unmodelled {
                return Err(format!("whose DeviceClass {} could not be read: {what}", class.name));
            }
            charge(*devices)?;
            let compile = |text: &Name| {
                charge(COST_OF_A_BYTE * text.len() as u64)?;
                let selector = selectors.compile(text).map_err(|why| format!("whose selector `{text:.120}` {why}"))?;
                charge(selector.cost * *devices).map(|()| selector)
            };
            let compiled = class.selectors.iter().chain(&wanted.selectors).map(compile).collect::<Result<_, _>>()?;
            let (wanted, cache) = (wanted.clone(), selectors.clone());
            Ok(Alternative { wanted, selectors: compiled, cache, matches: Mutex::default() })
        };
        let resolve = |wanted: &Arc<DeviceRequests>| {
            if let Some(what) = &wanted.unmodelled {
                return Err(format!("which could not be read: {what}"));
            }
            let of_request = |request: &DeviceRequest| request.alternatives.iter().map(&mut alternative).collect();
            let alternatives = wanted.requests.iter().map(of_request).collect::<Result<_, _>>()?;
            let (least_devices, steps_left) = (wanted.requests.iter().map(least_devices).sum(), steps_left.clone());
            Ok(Arc::new(Requests { wanted: wanted.clone(), alternatives, least_devices, steps_left }))
        };
        resolved.entry(wanted).or_insert_with_key(resolve).clone()
    }
}

fn least_devices(request: &DeviceRequest) -> usize {
    let counts = request.alternatives.iter().map(|it| if it.admin_access { 0 } else { it.count.unwrap_or(1) });
    counts.min().unwrap_or(0) as usize
}

/// The claim that the scheduler makes for a plain request that a class serves.
fn of_class(class: &Name, count: i64) -> Arc<DeviceRequests> {
    let count = Some(u32::try_from(count).unwrap_or(u32::MAX));
    let alternative = DeviceAlternative { name: class.clone(), class: class.clone(), count, ..Default::default() };
    let requests = vec![DeviceRequest { name: class.clone(), alternatives: vec![alternative] }];
    Arc::new(DeviceRequests { requests, ..DeviceRequests::default() })
}
