//! The workload of a recording, apart from what the recorded policy did to it.
//!
//! A pod that runs to completion, or has no owner, becomes a job that runs for as long as it did. If it was stopped
//! and its owner tried again, the two are one job. Of any other owner only the number of pods counts, so a pod that
//! was evicted and made again is no new load.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_controller::recording::{self, Frame};
use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{Name, ObjectKey, Pod, SharedSpec, Time};

use super::{is_load, service_of};
use crate::scenario::Load;
use crate::world::{Action, Job};

struct Reader<'a> {
    load: &'a mut Load,
    sizes: BTreeMap<Name, (SharedSpec, u32)>,
    /// The jobs that have not ended, by the uid of their pod.
    jobs: BTreeMap<Name, RecordedJob>,
    /// The jobs whose pod was deleted before it finished, by owner, with how long the pod had run.
    stopped: BTreeMap<Name, Vec<(RecordedJob, Duration)>>,
}

struct RecordedJob {
    /// Its first pod, and when that was first seen.
    first: (ObjectKey, Time),
    /// Its latest pod as it was last seen, and when that was first seen.
    latest: (Pod, Time),
}

/// Returns how long the recording lasts, unless it is of a single moment.
pub fn read_into(load: &mut Load, path: &Path) -> anyhow::Result<Option<Duration>> {
    let mut frames = recording::read(path)?;
    let first = frames.next().ok_or_else(|| anyhow::anyhow!("{}: the recording is empty", path.display()))??;
    load.settings.start = first.at;
    load.recorded_config.clone_from(&first.config);
    load.cluster = first.snapshot.cluster.clone();
    let mut reader = Reader { load, sizes: BTreeMap::new(), jobs: BTreeMap::new(), stopped: BTreeMap::new() };
    let mut end = first.at;
    for frame in [Ok(first)].into_iter().chain(frames) {
        let frame: Frame = frame?;
        end = end.max(frame.at);
        reader.take_storage(&frame.snapshot.cluster);
        reader.follow_services(&frame);
        reader.follow_jobs(&frame);
    }
    let running = std::mem::take(&mut reader.jobs).into_values().map(|job| (job, Duration::MAX));
    for (job, work) in std::mem::take(&mut reader.stopped).into_values().flatten().chain(running) {
        reader.add_job(job, work);
    }
    Ok(Some(end.since(load.settings.start)).filter(|length| length.as_secs() > 0))
}

fn is_job(pod: &Pod) -> bool {
    pod.spec.runs_to_completion || pod.spec.owner.as_ref().is_none_or(|owner| owner.kind == "Job")
}

impl Reader<'_> {
    /// A later pod may need a namespace, a volume or a kind of device that the first moment lacks.
    fn take_storage(&mut self, cluster: &ClusterState) {
        let own = Arc::make_mut(&mut self.load.cluster);
        let namespaces = cluster.namespaces.values().cloned().map(Object::Namespace);
        let claims = cluster.claims.iter().filter(|(key, _)| !own.claims.contains_key(key));
        let volumes = cluster.volumes.iter().filter(|(name, _)| !own.volumes.contains_key(*name));
        let claims = claims.map(|(_, claim)| Object::Claim(claim.clone()));
        let volumes = volumes.map(|(_, volume)| Object::Volume(volume.clone()));
        let classes = cluster.device_classes.values().cloned().map(Object::DeviceClass);
        let templates = cluster.device_claim_templates.values().cloned().map(Object::DeviceClaimTemplate);
        for object in namespaces.chain(claims).chain(volumes).chain(classes).chain(templates).collect::<Vec<_>>() {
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
        let cluster = &frame.snapshot.cluster;
        let pods: Vec<&Pod> = cluster.pods().filter(|pod| is_load(pod) && is_job(pod)).collect();
        let present: BTreeSet<&Name> = pods.iter().map(|pod| &pod.uid).collect();
        for (_, job) in self.jobs.extract_if(.., |uid, _| !present.contains(uid)).collect::<Vec<_>>() {
            let (pod, seen) = &job.latest;
            let work = frame.at.since(pod.started.unwrap_or(*seen).max(self.load.settings.start));
            let last = pod.node.as_ref().and_then(|node| cluster.pod_on(node, &pod.key()));
            if pod.spec.owner.is_some() && last.is_some_and(|last| last.terminating && last.occupies()) {
                self.stopped.entry(service_of(pod)).or_default().push((job, work));
            } else {
                self.add_job(job, work);
            }
        }
        for pod in pods {
            if let Some(job) = self.jobs.get_mut(&pod.uid) {
                job.latest.0 = pod.clone();
                continue;
            }
            let retried = self.stopped.get_mut(&service_of(pod)).and_then(Vec::pop);
            let first = retried.map_or_else(|| (pod.key(), frame.at), |(job, _)| job.first);
            self.jobs.insert(pod.uid.clone(), RecordedJob { first, latest: (pod.clone(), frame.at) });
        }
    }

    fn add_job(&mut self, RecordedJob { first: (pod, seen), latest }: RecordedJob, work: Duration) {
        let start = self.load.settings.start;
        let action = if seen == start {
            Action::EndPod { pod, work }
        } else {
            // A name may be used again while the simulated pod that first had it still runs.
            let name = format!("{}-{}", pod.name, self.load.actions.len()).into();
            Action::Submit(Job { name, spec: latest.0.spec, work })
        };
        self.load.actions.push((seen.since(start), action));
    }
}
