//! Sends the order of `nodes provision`.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ebbtide_model::provider::ProviderError;
use ebbtide_model::{Listing, Name};
use tokio::time::sleep;

use super::Supply;
use crate::lifecycle::order::{OrderEffect, OrderMachine, SendFacts};
use crate::orders::{Namer, order_for};
use crate::state::{OrderedMachines, PoolState, StateClient};
use crate::timing::Timing;

/// How often the stored order is renewed while the call to the provider is in flight.
const RENEW_EVERY: Duration = Duration::from_secs(20);

pub enum OrderOutcome {
    Taken,
    /// The group changed after it was listed, and nothing was ordered. Holds the provider's message.
    Conflict(String),
}

pub fn machines_to_order(supply: &Supply<'_>, listing: &Listing, count: u32, seed: u64) -> OrderedMachines {
    match listing.target {
        Some(from) => OrderedMachines::Target { from, to: from.saturating_add(count) },
        None => {
            let mut namer = Namer::seeded(&supply.spec.key, seed);
            OrderedMachines::Names((0..count).map(|_| namer.next()).collect())
        }
    }
}

/// The order must have been stored, for the reservation `id`.
pub async fn order(supply: &Supply<'_>, id: &Name, wanted: &OrderedMachines) -> anyhow::Result<OrderOutcome> {
    let timing = &mut Timing::new(supply.clock.now(), 0);
    let mut machine = OrderMachine::sent_once(timing);
    let mut effects = machine.step(SendFacts { is_stopped: false, may_send: true }, timing);
    if effects == [OrderEffect::Send] {
        effects = machine.receive(send(supply, id, wanted).await, wanted, timing);
    }
    let Some(OrderEffect::Abandoned(error)) = effects.last() else { return Ok(OrderOutcome::Taken) };
    let key = &supply.spec.key;
    let made = match wanted {
        // The state machine keeps the record of an order that may have raised the target.
        OrderedMachines::Target { .. } => effects.contains(&OrderEffect::Forget).then(Vec::new),
        named => made(supply, named, error).await,
    };
    let made = made.ok_or_else(|| {
        anyhow!(
            "the order for {key} may have taken effect: {error}. Machines that come of it are reserved; look with \
             `ebbtide nodes list` before you order again"
        )
    })?;
    let withdrawn = StateClient::update(supply.cluster, &key.pool, |state| state.withdraw_order(id, &made)).await;
    withdrawn
        .with_context(|| format!("the order for {key} was refused ({error}), and its record could not be removed"))?;
    match error {
        _ if !made.is_empty() => {
            let made: Vec<_> = made.iter().map(Name::as_str).collect();
            bail!("the provider of {key} made and we reserved only {}: {error}", made.join(", "))
        }
        ProviderError::Conflict(why) => Ok(OrderOutcome::Conflict(why.clone())),
        _ => bail!("nothing was ordered: the provider of {key} refused: {error}"),
    }
}

/// Sends the order, and renews its record until the provider answers.
async fn send(supply: &Supply<'_>, id: &Name, wanted: &OrderedMachines) -> Result<(), ProviderError> {
    let renew = async {
        loop {
            sleep(RENEW_EVERY).await;
            // A failed renewal is harmless, since the next one replaces it.
            let renewal = |state: &mut PoolState| state.renew_order(id, wanted.clone(), supply.clock.now());
            let _ = StateClient::update(supply.cluster, &supply.pool.name, renewal).await;
        }
    };
    let order = order_for(wanted, &supply.spec);
    tokio::select! {
        result = supply.provider.order(&supply.spec, &order) => result,
        never = renew => never,
    }
}

/// The machines that the provider made before it refused the rest. `None` if that cannot be told.
async fn made(supply: &Supply<'_>, wanted: &OrderedMachines, error: &ProviderError) -> Option<Vec<Name>> {
    if matches!(error, ProviderError::Unavailable(_)) {
        return None;
    }
    let listing = supply.provider.list(&supply.spec).await.ok()?;
    Some(listing.machines.iter().filter(|machine| wanted.has_made(machine)).map(|machine| machine.id.clone()).collect())
}
