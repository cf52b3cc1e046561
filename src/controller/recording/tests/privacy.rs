use ebbtide_model::{Name, keys};

use super::*;
use crate::recording::{export, holds_real_names};

const HASHED: Settings = Settings { hash_names: true, ..PLAIN };

#[test]
fn environment_values_and_the_places_of_credentials_are_never_recorded() {
    let text = text_of(&write(&two_passes(), &PLAIN));
    assert!(text.contains("acme-db-0"));
    assert!(!text.contains("hunter2") && !text.contains("PASSWORD") && !text.contains("/secrets"));
}

#[test]
fn no_name_is_left_in_a_hashed_recording_and_no_two_recordings_share_hashes() {
    let [first, second] = [(); 2].map(|()| write(&two_passes(), &HASHED));
    for line in text_of(&first).lines() {
        assert!(!line.contains("acme") && !line.contains("192.0.2.7"), "{line}");
    }
    let nodes = |dir: &TempDir| read_all(dir.path())[0].snapshot.cluster.nodes.keys().cloned().collect::<Vec<Name>>();
    assert_ne!(nodes(&first), nodes(&second));
}

#[test]
fn hashed_names_still_match_each_other_and_the_config() {
    let frames = read_all(write(&two_passes(), &HASHED).path());
    let (cluster, config) = (&frames[1].snapshot.cluster, frames[1].config.as_ref().unwrap());
    assert_eq!(cluster.pod_count(), 2);
    let (name, pods) = cluster.bound_pods.first_key_value().unwrap();
    let (node, spec) = (&cluster.nodes[name], &pods[0].spec);

    assert!(config.pools[0].selector().matches(&node.labels));
    assert_eq!(node.labels.get(keys::HOSTNAME), Some(name));
    assert!(spec.node_selector.matches(&node.labels));
    assert!(spec.node_affinity.as_ref().unwrap().matches(name, &node.labels));
    assert!(node.taints[0].is_tolerated_by(&spec.tolerations));
    assert!(cluster.budgets.values().all(|budget| budget.covers(spec)));
    let term = &spec.anti_affinity[0];
    assert!(term.selector.as_ref().unwrap().matches(&spec.labels) && node.labels.contains(&term.topology_key));
    assert!(term.namespace_selector.as_ref().unwrap().matches(&cluster.namespaces[&spec.namespace].labels));
    assert_eq!(spec.annotations.get(keys::SAFE_LOCAL_VOLUMES), Some(&spec.local_volumes[0].name));
    let claim = cluster.claims.values().find(|claim| claim.key.name == spec.claims[0]).unwrap();
    let volume = &cluster.volumes[claim.volume.as_ref().unwrap()];
    assert!(volume.node_affinity.as_ref().unwrap().matches(name, &node.labels));

    // The same reasons come out, which takes pins, times and the match of machines to nodes.
    let reasons = |frame: &Frame| {
        let plan = ebbtide_planner::plan(frame.input(config, &frame.memory)).plan;
        let mut kept: Vec<_> = plan.pools[0].keep.iter().map(|keep| keep.reason.to_string()).collect();
        kept.sort();
        (kept, plan.pools[0].destroy.len(), plan.unplaced[0].reason)
    };
    assert_eq!(reasons(&frames[1]), reasons(&two_passes()[1]));
}

#[test]
fn an_export_holds_no_real_names_once_they_are_hashed() {
    let dir = write(&two_passes(), &PLAIN);
    let exported = || {
        let (mut archive, copy) = (Vec::new(), TempDir::new().unwrap());
        let count = export(dir.path(), &mut archive).unwrap();
        tar::Archive::new(archive.as_slice()).unpack(copy.path()).unwrap();
        (count, holds_real_names(copy.path()))
    };
    assert_eq!(exported(), (1, true));
    Folder::open(dir.path(), &HASHED).unwrap().frame(&two_passes()[0]).unwrap();
    assert_eq!(exported(), (1, false));
}

#[test]
fn devices_gangs_and_requests_come_back_whole_and_plan_the_same_when_hashed() {
    let text =
        format!("pods: {{schedulers: [volcano]}}{CONFIG}  provisioning_requests: true\n  capacity_buffers: true\n");
    let config = Arc::new(parse_config(&text, Path::new("config.yaml")).unwrap());
    let cluster = Arc::new(dump::read_text(include_str!("batch.yaml")).unwrap().state);
    let unplanned = Frame::unplanned(start(), Snapshot { cluster, ..Snapshot::default() });
    let plan = |frame: &Frame| ebbtide_planner::plan(frame.input(&config, &frame.memory)).plan;
    let frame = Frame { config: Some(config.clone()), plan: Some(Arc::new(decisions(&plan(&unplanned)))), ..unplanned };
    let frames = [frame];
    assert_eq!(read_all(write(&frames, &PLAIN).path())[0].snapshot, frames[0].snapshot);

    let hashed = write(&frames, &HASHED);
    assert_eq!(text_of(&hashed).lines().find(|line| line.contains("acme")), None);
    for frame in [&frames[0], &read_all(hashed.path())[0]] {
        let pool = plan(frame).pools.remove(0);
        let added = Vec::from_iter(pool.add.iter().map(|add| format!("{} {}", add.count, add.reason)));
        assert_eq!(added, ["2 pending-pods", "3 provisioning-request", "1 capacity-buffer"]);
        assert_eq!(Vec::from_iter(pool.keep.iter().map(|keep| keep.reason.to_string())), ["bare-pod", "virtual"]);
    }
}
