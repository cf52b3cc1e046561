//! Recordings are read as they were written.

mod format;
mod privacy;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_formats::config::parse_config;
use ebbtide_formats::dump;
use ebbtide_model::snapshot::{GroupView, Snapshot};
use ebbtide_model::{Brake, BrakeKind, FailureClass, GroupKey, Listing, Machine, MachineState, Time};
use ebbtide_planner::Purpose;
use tempfile::TempDir;

use super::segments::Folder;
use super::{Frame, Settings, decisions, read};

const CONFIG: &str = "
providers: {capi: {kind: cluster-api, namespace: default, kubeconfig: /secrets/acme-kubeconfig}}
pools:
- name: batch
  max_nodes: 10
  groups: [{name: small, provider: capi, price: 0.1, node: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}}]
";
const PLAIN: Settings = Settings { max_size: 1 << 30, hash_names: false };

fn start() -> Time {
    "2026-06-01T12:00:00Z".parse().unwrap()
}

fn machine(number: u32) -> Machine {
    Machine {
        id: format!("acme-vm-{number}").into(),
        state: MachineState::Running,
        provider_id: Some(format!("cloud://acme-vm-{number}").into()),
        ..Machine::default()
    }
}

/// Two passes over `cluster.yaml`. Before the second, a pod has gone.
fn two_passes() -> Vec<Frame> {
    let config = Arc::new(parse_config(CONFIG, Path::new("config.yaml")).unwrap());
    let state = MachineState::Failed { class: FailureClass::SoldOut, message: "acme-vm-3 is sold out".into() };
    let machines = vec![machine(1), machine(2), Machine { state, ..machine(3) }];
    let view = GroupView::listed(Listing { machines, target: Some(3), ..Listing::default() });
    let key = GroupKey { pool: "batch".into(), group: "small".into() };
    let brake = Brake::on_pool(BrakeKind::DrainFailed, &key.pool, "acme-db-0 would not leave");
    let cluster = Arc::new(dump::read_text(include_str!("cluster.yaml")).unwrap().state);
    let mut frame = Frame {
        config: Some(config.clone()),
        brakes: vec![Brake { node: Some("acme-node-1".into()), ..brake }],
        purpose: Purpose::Loop,
        seed: u64::MAX,
        ..Frame::unplanned(start(), Snapshot { cluster, groups: [(key, view)].into() })
    };
    let passes = (0..2).map(|_| {
        let outcome = ebbtide_planner::plan(frame.input(&config, &frame.memory));
        let planned = Frame { plan: Some(Arc::new(decisions(&outcome.plan))), ..frame.clone() };
        (frame.at, frame.memory, frame.follows) = (frame.at + Duration::from_secs(10), Arc::new(outcome.memory), true);
        Arc::make_mut(&mut Arc::make_mut(&mut frame.snapshot.cluster).unbound_pods).pop_last();
        planned
    });
    passes.collect()
}

fn write(frames: &[Frame], settings: &Settings) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut folder = Folder::open(dir.path(), settings).unwrap();
    frames.iter().for_each(|frame| folder.frame(frame).unwrap());
    folder.close().unwrap();
    dir
}

fn read_all(path: &Path) -> Vec<Frame> {
    read(path).unwrap().map(Result::unwrap).collect()
}

fn first_segment(dir: &TempDir) -> Vec<u8> {
    std::fs::read(dir.path().join("segment-000001.jsonl.zst")).unwrap()
}

fn text_of(dir: &TempDir) -> String {
    String::from_utf8(zstd::decode_all(first_segment(dir).as_slice()).unwrap()).unwrap()
}
