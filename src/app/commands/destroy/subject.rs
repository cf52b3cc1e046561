//! Resolves the name given to `nodes destroy` to a node and a machine, and checks that they may be destroyed.

use anyhow::{Context, bail};
use ebbtide_controller::state::{Removal, Stage, StateClient};
use ebbtide_model::cluster::Cluster;
use ebbtide_model::snapshot::could_be;
use ebbtide_model::{BrakeKind, GroupKey, Machine, Name, Node, keys};
use ebbtide_planner::{Inspector, NodeReport, pins};

use super::Request;
use crate::commands::drain::some_of;
use crate::commands::inventory::machines;
use crate::commands::session::Live;
use crate::commands::{Session, Situation};

pub(super) struct Subject {
    pub group: GroupKey,
    pub node: Option<Node>,
    pub machine: Option<Machine>,
    /// The id of the Node's machine while the provider lists it, even if the machine is already being deleted.
    pub listed_as: Option<Name>,
    /// The pods that would be lost.
    pub pods: Vec<String>,
    /// A bound volume whose only copy would be lost.
    local_volume: Option<Name>,
}

/// Refuses a node that is permanent by its labels. This runs before the config is required, so that the user is not
/// asked for a config only to be refused anyway.
pub(super) async fn refuse_plainly_permanent(session: &Session, name: &Name) -> anyhow::Result<()> {
    match session.direct().read_node(name).await? {
        Some(node) if node.is_always_permanent() => Err(permanent(&node)),
        _ => Ok(()),
    }
}

fn permanent(node: &Node) -> anyhow::Error {
    let why = if node.is_control_plane() {
        "it is a control-plane node"
    } else if node.is_always_permanent() {
        "it is labelled worker-type=permanent"
    } else {
        "it belongs to no group"
    };
    anyhow::anyhow!("{} is a permanent node ({why}), and ebbtide never destroys one", node.name)
}

impl Subject {
    pub async fn find(live: &Live, request: &Request) -> anyhow::Result<Self> {
        let (situation, name) = (live.present().await?, &request.name);
        let mut removals = Vec::new();
        for pool in &situation.config.pools {
            let stored = StateClient::read(&*live.cluster, &pool.name).await?.state.removals.into_values();
            let key = |removal: &Removal| GroupKey { pool: pool.name.clone(), group: removal.group.clone() };
            removals.extend(stored.filter(Removal::is_committed).map(|removal| (key(&removal), removal)));
        }
        let mut subject = Self::identify(&situation, &removals, request)?;
        let pool = live.supply(&subject.group)?.pool;
        if let Some(volume) = subject.local_volume.as_ref().filter(|_| subject.machine.is_some() && !request.force) {
            bail!("{name} has the only copy of the bound volume {volume}; delete its claim first, or pass --force");
        }
        let Some(node) = &subject.node else { return Ok(subject) };

        let pods = live.cluster.read_pods_on(&node.name).await?;
        subject.pods = pods.iter().filter(|pod| pod.must_leave()).map(|pod| pod.key().to_string()).collect();
        // Once the machine is gone, there are no pods left to protect.
        if request.force || subject.machine.is_none() {
            return Ok(subject);
        }
        let fix = format!("run `ebbtide nodes drain {}` first, or pass --force", node.name);
        if !subject.pods.is_empty() {
            bail!("{name} is not drained: it still has {}; {fix}", some_of(&subject.pods));
        }
        if !node.cordoned && node.taint(&situation.config.drain_taint).is_none() {
            bail!("{name} is not drained: it is in service, so a pod may arrive at any moment; {fix}");
        }
        // A reservation protects the node from the loop, not from a manual destroy.
        let mut unreserved = node.clone();
        unreserved.annotations.remove(keys::RESERVED);
        if let Some(pin) = pins(&situation.config, pool, &unreserved, &[], situation.now) {
            bail!("{name} is pinned: {pin}; take that off, or pass --force");
        }
        Ok(subject)
    }

    /// Whether this is the same node and machine as `earlier`, allowing for either to have gone since.
    pub fn is_part_of(&self, earlier: &Self) -> bool {
        let uid = |subject: &Self| subject.node.as_ref().map(|node| node.uid.clone());
        let id = |subject: &Self| subject.machine.as_ref().map(|machine| machine.id.clone());
        self.group == earlier.group
            && (self.node.is_none() || uid(self) == uid(earlier))
            && (self.machine.is_none() || id(self) == id(earlier))
    }

