//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it suits the busiest machine.
pub const DEADLINE: Duration = Duration::from_secs(240);
pub const POLL: Duration = Duration::from_millis(200);

pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up after {DEADLINE:?} waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
