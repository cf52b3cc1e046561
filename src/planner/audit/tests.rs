//! A sound plan, spoilt in one way at a time.

mod migrations;
mod placement;

use std::sync::Arc;

use ebbtide_model::config::{Config, CountOrPercent, Group, LoneReplicas, Mode, Pool, ScaleDown};
use ebbtide_model::snapshot::{Answer, GroupView, Object, Snapshot};
use ebbtide_model::*;

use super::violations;
use crate::*;

/// `old` is drained onto `home`, `idle` stays, and a machine is bought for the pod `waiting`.
struct Scene {
    config: Config,
    /// `home`, `old` and `idle`.
    nodes: Vec<Node>,
    /// `resident` on `home`, `mover` on `old`, and `waiting`.
    pods: Vec<Pod>,
    others: Vec<Object>,
    view: GroupView,
    plan: Plan,
}

const HOME: usize = 0;
const OLD: usize = 1;
const RESIDENT: usize = 0;
const MOVER: usize = 1;
const WAITING: usize = 2;
const NOW: i64 = 100_000;

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("apps", name)
}

fn group() -> GroupKey {
    GroupKey { pool: "p".into(), group: "g".into() }
}

fn cores(count: i64) -> Resources {
    Resources::new(count * 1000, 0, 1)
}

fn pod(name: &str, node: Option<&str>, size: i64) -> Pod {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: name.into() });
    Pod {
        name: name.into(),
        spec: PodSpec { namespace: "apps".into(), owner, requests: cores(size), ..PodSpec::default() }.into(),
        node: node.map(Name::from),
        phase: if node.is_some() { Phase::Running } else { Phase::Pending },
        ready: node.is_some(),
        waiting: node.is_none().then(|| Box::new(Waiting { unschedulable: true, ..Waiting::default() })),
        ..Pod::default()
    }
}

fn removal(node: &str, pod: &str) -> PlannedRemoval {
    PlannedRemoval {
        node: node.into(),
        reason: RemoveReason::Underused,
        score: 2.0,
        waits_for_replacement: false,
        group: "g".into(),
        machine: Some(node.into()),
        moves: vec![Move { pod: key(pod), to: Home::Node("home".into()) }],
    }
}

fn keep(node: &str) -> Keep {
    Keep { node: node.into(), reason: KeepReason::Needed, detail: "".into(), is_due: false, score: 0.0 }
}

fn taint(key: &str) -> Taint {
    Taint::new(key, "", Effect::NoSchedule)
}

impl Scene {
    fn sound() -> Self {
        let allocatable = Resources::new(4000, 1 << 30, 10);
        let node = |name: &str| Node {
            name: name.into(),
            created: Some(Time::from_seconds(0)),
            labels: Labels::from_iter([(keys::POOL, "p")]),
            allocatable: allocatable.clone(),
            ready: true,
            ..Node::default()
        };
        let machine = |name: &str| Machine { id: name.into(), node_ref: Some(name.into()), ..Machine::default() };
        let names = ["home", "old", "idle"];
        let template = Some(NodeTemplate { allocatable: allocatable.clone(), ..NodeTemplate::default() });
        let mut planned = PoolPlan {
            name: "p".into(),
            groups: vec![GroupSummary {
                name: "g".into(),
                template: template.map(Into::into),
                ..GroupSummary::default()
            }],
            add: vec![Addition::new("g".into(), 1, AddReason::PendingPods)],
            remove: vec![removal("old", "mover")],
            keep: vec![keep("home"), keep("idle")],
            ..PoolPlan::default()
        };
        planned.steps.evictions.push(Eviction {
            surge: None,
            pod: pod("mover", None, 1).reference(),
            node: "old".into(),
            was_ready: true,
        });
        let scale_down = ScaleDown { lone_replicas: LoneReplicas::Evict, ..ScaleDown::default() };
        let groups = vec![Group { name: "g".into(), price: Some(1.0), ..Group::default() }];
        Self {
            config: Config { pools: vec![Pool { groups, scale_down, ..Pool::new("p", 4) }], ..Config::default() },
            nodes: names.map(node).into(),
            pods: vec![pod("resident", Some("home"), 2), pod("mover", Some("old"), 1), pod("waiting", None, 4)],
            others: Vec::new(),
            view: GroupView::listed(Listing { machines: names.map(machine).into(), ..Listing::default() }),
            plan: Plan {
                pools: vec![planned],
                placed: vec![PlacedPod {
                    pod: key("waiting"),
                    home: Home::New { group: group(), offering: None, index: 0 },
                }],
                ..Plan::default()
            },
        }
    }

