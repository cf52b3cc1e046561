//! The chart and the plain manifests, short of running a pod.

use serde_json::{Value, json};

use super::tools::*;
use crate::harness::*;

fn every_value() -> Value {
    yaml(include_str!("every_value.yaml"))
}

#[tokio::test]
async fn the_chart_lints_and_the_plain_manifests_have_not_drifted() {
    if !are_installed(&["helm"]) {
        return;
    }
    for values in [json!({}), every_value()] {
        run_offline("helm lint --strict deploy/chart -f values.yaml", &values).await.success();
    }
    run_offline("deploy/generate --check", &json!({})).await.success();
    let drift = "cp -rL deploy copy && sed -i s/8080/9090/ copy/chart/values.yaml && copy/generate --check";
    assert!(run_offline(drift, &json!({})).await.stderr.contains("run deploy/generate"));
    assert_eq!(yaml(&read("deploy/chart/Chart.yaml"))["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn wrong_values_are_refused_with_their_fix() {
    if !are_installed(&["helm"]) {
        return;
    }
    let with_group = |keys: &str| {
        let provider = "{kind: cluster-api, namespace: default}";
        format!("{{providers: {{p: {provider}}}, pools: [{{name: a, groups: [{{provider: p, {keys}}}]}}]}}")
    };
    for (values, message) in [
        (json!({"image": {}}), "set image.repository"),
        (json!({"image": {"repository": "registry.example/ebbtide:1"}}), "repository"),
        (json!({"image": {"repository": "ebbtide", "tag": 1.0}}), "tag"),
        (json!({"config": with_group("name: n")}), "as false; put it in quotes"),
        (json!({"config": with_group("name: a, id: 20260601")}), "put it in quotes"),
        (json!({"recording": {"enabled": true, "maxSize": "2.2G"}}), "raise recording.volumeSize"),
        (json!({"dryrun": false}), "dryrun"),
        (json!({"dryRun": "no"}), "dryRun"),
        (json!({"dryRun": null}), "dryRun"),
        (json!({"dryRun": false}), "the group all/workers has no provider"),
        (json!({"config": "ebbtide.yaml"}), "--set-file config=FILE"),
        (json!({"config": ""}), "`ebbtide init` prints a config"),
        (json!({"config": {"version": 1}}), "`ebbtide init` prints a config"),
        (json!({"config": "{state_namespace: other, pools: [{name: a}]}"}), "remove the key, or install there"),
        (json!({"config": {"pools": [{"name": "a", "max_nodes": 1, "maxNodes": 1}]}}), "maxNodes"),
        (json!({"config": {"pools": [{"name": "a", "max_nodes": "many"}]}}), "max_nodes"),
        (
            json!({"config": "pools: [{name: a, maxNodes: 1}]"}),
            "pools[0].maxNodes: unknown key; did you mean `max_nodes`",
        ),
        (json!({"config": with_group("name: a, node: {taints: [{ky: a}]}")}), "node.taints[0].ky: unknown key"),
        (json!({"config": with_group("name: a").replace("namespace", "region")}), "providers.p.region: unknown key"),
        (json!({"config": with_group("name: a").replace("cluster-api", "capi")}), "p.kind: write one of aws-asg"),
        (json!({"dryRun": false, "config": with_group(r#"name: a, selector: "a') || ('""#)}), "is not a selector"),
        (
            json!({"poolFiles": {"shop": "pools: [{name: a, maxNodes: 1}]"}}),
            "poolFiles.shop.pools[0].maxNodes: unknown key",
        ),
        (json!({"poolFiles": {"shop": {"pools": [], "limits": {}}}}), "no other key"),
        (
            json!({"poolFiles": {"shop": {"pools": []}}, "files": {"worker.yaml": ""}}),
            "would be read as a file of pools",
        ),
        (json!({"admissionPolicy": {"newNodeAge": "1d"}}), "newNodeAge"),
        (json!({"recording": {"claim": {"create": true}}}), "set recording.enabled=true"),
        (json!({"serviceAccount": {"create": false}}), "set serviceAccount.name"),
    ] {
        let refused = try_render(values.clone()).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(message), "{values}: {refused:?}");
    }
    let mut two_writers = every_value();
    two_writers["replicas"] = 2.into();
    assert!(try_render(two_writers).await.stderr.contains("has one writer"));

    let on_an_old_cluster = "helm template ebbtide deploy/chart -f values.yaml --kube-version 1.29.0";
    assert!(run_offline(on_an_old_cluster, &every_value()).await.stderr.contains("set admissionPolicy.enabled=false"));
    let unconfined = format!("{on_an_old_cluster} --set admissionPolicy.enabled=false");
    assert!(!run_offline(&unconfined, &every_value()).await.success().contains(POLICY));
}

#[tokio::test]
async fn files_of_pools_make_a_folder_that_the_daemon_loads() {
    if !are_installed(&["helm"]) {
        return;
    }
    let files =
        json!({"shop": "pools: [{name: shop, max_nodes: 1}]", "batch": {"pools": [{"name": "batch", "max_nodes": 2}]}});
    let objects = render(json!({"poolFiles": files})).await;
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(
        of_kind("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"][1],
        "--config=/etc/ebbtide/config"
    );
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in of_kind("ConfigMap")["data"].as_object().unwrap() {
        std::fs::write(folder.path().join(name), text.as_str().unwrap()).unwrap();
    }
    let pools = ebbtide_formats::config::load_config(folder.path()).unwrap().pools;
    assert_eq!(
        Vec::from_iter(pools.iter().map(|pool| (pool.name.as_str(), pool.max_nodes))),
        [("batch", 2), ("shop", 1)]
    );
}

#[tokio::test]
async fn every_example_config_passes_as_text_and_as_a_map() {
    if !are_installed(&["helm"]) {
        return;
    }
    let providers = ["aws-asg", "cluster-api", "desired-state", "ec2", "hetzner", "proxmox", "webhook"];
    for name in providers.map(|name| format!("providers/{name}")).into_iter().chain(["minimal".into(), "full".into()]) {
        let text = read(&format!("config/{name}.yaml")).replace("state_namespace: kube-system", "");
        for config in [yaml(&text), text.into()] {
            let objects = render(json!({"config": config, "dryRun": name == "minimal"})).await;
            assert_eq!(objects.iter().any(|object| object["kind"] == POLICY), name != "minimal");
        }
    }
}

#[tokio::test]
async fn the_values_reach_the_pod_and_the_config_loads_in_either_form() {
    if !are_installed(&["helm"]) {
        return;
    }
    let values = every_value();
    let objects = render(values.clone()).await;
    let deployment = &of_kind(&objects, "Deployment")["spec"];
    assert_eq!((&deployment["replicas"], &deployment["strategy"]), (&json!(1), &json!({"type": "Recreate"})));
    let (pod, container) = (&deployment["template"]["spec"], &deployment["template"]["spec"]["containers"][0]);
    assert_eq!(container["image"], "registry.example:5000/ebbtide:20260601");
    assert_eq!(deployment["template"]["metadata"]["annotations"]["note"], "a: {{ b }}");
    assert_eq!(of_kind(&objects, "ServiceAccount")["metadata"]["annotations"], values["serviceAccount"]["annotations"]);
    assert_eq!(of_kind(&objects, "ServiceMonitor")["metadata"]["labels"]["release"], "monitoring");
    for (list, item) in [
        (&pod["tolerations"], &values["tolerations"][0]),
        (&pod["volumes"], &values["extraVolumes"][0]),
        (&pod["volumes"], &json!({"name": "secret", "secret": {"secretName": "credentials"}})),
        (&container["volumeMounts"], &values["extraVolumeMounts"][0]),
        (&container["envFrom"], &values["extraEnvFrom"][0]),
        (&container["env"], &values["extraEnv"][0]),
        (&container["env"], &json!({"name": "EBBTIDE_LISTEN", "value": "[::]:9090"})),
    ] {
        assert!(items(list).contains(item), "{item} is not in {list}");
    }

    // Comments, Windows line ends and what looks like a template all stay as they are.
    let text = "\u{feff}# {{ .Release.Name }}\r\npools:\r\n- {name: \"no\", max_nodes: 1}\r\n";
    let from_text = render(json!({"config": text})).await;
    assert_eq!(of_kind(&from_text, "ConfigMap")["data"]["ebbtide.yaml"], text);
    for objects in [objects, from_text, render(json!({})).await] {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in of_kind(&objects, "ConfigMap")["data"].as_object().unwrap() {
            std::fs::write(dir.path().join(name), text.as_str().unwrap()).unwrap();
        }
        let cluster = repository("tests/offline/reading/fixtures/cluster.yaml");
        let mut plan = ebbtide();
        Process::run(plan.current_dir(&dir).args(["plan", "--config=ebbtide.yaml", "--from"]).arg(cluster))
            .await
            .success();
    }
}

#[tokio::test]
async fn the_api_server_accepts_the_manifests_at_the_restricted_level() {
    // The chart of a live daemon holds admission policies.
    let Some(()) = needs_kubernetes(30) else { return };
    if !are_installed(&["helm", "kubectl"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    restricted_namespace(&plane).await;
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        let metadata = json!({"name": format!("{plural}.monitoring.coreos.com")});
        let version = "apiextensions.k8s.io/v1";
        plane
            .apply(
                json!({"apiVersion": version, "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}),
            )
            .await;
        wait_until("it is served", async || run(&plane, &format!("kubectl get {plural}")).await.code == Some(0)).await;
    }

    // For a Deployment, a breach of the level is only a warning.
    let apply = "kubectl apply --server-side --dry-run=server --warnings-as-errors";
    for variant in ["dry-run", "live"] {
        let applied = run(&plane, &format!("{apply} -k deploy/manifests/{variant}")).await.success();
        assert!(applied.contains("deployment.apps/ebbtide"), "{applied}");
    }
    plane.write("values.yaml", &every_value().to_string());
    let chart = |more| format!("helm template ebbtide deploy/chart -n ebbtide -f values.yaml {more} | {apply} -f -");
    let applied = run(&plane, &chart("")).await.success();
    for kind in ["networkpolicy", "servicemonitor", "prometheusrule", "persistentvolumeclaim", "ebbtide-dashboards"] {
        assert!(applied.contains(kind), "{applied}");
    }
    let breach = run(&plane, &chart("--set securityContext.allowPrivilegeEscalation=true")).await;
    assert!(breach.code == Some(1) && breach.stderr.contains("violate PodSecurity"), "{breach:?}");
}

#[tokio::test]
async fn the_definition_is_installed_unless_the_cluster_has_one_and_is_never_removed() {
    const DEFINITION: &str =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodemigrations.clusterman.yelp.com";
    let Some(clustermans) = shared_data("crds/clusterman.yelp.com_nodemigrations.yaml") else { return };
    if !are_installed(&["helm"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Options::API_ONLY).await else { return };
    let helm = async |line: &str| run(&plane, &format!("helm -n ebbtide {line}")).await.success();
    let install = |chart: &str| format!("install ebbtide {chart} --create-namespace --set image.repository={IMAGE}");
    let definition = async || plane.get(DEFINITION).await.map(|it| (it["metadata"]["uid"].clone(), it["spec"].clone()));
    let survives_a_release = async || {
        let before = definition().await;
        assert!(before.is_some());
        for line in ["upgrade ebbtide deploy/chart --reuse-values", "rollback ebbtide", "uninstall ebbtide"] {
            helm(line).await;
            assert_eq!(definition().await, before, "{line}");
        }
        helm(&install("deploy/chart")).await;
        helm("uninstall ebbtide").await;
        assert_eq!(definition().await, before);
        plane.delete(DEFINITION).await;
        wait_until("the definition is gone", async || definition().await.is_none()).await;
    };

    plane.apply_yaml(&std::fs::read_to_string(clustermans).unwrap()).await;
    let theirs = definition().await;
    helm(&install("deploy/chart")).await;
    assert_eq!(definition().await, theirs);
    survives_a_release().await;

    helm(&install("deploy/chart")).await;
    assert!(definition().await.unwrap().1.to_string().contains("kubelet"));
    survives_a_release().await;

    // A release whose definition came from the folder crds.
    run(&plane, "cp -rL deploy/chart old && rm old/.helmignore old/templates/crd.yaml").await.success();
    helm(&install("old")).await;
    survives_a_release().await;

    helm(&format!("{} --set crd.create=false", install("deploy/chart"))).await;
    assert_eq!(definition().await, None);
}
