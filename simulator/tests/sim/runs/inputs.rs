//! Traces, saved clusters and recordings.

use std::sync::Arc;

use ebbtide_controller::recording::{Frame, Recorder, Settings, decisions, save_snapshot};
use ebbtide_formats::config::load_config;
use ebbtide_model::snapshot::{ClusterState, Object, Snapshot};
use ebbtide_model::{Owner, Pod, PodSpec, Resources, Time};
use serde_json::{Value, json};

use super::{Desk, number, saved_node};

const TRACE: &str = "run --for 5m --machines machines.csv --trace";

fn figures(mut result: Value) -> [Value; 3] {
    ["cost", "wait", "timeline"].map(|key| result[key].take())
}

#[test]
fn a_trace_gives_the_same_result_however_it_was_saved() {
    let desk = Desk::new();
    let clean = desk.json(&format!("{TRACE} pods.csv"));
    assert_eq!((&clean["pods"]["jobs_finished"], &clean["start"]), (&json!(3), &json!("2026-03-14T09:00:00Z")));
    let clean = figures(clean);

    let european = "sep=;\r\nJobs in March\r\n\r\nName;Submitted;Duration (min);CPU;Memory (MiB);\r\n\
        alpha;2026-03-14 09:00:00;2;1,5;2.048;\r\n;;;;;\r\nbeta;2026-03-14 09:00:30;1;0,25;512;\r\n\
        gamma;2026-03-14 09:01:00;1,5;3;12.288;\r\nTotal;;4,5;4,75;14.848;\r\n";
    desk.write(
        "saved.csv",
        format!("\u{feff}{european}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} saved.csv"))), clean);

    desk.write(
        "own.csv",
        "name\tt0\tt1\tsize\tRAM use\nalpha\t0\t120\t1500\t2\nbeta\t30\t90\t250\t0.5\ngamma\t60\t150\t3000\t12\n",
    );
    let mapping = "--column start=t0 --column end=t1 --column cpu=size:m --column memory=RAM-use:GiB";
    assert_eq!(figures(desk.json(&format!("{TRACE} own.csv {mapping}"))), clean);

    desk.write(
        "queued.csv",
        "name,submit_time,start_time,end_time,cpu,memory_gib\nalpha,0,10,130,1.5,2\nbeta,30,30,90,0.25,0.5\n\
        gamma,60,3600,3690,3,12\n",
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} queued.csv"))), clean, "time in a queue is no work");
    for never in ["0", "Unknown"] {
        desk.write("never.csv", desk.read("queued.csv").replace("beta,30,30", &format!("beta,30,{never}")));
        assert_eq!(figures(desk.json(&format!("{TRACE} never.csv"))), clean, "{never}");
    }
    desk.write(
        "flagged.csv",
        "name,submit_time,started,duration,cpu,memory_gib\nalpha,0,yes,120,1.5,2\nbeta,30,no,60,0.25,0.5\n\
        gamma,60,yes,90,3,12\n",
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} flagged.csv"))), clean, "a duration needs no other time");

    desk.write(
        "sacct.csv",
        "JobName|Submit|Elapsed|AllocCPUS|ReqMem\nalpha|0|0-00:02:00|1.5|2Gi\nbeta|30|00:01:00|0.25|512Mi\n\
        gamma|60|00:01:30|3|12Gi\n",
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} sacct.csv"))), clean);

    desk.write(
        "summed.csv",
        "name,start,end,cpu,memory_gib\nsum,0,120,1.5,2\nbeta,30,90,0.25,0.5\ntotal,60,150,3,12\nTotal,90,360,4.75,14.5\n",
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} summed.csv"))), clean, "a job may be named as a total is");

    desk.write("machines.csv", desk.read("machines.csv").replace("price", "Price (USD/h)"));
    assert_eq!(figures(desk.json(&format!("{TRACE} pods.csv"))), clean);
}

