//! The workload of a recording, apart from what the recorded policy did to it.
//!
//! A Job's pod, or one with no owner, becomes a job that runs for as long as it did. For any other owner only the
//! number of its pods counts, so a pod that was evicted and made again is no new load.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebbtide::model::{Name, Pod, SharedSpec, Time};
use ebbtide::recording::{self, Frame};
use ebbtide::snapshot::{ClusterState, Object};

use crate::simulation::{Load, is_load, service_of};
use crate::world::{Action, Job};

struct Reader<'a> {
    load: &'a mut Load,
    sizes: BTreeMap<Name, (SharedSpec, u32)>,
    /// The jobs that have not ended, by uid: the pod as it was last seen, and when it was first.
    jobs: BTreeMap<Name, (Pod, Time)>,
}

/// Returns how long the recording lasts, unless it is of a single moment.
pub fn read_into(load: &mut Load, path: &Path) -> anyhow::Result<Option<Duration>> {
    let mut frames = recording::read(path)?;
    let first = frames.next().ok_or_else(|| anyhow::anyhow!("{}: the recording is empty", path.display()))??;
    load.settings.start = first.at;
    load.recorded_config.clone_from(&first.config);
    load.cluster = first.snapshot.cluster.clone();
    let mut reader = Reader { load, sizes: BTreeMap::new(), jobs: BTreeMap::new() };
    let mut end = first.at;
    for frame in [Ok(first)].into_iter().chain(frames) {
        let frame: Frame = frame?;
        end = end.max(frame.at);
        reader.take_storage(&frame.snapshot.cluster);
        reader.follow_services(&frame);
        reader.follow_jobs(&frame);
    }
    for (pod, seen) in std::mem::take(&mut reader.jobs).into_values() {
        reader.add_job(&pod, seen, Duration::MAX);
    }
    Ok(Some(end.since(load.settings.start)).filter(|length| length.as_secs() > 0))
}

fn is_job(pod: &Pod) -> bool {
    pod.spec.owner.as_ref().is_none_or(|owner| owner.kind == "Job")
}

impl Reader<'_> {
    /// A later pod may need a namespace or a volume that the first moment lacks.
    fn take_storage(&mut self, cluster: &ClusterState) {
        let own = Arc::make_mut(&mut self.load.cluster);
        let namespaces = cluster.namespaces.values().cloned().map(Object::Namespace);
        let claims = cluster.claims.iter().filter(|(key, _)| !own.claims.contains_key(key));
        let volumes = cluster.volumes.iter().filter(|(name, _)| !own.volumes.contains_key(*name));
        let claims = claims.map(|(_, claim)| Object::Claim(claim.clone()));
        let volumes = volumes.map(|(_, volume)| Object::Volume(volume.clone()));
        for object in namespaces.chain(claims).chain(volumes).collect::<Vec<_>>() {
            own.upsert(object);
        }
    }

    fn follow_services(&mut self, frame: &Frame) {
        let mut sizes: BTreeMap<_, _> =
            self.sizes.iter().map(|(name, (spec, _))| (name.clone(), (spec.clone(), 0))).collect();
        for pod in frame.snapshot.cluster.pods().filter(|pod| is_load(pod) && !is_job(pod)) {
            sizes.entry(service_of(pod)).or_insert_with(|| (pod.spec.clone(), 0)).1 += 1;
        }
        for (service, (spec, replicas)) in &sizes {
            if self.sizes.get(service).is_none_or(|(_, before)| before != replicas) {
                let scale = Action::Scale { service: service.clone(), spec: spec.clone(), replicas: *replicas };
                self.load.actions.push((frame.at.since(self.load.settings.start), scale));
            }
        }
        sizes.retain(|_, (_, replicas)| *replicas > 0);
        self.sizes = sizes;
    }

    fn follow_jobs(&mut self, frame: &Frame) {
        let mut ended = std::mem::take(&mut self.jobs);
        for pod in frame.snapshot.cluster.pods().filter(|pod| is_load(pod) && is_job(pod)) {
            let seen = ended.remove(&pod.uid).map_or(frame.at, |(_, seen)| seen);
            self.jobs.insert(pod.uid.clone(), (pod.clone(), seen));
        }
        for (pod, seen) in ended.into_values() {
            let began = pod.started.unwrap_or(seen).max(self.load.settings.start);
            self.add_job(&pod, seen, frame.at.since(began));
        }
    }

    fn add_job(&mut self, pod: &Pod, seen: Time, work: Duration) {
        let start = self.load.settings.start;
        let action = if seen == start {
            Action::EndPod { pod: pod.key(), work }
        } else {
            // A name may be used again while the simulated pod that first had it still runs.
            let name = format!("{}-{}", pod.name, self.load.actions.len()).into();
            Action::Submit(Job { name, spec: pod.spec.clone(), work })
        };
        self.load.actions.push((seen.since(start), action));
    }
}
