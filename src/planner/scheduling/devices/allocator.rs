//! Finds devices for a pod's claims on one node, by the rules of the scheduler's own allocator.
//!
//! The search is depth first over claims, requests and devices. It fails slowly if it tries equal devices in every
//! order, so it counts the candidates first, takes a request's devices in ascending order, and has a limit on its steps.

use std::fmt;

use ebbtide_model::{Attribute, Device, DeviceAlternative, Name, Node, Quantity, RequestPolicy};

use super::claims::{Alternative, Match, PodClaim};
use super::pool::{PoolState, Share, Usage};

/// The API server's limit.
const MOST_DEVICES_A_CLAIM: usize = 32;
/// Bounds the depth of the search.
const MOST_DEVICES_A_POD: usize = 256;
/// The steps that every search may take, and those that a search may take while its namespace has steps left.
const FREE_STEPS: u32 = 500;
const MOST_STEPS: u32 = 50_000;

/// A device of one of the pools that the search was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DeviceId {
    pub pool: usize,
    pub device: usize,
}

#[derive(Clone)]
pub struct Pick {
    pub id: DeviceId,
    /// The index of the claim that gets the device.
    pub claim: usize,
    pub share: Option<Share>,
    pub is_for_admin: bool,
}

/// Why a pod's claims cannot be allocated on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceProblem {
    /// The claim is allocated already, to devices that the node cannot reach.
    Elsewhere,
    Deleted,
    /// The node has no device at all, or none that meets the selector.
    NoneMatch {
        request: Name,
        selector: Option<Name>,
    },
    SelectorError {
        request: Name,
        selector: Name,
        error: Name,
    },
    TooFew {
        request: Name,
        needs: usize,
        free: usize,
    },
    NotAllFree {
        request: Name,
    },
    /// Each request could be met alone.
    Combination,
    TooComplex,
    Unmodelled,
    /// The claims of the node's other pods are not known.
    UnknownUse,
}

/// In words that follow the claim's name.
impl fmt::Display for DeviceProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elsewhere => write!(f, "whose devices are on another node"),
            Self::Deleted => write!(f, "which is being deleted"),
            Self::NoneMatch { request, selector: None } => write!(f, "whose request {request} finds no device"),
            Self::NoneMatch { request, selector: Some(selector) } => {
                write!(f, "whose request {request} finds no device that meets `{selector:.200}`")
            }
            Self::SelectorError { request, selector, error } => {
                write!(f, "whose request {request} fails on `{selector:.200}`: {error}")
            }
            Self::TooFew { request, needs, free } => {
                write!(f, "whose request {request} needs {needs} of the matching devices, and can have {free}")
            }
            Self::NotAllFree { request } => write!(f, "whose request {request} cannot have all the matching devices"),
            Self::Combination => write!(f, "whose requests, constraints and counters no set of free devices meets"),
            Self::TooComplex => write!(f, "for which no devices were found within the limit on the search"),
            Self::Unmodelled => write!(f, "which meets a device that is not modelled"),
            Self::UnknownUse => write!(f, "and it is not known which devices the node's other pods hold"),
        }
    }
}

/// The name of the claim that failed, and why.
pub type Refusal = (Name, DeviceProblem);

/// One alternative of a request, with the devices that could serve it.
struct Choice<'s> {
    wanted: &'s DeviceAlternative,
    candidates: Vec<(DeviceId, Option<Share>)>,
    count: usize,
}

struct Request<'s> {
    claim: usize,
    name: &'s Name,
    choices: Vec<Choice<'s>>,
    /// The error of the alternative that follows the choices. The scheduler meets it only once they have all failed.
    error: Option<DeviceProblem>,
}

pub struct Allocator<'s> {
    pub pools: &'s [&'s PoolState],
    pub node: &'s Node,
    /// Whether to treat every device as free.
    pub ignores_use: bool,
}

