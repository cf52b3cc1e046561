//! Configs, their errors, and price lists.

use std::path::Path;
use std::time::Duration;

use ebbtide_formats::config::{ConfigError, load_config, override_config, parse_config};
use ebbtide_model::config::Config;

use super::utf16;

const POOL: &str = "pools:\n  - name: a\n    max_nodes: 5\n";

fn parse(text: &str) -> Result<Config, ConfigError> {
    parse_config(text, Path::new("c.yaml"))
}

#[test]
fn an_error_names_the_line_the_key_and_the_fix() {
    let provider = "providers:\n  capi:\n    kind: cluster-api\n    namespace: default\n";
    for (more, expected) in [
        ("    minNodes: 1", "c.yaml:4: pools[0].minNodes: unknown key; did you mean `min_nodes`?"),
        ("    mode: activ", "c.yaml:4: pools[0].mode: unknown value `activ`; did you mean `active`?"),
        ("    min_nodes: -1", "c.yaml:4: pools[0].min_nodes: found integer `-1`; write a whole number, zero or more"),
        ("    min_nodes: 6", "c.yaml:4: pools[0].min_nodes: 6 is above the pool's max_nodes of 5"),
        ("    setpoint: 70", "c.yaml:4: pools[0].setpoint: 70 is out of range"),
        ("    margin: .nan", "c.yaml:4: pools[0].margin: NaN is out of range"),
        ("    startup_timeout: 600", "c.yaml:4: pools[0].startup_timeout: \"600\" is not a duration"),
        ("    startup_timeout: 5M", "could be minutes or months"),
        ("    max_nodes: 6", "duplicate entry with key \"max_nodes\""),
        ("\tmode: active", "indent with spaces"),
        ("  - name: b", "c.yaml:4: pools[1]: the key `max_nodes` is missing"),
        ("  - max_nodes: 1\n    name: a", "c.yaml:5: pools[1].name: two pools are named a"),
        (
            "    groups:\n    - {name: g, price: 1}\n    - name: h",
            "c.yaml:6: pools[0].groups[1].price: group h has no price",
        ),
        (
            "    groups: [{name: g, node: {labels: {a b: c}}}]",
            "c.yaml:4: pools[0].groups[0].node.labels.a b: Kubernetes refuses",
        ),
        ("    groups: [{name: g, node: {allocatable: {memory: 512m}}}]", "this is only 1 bytes"),
        ("    groups: [{name: g, node: {labels: {clusterman.com/pool: b}}}]", "would not match"),
        (
            &format!("    groups: [{{name: g, provider: cap}}]\n{provider}"),
            "no provider named cap; did you mean `capi`?",
        ),
        (
            &format!("    groups: [{{name: g, provider: capi}}, {{name: h, id: g, provider: capi}}]\n{provider}"),
            "its own `id`",
        ),
        (
            &format!("{provider}    namespce: x"),
            "c.yaml:8: providers.capi.namespce: unknown key; did you mean `namespace`?",
        ),
        (&provider.replace("default", "[x]"), "c.yaml:7: providers.capi.namespace: found sequence"),
        (
            &format!("{provider}    token: hunter2"),
            "c.yaml:8: providers.capi.token: unknown key; a secret is never written",
        ),
        ("novelty: 1\nversion: 2", "c.yaml:5: version: this ebbtide reads version 1, not 2"),
        ("---\ninterval: 1s", "several documents"),
    ] {
        let error = parse(&format!("{POOL}{more}\n")).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{more}\ngave {error}");
    }
}

#[test]
fn merge_keys_are_applied_and_labels_keep_their_text() {
    let config = parse("pools:\n- &a {name: a, max_nodes: 5}\n- {<<: *a, name: b}").unwrap();
    assert_eq!(config.pool("b").unwrap().max_nodes, 5);
    let config = parse(&format!("{POOL}    groups: [{{name: g, node: {{labels: {{v: 1.30}}}}}}]")).unwrap();
    assert!(config.pools[0].groups[0].node.labels.has("v", "1.30"));
}

#[test]
fn variables_override_daemon_settings_and_strangers_are_ignored() {
    let with = |name: &str, value: &str| override_config(parse(POOL).unwrap(), [(name.into(), value.into())]);
    assert_eq!(with("EBBTIDE_INTERVAL", "3s").unwrap().interval, Duration::from_secs(3));
    assert_eq!(with("EBBTIDE_STATE_NAMESPACE", "ops").unwrap().state_namespace, "ops");
    assert_eq!(with("EBBTIDE_PORT", "tcp://10.0.0.1:80").unwrap(), parse(POOL).unwrap());
    assert!(with("EBBTIDE_INTERVAL", "0s").unwrap_err().to_string().starts_with("EBBTIDE_INTERVAL: "));
}

