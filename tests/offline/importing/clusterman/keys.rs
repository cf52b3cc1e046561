//! What becomes of each key.

use serde_json::{Value, json};

use super::{WEB, folder, import, import_text, sample};
use crate::case::Case;

fn dotted_keys(prefix: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) => map.iter().flat_map(|(key, it)| dotted_keys(&format!("{prefix}.{key}"), it)).collect(),
        Value::Array(list) if list[0].is_object() => {
            list.iter().enumerate().flat_map(|(at, it)| dotted_keys(&format!("{prefix}[{at}]"), it)).collect()
        }
        _ => vec![prefix[1..].to_owned()],
    }
}

#[test]
fn a_pool_with_every_key_becomes_this_config() {
    let imported = import(&sample("prod/batch.kubernetes"), &[]).unwrap();
    let expected = json!({
        "version": 1, "cluster": "prod", "drain_taint": "clusterman.yelp.com/terminating",
        "pods": {"safe_to_evict_keys": [
            "cluster-autoscaler.kubernetes.io/safe-to-evict", "clusterman.com/safe_to_evict",
            "example.com/evictable", "example.com/may-stop",
        ]},
        "providers": {"aws-no-notices": {"kind": "aws-asg", "region": "eu-west-1"}},
        "pools": [{
            "name": "batch", "selector": "example.com/nodes=batch", "mode": "observe",
            "pods": {"selector": "example.com/pods=batch"},
            "limits_in": "weight", "min_nodes": 2, "max_nodes": 120, "max_add": 30, "max_remove": 12,
            "setpoint": 0.8, "margin": 0.1,
            "usage": {"excluded_resources": ["memory", "ephemeral-storage", "pods"], "daemons": "deducted"},
            "scale_down": {"replace": false, "max_pods": 24, "min_age": "15m", "dead_after": "3650d"},
            "startup_timeout": "20m", "brakes": {"max_lost": 3}, "drain": {"timeout": "45m", "force": true},
            "max_uptime": "45d",
            "migration": {
                "enabled": true, "rate": "4%", "prescaling": 2, "precedence": "fewest-pods", "boot_timeout": "12m",
                "allowed_failed_drains": 6, "hold_scale_down": true, "expected_duration": "3h", "max_attempts": 2,
            },
            "groups": [
                {
                    "name": "asg", "provider": "aws-no-notices",
                    "discover": {"team:role": {"pool": "batch", "paasta_cluster": "prod"}},
                },
                {"name": "sfr", "selector": "example.com/nodes=batch", "spot": true},
            ],
        }],
    });
    assert_eq!(serde_yaml::from_str::<Value>(&imported.yaml).unwrap(), expected);
}

#[test]
fn every_key_is_carried_or_has_its_reason() {
    let imported = import(&sample(""), &[]).unwrap();
    for file in ["prod/batch.kubernetes", "prod/web.kubernetes", "clusterman.yaml"] {
        let part =
            imported.report.split("From ").find(|part| part.lines().next().unwrap_or("").contains(file)).unwrap();
        let written = serde_yaml::from_slice(&std::fs::read(sample(file)).unwrap()).unwrap();
        for key in dotted_keys("", &written) {
            let is_told = |fate| part.contains(&format!("{fate:8}  {key}: "));
            assert!(["carried", "left-out", "to-do"].into_iter().any(is_told), "{key} in {part}");
        }
    }
    assert_eq!(imported.fate("resource_groups[1].sfr"), "to-do");
    assert!(imported.yaml.contains("#   left-out  alert_on_max_capacity: "), "{}", imported.yaml);
}

#[test]
fn the_pool_with_every_key_plans() {
    let imported = import(&sample("prod/batch.kubernetes"), &[]).unwrap();
    let in_batch = "metadata: {labels: {example.com/nodes: batch}}";
    let case = Case::new().node("a").and(in_batch).node("b").and(in_batch);
    let case = Case { config: serde_yaml::from_str(&imported.yaml).unwrap(), ..case };
    assert_eq!(case.outcome(), "nothing");
    let busy = case.running("job-a", "3", "a").running("job-b", "3", "b").waiting(1, "big", "3", "");
    assert_eq!(busy.outcome(), "unplaced big-0 no-pool");
    assert_eq!(busy.and("metadata: {labels: {example.com/pods: batch}}").outcome(), "add 1 asg");
}