    fn identify(situation: &Situation, removals: &[(GroupKey, Removal)], request: &Request) -> anyhow::Result<Self> {
        let (inspector, name) = (Inspector::new(situation.input()), &request.name);
        let by_machine = || inspector.nodes().find(|facts| facts.machine.is_some_and(|machine| machine.id == *name));
        let subject = match inspector.nodes().find(|facts| facts.node.name == *name).or_else(by_machine) {
            Some(facts) => Self::of_node(situation, &inspector, &facts, removals)?,
            None => Self::of_machine(&inspector, name, removals)?,
        };
        let GroupKey { pool, group } = &subject.group;
        let holds = |kind: BrakeKind| match kind {
            // These brakes only doubt the loop's judgement, so a person may overrule them.
            BrakeKind::DrainFailed => false,
            BrakeKind::NodeLoss | BrakeKind::ManyUnready => !request.force,
            _ => kind.stops_removal(),
        };
        if let Some(brake) =
            inspector.brakes().iter().find(|brake| holds(brake.kind) && brake.covers(pool, Some(group), None))
        {
            bail!("{name} was not destroyed: the {} brake is on for {}: {}", brake.kind, subject.group, brake.detail);
        }
        Ok(subject)
    }

    fn of_node(
        situation: &Situation,
        inspector: &Inspector<'_>,
        facts: &NodeReport<'_>,
        removals: &[(GroupKey, Removal)],
    ) -> anyhow::Result<Self> {
        let node = facts.node;
        let is_its = |removal: &Removal| removal.drain().is_some_and(|drain| drain.node.uid == node.uid);
        let recorded = removals.iter().find(|(_, removal)| is_its(removal));
        if node.is_always_permanent() || !facts.is_burst && recorded.is_none() {
            return Err(permanent(node));
        }
        let subject = |group: &GroupKey, machine: Option<&Machine>| Self {
            group: group.clone(),
            node: Some(node.clone()),
            machine: machine.cloned(),
            listed_as: facts.machine.map(|machine| machine.id.clone()),
            pods: Vec::new(),
            local_volume: facts.local_volume.cloned(),
        };
        match (recorded, facts.group) {
            (Some((group, removal)), _) => Ok(subject(group, facts.machine.filter(|_| removal.stage != Stage::Gone))),
            (None, Some(group)) if facts.machine.is_some() => Ok(subject(group, facts.machine)),
            // The group could not be listed. `identify` then reports that brake.
            (None, Some(group)) if situation.snapshot.groups.contains_key(group) => Ok(subject(group, None)),
            _ => {
                let pool = facts.pool.and_then(|pool| situation.config.pool(pool));
                let key = pool.and_then(|pool| {
                    let mut groups = pool.groups.iter().filter(|group| group.provider.is_some());
                    groups.find(|group| group.selector().matches(&node.labels)).map(|group| pool.key_of(group))
                });
                let may_be_running = node.ready || machines(inspector).any(|other| could_be(other.machine, node));
                key.filter(|_| !may_be_running).map(|key| subject(&key, None)).with_context(|| {
                    format!("no provider of the config lists the machine of {} as ours, so it is left alone", node.name)
                })
            }
        }
    }

    fn of_machine(inspector: &Inspector<'_>, name: &Name, removals: &[(GroupKey, Removal)]) -> anyhow::Result<Self> {
        let is_named = |removal: &Removal| {
            removal.machine == *name || removal.drain().is_some_and(|drain| drain.node.name == *name)
        };
        let recorded = removals.iter().find(|(_, removal)| is_named(removal));
        let was_recorded =
            |group: &GroupKey, id: &Name| recorded.is_some_and(|(key, own)| key == group && own.machine == *id);
        let found: Vec<_> = machines(inspector)
            .filter(|facts| {
                let Machine { id, hostname, node_ref, .. } = facts.machine;
                [Some(id), hostname.as_ref(), node_ref.as_ref()].contains(&Some(name)) || was_recorded(facts.group, id)
            })
            .collect();
        let subject = |group: &GroupKey, machine| Self {
            group: group.clone(),
            node: None,
            machine,
            listed_as: None,
            pods: Vec::new(),
            local_volume: None,
        };
        let facts = match (found.as_slice(), recorded) {
            ([facts], _) => facts,
            ([], Some((group, _))) => return Ok(subject(group, None)),
            ([], None) => bail!("there is no node or machine {name:?}; `ebbtide nodes list` names them"),
            _ => bail!("several machines go by the name {name}; remove the right one at its provider"),
        };
        let mut unmatched =
            inspector.nodes().filter(|other| other.machine.is_none() && could_be(facts.machine, other.node));
        if let Some(other) = unmatched.next().filter(|_| !was_recorded(facts.group, &facts.machine.id)) {
            bail!(
                "the machine {name} may be the node {}, which matches no machine, so it is left alone; give that node a \
                 provider ID, or remove the machine at its provider",
                other.node.name
            );
        }
        Ok(Self { local_volume: facts.local_volume.cloned(), ..subject(facts.group, Some(facts.machine.clone())) })
    }
}
