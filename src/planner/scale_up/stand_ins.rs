//! Makes the imaginary pods that hold room for a ProvisioningRequest or a CapacityBuffer.

use ebbtide_model::{Name, PodSpec, Selector, SharedSpec};

use crate::simulation::Simulation;

/// No real label has a space in its key.
fn imaginary(key: &Name) -> Name {
    format!("imaginary {key}").into()
}

/// One stand-in for each template. Fails with the reason why one of them is not modelled.
///
/// A real pod must not be planned on the strength of a stand-in, as if that met its affinity or evened out its spread. So
/// the stand-ins' labels are renamed, and so are the selectors by which they refer to one another.
pub fn stand_ins(simulation: &mut Simulation<'_>, templates: &[&PodSpec]) -> Result<Vec<SharedSpec>, String> {
    let facts = simulation.facts;
    let rename = |selector: &mut Option<Selector>| {
        let inward = selector.as_mut().filter(|it| templates.iter().any(|template| it.matches(&template.labels)));
        inward.map(|it| it.requirements.iter_mut().for_each(|rule| rule.key = imaginary(&rule.key))).is_some()
    };
    let stand_in = |template: &&PodSpec| {
        let mut spec = PodSpec { owner: None, gang: None, is_successor: true, ..facts.cluster.admitted(template) };
        spec.labels = template.labels.iter().map(|(key, value)| (imaginary(key), value.clone())).collect();
        let among_themselves = template.anti_affinity.iter().cloned();
        spec.anti_affinity.extend(among_themselves.filter_map(|mut term| rename(&mut term.selector).then_some(term)));
        spec.affinity.iter_mut().for_each(|term| _ = rename(&mut term.selector));
        spec.spread.iter_mut().for_each(|constraint| _ = rename(&mut constraint.selector));
        let spec = facts.lookups.to_schedule(&spec.into());
        why_unmodelled(simulation, &spec).map_or(Ok(spec), |what| Err(format!("its pod {what}")))
    };
    templates.iter().map(stand_in).collect()
}

/// In words that follow the pod's name.
pub fn why_unmodelled(simulation: &mut Simulation<'_>, spec: &SharedSpec) -> Option<String> {
    let own = simulation.facts.input.config.pods.unmodelled(spec).map(ToString::to_string);
    own.or_else(|| Some(simulation.scheduler.unmodelled_claim(spec)?.to_string()))
}
