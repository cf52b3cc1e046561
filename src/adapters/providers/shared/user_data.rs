//! Fills in a template for a new machine's user data.

use ebbtide_model::provider::{GroupSpec, NewMachine, ProviderError};
use ebbtide_model::{Effect, Labels, Taint, keys};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, context};

/// Every value is written as JSON, which YAML reads too, unless the template says `| safe`.
pub fn render(template: &str, group: &GroupSpec, machine: &NewMachine) -> Result<String, ProviderError> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_keep_trailing_newline(true);
    let labels = kubelet_labels(&machine.labels);
    let values = context! {
        name => machine.name,
        pool => group.key.pool,
        group => group.key.group,
        labels,
        taints => machine.taints,
        node_labels => labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
        node_taints => machine.taints.iter().map(Taint::to_string).collect::<Vec<_>>().join(","),
    };
    // The error's own text may quote the template, which holds a join token.
    environment.render_str(template, values).map_err(|error| {
        ProviderError::Refused(format!(
            "line {} of the user data template: {}; its values are name, pool, group, labels, taints, node_labels \
             and node_taints",
            error.line().unwrap_or(1),
            error.kind(),
        ))
    })
}

/// A kubelet refuses to start with a label of Kubernetes' own domains, but for these.
pub fn kubelet_labels(labels: &Labels) -> Labels {
    const ALLOWED: [&str; 11] = [
        keys::HOSTNAME,
        keys::OS,
        keys::ARCH,
        keys::ZONE,
        keys::REGION,
        keys::INSTANCE_TYPE,
        keys::BETA_ZONE,
        keys::BETA_REGION,
        keys::BETA_INSTANCE_TYPE,
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
    ];
    let mut labels = labels.clone();
    labels.retain(|key, _| {
        let is_reserved = is_under(key, "kubernetes.io") || is_under(key, "k8s.io");
        !is_reserved
            || is_under(key, "node.kubernetes.io")
            || is_under(key, "kubelet.kubernetes.io")
            || ALLOWED.contains(&&**key)
    });
    labels
}

/// Whether a label's prefix is `domain` or a subdomain of it.
pub fn is_under(key: &str, domain: &str) -> bool {
    let rest = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(domain));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// A machine to try a template on.
pub fn sample() -> NewMachine {
    let taints = vec![Taint::new("sample", "true", Effect::NoSchedule)];
    NewMachine { name: "sample".into(), labels: Labels::from_iter([(keys::WORKER_TYPE, keys::BURST)]), taints }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use ebbtide_model::config::{Group, Pool};

    fn rendered(template: &str) -> Result<String, ProviderError> {
        let labels = [("spot", "yes"), ("version", "1.30"), ("node-role.kubernetes.io/worker", "")];
        let machine = NewMachine { name: "1e3".into(), labels: Labels::from_iter(labels), ..sample() };
        render(template, &GroupSpec::new(&Pool::new("a: b\n#", 1), &Group::default()), &machine)
    }

    #[test]
    fn values_stay_text_and_labels_that_a_kubelet_refuses_are_left_out() {
        let template = "name: {{ name }}\npool: {{ pool }}\nlabels: {{ labels }}\nflag: --t={{ node_taints | safe }}\n";
        let read: Value = serde_yaml::from_str(&rendered(template).unwrap()).unwrap();
        let labels = json!({"spot": "yes", "version": "1.30"});
        assert_eq!(
            read,
            json!({"name": "1e3", "pool": "a: b\n#", "labels": labels, "flag": "--t=sample=true:NoSchedule"})
        );
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_never_quoted() {
        for template in ["token: hunter2\n{{ hunter2 }}", "token: hunter2\n{% hunter2 %}"] {
            let error = rendered(template).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && !error.contains("hunter2"), "{error}");
        }
    }
}
