//! Follows a kind that the daemon can do without. Its definition, or the right to read it, may come and go.

use std::convert::Infallible;
use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use tokio::time::sleep;

use super::{Health, Sink, Source, follow};

const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// A copy that has been deaf for this long may have missed a migration's `stop` or a change of strategy, so it is
/// emptied.
const LONGEST_DEAF: Duration = Duration::from_secs(45);
/// For the many kinds that most clusters never define.
const LOOK_AGAIN_SELDOM: Duration = Duration::from_secs(30);

/// Keeps the sink filled from the first of `versions` that is served, for as long as the objects can be read, and logs
/// `without` while they cannot. `tried` is called once a first list has ended, with the reason if there could be none.
pub async fn follow_if_possible(
    versions: Vec<Source>,
    sink: &mut dyn Sink,
    without: Option<&str>,
    tried: impl FnOnce(Option<ClusterError>) + Send,
) -> Infallible {
    let (mut tried, mut told) = (Some(tried), None);
    let mut has_tried = move |error| tried.take().map(|tried| tried(error));
    loop {
        let source = match first_served(&versions).await {
            Ok(source) => source,
            Err(error) => {
                let is_absent = matches!(error, ClusterError::NotFound(_));
                if let Some(without) = without.filter(|_| !is_absent && told.as_ref() != Some(&error)) {
                    tracing::info!(error = error.to_string(), "{without}");
                }
                let is_lasting = without.is_none() && (is_absent || matches!(error, ClusterError::Forbidden(_)));
                told = Some(error);
                has_tried(told.clone());
                sleep(if is_lasting { LOOK_AGAIN_SELDOM } else { LOOK_AGAIN }).await;
                continue;
            }
        };
        let health = Health::default();
        let goes_deaf = async {
            health.tried().await;
            has_tried(None);
            while health.stale_for() < LONGEST_DEAF {
                sleep(LOOK_AGAIN).await;
            }
        };
        tokio::select! {
            never = follow(source.clone(), sink, &health) => match never {},
            () = goes_deaf => {}
        }
        sink.begin_list();
        sink.end_list();
        sink.caught_up();
    }
}

async fn first_served(versions: &[Source]) -> Result<&Source, ClusterError> {
    let mut outcome = Err(ClusterError::NotFound("no version is served".into()));
    for source in versions {
        // The label matches no object, so the probe costs nothing however many objects there are.
        let probe = Source { labels: Some("ebbtide.dev/probe".into()), ..source.clone() };
        outcome = probe.list(&mut |_| {}).await.map(|_| source);
        if !matches!(outcome, Err(ClusterError::NotFound(_))) {
            break;
        }
    }
    outcome
}