#[test]
fn a_trace_that_is_unclear_is_refused_with_its_line() {
    let desk = Desk::new();
    for (text, cause) in [
        ("start,end,cpu,memory\n0,5,1,512\n", "odd.csv:2: memory is \"512\": it has no unit"),
        ("start,end,cpu,memory_mib\n\n01/02/2026,5,1,512\n", "odd.csv:3: start"),
        ("start;end;cpu;memory_mib\n0;5;1.250;512\n", "--decimal"),
        ("start,end,cpu,memory_mib\n9,5,1,512\n", "before the pod's start"),
        ("start,duration,cpu,memory_mib\n20260601,5,1,512\n20260602,5,1,512\n", "start may hold dates or numbers"),
        ("start,duration,cpu,memory_mib\n20260601093000,5,1,512\n", "start may hold dates or numbers"),
        ("start,end,cpu,memory_mib\n0,soon,1,512\n", "it is no time"),
        ("start,end,cpu,memory_mib,note\n0,5,1,512,\"first\n0,5,1,512,second\n", "line 2: a quote"),
        ("start,end,size,memory_mib\n0,5,1,512\n", "--column cpu=HEADER"),
    ] {
        desk.write("odd.csv", text);
        let message = desk.refusal(&format!("{TRACE} odd.csv"));
        assert!(message.contains(cause), "{text}: {message}");
    }
    desk.write("late.csv", "start,duration,cpu,memory_mib\n20260601,5,1,512\n");
    desk.text(&format!("{TRACE} late.csv --column start=start:s"));
}

#[test]
fn the_oddities_of_the_public_trace_are_reported() {
    let desk = Desk::new();
    if !desk.link_shared_data() {
        return;
    }
    let machines = "--machines data/traces/instance-types.csv --machines data/traces/openb_node_list_all_node.csv";
    let result = desk.json(&format!("run --for 10m --trace data/traces/openb_pod_list_default.csv {machines}"));
    let notes = result["notes"].to_string();
    for expected in ["8152 rows", "existed: 897,", "whole one: 3078,", "request none: 1,", "27 shapes"] {
        assert!(notes.contains(expected), "{expected}: {notes}");
    }
    assert_eq!((result["groups"].as_array().unwrap().len(), &result["wait"]["still_waiting"]), (54, &json!(0)));
}

#[test]
fn a_saved_cluster_runs_with_no_config() {
    let desk = Desk::new();
    if desk.link_shared_data() {
        let result = desk.json("run --for 2m --from data/dumps/kops-aws-api-lists");
        assert!(number(&result["timeline"]["resources"]["cpu"]["requested"][0]) > 0.0);
        let (paid, bound) = (number(&result["cost"]["total"]), number(&result["cost"]["lower_bound"]));
        assert!(0.0 < bound && bound <= paid + 1e-5, "the bound holds even though a node is overcommitted");
    }
}

#[test]
fn a_saved_cluster_is_named_after_its_whole_folder() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("prod-1.35")).unwrap();
    desk.write("prod-1.35/nodes.yaml", saved_node("old", "medium", ""));
    assert_eq!(desk.json("run --for 1m --from prod-1.35")["scenario"], "prod-1.35");
}

