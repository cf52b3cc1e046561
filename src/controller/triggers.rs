//! Wakes the loop when the cluster or a provider reports a change.

use std::sync::Arc;

use ebbtide_model::cluster::Cluster;
use ebbtide_model::provider::{Provider, Providers};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

enum Source {
    Cluster(Arc<dyn Cluster>),
    Provider(Arc<dyn Provider>),
}

/// A source that has fired is ignored until the next [`Self::listen`], so an event storm wakes the loop once per pass.
pub(super) struct Triggers {
    listening: FuturesUnordered<BoxFuture<'static, Source>>,
    fired: Vec<Source>,
}

impl Triggers {
    pub fn new(cluster: &Arc<dyn Cluster>, providers: &Providers) -> Self {
        let providers = providers.values().cloned().map(Source::Provider);
        Self {
            listening: FuturesUnordered::new(),
            fired: providers.chain([Source::Cluster(cluster.clone())]).collect(),
        }
    }

    pub fn any_fired(&self) -> bool {
        !self.fired.is_empty()
    }

    /// Re-arms the sources that have fired. Call this before reading from them, so that no change is missed in between.
    pub fn listen(&mut self) {
        for source in self.fired.drain(..) {
            self.listening.push(Box::pin(async move {
                match &source {
                    Source::Cluster(cluster) => cluster.changed().await,
                    Source::Provider(provider) => provider.changed().await,
                }
                source
            }));
        }
        while self.fire().now_or_never().is_some() {}
    }

    /// Waits until a source fires. Cancel-safe.
    pub async fn fire(&mut self) {
        match self.listening.next().await {
            Some(source) => self.fired.push(source),
            None => std::future::pending().await,
        }
    }
}
