//! Checks that a target node has enough devices and storage. Both are only counted: no selector is evaluated.

use std::collections::BTreeMap;

use ebbtide_model::{DeviceClaimRef, Name, ObjectKey, PodSpec};

use super::Arrival;
use super::site::Site;
use crate::audit::facts::Facts;

pub fn is_served_by_a_class(facts: &Facts<'_>, resource: &str) -> bool {
    resource.starts_with("deviceclass.resource.kubernetes.io/")
        || facts.cluster.device_classes.values().any(|class| class.extended_resource.as_deref() == Some(resource))
}

/// The fewest devices that the pod's own claims take.
fn least_devices(facts: &Facts<'_>, spec: &PodSpec) -> u32 {
    let templates = spec.device_claims.iter().filter_map(|claim| {
        let DeviceClaimRef::Template(name) = claim else { return None };
        facts.cluster.device_claim_templates.get(&ObjectKey::new(spec.namespace.clone(), name.clone()))
    });
    let least = templates.flat_map(|template| &template.wanted.requests).filter_map(|request| {
        request.alternatives.iter().map(|it| if it.admin_access { 0 } else { it.count.unwrap_or(1) }).min()
    });
    least.fold(0, u32::saturating_add)
}

pub fn too_few_devices(facts: &Facts<'_>, site: &Site<'_>, arrivals: &[Arrival<'_>]) -> Option<String> {
    // The claim of a pending pod may hold its devices already, or ask for other ones than its template now does.
    let is_as_its_template = |arrival: &&Arrival<'_>| {
        let own = arrival.pod.waiting.iter().flat_map(|waiting| &waiting.own_claims);
        let mut claims = own.filter_map(|(_, name)| {
            facts.cluster.device_claims.get(&ObjectKey::new(arrival.pod.spec.namespace.clone(), name.clone()))
        });
        claims.all(|it| {
            it.allocation.is_none()
                && facts.cluster.device_claim_templates.values().any(|template| template.wanted == it.wanted)
        })
    };
    let asked = arrivals
        .iter()
        .filter(is_as_its_template)
        .map(|it| least_devices(facts, &it.pod.spec))
        .fold(0, u32::saturating_add);
    if asked == 0 {
        return None;
    }
    let slices =
        facts.cluster.device_slices.values().filter(|it| it.node.as_ref().is_none_or(|node| *node == site.name));
    let held =
        facts.cluster.device_claims.values().filter_map(|claim| claim.allocation.as_ref()).flat_map(|it| &it.devices);
    let held = Vec::from_iter(held.filter(|it| it.share.is_none()).map(|it| (&it.driver, &it.pool, &it.device)));
    let listed = slices.flat_map(|slice| {
        let is_free = |name: &Name| slice.node.is_none() || !held.contains(&(&slice.driver, &slice.pool, name));
        Vec::from_iter(slice.devices.iter().filter(|it| is_free(&it.name)).map(|it| (1, &it.device)))
    });
    let promised =
        site.template.iter().flat_map(|it| &it.devices).flat_map(|pool| &pool.devices).map(|(count, it)| (*count, it));
    let most = listed
        .chain(promised)
        .map(|(count, it)| if it.shareable { u32::MAX } else { count })
        .fold(0, u32::saturating_add);
    (asked > most).then(|| format!("is promised {asked} devices, and has at most {most} free"))
}

/// Only new volumes on the disks of a node that is yet to start are checked.
pub fn too_little_storage(facts: &Facts<'_>, site: &Site<'_>, arrivals: &[Arrival<'_>]) -> Option<String> {
    let (cluster, template) = (facts.cluster, site.template.filter(|_| !site.is_ready)?);
    let keys = arrivals.iter().flat_map(|it| {
        it.pod.spec.claims.iter().map(|name| ObjectKey::new(it.pod.spec.namespace.clone(), name.clone()))
    });
    let claims: BTreeMap<_, _> = keys.filter_map(|key| cluster.claims.get_key_value(&key)).collect();
    template.storage.iter().find_map(|(class, most)| {
        let driver =
            cluster.storage_classes.get(class).filter(|it| it.waits_for_consumer && !it.is_in_tree)?.driver.as_ref()?;
        cluster.storage_drivers.get(driver).filter(|it| it.reports_capacity)?;
        let new = claims
            .values()
            .filter(|it| it.class.as_ref() == Some(class) && it.volume.is_none() && it.selected_node.is_none());
        let asked = new.map(|claim| claim.size).fold(0, i64::saturating_add);
        let reported = cluster.storage_capacities.values().filter(|it| it.class == *class);
        let mut reached =
            reported.filter(|it| it.nodes.as_ref().is_some_and(|it| site.may_have_labels(|labels| it.matches(labels))));
        (asked > *most && reached.next().is_none())
            .then(|| format!("is promised {asked} bytes of {class}, and has {most}"))
    })
}