    fn pool(&mut self) -> &mut Pool {
        &mut self.config.pools[0]
    }

    fn planned(&mut self) -> &mut PoolPlan {
        &mut self.plan.pools[0]
    }

    fn spec(&mut self, pod: usize, change: impl FnOnce(&mut PodSpec)) {
        let mut spec = PodSpec::clone(&self.pods[pod].spec);
        change(&mut spec);
        self.pods[pod].spec = spec.into();
    }

    fn listing(&mut self, change: impl FnOnce(&mut Listing)) {
        let mut listing = Listing::clone(self.view.latest().unwrap());
        change(&mut listing);
        self.view = GroupView::listed(listing);
    }

    fn budget(&mut self, name: &str, disruptions_allowed: u32) {
        let selector = Some(Selector::default());
        self.others.push(Object::Budget(Budget { key: key(name), selector, disruptions_allowed, ..Budget::default() }));
    }

    fn daemon(&mut self, size: i64) {
        self.others.push(Object::DaemonSet(DaemonSet { key: key("agent"), template: pod("agent", None, size).spec }));
    }

    fn remove_idle_too(&mut self) {
        self.pods.push(pod("second", Some("idle"), 1));
        self.planned().keep.pop();
        self.planned().remove.push(removal("idle", "second"));
    }

    fn audit(self) -> Vec<String> {
        let nodes = self.nodes.into_iter().map(|node| Object::Node(Arc::new(node)));
        let cluster = Arc::new(nodes.chain(self.pods.into_iter().map(Object::Pod)).chain(self.others).collect());
        let input = Input {
            config: &self.config,
            snapshot: &Snapshot { cluster, groups: [(group(), self.view)].into() },
            memory: &Memory::default(),
            brakes: &[],
            purpose: Purpose::Loop,
            now: Time::from_seconds(NOW),
            seed: 0,
        };
        violations(input, &self.plan)
    }
}

type Change = fn(&mut Scene);

fn audit_after(change: Change) -> Vec<String> {
    let mut scene = Scene::sound();
    change(&mut scene);
    scene.audit()
}

fn assert_each_is_found(faults: &[(&str, Change)]) {
    for (words, change) in faults {
        let found = audit_after(*change);
        assert!(found.iter().any(|violation| violation.contains(words)), "{words:?} is not in {found:?}");
    }
}

#[test]
fn what_the_rules_allow_raises_no_alarm() {
    let allowed: &[Change] = &[
        |_| {},
        |s| s.remove_idle_too(),
        |s| s.spec(RESIDENT, |spec| (spec.priority, spec.requests) = (-20, cores(4))),
        |s| s.nodes[HOME].taints.push(taint(keys::CANDIDATE)),
        |s| {
            s.spec(MOVER, |spec| {
                (spec.owner, spec.annotations) = (None, [(keys::SAFE_TO_EVICT[0], "Yes")].into_iter().collect())
            })
        },
        |s| {
            s.pods[MOVER].started = Some(Time::from_seconds(NOW - 3600));
            s.spec(MOVER, |spec| spec.annotations.insert(keys::DO_NOT_DISRUPT, "30m"));
        },
        |s| {
            s.budget("all", 1);
            s.pods.push(pod("second", Some("old"), 1));
            s.planned().remove[0].moves.push(Move { pod: key("second"), to: Home::Node("idle".into()) });
        },
        |s| {
            s.budget("all", 0);
            s.nodes[OLD].taints.push(taint(keys::TERMINATING));
        },
        |s| {
            s.listing(|listing| listing.machines[OLD].interrupted = true);
            s.nodes[OLD].annotations.insert(keys::DO_NOT_DISRUPT, "true");
            s.pool().max_remove = CountOrPercent::Count(0);
            s.planned().remove[0] =
                PlannedRemoval { reason: RemoveReason::Interrupted, moves: vec![], ..removal("old", "") };
        },
        |s| {
            s.nodes[2] = Node { created: Some(Time::from_seconds(NOW)), ready: false, ..s.nodes[2].clone() };
            (s.nodes[2].allocatable, s.nodes[2].taints) = (Resources::default(), vec![taint(keys::NOT_READY)]);
            s.planned().add.clear();
            s.plan.placed[0].home = Home::Node("idle".into());
        },
    ];
    for (at, change) in allowed.iter().enumerate() {
        assert_eq!(audit_after(*change), Vec::<String>::new(), "change {at}");
    }
}

