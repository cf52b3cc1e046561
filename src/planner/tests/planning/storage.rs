//! Volumes that have yet to be made, on disks of limited size.

use super::remembering::{MINUTE, Passes};
use crate::case::{Case, NOW, uses_claim};

const SCRATCH: &str = "volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: lvm}}}}]";

fn with_lvm() -> Case {
    let class = "provisioner: lvm.example.com, volumeBindingMode: WaitForFirstConsumer";
    Case::new()
        .object("apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: lvm.example.com}, spec: {storageCapacity: true}")
        .object(&format!("apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: lvm}}, {class}"))
}

impl Case {
    fn disks(self, node: &str, free: &str) -> Self {
        let rest = format!(
            "storageClassName: lvm, capacity: {free}, nodeTopology: {{matchLabels: {{kubernetes.io/hostname: {node}}}}}"
        );
        self.object(&format!("apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {{namespace: lvm, name: {node}}}, {rest}"))
    }

    fn lvm_claim(self, name: &str, size: &str) -> Self {
        let spec = format!("storageClassName: lvm, resources: {{requests: {{storage: {size}}}}}");
        self.object(&format!(
            "apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{namespace: apps, name: {name}}}, spec: {{{spec}}}"
        ))
    }

    fn databases(self, count: u32, size: &str) -> Self {
        (0..count)
            .map(|at| format!("db{at}"))
            .fold(self, |case, name| case.lvm_claim(&name, size).waiting(1, &name, "100m", &uses_claim(&name)))
    }
}

#[test]
fn new_volumes_are_packed_onto_the_disks_that_the_config_states() {
    let case = with_lvm().group("node: {storage: {lvm: 100Gi}}");
    assert_eq!(case.clone().databases(5, "40Gi").outcome(), "add 3 g");
    let small = case.clone().another_group("name: small, price: 0.7, node: {storage: {lvm: 50Gi}}");
    assert_eq!(small.databases(5, "40Gi").outcome(), "add 2 g; add 1 small");
    assert_eq!(case.databases(1, "101Gi").outcome(), "unplaced db0-0 no-group-fits");
}

#[test]
fn the_disks_of_live_nodes_are_remembered_with_what_their_volumes_take() {
    let used = with_lvm().node("n").disks("n", "10Gi").lvm_claim("old", "90Gi").and("spec: {volumeName: old}");
    let mut passes = Passes::default();
    passes.at(0, &used.running("old-0", "1", "n").and(&format!("spec: {{{}}}", uses_claim("old"))));
    assert_eq!(passes.added(MINUTE, &with_lvm().databases(4, "50Gi")), 2);
}

#[test]
fn a_new_node_is_starting_until_its_disks_are_reported() {
    let case = with_lvm().group("node: {storage: {lvm: 100Gi}}").databases(1, "40Gi").node("n");
    let case = case.and(&format!("metadata: {{creationTimestamp: '{NOW}'}}"));
    assert_eq!((case.outcome(), case.reason("n")), ("nothing".into(), "starting".into()));
}

#[test]
fn a_pod_with_a_scratch_volume_moves_only_where_a_new_one_has_room() {
    let with_home = |free| {
        let case =
            with_lvm().evicting_lone_replicas().permanent("home", 8).disks("home", free).node("n").disks("n", "1Gi");
        let owned =
            "metadata: {ownerReferences: [{kind: Pod, name: work-0, controller: true}]}, spec: {volumeName: scratch}";
        case.lvm_claim("work-0-data", "40Gi")
            .and(owned)
            .running("work-0", "1", "n")
            .and(&format!("spec: {{{SCRATCH}}}"))
    };
    assert_eq!((with_home("40Gi").reason("n"), with_home("39Gi").reason("n")), ("underused".into(), "no-home".into()));
}