#[test]
fn a_recordings_pods_come_and_go_as_they_did() {
    let pod = |kind: &str, name: &str, cores: i64| {
        let owner = Some(Owner { kind: kind.into(), name: kind.to_lowercase().into() });
        let requests = Resources::new(cores * 1000, 1 << 30, 1);
        let spec = PodSpec { namespace: "default".into(), owner, requests, ..PodSpec::default() }.into();
        Object::Pod(Pod { name: name.into(), uid: name.into(), spec, ..Pod::default() })
    };
    let web = |name| pod("ReplicaSet", name, 1);
    let moments = [
        (0, vec![web("a"), pod("Job", "first", 2)]),
        (60, vec![web("a"), web("b"), pod("Job", "second", 4)]),
        (120, vec![web("a"), web("made-again")]),
        (600, vec![web("a"), web("made-again")]),
    ];
    let desk = Desk::new();
    let recorder =
        Recorder::start(&desk.path("recording"), &Settings { max_size: 1 << 20, hash_names: false }).unwrap();
    for (second, pods) in moments {
        let snapshot = Snapshot { cluster: Arc::new(ClusterState::from_iter(pods)), ..Snapshot::default() };
        recorder.saw(Time::from_seconds(1_800_000_000 + second), snapshot);
    }
    recorder.finish();
    let result = desk.json("run --from recording --machines machines.csv");
    assert_eq!((&result["seconds"], &result["pods"]["jobs_finished"]), (&json!(600.0), &json!(2)));
    assert_eq!(result["timeline"]["resources"]["cpu"]["requested"][479], 2.0);
}

#[test]
fn a_recorded_job_that_was_evicted_and_tried_again_is_one_job() {
    let attempt = |name: &str, terminating| {
        let owner = Some(Owner { kind: "Workflow".into(), name: "encode".into() });
        let requests = Resources::new(1000, 1 << 30, 1);
        let spec =
            PodSpec { namespace: "default".into(), owner, requests, runs_to_completion: true, ..PodSpec::default() };
        let node = Some("gone".into());
        Object::Pod(Pod { name: name.into(), uid: name.into(), spec: spec.into(), node, terminating, ..Pod::default() })
    };
    let moments = [
        (0, vec![]),
        (60, vec![attempt("first", false)]),
        (600, vec![attempt("first", true), attempt("retry", false)]),
        (1500, vec![]),
    ];
    let desk = Desk::new();
    let recorder =
        Recorder::start(&desk.path("recording"), &Settings { max_size: 1 << 20, hash_names: false }).unwrap();
    for (second, pods) in moments {
        let snapshot = Snapshot { cluster: Arc::new(ClusterState::from_iter(pods)), ..Snapshot::default() };
        recorder.saw(Time::from_seconds(1_800_000_000 + second), snapshot);
    }
    recorder.finish();
    let result = desk.json("run --from recording --machines machines.csv");
    assert_eq!((&result["wait"]["pods"], &result["pods"]["jobs_finished"]), (&json!(1), &json!(1)));
}

#[test]
fn a_given_config_discovers_what_the_recorded_one_had() {
    let desk = Desk::new();
    let written = "providers: {aws: {kind: aws-asg, region: r, endpoint: 'http://127.0.0.1:1'}}
pools:
- name: main
  max_nodes: 5
  min_nodes: 1
  groups: [{name: tagged, provider: aws, discover: {k: v}, price: 1, node: {allocatable: {cpu: 4, memory: 8Gi}}}]";
    desk.write("written.yaml", written);
    desk.write("found.yaml", written.replace("tagged", "asg-1").replace("discover: {k: v}", "id: asg-1"));
    let mut config = load_config(&desk.path("found.yaml")).unwrap();
    config.pools[0].groups[0].found_by = Some("tagged".into());
    let frame = Frame::unplanned(Time::from_seconds(1_800_000_000), Snapshot::default());
    let plan = decisions(&ebbtide_planner::plan(frame.input(&config, &frame.memory)).plan);
    assert_eq!(plan["pools"][0]["add"][0]["group"], "asg-1");
    let frame = Frame { config: Some(Arc::new(config)), plan: Some(Arc::new(plan)), ..frame };
    save_snapshot(&desk.path("recording"), &frame, false).unwrap();

    assert_eq!(desk.json("replay recording --config written.yaml")["same"], 1);
    let result = desk.json("run --for 1m --from recording --trace pods.csv --config written.yaml");
    assert_eq!((&result["groups"][0]["name"], &result["groups"][0]["bought"]), (&json!("asg-1"), &json!(1)));
}