#[test]
fn faults_in_the_lists_are_found() {
    assert_each_is_found(&[
        ("not those of the config", |s| s.plan.pools.clear()),
        ("idle is in no list", |s| s.planned().keep.truncate(1)),
        ("old is listed twice", |s| s.planned().keep.push(keep("old"))),
        ("does not exist", |s| s.planned().keep.push(keep("ghost"))),
        ("not its own", |s| {
            s.nodes.push(Node { name: "other".into(), ..Node::default() });
            s.planned().keep.push(keep("other"));
        }),
        ("0 times", |s| s.pods.push(pod("forgotten", None, 1))),
        ("2 times", |s| s.plan.placed.push(s.plan.placed[0].clone())),
        ("is not demand", |s| s.spec(WAITING, |spec| spec.priority = -20)),
        ("both demand and ignored", |s| {
            s.plan.ignored.push(Ignored { pod: key("waiting"), reason: IgnoreReason::Gated })
        }),
    ]);
}

#[test]
fn purchases_without_a_cause_are_found() {
    assert_each_is_found(&[
        ("only 1 get any", |s| s.planned().add[0].count = 2),
        ("not bought", |s| s.planned().add.clear()),
        ("than are on order", |s| s.plan.placed[0].home = Home::Ordered { group: group(), offering: None, index: 0 }),
        ("is no group", |s| s.planned().add[0].group = "other".into()),
        ("setpoint, which is not set", |s| s.planned().add[0].reason = AddReason::Setpoint),
        ("though nothing is known", |s| s.planned().groups[0].template = None),
        ("under the brake", |s| s.plan.brakes.push(Brake::on_pool(BrakeKind::BackOff, &"p".into(), ""))),
        ("though its provider did not", |s| s.view.answer = Answer::Failed { error: String::new(), last: None }),
    ]);
}

#[test]
fn passed_limits_are_found() {
    assert_each_is_found(&[
        ("max_nodes of pool", |s| s.view.ordered = 1),
        ("max_nodes of group", |s| s.pool().groups[0].max_nodes = Some(3)),
        ("provider's maximum", |s| s.listing(|listing| listing.max = Some(3))),
        ("provider's minimum", |s| s.listing(|listing| listing.min = 4)),
        ("max_add", |s| (s.pool().max_add, s.view.ordered) = (Some(1), 1)),
        ("max_remove", |s| {
            s.remove_idle_too();
            s.pool().max_remove = CountOrPercent::Percent(10);
        }),
        ("min_nodes", |s| s.pool().min_nodes = 4),
        ("limits.max_nodes", |s| s.config.limits.max_nodes = Some(3)),
        ("limits.max_resources", |s| s.config.limits.max_resources = [(CPU.into(), 15_999)].into()),
        ("limits.max_price", |s| s.config.limits.max_price = Some(3.9)),
    ]);
}

#[test]
fn forbidden_removals_are_found() {
    assert_each_is_found(&[
        ("is permanent", |s| s.nodes[OLD].labels.insert(keys::WORKER_TYPE, keys::PERMANENT)),
        ("of no group", |s| s.listing(|listing| listing.machines.truncate(1))),
        ("another group or machine", |s| s.planned().remove[0].machine = Some("idle".into())),
        ("is not dead", |s| s.planned().remove[0].reason = RemoveReason::Dead),
        ("is not interrupted", |s| s.planned().remove[0].reason = RemoveReason::Interrupted),
        ("is not requested", |s| s.planned().remove[0].reason = RemoveReason::Requested),
        ("the brake node-loss", |s| s.plan.brakes.push(Brake::on_pool(BrakeKind::NodeLoss, &"p".into(), ""))),
        ("only grows", |s| s.pool().mode = Mode::GrowOnly),
        ("removed, but someone else", |s| s.nodes[OLD].cordoned = true),
        ("scale-down-disabled", |s| s.nodes[OLD].annotations.insert(keys::SCALE_DOWN_DISABLED, "true")),
        ("reserved", |s| s.nodes[OLD].annotations.insert(keys::RESERVED, "true")),
        ("is pinned", |s| s.spec(MOVER, |spec| spec.annotations.insert(keys::SAFE_TO_EVICT[1], "maybe"))),
        ("is pinned", |s| s.spec(MOVER, |spec| spec.annotations.insert(keys::DO_NOT_DISRUPT, "30m"))),
        ("no controller", |s| s.spec(MOVER, |spec| spec.owner = None)),
        ("tolerates the drain", |s| s.spec(MOVER, |spec| spec.tolerations.push(Toleration::default()))),
        ("mover is not modelled", |s| s.spec(MOVER, |spec| spec.unmodelled = Some(Unmodelled::ResourceClaims))),
        ("local storage", |s| {
            let volume = LocalVolume { name: "data".into(), kind: LocalVolumeKind::EmptyDir };
            s.spec(MOVER, |spec| spec.local_volumes.push(volume));
        }),
        ("has no home", |s| s.planned().remove[0].moves.clear()),
        ("is not on it", |s| s.planned().remove[0].moves[0].pod = key("resident")),
        ("has a Node", |s| {
            let (machine, group, reason) = ("idle".into(), "g".into(), DestroyReason::Stray);
            s.planned().destroy.push(Destruction { machine, reason, group, detail: String::new() });
        }),
    ]);
}

