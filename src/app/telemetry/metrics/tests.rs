use super::*;

const TWO_POOLS: &str = "
providers: {capi: {kind: cluster-api, namespace: default}, other: {kind: cluster-api, namespace: other}}
pools:
- {name: batch, max_nodes: 1, groups: [{name: small, provider: capi}]}
- {name: leaving, max_nodes: 1, groups: [{name: large, provider: other}]}
";

fn configured() -> (Metrics, Config) {
    let (metrics, config) = (Metrics::default(), serde_yaml::from_str::<Config>(TWO_POOLS).unwrap());
    metrics.configure(&Arc::new(config.clone()));
    (metrics, config)
}

#[test]
fn every_counter_and_histogram_is_there_before_its_first_event() {
    let text = configured().0.render(Vitals::default());
    for metric in ALL.iter().filter(|metric| metric.kind != Kind::Gauge) {
        let values: Vec<_> = text.lines().filter(|line| line.starts_with(metric.name)).collect();
        assert!(!values.is_empty() && values.iter().all(|line| line.ends_with(" 0")), "{}: {values:?}", metric.name);
    }
}

#[test]
fn a_step_that_ends_late_does_not_bring_a_removed_pool_back() {
    let (metrics, mut config) = configured();
    config.pools.pop();
    config.providers.remove("other");
    metrics.configure(&Arc::new(config));
    let failed = |pool: &str| LoopEvent::Failed { pool: pool.into(), step: "list".into(), error: String::new() };
    ["batch", "leaving"].into_iter().for_each(|pool| metrics.happened(Time::default(), &failed(pool)));
    let text = metrics.render(Vitals::default());
    assert!(text.contains("ebbtide_errors_total{pool=\"batch\",step=\"list\"} 1\n"), "{text}");
    assert!(!text.contains("=\"leaving\"") && !text.contains("=\"other\""), "{text}");
}