#[test]
fn an_imported_max_uptime_replaces_a_node_that_is_in_use() {
    let migration = "draining_enabled: true\nnode_migration: {trigger: {max_uptime: 30 days}, strategy: {rate: 1}}";
    let config = serde_yaml::from_str(&import_text(&format!("{WEB}{migration}")).unwrap().yaml).unwrap();
    let case = Case::new().node("new").running("web-0", "2500m", "new").node("old");
    let case = case.and("metadata: {creationTimestamp: '2026-04-01T00:00:00Z'}").running("web-1", "2500m", "old");
    assert_eq!(Case { config, ..case }.outcome(), "add 1 asg; remove old");
}

#[test]
fn a_pool_gets_the_service_files_values_and_clustermans_cautious_defaults() {
    let imported = import(&sample("prod/web.kubernetes"), &[]).unwrap();
    let config: Value = serde_yaml::from_str(&imported.yaml).unwrap();
    for (pointer, expected) in [
        ("/providers/aws/queue_url", json!("https://sqs.eu-west-1.amazonaws.com/111122223333/warning")),
        ("/pools/0/selector", json!("clusterman.com/pool=web")),
        ("/pools/0/setpoint", json!(0.6)),
        ("/pools/0/margin", json!(0.2)),
        ("/pools/0/usage", json!({"excluded_resources": ["nvidia.com/gpu", "pods"], "daemons": "ignored"})),
        ("/pools/0/scale_down", json!({"replace": false, "empty_only": true, "dead_after": "3650d", "after": "20m"})),
        ("/pools/0/startup_timeout", json!("30m")),
        ("/pools/0/drain", json!({"timeout": "30m"})),
        ("/pools/0/migration", json!({"enabled": false})),
    ] {
        assert_eq!(config.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn what_clusterman_never_did_is_not_turned_on() {
    let migration =
        |uptime| format!("node_migration: {{trigger: {{event: yes, max_uptime: {uptime}}}, strategy: {{rate: 1}}}}");
    let undrained = import_text(&format!("{WEB}{}", migration("30d"))).unwrap();
    let pool = &undrained.config.pools[0];
    assert_eq!((pool.max_uptime, pool.migration.enabled), (None, false));
    assert_eq!(undrained.fate("node_migration.trigger.max_uptime"), "to-do");

    let short = import_text(&format!("{WEB}draining_enabled: on\n{}", migration("23h"))).unwrap();
    assert_eq!((short.config.pools[0].max_uptime, short.config.pools[0].migration.enabled), (None, true));
}

#[test]
fn an_unready_node_stays_until_the_user_decides_otherwise() {
    let imported = import_text(WEB).unwrap();
    assert!(imported.yaml.contains("#   to-do     unready nodes: "), "{}", imported.yaml);
    let case = Case::new().node("a").node("b").node("down").and("status: {conditions: [{status: Unknown}]}");
    let case = Case { config: serde_yaml::from_str(&imported.yaml).unwrap(), ..case.running("web-0", "1", "down") };
    assert_eq!(case.reason("down"), "unready");
    assert_eq!(case.pool("scale_down: {dead_after: null}").reason("down"), "dead");
}

#[test]
fn a_node_goes_only_with_fewer_pods_than_max_tasks_to_kill() {
    let reason = |limit: u32| {
        let imported = import_text(&format!("{WEB}  max_tasks_to_kill: {limit}")).unwrap();
        let case = Case::new().permanent("a", 16).permanent("b", 16).node("n");
        let case = case.running("web-0", "100m", "n").running("web-1", "100m", "n");
        let case = Case { config: serde_yaml::from_str(&imported.yaml).unwrap(), ..case };
        case.group("selector: ebbtide.dev/group=g").reason("n")
    };
    assert_eq!([2, 3].map(reason), ["in-use", "underused"]);
}

#[test]
fn a_bootstrap_timeout_that_would_be_capped_is_left_to_do() {
    let fate = |timeout: &str, orphans: u32| {
        let orphans = format!("autoscaling: {{orphan_instance_uptime_threshold_seconds: {orphans}}}");
        let text = format!("{WEB}{orphans}\nnode_migration: {{strategy: {{rate: 1, bootstrap_timeout: {timeout}}}}}");
        import_text(&text).unwrap().fate("node_migration.strategy.bootstrap_timeout").to_owned()
    };
    let fates = [fate("30m", 1800), fate("45m", 1800), fate("null", 1800), fate("null", 300)];
    assert_eq!(fates, ["carried", "to-do", "default", "to-do"]);
}

#[test]
fn a_bad_region_or_queue_is_refused_where_it_was_given() {
    for (keys, flags, cause) in [
        ("aws_region: eu west", &[][..], "clusterman.yaml:3: clusters.prod.aws_region: "),
        ("aws_region: eu-west-1", &["--region", "eu west"], "--region: "),
        (
            "aws_region: eu-west-1\n    warning_queue_url: https://me:hunter2@sqs.example.com/q",
            &[],
            "clusterman.yaml:4: clusters.prod.warning_queue_url: ",
        ),
    ] {
        let service = format!("clusters:\n  prod:\n    {keys}");
        let root = folder(&[("clusterman.yaml", &service), ("prod/p.kubernetes", WEB)]);
        let error = import(root.path(), flags).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn guesses_misspellings_and_signals_are_pointed_out() {
    let more =
        "autoscaling: {setpiont: 0.9}\nautoscale_signal: {name: Forecast, period_minutes: 1}\napi_token: hunter2";
    let imported = import_text(&format!("{WEB}{more}")).unwrap();
    let fates = ["autoscaling.setpoint", "autoscaling.setpiont", "autoscale_signal.name", "api_token"];
    assert_eq!(fates.map(|key| imported.fate(key)), ["to-do", "unknown", "to-do", "unknown"]);
    assert!(imported.report.contains("did you mean autoscaling.setpoint?"), "{}", imported.report);
    assert!(!imported.report.contains("hunter2") && !imported.yaml.contains("hunter2"));
}

#[test]
fn a_bad_value_is_refused_with_its_line() {
    let migrating =
        |keys: &str| format!("{WEB}node_migration: {{strategy: {{rate: 1}}, {keys}}}\ndraining_enabled: true\n");
    let slow_to_start = "autoscaling: {orphan_instance_uptime_threshold_seconds: 86400}";
    for (text, cause) in [
        (migrating("expected_duration: 0m"), "p.kubernetes:10: node_migration.expected_duration: "),
        (migrating("expected_duration: 500ms"), "p.kubernetes:10: node_migration.expected_duration: "),
        (
            migrating("trigger: {max_uptime: 1d}") + slow_to_start,
            "p.kubernetes:10: node_migration.trigger.max_uptime: ",
        ),
        (WEB.replace("40", "forty"), "p.kubernetes:7: scaling_limits.max_capacity: found \"forty\""),
        (WEB.replace("40", "1"), "p.kubernetes:6: scaling_limits.min_capacity: it is above max_capacity"),
        (WEB.replace("max_weight_to_add", "add"), "scaling_limits.max_weight_to_add: it is missing"),
        (WEB.replace("tag:", "aws_api_cache_bucket:"), "finds the groups by their tag"),
        (WEB.replace("asg", "gce"), "resource_groups: it names no group"),
        (format!("{WEB}autoscaling: {{setpoint: 70}}"), ":10: autoscaling.setpoint: found 70"),
        (format!("{WEB}autoscaling: {{excluded_resources: [cpu]}}"), "write cpus, mem"),
        (format!("{WEB}draining_enabled: {{really: true}}"), "takes a value"),
        (format!("{WEB}scaling_limits.min_capacity: 3"), "stands twice"),
        (format!("{WEB}node_label_key: 'a,b!=c'"), "Kubernetes refuses the key"),
        (String::new(), "it holds no keys"),
    ] {
        let error = import_text(&text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn keys_and_values_stay_text() {
    let plain = import_text(WEB).unwrap().config;
    for end in ["\\n", "\\r", "\\N", "\\L", "\\P", "\\e[2J", "\\uFFFE", "\\0", "' #"] {
        let odd = format!("\"x{end}interval: 1h\"");
        let with_key = import_text(&format!("{WEB}{odd}: 1")).unwrap();
        assert_eq!(with_key.config, plain, "{end}");
        assert!(!with_key.report.contains(|c: char| c.is_control() && c != '\n'), "{end}");

        let with_tag = import_text(&WEB.replace("team:role", &odd)).unwrap().config;
        let tags = with_tag.pools[0].groups[0].discover.clone().unwrap();
        assert_eq!(Vec::from_iter(tags.0.into_keys()), [serde_yaml::from_str::<String>(&odd).unwrap()]);
        assert_eq!(with_tag.interval, plain.interval);
    }
}

#[test]
fn dotted_keys_merges_and_windows_line_ends_read_the_same() {
    let other = "\u{feff}---\r\nbase: &base {min_capacity: '2', max_capacity: 4_0}\r\n\
        scaling_limits: {<<: *base, max_weight_to_add: 8.0}\r\nscaling_limits.max_weight_to_remove: 4\r\n\
        autoscaling:\r\nresource_groups: [asg: {tag: 'team:role'}]\r\n";
    assert_eq!(import_text(other).unwrap().config, import_text(WEB).unwrap().config);
}