#[test]
fn lost_work_lost_data_and_outages_are_found() {
    assert_each_is_found(&[
        ("mover runs to completion", |s| s.spec(MOVER, |spec| spec.runs_to_completion = true)),
        ("last Ready replica of apps/ReplicaSet/mover", |s| {
            s.pods.push(Pod { name: "sibling".into(), ready: false, ..pod("mover", Some("idle"), 1) });
        }),
        ("only copy of disk", |s| {
            s.nodes[OLD].labels.insert(keys::HOSTNAME, "old");
            let term = NodeTerm { labels: "kubernetes.io/hostname=old".parse().unwrap(), ..NodeTerm::default() };
            let node_affinity = Some(NodeSelector { terms: vec![term] });
            s.others.push(Object::Volume(Volume {
                name: "disk".into(),
                node_affinity,
                local: true,
                ..Volume::default()
            }));
            s.others.push(Object::Claim(Claim { key: key("data"), volume: Some("disk".into()), ..Claim::default() }));
        }),
    ]);
}

#[test]
fn forbidden_evictions_are_found() {
    assert_each_is_found(&[
        ("its node is not removed", |s| s.planned().steps.evictions[0].node = "home".into()),
        ("not on that node", |s| s.pods[MOVER].uid = "later".into()),
        ("goes with its node", |s| s.spec(MOVER, |spec| spec.role = Role::Daemon)),
        ("waits for a replacement", |s| s.planned().remove[0].waits_for_replacement = true),
        ("left to finish", |s| s.pool().drain.passive = true),
        ("0 disruptions left", |s| s.budget("all", 0)),
        ("two budgets", |s| ["one", "other"].into_iter().for_each(|name| s.budget(name, 5))),
        ("would take 2", |s| {
            s.remove_idle_too();
            s.budget("all", 1);
        }),
    ]);
}

#[test]
fn homes_that_will_not_do_are_found() {
    assert_each_is_found(&[
        ("overcommitted", |s| s.spec(MOVER, |spec| spec.requests = cores(3))),
        ("overcommitted", |s| s.daemon(1)),
        ("overcommitted", |s| {
            s.daemon(0);
            s.pods.push(pod("agent", Some("idle"), 1));
            s.spec(3, |spec| spec.role = Role::Daemon);
        }),
        ("overcommitted", |s| {
            s.spec(RESIDENT, |spec| (spec.priority, spec.requests) = (-20, cores(4)));
            s.spec(MOVER, |spec| spec.never_preempts = true);
        }),
        ("does not stay", |s| s.planned().remove[0].moves[0].to = Home::Node("old".into())),
        ("home, but someone else", |s| s.nodes[HOME].cordoned = true),
        ("is unready", |s| s.nodes[HOME].ready = false),
        ("does not wait", |s| {
            s.planned().remove[0].moves[0].to = Home::New { group: group(), offering: None, index: 0 }
        }),
        ("does not tolerate", |s| s.nodes[HOME].taints.push(taint(keys::TERMINATING))),
        ("selectors", |s| s.spec(WAITING, |spec| spec.node_selector = "gpu".parse().unwrap())),
        ("but it is not modelled", |s| s.spec(WAITING, |spec| spec.unmodelled = Some(Unmodelled::ResourceClaims))),
        ("host port 80", |s| {
            for pod in [RESIDENT, MOVER] {
                s.spec(pod, |spec| spec.host_ports.push(HostPort { port: 80, protocol: Protocol::Tcp, address: None }));
            }
        }),
    ]);
}

#[test]
fn a_lone_replica_that_is_evicted_for_a_saving_raises_the_alarm() {
    let audit = |surge| {
        let mut scene = Scene::sound();
        scene.config.pools[0].scale_down.lone_replicas = LoneReplicas::Surge;
        scene.plan.pools[0].steps.evictions[0].surge = surge;
        scene.audit()
    };
    assert_eq!(audit(None), ["the lone replica apps/mover is evicted for a saving"]);
    assert_eq!(audit(Some(ebbtide_model::cluster::SurgeStep::Begin)), [""; 0]);
}
