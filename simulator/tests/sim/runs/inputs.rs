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
        "steps.csv",
        "JobID|JobName|Submit|Elapsed|AllocCPUS|ReqMem\n7|alpha|0|00:02:00|1.5|2Gi\n7.batch|batch|0|00:02:00|1.5|\n\
        7.0|step|5|00:01:00|1|\n8|beta|30|00:01:00|0.25|512Mi\n9_1|gamma|60|00:01:30|3|12Gi\n",
    );
    assert_eq!(figures(desk.json(&format!("{TRACE} steps.csv"))), clean, "a job's steps take no more room");

    desk.write("footed.csv", format!("```csv\n{}(3 rows)\n```\n", desk.read("pods.csv")));
    assert_eq!(figures(desk.json(&format!("{TRACE} footed.csv"))), clean, "a footer is no pod with a blank start");

    desk.write(
        "serial.csv",
        "name,start,duration,cpu,memory_gib\nalpha,46095.375,120,1.5,2\nbeta,46095.3753472222,60,0.25,0.5\n\
        gamma,46095.3756944444,90,3,12\n",
    );
    let dated = desk.json(&format!("{TRACE} serial.csv"));
    assert_eq!(dated["start"], "2026-03-14T09:00:00Z");
    assert_eq!(figures(dated), clean);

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
        ("start,end,cpu,gpu,peak_rss\n0,5,1,1,512\n", "--column memory=HEADER"),
        ("start,end,cpu,memory_mib,replicas\n0,5,1,512,1e12\n", "over the limit"),
        ("start,end,cpu,memory_mib\n46095.37534722,46095.5,1,512\n", "a spreadsheet's date or seconds"),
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
fn the_order_of_day_and_month_is_the_one_that_the_file_shows_or_that_the_user_gives() {
    let desk = Desk::new();
    let start = |first: &str, second: &str, flags: &str| {
        desk.write("dated.csv", format!("start,duration,cpu,memory_gib\n{first},60,1,1\n{second},60,1,1\n"));
        desk.json(&format!("{TRACE} dated.csv{flags}"))["start"].take()
    };
    assert_eq!(start("01/06/2026 09:00:00", "13/06/2026 15:00:00", ""), "2026-06-01T09:00:00Z");
    assert_eq!(start("1/6/2026 9:00 PM", "1/13/2026 3:00 PM", ""), "2026-01-06T21:00:00Z");
    assert_eq!(start("01/06/2026", "02/06/2026", " --dates day-first"), "2026-06-01T00:00:00Z");
    assert!(desk.refusal(&format!("{TRACE} dated.csv")).contains("--dates"));
    desk.write("mixed.csv", "start,duration,cpu,memory_gib\n13/06/2026,60,1,1\n06/14/2026,60,1,1\n");
    assert!(
        desk.refusal(&format!("{TRACE} mixed.csv")).contains("mixed.csv:3: start is \"06/14/2026\": it is no date")
    );
}

/// Runs a trace on machines with GPUs. Returns the jobs that finished, the most that was requested of cores and
/// of GPUs, and the notes.
fn on_gpus(trace: &str) -> ([f64; 3], String) {
    let desk = Desk::new();
    desk.write("machines.csv", "name,cpu,memory_gib,gpus,price\nbig,128,1024,8,30\n");
    desk.write("gpus.csv", trace);
    let result = desk.json("run --for 20m --machines machines.csv --trace gpus.csv");
    let most = |resource: &str| {
        let requested = result["timeline"]["resources"][resource]["requested"].as_array().unwrap();
        requested.iter().map(number).fold(0.0, f64::max)
    };
    ([number(&result["pods"]["jobs_finished"]), most("cpu"), most("nvidia.com/gpu")], result["notes"].to_string())
}

#[test]
fn a_blank_start_runs_from_the_beginning_and_a_blank_end_to_the_end() {
    let (figures, notes) = on_gpus(
        "worker,cpu_request,gpu_request,rdma_request,memory_request,creation_time,scheduled_time,deletion_time\n\
        always,8,1,25,40.0,,,\nearly,4,0,0,16.0,,,400.0\nbrief,8,1,25,40.0,100.00000000001,110.0,410.0\n\
        late,2,0,0,8.0,46000.12345,46000.12345,\n",
    );
    assert_eq!(figures, [2.0, 20.0, 2.0]);
    for note in ["from the beginning: 2,", "simulation ends: 2,", "not used: rdma_request.", "memory_request are GiB"] {
        assert!(notes.contains(note), "{note}: {notes}");
    }
    let dated = "start,end,cpu,memory_gib,gpus\n,2026-06-01 09:05,1,1,1\n2026-06-01 09:00,2026-06-01 09:05,2,1,1\n";
    assert_eq!(on_gpus(dated).0, [2.0, 3.0, 2.0]);
}

#[test]
fn a_job_of_a_gpu_cluster_becomes_its_pods() {
    for (trace, expected) in [
        (
            "job_id,node_num,gpu_num,cpu_num,submit_time,duration\n7,2,16,200,2026-06-01 09:00:00+08:00,300",
            [2.0, 200.0, 16.0],
        ),
        ("job_id,node_num,gpu_num,cpu_num,mem_per_pod_GB,submit_time,duration\n7,2,2,2,900,0,300", [2.0, 2.0, 2.0]),
        ("job_name,cpu_request,gpu_request,worker_num,submit_time,duration\n7,10.0,1.0,3,0.0,300.0", [3.0, 30.0, 3.0]),
        (
            "job_name,inst_num,start_time,end_time,plan_cpu,plan_mem,plan_gpu\nj,2.0,0,300,600.0,29.3,700.0",
            [2.0, 12.0, 14.0],
        ),
        ("JobID|Submit|Elapsed|NCPUS|ReqMem|AllocTRES\n7|0|00:05:00|4|8G|cpu=4,gres/gpu=2,mem=8G", [1.0, 4.0, 2.0]),
    ] {
        assert_eq!(on_gpus(trace).0, expected, "{trace}");
    }
}

#[test]
fn a_web_export_gives_the_machines_that_have_a_price() {
    let desk = Desk::new();
    let clean = figures(desk.json(&format!("{TRACE} pods.csv")));
    desk.write(
        "machines.csv",
        "Name,API Name,Instance Memory,vCPUs,Linux Reserved cost,Linux On Demand cost\n\
        Small,small,8.0 GiB,2 vCPUs for a 4h 48m burst,$0.05 hourly,$0.096000 hourly\n\
        Gone,gone,64.0 GiB,16 vCPUs,$0.01 hourly,unavailable\nLarge,large,32.0 GiB,8 vCPUs,unavailable,$0.4 hourly\n",
    );
    let result = desk.json(&format!("{TRACE} pods.csv"));
    let notes = result["notes"].to_string();
    assert!(notes.contains("price=Linux On Demand cost") && notes.contains("left out: 1, such as"), "{notes}");
    assert_eq!(figures(result), clean);
    desk.write("machines.csv", "name,cpu,memory_gib,price\nsmall,2,8,0.1\nlarge,8,32,4K\n");
    assert!(desk.refusal(&format!("{TRACE} pods.csv")).contains("machines.csv:3: \"4K\" is not a number"));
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
