use ebbtide_model::config::{Config, Mode, Pool};
use ebbtide_model::snapshot::Object;
use ebbtide_model::{Pod, PodSpec, SharedSpec};
use ebbtide_planner::{Plan, Unplaced, UnplacedReason};

use super::*;

/// Ten thousand pods of one workload that no group fits, and then one of another.
fn storm(mode: Mode) -> (Config, ClusterState, Plan) {
    let spec = |namespace: &str| SharedSpec::from(PodSpec { namespace: namespace.into(), ..PodSpec::default() });
    let specs = std::iter::repeat_n(spec("many"), 10_000).chain([spec("one")]);
    let pods: Vec<_> =
        specs.enumerate().map(|(n, spec)| Pod { name: n.to_string().into(), spec, ..Pod::default() }).collect();
    let unplaced = |pod: &Pod| Unplaced {
        pod: pod.key(),
        reason: UnplacedReason::TooBig,
        detail: String::new(),
        pool: Some("batch".into()),
    };
    let plan = Plan { unplaced: pods.iter().map(unplaced).collect(), ..Plan::default() };
    let config = Config { pools: vec![Pool { mode, ..Pool::new("batch", 1) }], ..Config::default() };
    (config, pods.into_iter().map(Object::Pod).collect(), plan)
}

#[test]
fn a_large_workload_does_not_drown_a_small_one_and_nothing_is_told_twice() {
    let (config, cluster, plan) = storm(Mode::Active);
    let scene = Scene { config: &config, cluster: &cluster };
    let mut backlog = Backlog { standing: scene.standing(&plan, &|_| false).into(), ..Backlog::default() };
    let first: Vec<_> = std::iter::from_fn(|| backlog.next()).map(|notice| notice.topic.subject.name).collect();
    assert_eq!((first.len(), first[10].as_str()), (11, "10000"));

    let second = scene.standing(&plan, &|topic| backlog.told.contains_key(topic));
    assert_eq!(second.len(), 10);
    assert!(second.iter().all(|notice| !first.contains(&notice.topic.subject.name)));
}

#[test]
fn a_pool_that_only_observes_tells_nothing() {
    let (config, cluster, plan) = storm(Mode::Observe);
    assert!(Scene { config: &config, cluster: &cluster }.standing(&plan, &|_| false).is_empty());
}

#[tokio::test(start_paused = true)]
async fn after_a_burst_two_events_go_each_second() {
    let began = Instant::now();
    let mut pace = Pace(began);
    for _ in 0..BURST + 120 {
        pace.wait().await;
        pace.spend();
    }
    assert_eq!(began.elapsed().as_secs(), 60);
}
