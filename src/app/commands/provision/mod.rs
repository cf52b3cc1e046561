//! Orders burst workers, which are reserved until their TTL ends.

mod choice;
mod joining;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, bail};
use ebbtide_controller::manual::{self, OrderOutcome, Supply};
use ebbtide_controller::state::{OrderedMachines, PoolState, Reservation, SHOWN_AFTER, StateClient};
use ebbtide_model::config::{Mode, Provision};
use ebbtide_model::{GroupKey, Name, Time, UsageError};
use ebbtide_planner::Inspector;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::session::Live;
use super::{POLL, Progress, Session, VERSION, end_after, now, span};

pub use choice::Choice;

/// How long to wait for another order of the group. Its record counts for `SHOWN_AFTER` since it was last renewed.
const PATIENCE: Duration = SHOWN_AFTER.saturating_add(Duration::from_secs(20));

pub struct Request {
    pub count: u32,
    pub ttl: Duration,
    pub choice: Choice,
    /// Wait until the nodes are Ready, for at most `timeout`, which defaults to the pool's `startup_timeout`.
    pub wait: bool,
    pub timeout: Option<Duration>,
    pub dry_run: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Provisioned {
    pub version: u32,
    pub dry_run: bool,
    pub pool: Name,
    pub group: Name,
    pub count: u32,
    /// When their TTL ends.
    #[schemars(with = "String")]
    pub ttl: Time,
    /// The value of their annotation `ebbtide.dev/reservation`.
    pub reservation: Name,
    /// Their names, if they were waited for.
    pub nodes: Vec<Name>,
    pub warnings: Vec<String>,
}

pub async fn provision(session: &Session, request: &Request, progress: Progress<'_>) -> anyhow::Result<Provisioned> {
    let config = session.config_for("provisioning")?;
    check_limits(&config.provision, request)?;
    progress("reading the cluster");
    let live = session.live(config).await?;
    let candidates = request.choice.candidates(&live.setup.config)?;
    let began = Instant::now();
    let mut provisioned = loop {
        match attempt(&live, request, &candidates, progress).await? {
            Attempt::Ordered(provisioned) => break provisioned,
            Attempt::Held(why) if began.elapsed() > PATIENCE => bail!("nothing was ordered: {why}"),
            Attempt::Held(why) => progress(&format!("waiting: {why}")),
        }
        sleep(POLL).await;
    };
    if request.wait && !request.dry_run {
        provisioned.nodes = joining::wait(&live, &provisioned, request.timeout, progress).await?;
    }
    Ok(provisioned)
}

fn check_limits(limits: &Provision, Request { count, ttl, .. }: &Request) -> Result<(), UsageError> {
    let Provision { max_count, min_ttl, max_ttl } = limits;
    if !(1..=*max_count).contains(count) {
        return Err(UsageError(format!("the count must be from 1 to {max_count} (provision.max_count), not {count}")));
    }
    if !(min_ttl..=max_ttl).contains(&ttl) {
        let [least, most, ttl] = [min_ttl, max_ttl, ttl].map(|duration| span(*duration));
        return Err(UsageError(format!(
            "the TTL must be from {least} to {most} (provision.min_ttl and max_ttl), not {ttl}"
        )));
    }
    Ok(())
}

enum Attempt {
    Ordered(Provisioned),
    Held(String),
}

async fn attempt(
    live: &Live,
    request: &Request,
    among: &[GroupKey],
    progress: Progress<'_>,
) -> anyhow::Result<Attempt> {
    let (cluster, count) = (&*live.cluster, request.count);
    let pool = &live.supply(among.first().context("there is no group")?)?.pool.name;
    if !request.dry_run {
        StateClient::update(cluster, pool, |state| state.forget_finished_manual(now())).await?;
    }
    // Read the state before checking the limits, so that our write conflicts if anyone else orders in between.
    let mut client = StateClient::read(cluster, pool).await?;
    let supply = live.supply(first_with_room(live, among, count).await?)?;
    let (key, now) = (&supply.spec.key, now());
    let listing = supply.provider.list(&supply.spec).await.with_context(|| format!("cannot list the group {key}"))?;
    if client.state.is_raising(&key.group, &listing, now) {
        return Ok(Attempt::Held(format!("another order for {key} is under way")));
    }

    let seed = RandomState::new().hash_one(());
    let id = Name::from(format!("{seed:016x}"));
    let mut reservation = Reservation::new(&key.group, count, end_after(now, request.ttl), &listing, now);
    let wanted = manual::machines_to_order(&supply, &listing, count, seed);
    if let OrderedMachines::Names(names) = &wanted {
        reservation.machines.clone_from(names);
    }
    let provisioned = Provisioned {
        version: VERSION,
        dry_run: request.dry_run,
        pool: key.pool.clone(),
        group: key.group.clone(),
        count,
        ttl: reservation.until,
        reservation: id.clone(),
        nodes: Vec::new(),
        warnings: warnings(&supply, &client.state),
    };
    if request.dry_run {
        return Ok(Attempt::Ordered(provisioned));
    }
    client.state.record_order(&id, reservation, wanted.clone());
    if !client.write(cluster).await? {
        return Ok(Attempt::Held(format!("someone else keeps changing the stored state of pool {pool}")));
    }
    progress(&format!("ordering {count} of {key}"));
    Ok(match manual::order(&supply, &id, &wanted).await? {
        OrderOutcome::Taken => Attempt::Ordered(provisioned),
        OrderOutcome::Conflict(why) => Attempt::Held(why),
    })
}

async fn first_with_room<'a>(live: &Live, among: &'a [GroupKey], count: u32) -> anyhow::Result<&'a GroupKey> {
    let situation = live.present().await?;
    let inspector = Inspector::new(situation.input());
    let mut denials = Vec::new();
    for key in among {
        match inspector.allowance(key, count) {
            (_, None) => return Ok(key),
            (0, Some(denial)) => denials.push(denial),
            (allowed, Some(denial)) => {
                denials.push(format!("{key} has room for {allowed}, not {count}: then {denial}"))
            }
        }
    }
    denials.dedup();
    bail!("nothing was ordered: {}", denials.join("; "))
}

fn warnings(supply: &Supply<'_>, state: &PoolState) -> Vec<String> {
    let pool = &supply.pool.name;
    let mut warnings = Vec::new();
    if supply.pool.mode == Mode::GrowOnly {
        warnings
            .push(format!("the pool {pool} only grows, so these workers stay past their TTL until they are destroyed"));
    } else if state.written.is_none() {
        warnings
            .push(format!("no daemon has run for the pool {pool}, and only `ebbtide run` ends workers at their TTL"));
    }
    warnings
}