struct Search<'s> {
    allocator: &'s Allocator<'s>,
    claims: &'s [&'s PodClaim],
    /// Each with the names of its request and of its alternative.
    picks: Vec<(Pick, [&'s Name; 2])>,
    steps_left: u32,
    /// Ends the search, with the index of its claim. The scheduler does not backtrack from an error.
    error: Option<(usize, DeviceProblem)>,
}

impl<'s> Allocator<'s> {
    pub fn allocate(&'s self, claims: &'s [&'s PodClaim]) -> Result<Vec<Pick>, Refusal> {
        let Some(first) = claims.first() else { return Ok(Vec::new()) };
        let limit = if first.requests.has_steps_left() { MOST_STEPS } else { FREE_STEPS };
        let mut search = Search { allocator: self, claims, picks: Vec::new(), steps_left: limit, error: None };
        let outcome = search.run();
        first.requests.spend((limit - search.steps_left).saturating_sub(FREE_STEPS));
        outcome.map(|()| search.picks.into_iter().map(|(pick, _)| pick).collect())
    }

    fn device(&self, id: DeviceId) -> &'s Device {
        &self.pools[id.pool].pool.devices[id.device].device
    }

    fn usage(&self, id: DeviceId) -> &'s Usage {
        static UNUSED: Usage = Usage { holders: 0, sharers: 0, consumed: Share::new() };
        if self.ignores_use { &UNUSED } else { &self.pools[id.pool].usage[id.device] }
    }

    /// The outer error fails the pod. The inner one fails only this alternative.
    fn choice(&self, alternative: &'s Alternative) -> Result<Result<Choice<'s>, DeviceProblem>, DeviceProblem> {
        let wanted = &alternative.wanted;
        let request = || wanted.name.clone();
        let (mut candidates, mut matching, mut unmet) = (Vec::new(), 0, None);
        for (at, PoolState { pool, .. }) in self.pools.iter().copied().enumerate() {
            let mut reached = (0..pool.devices.len()).filter(|device| pool.reaches(*device, self.node)).peekable();
            if reached.peek().is_none() {
                continue;
            }
            if wanted.count.is_none() && !pool.is_complete {
                return Err(DeviceProblem::NotAllFree { request: request() });
            }
            let matches = alternative.matches(pool);
            for id in reached.map(|device| DeviceId { pool: at, device }) {
                let (device, usage) = (self.device(id), self.usage(id));
                let is_held = !wanted.admin_access && (usage.holders > 0 || usage.sharers > 0 && !device.shareable);
                match &matches[id.device] {
                    // The scheduler runs no selector on a device that is taken, unless all devices are asked for.
                    Match::Error { .. } if is_held && wanted.count.is_some() => {}
                    Match::Error { .. } | Match::Yes if device.unmodelled => return Err(DeviceProblem::Unmodelled),
                    Match::Error { selector, error } => {
                        let (selector, error) = (selector.clone(), error.clone());
                        return Err(DeviceProblem::SelectorError { request: request(), selector, error });
                    }
                    // A class's selector mostly tells the drivers apart, so the request's own says more.
                    Match::No(selector)
                        if matching == 0 && (unmet.is_none() || wanted.selectors.contains(selector)) =>
                    {
                        unmet = Some(selector.clone());
                    }
                    Match::No(_) => {}
                    Match::Yes if is_held && wanted.count.is_some() => matching += 1,
                    Match::Yes => {
                        let share = share_of(device, wanted).filter(|share| has_capacity(device, usage, share, &[]));
                        matching += usize::from(share.is_some() || wanted.count.is_some());
                        let is_tolerated = device.taints.iter().all(|taint| taint.is_tolerated_by(&wanted.tolerations));
                        let share = share.filter(|_| !is_held && is_tolerated);
                        candidates.extend(share.map(|share| (id, device.shareable.then_some(share))));
                    }
                }
            }
        }
        let (needs, free) = (wanted.count.map_or(matching, |count| count as usize), candidates.len());
        let may_repeat = wanted.count.is_some() && candidates.iter().any(|(_, share)| share.is_some());
        Ok(match wanted.count {
            _ if matching == 0 => Err(DeviceProblem::NoneMatch { request: request(), selector: unmet }),
            _ if needs <= free || may_repeat => Ok(Choice { wanted, candidates, count: needs }),
            Some(_) => Err(DeviceProblem::TooFew { request: request(), needs, free }),
            None => Err(DeviceProblem::NotAllFree { request: request() }),
        })
    }
}

impl<'s> Search<'s> {
    fn run(&mut self) -> Result<(), Refusal> {
        let (allocator, claims) = (self.allocator, self.claims);
        let refusal = |claim: usize, problem| (claims[claim].name.clone(), problem);
        let steps_a_choice = 1 + allocator.pools.iter().map(|it| it.usage.len() as u32).sum::<u32>() / 16;
        let mut requests = Vec::new();
        for (claim, PodClaim { requests: own, .. }) in claims.iter().copied().enumerate() {
            for (request, alternatives) in own.wanted.requests.iter().zip(&own.alternatives) {
                let (mut choices, mut first_problem, mut error) = (Vec::new(), None, None);
                for alternative in alternatives {
                    // The first alternative is free, so that a plain claim works among any number of devices.
                    let steps = if requests.is_empty() && choices.is_empty() { 1 } else { steps_a_choice };
                    self.steps_left = self.steps_left.saturating_sub(steps);
                    if self.steps_left == 0 || requests.len() > MOST_DEVICES_A_POD {
                        return Err(refusal(claim, DeviceProblem::TooComplex));
                    }
                    match allocator.choice(alternative) {
                        // The scheduler lists the devices of every request for all of them before it searches.
                        Err(problem) if choices.is_empty() || alternative.wanted.count.is_none() => {
                            return Err(refusal(claim, problem));
                        }
                        _ if error.is_some() => {}
                        Err(problem) => error = Some(problem),
                        Ok(Ok(choice)) => choices.push(choice),
                        Ok(Err(problem)) => _ = first_problem.get_or_insert(problem),
                    }
                }
                if let Some(problem) = first_problem.filter(|_| choices.is_empty()) {
                    return Err(refusal(claim, problem));
                }
                requests.push(Request { claim, name: &request.name, choices, error });
            }
        }
        if self.are_enough(&requests) && self.solve(&requests) {
            return Ok(());
        }
        let unmet = if self.steps_left == 0 { DeviceProblem::TooComplex } else { DeviceProblem::Combination };
        let (claim, problem) = self.error.take().unwrap_or((0, unmet));
        Err(refusal(claim, problem))
    }

    /// Rules out nine requests for one of eight devices at once, which the search would try in every order.
    fn are_enough(&self, requests: &[Request<'s>]) -> bool {
        if requests.len() < 2 {
            return true;
        }
        let candidates = requests.iter().flat_map(|it| &it.choices).flat_map(|it| &it.candidates);
        let mut all: Vec<_> = candidates.map(|(id, share)| (id.pool, id.device, share.is_some())).collect();
        all.sort_unstable();
        all.dedup();
        all.iter().any(|(.., is_shared)| *is_shared)
            || self.claims.iter().map(|it| it.requests.least_devices).sum::<usize>() <= all.len()
    }

    fn solve(&mut self, requests: &[Request<'s>]) -> bool {
        let Some((request, later)) = requests.split_first() else { return true };
        let taken = self.picks.iter().filter(|(pick, _)| pick.claim == request.claim).count();
        let room = (MOST_DEVICES_A_CLAIM - taken).min(MOST_DEVICES_A_POD - self.picks.len());
        let mut choices = request.choices.iter().filter(|choice| choice.count <= room);
        let is_solved = choices.any(|choice| self.pick((request, choice), (0, choice.count), later));
        if !is_solved && self.error.is_none() && self.steps_left > 0 {
            self.error = request.error.clone().map(|problem| (request.claim, problem));
        }
        is_solved
    }

    /// Picks `count` more devices, from the candidate `first` on, and then solves the later requests.
    fn pick(
        &mut self,
        (request, choice): (&Request<'s>, &Choice<'s>),
        (first, count): (usize, usize),
        later: &[Request<'s>],
    ) -> bool {
        if count == 0 {
            return self.solve(later);
        }
        let may_repeat = |share: &Option<Share>| share.is_some() && choice.wanted.count.is_some();
        for (at, (id, share)) in choice.candidates.iter().enumerate().skip(first) {
            let rest = &choice.candidates[at..];
            let has_ended = self.steps_left == 0 || self.error.is_some();
            if has_ended || rest.len() < count && !rest.iter().any(|(_, share)| may_repeat(share)) {
                return false;
            }
            self.steps_left -= 1;
            let is_for_admin = choice.wanted.admin_access;
            let pick = Pick { id: *id, claim: request.claim, share: share.clone(), is_for_admin };
            let names = [request.name, &choice.wanted.name];
            if !self.is_free(&pick) || !self.has_counters(*id) {
                continue;
            }
            if self.meets_constraints(&pick, names) {
                self.picks.push((pick, names));
                if self.pick((request, choice), (at + usize::from(!may_repeat(share)), count - 1), later) {
                    return true;
                }
                self.picks.pop();
            } else if choice.wanted.count.is_none() {
                self.error = Some((request.claim, DeviceProblem::Combination));
            }
        }
        false
    }

    fn is_free(&self, pick: &Pick) -> bool {
        let mut same = self.picks.iter().map(|(other, _)| other).filter(|other| other.id == pick.id);
        match &pick.share {
            Some(share) => {
                let earlier: Vec<&Share> = same.filter_map(|other| other.share.as_ref()).collect();
                has_capacity(self.allocator.device(pick.id), self.allocator.usage(pick.id), share, &earlier)
            }
            None => !same.any(|other| !pick.is_for_admin || other.claim == pick.claim),
        }
    }

    fn has_counters(&self, id: DeviceId) -> bool {
        let (allocator, state) = (self.allocator, self.allocator.pools[id.pool]);
        let device = allocator.device(id);
        let is_paid_for = |id: DeviceId| allocator.device(id).shareable && allocator.usage(id).is_in_use();
        if device.consumes.is_empty() || is_paid_for(id) {
            return true;
        }
        let picked = self.picks.iter().map(|(pick, _)| pick.id).filter(|it| it.pool == id.pool && !is_paid_for(*it));
        let mut devices: Vec<usize> = picked.map(|it| it.device).chain([id.device]).collect();
        devices.sort_unstable();
        // A device that is picked again for admin access counts again.
        devices.dedup_by(|one, other| one == other && state.pool.devices[*one].device.shareable);
        device.consumes.iter().flat_map(|(set, amounts)| amounts.keys().map(move |name| (set, name))).all(
            |(set, name)| {
                let amount =
                    |counters: &ebbtide_model::Counters| counters.get(set).and_then(|it| it.get(name)).copied();
                let spent = amount(&state.spent).filter(|_| !allocator.ignores_use);
                let wanted = devices.iter().filter_map(|at| amount(&state.pool.devices[*at].device.consumes));
                amount(&state.pool.counters).is_some_and(|all| wanted.chain(spent).sum::<Quantity>() <= all)
            },
        )
    }

    fn meets_constraints(&self, pick: &Pick, names: [&Name; 2]) -> bool {
        self.claims[pick.claim].requests.wanted.constraints.iter().all(|constraint| {
            let covers = |names: &[&Name; 2]| {
                constraint.requests.is_empty() || names.iter().any(|name| constraint.requests.contains(name))
            };
            let value = |id: DeviceId| -> Option<&Attribute> {
                self.allocator.device(id).attribute(&self.allocator.pools[id.pool].pool.driver, &constraint.attribute)
            };
            let mut earlier = self.picks.iter().filter(|(other, names)| other.claim == pick.claim && covers(names));
            !covers(&names)
                || value(pick.id)
                    .is_some_and(|own| earlier.all(|(it, _)| (value(it.id) == Some(own)) != constraint.distinct))
        })
    }
}

/// What a request would consume of each of the device's capacities. `None` if the device cannot give that.
fn share_of(device: &Device, wanted: &DeviceAlternative) -> Option<Share> {
    if !wanted.capacity.keys().all(|name| device.capacity.contains_key(name)) {
        return None;
    }
    if !device.shareable {
        return Some(wanted.capacity.clone());
    }
    let consumed = |(name, all): (&Name, &Quantity)| {
        let policy = device.policies.get(name);
        let amount = match wanted.capacity.get(name) {
            Some(asked) => policy.map_or(Some(*asked), |policy| rounded(*asked, policy))?,
            None => policy.and_then(|policy| policy.default).unwrap_or(*all),
        };
        Some((name.clone(), amount))
    };
    device.capacity.iter().map(consumed).collect()
}

fn rounded(asked: Quantity, policy: &RequestPolicy) -> Option<Quantity> {
    if !policy.valid_values.is_empty() {
        return policy.valid_values.iter().copied().find(|value| *value >= asked);
    }
    let amount = asked.rounded_up(policy.min.unwrap_or_default(), policy.step.unwrap_or_default());
    policy.max.is_none_or(|most| amount <= most).then_some(amount)
}

/// Whether `share` is left of the device, beside what claims hold and the `earlier` shares of this search.
fn has_capacity(device: &Device, usage: &Usage, share: &Share, earlier: &[&Share]) -> bool {
    share.iter().all(|(name, amount)| {
        let others = earlier.iter().copied().chain([&usage.consumed]).filter_map(|share| share.get(name));
        device.capacity.get(name).is_some_and(|all| others.copied().sum::<Quantity>() + *amount <= *all)
    })
}
