//! Tries each right with a dry run, and reports what a listing works around.

use ebbtide_model::config::provider::{Ec2Config, ImageFamily};
use ebbtide_model::provider::{Finding, GroupSpec, Launch};
use ebbtide_model::{Catalogue, CatalogueEntry, Name};
use serde_json::{Value, json};

use super::api::Api;
use super::fleet::Fleet;
use super::instances::tag_specifications;
use super::stock::Stock;
use super::template::{Template, is_missing};

const POLICY: &str = "compare ebbtide's rights with config/providers/ec2-policy.json";

fn allowed<'a>(catalogue: &'a Catalogue, group: &GroupSpec) -> Vec<&'a CatalogueEntry> {
    let requirements = group.config.requirements.clone().unwrap_or_default();
    catalogue.entries().iter().filter(|entry| requirements.matches(&entry.template.labels)).collect()
}

/// An order like the group's real ones. `None` if the group can buy nothing.
pub fn sample(catalogue: &Catalogue, group: &GroupSpec) -> Option<Launch> {
    let priced = allowed(catalogue, group).into_iter().filter_map(|it| Some(((it.is_spot(), it.price()?), it)));
    let (_, cheapest) = priced.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
    let (labels, taints) = (group.node_labels.clone(), group.config.promised().taints);
    let (token, offerings) = ("ebbtide-check".into(), vec![cheapest.name.clone()]);
    Some(Launch { token, count: 1, offerings, labels, taints })
}

pub fn gaps(config: &Ec2Config, stock: &Stock, catalogue: &Catalogue, group: &GroupSpec) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (error, loss) in [
        (&stock.on_demand.error, "only the types in `on_demand_prices` are bought on demand"),
        (&stock.spot.error, "no spot instance is bought"),
        (&stock.reservations.error, "capacity reservations are not filled first"),
    ] {
        findings.extend(error.as_ref().map(|error| Finding::warning(format!("{loss}: {error}"), POLICY)));
    }
    let allowed = allowed(catalogue, group);
    let unpriced: Vec<_> = allowed.iter().filter(|entry| entry.price().is_none()).collect();
    if allowed.is_empty() {
        let problem = format!("none of EC2's {} offerings meets the requirements", catalogue.entries().len());
        findings.push(Finding::failure(problem, "widen `requirements`, or add subnets in other zones"));
    } else if let Some(example) = unpriced.first() {
        let (missing, all, example) = (unpriced.len(), allowed.len(), &example.name);
        let problem = format!("{missing} of {all} offerings have no price and are never bought, such as {example}");
        let finding = Finding::warning(problem, "state on-demand prices in the provider's `on_demand_prices`");
        findings.push(Finding { is_warning: missing < all, ..finding });
    }
    let is_verbatim = config.image_family == ImageFamily::Custom && config.user_data_template.is_none();
    if (is_verbatim || config.launch_template.is_some()) && !group.config.promised().taints.is_empty() {
        let problem = "ebbtide does not write this user data, so it cannot make nodes register with the group's taints";
        findings.push(Finding::warning(problem, "make sure that your user data sets them"));
    }
    findings
}

pub async fn try_launching(api: &Api, fleet: &Fleet<'_>, template: &Template) -> Vec<Finding> {
    let mut findings = Vec::new();
    // A fleet launches with its caller's rights, which its own dry run does not try: the role, the image, the subnet.
    let mut run = json!({"LaunchTemplate": template.specification(), "SubnetId": fleet.planned.subnet.id});
    if let Some(creation) = &template.creation {
        findings.extend(dry_run(api, "DescribeLaunchTemplates", json!({})).await);
        findings.extend(dry_run(api, "CreateLaunchTemplate", creation.clone()).await);
        run = creation["LaunchTemplateData"].clone();
        run["ImageId"] = json!(fleet.planned.image.id);
        run["NetworkInterface"][0]["SubnetId"] = json!(fleet.planned.subnet.id);
    }
    run["InstanceType"] = json!(fleet.planned.kind.name);
    run["MinCount"] = json!(1);
    run["MaxCount"] = json!(1);
    run["TagSpecification"] = tag_specifications(&api.config, &fleet.tags, &["instance", "volume"]);
    findings.extend(dry_run(api, "RunInstances", run).await);
    let mut request = fleet.request(&api.config, template);
    request["ClientToken"] = Value::Null;
    findings.extend(dry_run(api, "CreateFleet", request).await);
    findings
}

/// The right depends on the instance's tags, so only an instance of ours can show it.
pub async fn try_terminating(api: &Api, instance: Option<&Name>) -> Option<Finding> {
    let Some(instance) = instance else {
        let problem = "the right to terminate instances cannot be tried until the group has one";
        return Some(Finding::warning(problem, "run this check again then"));
    };
    dry_run(api, "TerminateInstances", json!({"InstanceId": [instance]})).await
}

async fn dry_run(api: &Api, action: &str, mut request: Value) -> Option<Finding> {
    request["DryRun"] = json!(true);
    let fault = api.ec2(action, &request).await.err().filter(|fault| fault.code != "DryRunOperation")?;
    let problem = format!("a dry run of {}", fault.error);
    Some(match fault.code.as_str() {
        "UnauthorizedOperation" | "AuthFailure" => Finding::failure(problem, POLICY),
        code if is_missing(code) => Finding::warning(problem, "run this check again once the group has an instance"),
        // The user's template may name a network interface, which takes its subnet from a fleet and not from this call.
        "InvalidParameterCombination" if api.config.launch_template.is_some() => Finding::warning(problem, POLICY),
        _ => Finding::failure(problem, "correct the provider's setting that AWS names"),
    })
}