#[test]
fn the_examples_load_and_survive_json() {
    for name in ["minimal.yaml", "full.yaml"] {
        let config = load_config(&Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name)).unwrap();
        assert_eq!(serde_json::from_str::<Config>(&serde_json::to_string(&config).unwrap()).unwrap(), config);
    }
}

/// The price of the group `m5.large`, with both files saved as Windows saves them.
fn price_from(csv: &str) -> Result<Option<f64>, String> {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("{POOL}    groups: [{{name: m5.large}}]\nprices: {{csv: p.csv}}\n");
    for (name, text) in [("c.yaml", config.as_str()), ("p.csv", csv)] {
        std::fs::write(folder.path().join(name), utf16(&text.replace('\n', "\r\n"))).unwrap();
    }
    let config = load_config(&folder.path().join("c.yaml")).map_err(|error| error.to_string())?;
    Ok(config.pools[0].groups[0].price)
}

#[test]
fn prices_are_read_as_spreadsheets_save_them() {
    for csv in [
        "instance_type,price\nm5.large,0.096\nother,n/a",
        "m5.large,0.096",
        "# prices, June\nm5.large,US$0.096",
        "type|price\n---|---\nm5.large|0.096 USD",
        "Name, price list 2026\ntype;price\nm5.large;0,096",
        "m5.large;0,096",
        "type,spot price,list price\nm5.large,0.03,0.096",
        "#,type,price\n1,m5.large,0.096",
        "sep=;\nInstance Type;Price\nm5.large;0,096",
        "Prices, June\n\nvCPU\tAPI Name\tCost (USD/h)\n\t\t\n2\t M5.large \t$0.096\n",
        "type,price,\n\"m5.large\",\"0,096 €\",",
    ] {
        assert_eq!(price_from(csv), Ok(Some(0.096)), "{csv}");
    }
}

#[test]
fn a_doubtful_price_is_refused() {
    for (csv, cause) in [
        ("type;price\n\nm5.large;1,234", "p.csv:3: \"1,234\" may have decimals or thousands"),
        ("type,price\nm5.large,5K", "is not a number"),
        ("type,price\nm5.large,-1", "is negative"),
        ("type,price\nm5.large,0,096", "more cells than the header"),
        ("type,price\nm5.large,1\nm5.large,2", "another price at line 2"),
        ("type,price\nm5.xlarge,1", "no row for m5.large (the nearest is m5.xlarge)"),
        ("type,monthly price\nm5.large,70", "not for an hour"),
        ("type,our price,list price\nm5.large,1,2", "several columns"),
        ("type,spot price,reserved price\nm5.large,1,2", "several columns"),
        ("type,price,unit\nm5.large,70,month", "not for an hour"),
        ("type,price,note\nm5.large,0,096", "may be the price 0,096"),
        ("type,price\nm5.large,unavailable", "has no price for m5.large"),
        ("type,price,note\nother,1,\"old\nm5.large,2,ours", "line 2: a quote"),
    ] {
        let error = price_from(csv).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn discover_needs_tags_and_a_provider_that_has_them() {
    let with = |group: &str| {
        let providers = "{aws: {kind: aws-asg, region: r}, capi: {kind: cluster-api, namespace: n}}";
        parse(&format!("providers: {providers}\n{POOL}    groups: [{{name: g, {group}}}]"))
    };
    for (group, cause) in [
        ("provider: aws, discover: {}", "would match too much"),
        ("provider: aws, discover: {role: {}}", "would match too much"),
        ("provider: aws, discover: {role: 1}", "as text in quotes"),
        ("provider: aws, id: x, discover: {role: a}", "remove one of the two"),
        ("provider: capi, discover: {role: a}", "only an aws-asg provider"),
    ] {
        let error = with(group).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let tags = with("discover: {a: null, b: x, c: {k: x}}").unwrap().pools[0].groups[0].discover.clone().unwrap();
    let matches = |value| Vec::from_iter(tags.0.values().map(|wanted| wanted.matches(value)));
    let expected = [[true, true, false], [true, false, true], [true, false, false]];
    assert_eq!(["x", r#"{"k": "x", "l": 1}"#, r#"["k"]"#].map(matches), expected);
}

#[test]
fn a_merge_may_bring_in_another() {
    let config = parse("pools: [&a {name: a, max_nodes: 7}, &b {<<: *a, name: b}, {<<: *b, name: c}]").unwrap();
    assert_eq!(config.pools[2].max_nodes, 7);
}

#[test]
fn a_pool_after_one_that_takes_every_node_is_refused() {
    let error = parse("pools: [{name: all, selector: '', max_nodes: 1}, {name: b, max_nodes: 1}]").unwrap_err();
    assert!(error.to_string().contains("pool all takes all of these nodes"), "{error}");
}
