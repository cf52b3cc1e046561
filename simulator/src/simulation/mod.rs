//! One run: a load and a policy go in, and a report comes out.

mod clusterman;
mod decisions;
mod parallel;
mod policy;
mod stage;
mod timeline;

use std::sync::{Arc, Mutex, PoisonError};

use indicatif::ProgressBar;

use crate::report::Report;
use crate::scenario::{Load, Offer};
use crate::world::World;
use decisions::DecisionLog;
use timeline::Recorder;

pub use parallel::simulate_all;
pub use policy::Policy;
pub use timeline::STEPS;

/// What adds and removes machines.
#[derive(Clone, Debug)]
pub enum Scaler {
    /// ebbtide's own loop.
    Ebbtide,
    /// Nothing does. It holds how many machines each group has, in the order of the config.
    FixedFleet(Vec<u32>),
    Clusterman,
}

/// Runs on this thread, and moves `progress` on by [`STEPS`].
pub fn simulate(load: &Load, policy: &Policy, scaler: &Scaler, progress: &ProgressBar) -> anyhow::Result<Report> {
    let mut notes = load.notes.clone();
    let offers = stage::offers(load, policy, &mut notes)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let world = World::new(load.settings.clone());
        let recorder = Arc::new(Mutex::new(Recorder::new(load, &offers, progress.clone())));
        let log = Arc::new(DecisionLog::new(load.settings.start));
        world.state().set_meter(Box::new(recorder.clone()));
        stage::populate(&mut world.state(), load, &policy.config, &offers, scaler)?;
        let scale = async {
            match scaler {
                Scaler::Ebbtide => {
                    let mut parts =
                        world.parts(stage::as_run(policy.config.clone(), load.settings.step), load.settings.seed);
                    parts.observers.push(log.clone());
                    ebbtide_controller::run(parts).await
                }
                Scaler::FixedFleet(_) => std::future::pending().await,
                Scaler::Clusterman => clusterman::run(&world, &policy.config).await,
            }
        };
        tokio::select! {
            biased;
            () = tokio::time::sleep(load.duration) => {}
            never = world.run() => match never {},
            never = scale => match never {},
        }
        let state = world.state();
        let timeline = recorder.lock().unwrap_or_else(PoisonError::into_inner).finish();
        let name = match scaler {
            Scaler::Ebbtide => policy.name.clone(),
            Scaler::FixedFleet(_) => "baseline: fixed fleet".into(),
            Scaler::Clusterman => "baseline: Clusterman-style rule".into(),
        };
        Ok(Report::new(load, name, &offers, &state, timeline, log.take(), notes))
    })
}
