//! Spot interruption warnings and rebalance recommendations, from an SQS queue.
//!
//! The queue is their only store. A notice stays in it, and so reaches a restarted daemon, until its instance is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_sqs::types::MessageSystemAttributeName::SentTimestamp;
use aws_sdk_sqs::types::QueueAttributeName;
use ebbtide_model::provider::{Finding, ProviderError};
use ebbtide_model::{Machine, Name, Time};
use serde_json::Value;
use tokio::task::JoinSet;

use super::{Account, Session};
use crate::providers::shared::listings::Listings;
use crate::providers::shared::{lock, now};

const LONG_POLL_SECONDS: i32 = 10;
/// Short, since whoever else reads the queue waits this long for a notice that we got first.
const HIDDEN_SECONDS: i32 = 10;
/// By then every reader of a shared queue has seen a message.
const STALE: Duration = Duration::from_secs(900);
const PAUSE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// In order of gravity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Notice {
    RebalanceRecommendation,
    InterruptionWarning,
}

#[derive(Default)]
pub struct Notices {
    /// The gravest notice for each instance, ours or not, and when we last saw any.
    noticed: Mutex<BTreeMap<Name, (Notice, Time)>>,
    /// The instances of each of our groups, as last listed.
    listed: Mutex<BTreeMap<Name, BTreeSet<Name>>>,
    /// Set by the first write to a group, so that a dry run deletes no message.
    may_delete: AtomicBool,
}

impl Notices {
    pub fn apply_to(&self, machine: Machine) -> Machine {
        let notice = lock(&self.noticed).get(&machine.id).map(|(notice, _)| *notice);
        Machine {
            interrupted: notice == Some(Notice::InterruptionWarning),
            at_risk: notice == Some(Notice::RebalanceRecommendation),
            ..machine
        }
    }

    /// Says whether the notice is news. The queue delivers an instance's recommendation and its warning again and
    /// again, in any order, so the lesser notice never replaces the graver.
    fn take_in(&self, instance: &Name, notice: Notice, now: Time) -> bool {
        let mut noticed = lock(&self.noticed);
        let known = noticed.get(instance).map(|(known, _)| *known);
        noticed.insert(instance.clone(), (known.map_or(notice, |known| known.max(notice)), now));
        known < Some(notice)
    }

    pub fn note_listing(&self, group: &Name, instances: BTreeSet<Name>) {
        lock(&self.listed).insert(group.clone(), instances);
    }

    pub fn allow_deleting(&self) {
        self.may_delete.store(true, Ordering::Relaxed);
    }

    fn is_listed(&self, instance: &str) -> bool {
        lock(&self.listed).values().any(|instances| instances.contains(instance))
    }

    async fn follow(self: Arc<Self>, aws: Arc<Account>, queue: String, listings: Arc<Listings>) {
        let mut is_failing = false;
        loop {
            let outcome = self.receive(&aws, &queue, &listings).await;
            if let (Err(error), false) = (&outcome, is_failing) {
                tracing::warn!(%error, "cannot read interruption notices");
            }
            is_failing = outcome.is_err();
            tokio::time::sleep(if is_failing { PAUSE_AFTER_FAILURE } else { PAUSE }).await;
        }
    }

    async fn receive(&self, aws: &Account, queue: &str, listings: &Listings) -> Result<(), ProviderError> {
        let session = aws.session().await?;
        let request = session.sqs.receive_message().queue_url(queue).message_system_attribute_names(SentTimestamp);
        let request =
            request.max_number_of_messages(10).wait_time_seconds(LONG_POLL_SECONDS).visibility_timeout(HIDDEN_SECONDS);
        let received = request.send().await.map_err(|error| session.classify("ReceiveMessage", &error))?;
        let (now, mut spent) = (now(), Vec::new());
        for message in received.messages() {
            let notice = message.body().and_then(parse);
            if let Some((instance, notice)) = &notice
                && self.take_in(instance, *notice, now)
            {
                let listed = lock(&self.listed);
                let groups = listed.iter().filter(|(_, instances)| instances.contains(instance));
                groups.for_each(|(group, _)| listings.announce_change_of(group));
            }
            let sent =
                message.attributes().and_then(|all| all.get(&SentTimestamp)?.parse().ok()).map(Time::from_millis);
            if sent.is_some_and(|sent| now.since(sent) > STALE) && !notice.is_some_and(|(it, _)| self.is_listed(&it)) {
                spent.extend(message.receipt_handle());
            }
        }
        lock(&self.noticed).retain(|instance, (_, seen)| now.since(*seen) < STALE || self.is_listed(instance));
        for receipt in spent.into_iter().filter(|_| self.may_delete.load(Ordering::Relaxed)) {
            let deleted = session.sqs.delete_message().queue_url(queue).receipt_handle(receipt).send().await;
            deleted.map_err(|error| session.classify("DeleteMessage", &error))?;
        }
        Ok(())
    }
}

/// Reads the queue in the background, until it is dropped.
#[derive(Default)]
pub struct Follower(Mutex<JoinSet<()>>);

impl Follower {
    /// Does nothing if it has been started already.
    pub fn start(&self, queue: &str, aws: &Arc<Account>, notices: &Arc<Notices>, listings: &Arc<Listings>) {
        let mut task = lock(&self.0);
        if task.is_empty() {
            task.spawn(notices.clone().follow(aws.clone(), queue.to_owned(), listings.clone()));
        }
    }
}

pub async fn check_queue(session: &Session, queue: Option<&str>) -> Option<Finding> {
    let request = session.sqs.get_queue_attributes().queue_url(queue?);
    match request.attribute_names(QueueAttributeName::All).send().await {
        Ok(queue) => queue.attributes?.contains_key(&QueueAttributeName::RedrivePolicy).then(|| {
            let problem = "the queue has a dead-letter queue, which takes notices away while they are still needed";
            Finding::warning(problem, "remove its redrive policy")
        }),
        Err(error) => {
            let problem = session.classify("GetQueueAttributes", &error).to_string();
            Some(Finding::failure(problem, "check `queue_url`, and allow sqs:GetQueueAttributes on it"))
        }
    }
}

fn parse(body: &str) -> Option<(Name, Notice)> {
    let event: Value = serde_json::from_str(body).ok()?;
    let notice = match (event["source"].as_str()?, event["detail-type"].as_str()?) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => Notice::InterruptionWarning,
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => Notice::RebalanceRecommendation,
        _ => return None,
    };
    Some((event["detail"]["instance-id"].as_str()?.into(), notice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_news_after_a_recommendation_and_is_never_taken_back() {
        let (notices, machine) = (Notices::default(), Machine { id: "i-1".into(), ..Machine::default() });
        let deliver = |notice| {
            let is_news = notices.take_in(&machine.id, notice, Time::from_seconds(0));
            let Machine { at_risk, interrupted, .. } = notices.apply_to(machine.clone());
            (is_news, at_risk, interrupted)
        };
        assert_eq!(deliver(Notice::RebalanceRecommendation), (true, true, false));
        assert_eq!(deliver(Notice::RebalanceRecommendation), (false, true, false));
        assert_eq!(deliver(Notice::InterruptionWarning), (true, false, true));
        assert_eq!(deliver(Notice::RebalanceRecommendation), (false, false, true));
    }
}
