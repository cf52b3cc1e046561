//! What becomes of NodePools and EC2NodeClasses.

use serde_json::{Value, json};

use super::{Imported, ebbtide, folder, run, yaml};

pub const SAMPLE: &str = include_str!("samples/karpenter.yaml");

pub fn import(text: &str) -> Result<Imported, String> {
    run(&["karpenter", "-"], text.as_bytes())
}

/// A NodePool named `p`, with these keys in its `spec` and in that of its template.
fn node_pool(spec: &str, template: &str) -> String {
    let mut pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "p"}});
    pool["spec"] = yaml(&format!("{{{spec}}}"));
    pool["spec"]["template"]["spec"] = yaml(&format!("{{nodeClassRef: {{name: c}}, {template}}}"));
    format!("{pool}\n")
}

fn class(spec: &str) -> String {
    let spec = yaml(&format!("{{role: node, {spec}}}"));
    json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "c"}, "spec": spec})
        .to_string()
}

fn pool_of(imported: &Imported) -> Value {
    imported.written()["pools"][0].clone()
}

#[test]
fn a_node_pool_becomes_a_pool_that_observes() {
    let imported = import(SAMPLE).unwrap();
    let expected = "
        name: web
        selector: karpenter.sh/nodepool=web
        mode: observe
        priority: 20
        max_nodes: 40
        max_resources: {cpu: '200', memory: 800Gi}
        max_remove: 100%
        migration: {rate: 20%}
        scale_down: {empty_only: true, after: 90m, evict: {empty_dir: true, host_path: true}}
        disruption_budgets:
          - nodes: 20%
          - {nodes: 0, reasons: [underused, drifted], window: {cron: 0 8 * * mon-fri, duration: 10h}}
        max_uptime: 7d
        drain: {timeout: 2h, force: true}
        groups:
          - name: web
            provider: standard
            selector: karpenter.sh/nodepool=web
            requirements:
              - karpenter.k8s.aws/instance-category in (c,m)
              - karpenter.k8s.aws/instance-generation>4
              - topology.kubernetes.io/zone in (eu-west-1a,eu-west-1b)
              - kubernetes.io/arch=amd64
              - karpenter.sh/capacity-type
            node:
              labels: {team: shop}
              taints:
                - {key: example.com/shop, value: 'true', effect: NoSchedule}
                - {key: example.com/warming, effect: NoExecute}
              startup_taints: [example.com/warming]";
    assert_eq!(pool_of(&imported), yaml(expected));
    let lost = ["spec.template.spec.requirements[0].minValues", "spec.template.metadata.annotations.example.com/owner"];
    imported.assert_fates("left-out", &lost);
}

#[test]
fn a_class_becomes_a_provider_and_its_user_data_stays_out_of_the_report() {
    let imported = import(SAMPLE).unwrap();
    let expected = r#"
        kind: ec2
        region: eu-west-1
        cluster: prod
        role: node
        subnets: [tags: {karpenter.sh/discovery: prod}]
        security_groups: [id: sg-0a1b, name: extra]
        image_family: bottlerocket
        image_version: v1.44.0
        metadata: {require_tokens: false, hop_limit: 2}
        kubelet: {max_pods: 58, system_reserved: {cpu: 100m}, eviction_hard: {memory.available: 5%}}
        disks: [{device: /dev/xvdb, size: 80Gi, type: gp3, iops: 4000}]
        tags: {team: shop}
        user_data: "[settings.container-registry.credentials]\npassword = \"hunter2\"\n""#;
    assert_eq!(imported.written()["providers"]["standard"], yaml(expected));
    assert!(!imported.report.contains("hunter2") && imported.report.contains(" 0 unknown"));
    let disk = "spec.blockDeviceMappings[0].ebs.deleteOnTermination";
    imported.assert_fates(
        "left-out",
        &["spec.kubelet.cpuCFSQuota", "spec.ipPrefixCount", "spec.tags.karpenter.sh/nodepool", disk],
    );

    let named = run(&["karpenter", "-", "--cluster", "other", "--region", "us-east-2"], SAMPLE.as_bytes()).unwrap();
    assert!(named.yaml.contains("cluster: other") && named.yaml.contains("region: us-east-2"));
    assert_eq!((imported.fate("cluster"), named.fate("cluster")), ("to-do", "not reported"));
}

