//! The chart's service account, roles and admission policies, for a daemon that runs outside any pod.
//!
//! It blocks on Helm and kubectl, so that starting a daemon stays one plain call.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};

use super::wait::POLL;
use super::{ControlPlane, DEADLINE, command, find_program, repository};

/// The API server's refusals name it.
pub const POLICY: &str = "ValidatingAdmissionPolicy";
/// In the order in which they are applied.
const KINDS: [&str; 7] = [
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    POLICY,
    "ValidatingAdmissionPolicyBinding",
];

impl ControlPlane {
    /// They came with Kubernetes 1.30. An older cluster gets only the roles.
    pub fn has_policies(&self) -> bool {
        self.tool("kubectl", "get --raw /apis/admissionregistration.k8s.io/v1").unwrap().contains(POLICY)
    }

    /// Installs that much of a live release with this config, and returns the kubeconfig of its service account.
    pub fn chart_account(&self, config: &Path, mut values: Value) -> PathBuf {
        let text = fs::read_to_string(config).unwrap();
        let settings: Value = serde_yaml::from_str(&text).unwrap();
        let namespace = settings["state_namespace"].as_str().unwrap_or("kube-system");
        values["config"] = text.into();
        let release = self.install_rights(namespace, &values);
        self.token_of(namespace, &release)
    }

    /// Installs only the policies, for the account `default/ebbtide`, which a test gives roles of its own.
    pub(super) fn confine_own_account(&self, config: &Path, mut values: Value) {
        values["config"] = fs::read_to_string(config).unwrap().into();
        values["rbac"] = json!({"create": false});
        values["serviceAccount"] = json!({"create": false, "name": "ebbtide"});
        self.install_rights("default", &values);
    }

    /// Other values make another release, since nothing shows when a change to a policy has taken effect.
    fn install_rights(&self, namespace: &str, values: &Value) -> String {
        let release = format!("ebbtide-{}", &super::control_plane::digest(values.to_string().as_bytes())[..8]);
        let file = format!("{release}.json");
        if self.dir().join(&file).exists() {
            return release;
        }
        self.write(&file, &values.to_string());
        let chart = repository("deploy/chart");
        let is_confined = self.has_policies();
        let flags =
            format!("--no-hooks --set dryRun=false,image.repository=unused,admissionPolicy.enabled={is_confined}");
        let line = format!("template {release} {} -n {namespace} -f {file} {flags}", chart.display());
        let rendered = self.tool("helm", &line).unwrap();
        let objects = serde_yaml::Deserializer::from_str(&rendered).map(|it| Value::deserialize(it).unwrap());
        let rank = |object: &Value| KINDS.iter().position(|kind| object["kind"] == *kind);
        let mut objects: Vec<_> = objects.filter(|object| rank(object).is_some()).collect();
        // The server takes each kind in order, so all are in force once the policy on ConfigMaps is.
        objects.sort_by_key(|object| (rank(object), super::name(object).ends_with("-records")));
        if objects.is_empty() {
            return release;
        }
        self.write("rights.json", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.tool("kubectl", "create --validate=false -f rights.json").unwrap();

        let account = values["serviceAccount"]["name"].as_str().unwrap_or(&release);
        let user = format!("--as system:serviceaccount:{namespace}:{account} --as-group system:masters");
        let (probe, start) = (format!("create configmap probe --dry-run=server {user}"), Instant::now());
        while is_confined
            && !self.tool("kubectl", &probe).is_err_and(|refusal| refusal.contains(&format!("'{release}.")))
        {
            assert!(start.elapsed() < DEADLINE, "the policies of {release} do not take effect");
            std::thread::sleep(POLL);
        }
        release
    }

    fn token_of(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.tool("kubectl", &format!("create token {account} -n {namespace} --duration 2h")).unwrap();
        self.kubeconfig_with(account, token.trim())
    }

    /// Its standard output, or else its standard error.
    fn tool(&self, program: &str, line: &str) -> Result<String, String> {
        let mut command = command(find_program(program).unwrap());
        command.args(line.split(' ')).current_dir(self.dir()).env("HOME", self.dir());
        let output = command.env("KUBECONFIG", &self.kubeconfig).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}
