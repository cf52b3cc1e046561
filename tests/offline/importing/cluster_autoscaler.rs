//! What becomes of Cluster Autoscaler's flags and ConfigMaps.

use serde_json::{Value, json};

use super::{Imported, run, yaml};

const SAMPLE: &str = include_str!("samples/cluster-autoscaler.yaml");

fn import(text: &str) -> Result<Imported, String> {
    run(&["cluster-autoscaler", "-"], text.as_bytes())
}

fn deployment(name: &str, command: &[&str]) -> String {
    let pod = json!({"containers": [{"name": "cluster-autoscaler", "command": command}]});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}}).to_string()
}

fn with_flags(flags: &str) -> Result<Imported, String> {
    import(&deployment("ca", &Vec::from_iter(flags.split_whitespace())))
}

fn groups(imported: &Imported) -> Value {
    imported.written()["pools"][0]["groups"].clone()
}

#[test]
fn the_flags_and_the_priorities_become_a_pool_that_observes() {
    let imported = import(SAMPLE).unwrap();
    let expected = "
        version: 1
        limits: {max_resources: {cpu: 640}}
        providers: {aws: {kind: aws-asg, region: eu-west-1}}
        pools:
          - name: workers
            selector: ''
            mode: observe
            min_nodes: 2
            max_nodes: 5000
            disruption_budgets: [{nodes: 1, reasons: [underused]}]
            scale_down:
              {after: 5m, usage_threshold: 0.5, min_age: 10m, dead_after: 20m, replace: false,
               evict: {empty_dir: true, host_path: true}}
            groups:
              - {name: prod-on-demand, provider: aws, id: prod-on-demand, max_nodes: 10, priority: 10,
                 node: &node {startup_taints: [example.com/warming]}}
              - {name: prod-spot-a, provider: aws, id: prod-spot-a, priority: 50, node: *node}
              - {name: discovered, provider: aws, priority: 10, node: *node,
                 discover: {k8s.io/cluster-autoscaler/enabled: null, cluster: prod}}";
    assert_eq!(imported.written(), yaml(expected));
    imported.assert_fates("left-out", &["--v", "--balance-similar-node-groups", "env AWS_SECRET_ACCESS_KEY"]);
    imported.assert_fates("unknown", &["--scale-down-unneded-time"]);
    assert!(imported.report.contains("there is no random") && !format!("{imported:?}").contains("hunter2"));
}

#[test]
fn priorities_that_cannot_be_applied_are_named() {
    let parts = Vec::from_iter(SAMPLE.split("---\n"));
    assert!(import(parts[0]).unwrap().report.contains("cluster-autoscaler-priority-expander is missing"));
    let nameless = import(&parts[..2].concat().replace("--nodes=2:10:prod-on-demand", "--v=1")).unwrap();
    nameless.assert_fates("to-do", &["priority 50, .*-spot-(a|b)$"]);
    let unused = import(&SAMPLE.replace("priority,random", "least-waste")).unwrap();
    assert!(unused.fate("data.priorities") == "left-out" && groups(&unused)[1]["priority"].is_null());
    let negative = import(&SAMPLE.replace("    10:\n      - .*\n    50:", "    0:")).unwrap();
    assert_eq!(Vec::from_iter(negative.config.groups().map(|(.., group)| group.priority)), [-1, 0, -1]);
}

#[test]
fn flags_are_read_as_go_reads_them() {
    let flags = "--expendable-pods-priority-cutoff -5 --scan_interval 1m --scan-interval=30s \
                 --skip-nodes-with-local-storage false --scale-down-enabled=false --max-nodes-total=0 --memory-total=0:64";
    let written = with_flags(flags).unwrap().written();
    assert_eq!((&written["pods"]["filler_priority_below"], &written["interval"]), (&json!(-5), &json!("30s")));
    assert_eq!(written["limits"], yaml("max_resources: {memory: 64Gi}"));
    let pool = &written["pools"][0];
    assert!(pool["scale_down"]["evict"].is_null() && pool["scale_down"]["dead_after"] == "3650d");
    assert_eq!(pool["disruption_budgets"], yaml("[{nodes: 0, reasons: [empty, underused]}]"));

    let script = "set -e\nexec ./cluster-autoscaler \\\n  --cloud-provider aws \\\n  --nodes='1:3:my asg'";
    let scripted = import(&deployment("ca", &["/bin/sh", "-c", script])).unwrap();
    assert_eq!(groups(&scripted), yaml("[{name: my-asg, provider: aws, id: my asg, max_nodes: 3}]"));
    assert!(scripted.report.contains(" 0 unknown") && scripted.fate("region") == "to-do");
    for wrong in ["--nodes=3:1:a", "--scan-interval=soon", "--cores-total=8", "--scale-down-enabled=maybe"] {
        assert!(with_flags(wrong).unwrap_err().contains("command[0]: "), "{wrong}");
    }
}

#[test]
fn each_cloud_gets_the_provider_that_there_is_for_it() {
    let status = json!({"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"},
        "data": {"status": "NodeGroups:\n  Name:  MachineDeployment/prod/md-0\n  Name:  MachinePool/prod/mp\n"}});
    let capi = import(&format!("{}{status}", deployment("ca", &["--cloud-provider=clusterapi"]))).unwrap();
    assert_eq!(groups(&capi), yaml("[{name: md-0, provider: capi-prod, id: md-0}, name: mp]"));
    capi.assert_fates("to-do", &["MachinePool/prod/mp"]);

    let hetzner = with_flags("--cloud-provider=hetzner --nodes=0:5:CPX31:FSN1:small").unwrap();
    assert_eq!(groups(&hetzner), yaml("[{name: small, selector: hcloud/node-group=small, max_nodes: 5}]"));
    let azure = with_flags("--cloud-provider=azure --node-group-auto-discovery=label:a=b").unwrap();
    assert_eq!(groups(&azure), yaml("[{name: all, selector: ''}]"));
    azure.assert_fates("to-do", &["--cloud-provider", "--node-group-auto-discovery"]);
}

#[test]
fn one_of_several_deployments_has_to_be_named() {
    let both = deployment("a", &["--cluster-name=one"]) + &deployment("b", &["--cluster-name=two"]);
    assert!(import(&both).unwrap_err().contains("--deployment"));
    let named = run(&["cluster-autoscaler", "-", "--deployment", "b"], both.as_bytes()).unwrap();
    assert_eq!(named.written()["cluster"], "two");
    assert!(
        import(&both.replace("cluster-autoscaler", "cluster-autoscaler-operator"))
            .unwrap_err()
            .contains("no Deployment")
    );
}
