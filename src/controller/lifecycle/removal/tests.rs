//! A removal alone, with no loop, cluster or provider.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::cluster::View;
use ebbtide_model::config::{Config, Mode, Pool};
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{Listing, Machine, MachineState, Node, Phase, Pod, Time};
use ebbtide_planner::{Eviction, RemoveReason};

use super::*;
use crate::pending_writes::PendingWrites;
use crate::state::{Cause, Drain, Removal, Stage};
use crate::timing::{MAX_LAG, Timing};

/// One node, whose removal has just been planned.
struct Scene {
    machine: RemovalMachine,
    record: Removal,
    timing: Timing,
    pool: Pool,
    node: Node,
    pods: Vec<Pod>,
    listing: Listing,
    is_stored: bool,
    is_paused: bool,
    is_forgotten: bool,
}

fn pod() -> Pod {
    let (name, node) = ("web".into(), Some("n".into()));
    Pod { name, uid: "web".into(), node, phase: Phase::Running, ready: true, ..Pod::default() }
}

impl Scene {
    fn new(reason: RemoveReason, stage: Stage, pods: Vec<Pod>) -> Self {
        let provider_id = Some("test://m".into());
        let node = Node { name: "n".into(), ready: true, provider_id: provider_id.clone(), ..Node::default() };
        let machine = Machine { id: "m".into(), state: MachineState::Running, provider_id, ..Machine::default() };
        let timing = Timing::new(Time::from_seconds(0), 1);
        let drain = Drain { node: node.reference(), reason, taint: Config::default().drain_taint, forced: false };
        let record = Removal::new(&"g".into(), &machine.id, Cause::Drain(drain), stage, timing.now);
        let mut pool = Pool { mode: Mode::Active, ..Pool::new("p", 1) };
        pool.scale_down.evict.bare_pods = true;
        let cluster: ClusterState = pods.iter().cloned().map(Object::Pod).collect();
        let mut removal = match reason {
            RemoveReason::Requested => RemovalMachine::requested(&record, &timing),
            _ => RemovalMachine::begun(&record, true, &cluster, &timing),
        };
        removal.set_planned(true, &timing);
        let listing = Listing { machines: vec![machine], ..Listing::default() };
        let (is_stored, is_paused, is_forgotten) = (true, false, false);
        Self { machine: removal, record, timing, pool, node, pods, listing, is_stored, is_paused, is_forgotten }
    }

    /// An empty node that has been tainted and has settled, and whose final check is in flight.
    fn checking() -> Self {
        let mut scene = Self::new(RemoveReason::Underused, Stage::Draining, Vec::new());
        scene.taint();
        assert_eq!(scene.step(), None);
        scene.wait(scene.pool.drain.settle);
        assert_eq!((scene.step(), scene.record.stage), (None, Stage::Terminating));
        assert_eq!(scene.step(), Some(RemovalCall::CheckNode("n".into())));
        scene
    }

