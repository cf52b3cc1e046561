//! Demand, as requests that are each placed whole or not at all.

use super::purchase::{Buying, purchase};
use crate::scheduling::NodeId;
use crate::simulation::{PlacementId, Reach, Simulation};

/// Pods that are of use only together. A pending pod is a request of its own, and the pods of a node that is to be
/// drained are one request.
#[derive(Clone, Copy)]
pub struct Request<'r>(pub &'r [PlacementId]);

impl<'r> Request<'r> {
    /// One request for each pod.
    pub fn each(pods: &'r [PlacementId]) -> Vec<Self> {
        pods.chunks(1).map(Self).collect()
    }
}

/// Where the pods of requests may go.
#[derive(Clone, Copy)]
pub struct Terms {
    pub pool: usize,
    /// The nodes to try before anything is bought. `None` if the caller has tried them already.
    pub reach: Option<Reach>,
    pub buying: Option<Buying>,
}

/// Places as many of the requests as it can, and returns the pods whose purchase was put off. The requests are packed
/// together, so they share machines.
///
/// `refused` is called for each request that cannot be placed whole, with its first pod that has no node. The request's
/// other pods are still in place at that time, so that the caller can tell what was in the way.
pub fn place<'a>(
    simulation: &mut Simulation<'a>,
    requests: &[Request<'_>],
    terms: Terms,
    mut refused: impl FnMut(&mut Simulation<'a>, PlacementId),
) -> Vec<PlacementId> {
    let mut requests = requests.to_vec();
    loop {
        let checkpoint = simulation.checkpoint();
        let put_off = try_all(simulation, &requests, terms);
        let mut any_in_part = false;
        requests.retain(|Request(pods)| {
            let node_of = |id: &PlacementId| -> Option<NodeId> { simulation.placement(*id).node_id };
            let Some(&first) = pods.iter().find(|id| node_of(id).is_none()) else { return true };
            any_in_part |= pods.iter().any(|id| node_of(id).is_some());
            refused(simulation, first);
            false
        });
        if !any_in_part {
            return put_off;
        }
        // Start again without the refused requests, so that no room is held and no machine is bought for them.
        simulation.rollback(checkpoint);
    }
}

fn try_all(simulation: &mut Simulation<'_>, requests: &[Request<'_>], terms: Terms) -> Vec<PlacementId> {
    let mut without_node = Vec::new();
    for Request(pods) in requests {
        for &id in *pods {
            // Headroom is needed by no pod yet, so it may wait for a machine that is still starting.
            let is_headroom = simulation.placement(id).cause.is_spare();
            let reach = terms.reach.map(|reach| if is_headroom { Reach::ReadyOrComing(terms.pool) } else { reach });
            if !reach.is_some_and(|reach| simulation.first_fit(id, reach)) {
                without_node.push(id);
                if terms.buying.is_none() {
                    break;
                }
            }
        }
    }
    terms.buying.map_or(Vec::new(), |buying| purchase(simulation, terms.pool, buying, &without_node))
}