#[test]
fn a_bare_node_pool_gets_karpenters_defaults_and_no_provider() {
    let imported = import(&node_pool("", "")).unwrap();
    let pool = pool_of(&imported);
    assert_eq!(pool["groups"][0]["requirements"], json!(["kubernetes.io/arch", "karpenter.sh/capacity-type"]));
    assert_eq!([&pool["max_uptime"], &pool["scale_down"]["after"]], ["30d", "0s"]);
    assert_eq!(pool["disruption_budgets"], yaml("[nodes: 10%]"));
    assert!(imported.config.providers.is_empty() && pool["groups"][0]["provider"].is_null());
    imported.assert_fates("to-do", &["spec.template.spec.nodeClassRef"]);
}

#[test]
fn a_class_alone_gets_a_pool_so_that_the_config_loads() {
    let imported = import(&class("amiSelectorTerms: [alias: al2023@latest]")).unwrap();
    assert_eq!(pool_of(&imported)["selector"], "karpenter.k8s.aws/ec2nodeclass=c");
    imported.assert_fates("to-do", &["NodePool", "region", "cluster"]);
}

#[test]
fn a_requirement_on_a_label_of_the_users_becomes_labels_or_groups() {
    let rules = "requirements: [
        {key: tier, operator: In, values: [gold, silver, tin]}, {key: tier, operator: NotIn, values: [tin]},
        {key: team, operator: In, values: [shop]}, {key: tenant, operator: Exists},
        {key: karpenter.k8s.aws/instance-made-up, operator: In, values: [x]},
        {key: beta.kubernetes.io/arch, operator: In, values: [arm64]},
        {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: [16]},
        {key: karpenter.k8s.aws/instance-gpu-count, operator: Gte, values: ['0']},
        {key: karpenter.sh/capacity-type, operator: In, values: [reserved]}]";
    let imported = import(&node_pool("", rules)).unwrap();
    let group = |tier: &str| {
        json!({
            "name": format!("p-{tier}"),
            "selector": format!("karpenter.sh/nodepool=p,tier={tier}"),
            "requirements": [
                "kubernetes.io/arch=arm64",
                "karpenter.k8s.aws/instance-cpu<17",
                "karpenter.k8s.aws/instance-gpu-count",
                "karpenter.sh/capacity-type in (reserved,on-demand)",
            ],
            "node": {"labels": {"team": "shop"}, "taints": []},
        })
    };
    assert_eq!(pool_of(&imported)["groups"], json!(["gold", "silver"].map(group)));
    imported.assert_fates("to-do", &["spec.template.spec.requirements[3]", "spec.template.spec.requirements[4]"]);
}

#[test]
fn what_forbids_disruption_still_forbids_it() {
    let budgets = |disruption: &str| {
        pool_of(&import(&node_pool(&format!("disruption: {{{disruption}}}"), "")).unwrap())["disruption_budgets"]
            .clone()
    };
    assert_eq!(budgets("consolidateAfter: Never"), yaml("[nodes: 10%, {nodes: 0, reasons: [empty, underused]}]"));
    for (schedule, cron) in
        [("@midnight", json!("@daily")), ("5/20 3 ? * *", json!("5-59/20 3 * * *")), ("soon", json!(null))]
    {
        let budget = &budgets(&format!("budgets: [{{nodes: '0', schedule: '{schedule}', duration: 10m}}]"))[0];
        assert_eq!((&budget["nodes"], &budget["window"]["cron"]), (&json!(0), &cron));
    }
    let pinned = node_pool(
        "replicas: 3, template: {metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}}",
        "expireAfter: Never",
    );
    let pool = pool_of(&import(&pinned).unwrap());
    assert_eq!(pool["disruption_budgets"][1], yaml("nodes: 0"));
    assert!(pool["max_uptime"].is_null() && pool["min_nodes"] == 3 && pool["max_nodes"] == 3);
}

