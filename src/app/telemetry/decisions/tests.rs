use std::io::{Read, Seek};
use std::sync::Arc;

use ebbtide_model::{GroupKey, ObjectKey};
use ebbtide_planner::{Keep, KeepReason, Unplaced};

use super::*;

fn at(second: i64) -> Time {
    Time::from_seconds(1_800_000_000 + second)
}

/// The lines at the default level that have those words.
fn lines(words: &str, run: impl FnOnce(&DecisionLog)) -> Vec<String> {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).finish();
    tracing::subscriber::with_default(subscriber, || run(&DecisionLog::default()));
    let mut text = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut text)).unwrap();
    text.lines().filter(|line| line.contains(words)).map(str::to_owned).collect()
}

fn keeping(reasons: impl IntoIterator<Item = KeepReason>, target: u32) -> Plan {
    let keep = reasons.into_iter().enumerate().map(|(number, reason)| Keep {
        node: format!("n{number}").into(),
        reason,
        detail: "why".into(),
        is_due: false,
        score: 0.0,
    });
    let pool = PoolPlan { name: "web".into(), keep: keep.collect(), target, ..PoolPlan::default() };
    Plan { pools: vec![pool], ..Plan::default() }
}

#[test]
fn reasons_that_pass_are_not_news_and_one_that_lasts_is_told_once() {
    use KeepReason::*;
    let told = lines("a node stays", |log| {
        log.read(&keeping([InUse; 100], 100), at(0));
        for second in 1..720 {
            let passing = |node: usize| [Budget, Waiting, LastReplica, InUse, PodFinishing][(node + second / 5) % 5];
            let lasting = if second % 300 == 0 { InUse } else { PodPinned };
            log.read(&keeping([lasting, Waiting].into_iter().chain((2..100).map(passing)), 100), at(second as i64));
        }
    });
    assert_eq!(told.len(), 1, "{told:#?}");
    assert!(told[0].contains(r#"node="n0" reason="pod-pinned" detail="why""#), "{told:?}");
}

#[test]
fn a_reason_is_told_from_the_first_plan_or_once_it_has_lasted_even_with_no_further_plan() {
    let told_by = |second| {
        let run = |log: &DecisionLog| {
            log.read(&keeping([KeepReason::BarePod, KeepReason::InUse], 2), at(0));
            log.read(&keeping([KeepReason::BarePod, KeepReason::Budget], 2), at(10));
            log.ticked(at(second));
        };
        lines("a node stays", run).len()
    };
    assert_eq!([told_by(129), told_by(130)], [1, 2]);
}

#[test]
fn a_pools_size_is_told_when_its_target_moves_and_when_it_gets_there() {
    let told = lines("the pool's size", |log| {
        (1..=50).for_each(|nodes| log.read(&keeping(vec![KeepReason::InUse; nodes], 50), at(nodes as i64)));
    });
    assert!(told.len() == 2 && told[1].contains("nodes=50 target=50"), "{told:#?}");
}

#[test]
fn what_happens_again_and_again_is_told_once_a_minute() {
    let refusals = lines("an eviction was refused", |log| {
        for (second, pod) in (0..180).step_by(5).flat_map(|second| [(second, "a"), (second, "b")]) {
            let group = GroupKey { pool: "web".into(), group: "small".into() };
            let (pod, message) = (ObjectKey::new("shop", pod), "its budget".into());
            log.happened(at(second), &LoopEvent::EvictionRefused { group, node: "n0".into(), pod, message });
        }
    });
    assert_eq!(refusals.len(), 2 * 3);

    let unplaced = lines("nothing is bought", |log| {
        for second in 0..180 {
            let pod = ObjectKey::new("shop", format!("job-{second}"));
            let unplaced = Unplaced { pod, reason: UnplacedReason::Limit, detail: "max_nodes".into(), pool: None };
            log.read(&Plan { unplaced: vec![unplaced], ..Plan::default() }, at(second));
        }
    });
    assert_eq!(unplaced.len(), 3);
}
