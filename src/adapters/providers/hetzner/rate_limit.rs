//! Keeps ebbtide from using up the project's requests, which the cloud controller manager and the CSI driver need too.

use std::sync::Mutex;
use std::time::Duration;

use ebbtide_model::provider::ProviderError;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use crate::providers::shared::{CALL_DEADLINE, lock};

/// With fewer requests left than this, ours are spaced out.
const RESERVE: u64 = 200;
/// Hetzner gives back one request a second, so this leaves half of them to others.
const GAP: Duration = Duration::from_secs(2);

/// While few requests are left: when the next may be sent.
#[derive(Default)]
pub struct RateLimit(Mutex<Option<Instant>>);

impl RateLimit {
    pub async fn wait_for_turn(&self) -> Result<(), ProviderError> {
        if let Some(turn) = self.take_turn()? {
            tokio::time::sleep_until(turn).await;
        }
        Ok(())
    }

    fn take_turn(&self) -> Result<Option<Instant>, ProviderError> {
        let (mut next, now) = (lock(&self.0), Instant::now());
        let turn = next.map(|next| next.max(now));
        if turn.is_some_and(|turn| turn > now + CALL_DEADLINE) {
            return Err(ProviderError::Unavailable("the Hetzner project's rate limit is nearly used up".into()));
        }
        *next = turn.map(|turn| turn + GAP);
        Ok(turn)
    }

    pub fn observe(&self, status: StatusCode, headers: &HeaderMap) {
        let stated = headers.get("ratelimit-remaining").and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let remaining = if status == StatusCode::TOO_MANY_REQUESTS { Some(0) } else { stated };
        let mut next = lock(&self.0);
        match remaining {
            Some(RESERVE..) => *next = None,
            Some(_) => *next = next.or_else(|| Some(Instant::now() + GAP)),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_are_spaced_out_only_while_few_are_left() {
        let limit = RateLimit::default();
        let leave = |remaining: u64| {
            let mut headers = HeaderMap::new();
            headers.insert("ratelimit-remaining", remaining.into());
            limit.observe(StatusCode::OK, &headers);
        };
        let send = async |count: usize| {
            let start = Instant::now();
            let turns = join_all((0..count).map(|_| limit.wait_for_turn())).await;
            (turns.iter().flatten().count(), start.elapsed().as_secs())
        };
        leave(RESERVE);
        assert_eq!(send(30).await, (30, 0));
        leave(RESERVE - 1);
        assert_eq!(send(30).await, (10, 20), "the rest would wait beyond the deadline");
        leave(3600);
        assert_eq!(send(30).await, (30, 0));
        limit.observe(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new());
        assert_eq!(send(2).await, (2, 4));
    }
}
