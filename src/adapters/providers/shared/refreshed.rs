//! Keeps something that changes slowly, such as a catalogue, and rides out a failure to read it again.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_model::provider::ProviderError;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// The longest wait before a failed refresh is tried again.
const RETRY: Duration = Duration::from_secs(30);

pub struct Refreshed<T> {
    what: &'static str,
    lifetime: Duration,
    /// The value, and until when it is reused. The lock is held while fetching, so that all groups share one fetch.
    known: Mutex<Option<(Arc<T>, Instant)>>,
}

impl<T: PartialEq> Refreshed<T> {
    pub fn new(what: &'static str, lifetime: Duration) -> Self {
        Self { what, lifetime, known: Mutex::new(None) }
    }

    /// `fetch` is awaited only if the value is too old. It is an error only until the first success, and the pointer
    /// stays the same for as long as the value does.
    pub async fn get(&self, fetch: impl Future<Output = Result<T, ProviderError>>) -> Result<Arc<T>, ProviderError> {
        let mut known = self.known.lock().await;
        let last = match &*known {
            Some((value, until)) if Instant::now() < *until => return Ok(value.clone()),
            known => known.as_ref().map(|(value, _)| value.clone()),
        };
        let (value, lifetime) = match (fetch.await, last) {
            (Ok(new), Some(last)) if *last == new => (last, self.lifetime),
            (Ok(new), _) => (Arc::new(new), self.lifetime),
            (Err(error), Some(last)) => {
                tracing::warn!(%error, "cannot refresh {}, so the last one stays in use", self.what);
                (last, self.lifetime.min(RETRY))
            }
            (Err(error), None) => return Err(error),
        };
        *known = Some((value.clone(), Instant::now() + lifetime));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_last_value_outlives_a_failure_and_keeps_its_pointer_until_it_changes() {
        let refreshed = Refreshed::new("a number", Duration::from_mins(5));
        let (down, answer) =
            (|| async { Err(ProviderError::Unavailable("down".into())) }, |it: u32| async move { Ok(it) });
        assert!(refreshed.get(down()).await.is_err());
        let first = refreshed.get(answer(1)).await.unwrap();
        assert_eq!(*refreshed.get(answer(2)).await.unwrap(), 1);

        tokio::time::advance(Duration::from_mins(5)).await;
        assert!(Arc::ptr_eq(&first, &refreshed.get(answer(1)).await.unwrap()));
        tokio::time::advance(Duration::from_mins(5)).await;
        assert!(Arc::ptr_eq(&first, &refreshed.get(down()).await.unwrap()));
        assert_eq!(*refreshed.get(answer(2)).await.unwrap(), 1);
        tokio::time::advance(RETRY).await;
        assert_eq!(*refreshed.get(answer(2)).await.unwrap(), 2);
    }
}
