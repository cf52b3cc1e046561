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

/// Keeps the sink filled for as long as the objects can be read, and logs `without` while they cannot. `tried` is
/// called once a first list has ended either way.
pub async fn follow_if_possible(
    source: Source,
    sink: &mut dyn Sink,
    without: &str,
    tried: impl FnOnce() + Send,
) -> Infallible {
    let (mut tried, mut told) = (Some(tried), None);
    let mut has_tried = move || tried.take().map(|tried| tried());
    // The label matches no object, so the probe costs nothing however many objects there are.
    let probe = Source { labels: Some("ebbtide.dev/probe".into()), ..source.clone() };
    loop {
        if let Err(error) = probe.list(&mut |_| {}).await {
            match &error {
                _ if told.as_ref() == Some(&error) => {}
                ClusterError::NotFound(_) => tracing::debug!("{} are not defined in this cluster", source.plural),
                error => tracing::info!(error = error.to_string(), "{without}"),
            }
            told = Some(error);
            has_tried();
            sleep(LOOK_AGAIN).await;
            continue;
        }
        let health = Health::default();
        let goes_deaf = async {
            health.tried().await;
            has_tried();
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