#[test]
fn version_v1beta1_keeps_expiry_and_the_kubelet_in_other_places() {
    let pool =
        node_pool("disruption: {consolidationPolicy: WhenUnderutilized, expireAfter: 48h}", "kubelet: {maxPods: 20}");
    let imported = import(&(pool + &class("amiFamily: AL2")).replace("/v1", "/v1beta1")).unwrap();
    let written = imported.written();
    assert_eq!([&written["pools"][0]["max_uptime"], &written["pools"][0]["groups"][0]["provider"]], ["2d", "c-p"]);
    assert!(written["providers"]["c-p"]["kubelet"]["max_pods"] == 20 && written["providers"]["c"]["kubelet"].is_null());
    imported.assert_fates("to-do", &["spec.amiFamily"]);
}

#[test]
fn a_windows_pool_can_be_watched_but_gets_no_provider() {
    let windows = "requirements: [{key: kubernetes.io/os, operator: In, values: [windows]}]";
    for (rules, family) in [("", "amiSelectorTerms: [alias: windows2022@latest]"), (windows, "amiFamily: AL2023")] {
        let imported = import(&(node_pool("", rules) + &class(family))).unwrap();
        assert!(
            pool_of(&imported)["groups"][0]["provider"].is_null() && imported.yaml.contains("kubernetes.io/os=windows")
        );
        assert!(imported.report.contains("launches only Linux"));
    }
}

#[test]
fn a_misplaced_field_is_named_and_a_wrong_value_is_refused_at_its_line() {
    let misplaced = import(&node_pool("template: {disruption: {consolidateAfter: 30m}}", "")).unwrap();
    misplaced.assert_fates("unknown", &["spec.template.disruption.consolidateAfter"]);
    for (from, to, place) in [
        ("kind: NodePool", "kind: Nodepool", "no kind \"Nodepool\""),
        ("1h30m", "soon", ":10: spec.disruption.consolidateAfter"),
        ("operator: Gte", "operator: Above", ":24: spec.template.spec.requirements[1].operator"),
        ("httpTokens: optional", "httpTokens: maybe", ":53: spec.metadataOptions.httpTokens"),
    ] {
        let error = import(&SAMPLE.replace(from, to)).unwrap_err();
        assert!(error.contains(place), "{error}");
    }
}

#[test]
fn a_pod_that_selects_karpenters_labels_gets_a_node_like_karpenters() {
    let cluster = "
kind: Node
metadata:
  name: n1
  labels: {karpenter.sh/nodepool: p, karpenter.sh/capacity-type: spot, kubernetes.io/arch: arm64, kubernetes.io/os: linux,
    node.kubernetes.io/instance-type: m7g.large, topology.kubernetes.io/zone: eu-west-1a}
status: {allocatable: {cpu: 2, memory: 7Gi, pods: 29}, conditions: [{type: Ready, status: 'True'}]}
---
kind: Pod
metadata: {name: running, namespace: shop}
spec: {nodeName: n1, containers: [{name: a, resources: {requests: {cpu: 1500m}}}]}
status: {phase: Running}
---
kind: Pod
metadata: {name: waiting, namespace: shop}
spec:
  nodeSelector: {karpenter.sh/nodepool: p, karpenter.sh/capacity-type: spot}
  containers: [{name: a, resources: {requests: {cpu: 1500m}}}]
status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}
";
    let plan = |spec: &str| {
        let files = folder(&[("config.yaml", &import(&node_pool(spec, "")).unwrap().yaml), ("cluster.yaml", cluster)]);
        let args = ["plan", "--config", "config.yaml", "--from", "cluster.yaml"];
        let output = ebbtide().args(args).current_dir(files.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let (free, limited) = (plan(""), plan("limits: {cpu: 3}"));
    assert!(free.contains("add 1 machine") && free.contains("m7g.large"), "{free}");
    assert!(!limited.contains("add 1 machine"), "{limited}");
}
