//! How far a watch can be trusted.

use std::time::Duration;

use ebbtide_model::cluster::ClusterError;
use tokio::sync::watch;
use tokio::time::Instant;

/// The server is asked to end each watch after this long. That is the only sign of life that it owes a quiet one.
pub(super) const WATCH_SPAN: Duration = Duration::from_secs(30);
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(40);

pub struct Health(watch::Sender<Pulse>);

struct Pulse {
    loaded: bool,
    /// When the copy was last known to be current.
    heard: Instant,
    fault: Option<ClusterError>,
}

impl Default for Health {
    fn default() -> Self {
        Self(watch::Sender::new(Pulse { loaded: false, heard: Instant::now(), fault: None }))
    }
}

impl Health {
    pub fn is_loaded(&self) -> bool {
        self.0.borrow().loaded
    }

    /// Silence counts by the clock, so a process that was frozen knows before its watches have run again.
    pub fn stale_for(&self) -> Duration {
        let pulse = self.0.borrow();
        let silence = pulse.heard.elapsed();
        if pulse.fault.is_some() || silence > LONGEST_SILENCE { silence } else { Duration::ZERO }
    }

    pub fn fault(&self) -> Option<ClusterError> {
        self.0.borrow().fault.clone()
    }

    /// Returns once the first list has ended, well or badly.
    pub async fn tried(&self) {
        // The sender is `self`, so it outlives the wait.
        let _ = self.0.subscribe().wait_for(|pulse| pulse.loaded || pulse.fault.is_some()).await;
    }

    /// The copy is current. Says whether that is news.
    pub(super) fn heard(&self) -> bool {
        self.0.send_if_modified(|pulse| {
            let news = !pulse.loaded || pulse.fault.is_some();
            *pulse = Pulse { loaded: true, heard: Instant::now(), fault: None };
            news
        })
    }

    /// Says whether the fault is a new one.
    pub(super) fn failed(&self, fault: ClusterError) -> bool {
        self.0.send_if_modified(|pulse| pulse.fault.replace(fault.clone()) != Some(fault))
    }
}