    /// Applies the effects, and returns the call among them.
    fn input(
        &mut self,
        input: impl FnOnce(&mut RemovalMachine, RemovalFacts<'_>, &mut Timing) -> Vec<RemovalEffect>,
    ) -> Option<RemovalCall> {
        let objects = self.pods.iter().cloned().map(Object::Pod).chain([Object::Node(Arc::new(self.node.clone()))]);
        let facts = RemovalFacts {
            record: &self.record,
            config: &Config::default(),
            pool: &self.pool,
            view: &View { state: Arc::new(objects.collect()), stale_for: Duration::ZERO },
            pending_writes: &PendingWrites::default(),
            group: GroupStatus::Listed(&self.listing),
            is_paused: self.is_paused,
            is_stored: self.is_stored,
            awaits_order: false,
            awaits_untaints: false,
        };
        let mut call = None;
        for effect in input(&mut self.machine, facts, &mut self.timing) {
            match effect {
                RemovalEffect::SetStage(stage) => self.record.stage = stage,
                RemovalEffect::Forget => self.is_forgotten = true,
                RemovalEffect::Call(made) => assert_eq!(call.replace(made), None),
                _ => {}
            }
        }
        if let Some(RemovalCall::Inspect { taint: Some(edit), .. } | RemovalCall::Taint(_, edit)) = &call {
            edit.apply(&mut self.node);
        }
        call
    }

    fn step(&mut self) -> Option<RemovalCall> {
        self.input(RemovalMachine::step)
    }

    fn receive(&mut self, reply: RemovalReply) -> Option<RemovalCall> {
        self.input(|machine, facts, timing| machine.receive(reply, facts, timing))
    }

    fn read(&self, pods: &[Pod]) -> Box<Inspection> {
        Box::new(Inspection { node: Some(self.node.clone()), pods: pods.to_vec() })
    }

    fn taint(&mut self) {
        assert!(matches!(self.step(), Some(RemovalCall::Inspect { taint: Some(_), .. })));
        self.receive(RemovalReply::Inspected { asked: self.timing.instant, result: Ok(self.read(&self.pods)) });
    }

    fn wait(&mut self, time: Duration) {
        self.timing.instant += time;
    }

    fn clear(&mut self, was_ready: bool) -> Clearance {
        let (eviction, mut clearance) =
            (Eviction { pod: pod().reference(), node: "n".into(), was_ready, surge: None }, None);
        self.input(|machine, facts, timing| {
            let (given, effects) = machine.clear(&eviction, facts, timing);
            clearance = Some(given);
            effects
        });
        clearance.unwrap()
    }
}

#[test]
fn an_empty_node_is_checked_and_removed_and_its_node_is_deleted_only_once_it_is_unlisted() {
    let mut scene = Scene::checking();
    let call = scene.receive(RemovalReply::NodeChecked(Ok(scene.read(&[]))));
    assert_eq!(call, Some(RemovalCall::Remove { machine: "m".into(), was_running: true }));
    scene.receive(RemovalReply::Removed { was_running: true, result: Ok(Removed::Yes) });
    assert_eq!((scene.step(), scene.record.stage), (None, Stage::Gone));
    scene.listing.machines.clear();
    assert_eq!(scene.step(), Some(RemovalCall::DeleteNode(scene.node.reference())));
}

#[test]
fn nothing_is_tainted_before_the_record_is_stored() {
    let mut scene = Scene::new(RemoveReason::Underused, Stage::Draining, Vec::new());
    scene.is_stored = false;
    assert_eq!(scene.step(), None);
    scene.input(RemovalMachine::withdraw);
    assert!(scene.is_forgotten);
}

#[test]
fn a_pod_that_only_the_final_check_sees_gives_the_node_back() {
    let mut scene = Scene::checking();
    assert_eq!(scene.receive(RemovalReply::NodeChecked(Ok(scene.read(&[pod()])))), None);
    assert_eq!((scene.step(), scene.record.stage), (None, Stage::Returning));
    assert!(matches!(scene.step(), Some(RemovalCall::Untaint(..))));
    scene.receive(RemovalReply::Untainted(Ok(())));
    assert!(scene.is_forgotten);
}

#[test]
fn a_pause_stops_a_removal_only_until_the_provider_may_have_heard_of_it() {
    let mut unheard = Scene::checking();
    unheard.is_paused = true;
    assert_eq!(unheard.receive(RemovalReply::NodeChecked(Ok(unheard.read(&[])))), None);
    assert_eq!((unheard.step(), unheard.record.stage), (None, Stage::Returning));

    let mut heard = Scene::checking();
    heard.receive(RemovalReply::NodeChecked(Ok(heard.read(&[]))));
    heard.receive(RemovalReply::Removed {
        was_running: true,
        result: Err(ProviderError::Unavailable("timeout".into())),
    });
    heard.is_paused = true;
    heard.wait(MAX_LAG);
    assert_eq!(heard.step(), Some(RemovalCall::CheckNode("n".into())));
}

#[test]
fn an_eviction_needs_the_taint_and_a_fresh_read_that_agrees_with_the_plan() {
    let mut scene = Scene::new(RemoveReason::Underused, Stage::Draining, vec![pod()]);
    assert_eq!(scene.clear(true), Clearance::Refused);
    scene.taint();
    assert_eq!(scene.clear(true), Clearance::Given { is_forced: false });
    assert_eq!(scene.clear(false), Clearance::Misjudged, "the plan took a Ready pod for an unready one");
    scene.wait(Duration::from_secs(2));
    assert_eq!(scene.clear(true), Clearance::Checking);
}

#[test]
fn a_pod_that_does_not_leave_ends_the_drain_unless_it_may_be_forced() {
    for (force, stage) in [(false, Stage::Returning), (true, Stage::Draining)] {
        let mut scene = Scene::new(RemoveReason::Underused, Stage::Draining, vec![pod()]);
        scene.pool.drain.force = force;
        scene.taint();
        scene.wait(scene.pool.drain.timeout);
        scene.step();
        assert_eq!((scene.record.stage, scene.machine.is_forcing()), (stage, force));
    }
}

#[test]
fn a_commands_removal_taints_its_node_and_waits_before_the_final_check() {
    let mut scene = Scene::new(RemoveReason::Requested, Stage::Terminating, Vec::new());
    scene.pool.drain.settle = Duration::ZERO;
    assert!(matches!(scene.step(), Some(RemovalCall::Taint(..))));
    scene.wait(Duration::from_secs(9));
    scene.receive(RemovalReply::Tainted(Ok(())));
    assert_eq!(scene.step(), None);
    scene.wait(Duration::from_secs(3));
    assert_eq!(scene.step(), Some(RemovalCall::CheckNode("n".into())));
}
