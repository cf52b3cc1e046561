//! etcd, kube-apiserver, kube-scheduler and kube-controller-manager, and our programs pointed at them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::wait::POLL;
use super::{
    Finished, POLICY, Process, command, find_program, free_port, needs_kubernetes, programs, sandbox, wait_until,
};

const PROGRAMS: [&str; 6] = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm"];
const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,\
    podgc,namespace,serviceaccount,persistentvolume-binder,pvc-protection,pv-protection,clusterrole-aggregation,\
    resource-claim-controller";
/// Prioritized lists and admin access are on by default.
pub const DEVICE_GATES: &str = "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true,\
    DRADeviceTaints=true,DRAExtendedResource=true";
/// With device taints on, the scheduler waits for its list of DeviceTaintRules.
const TAINT_RULES: &str = "--runtime-config=resource.k8s.io/v1alpha3=true";
const NOMINATION_GATE: &str = "--feature-gates=ClearingNominatedNodeNameAfterBinding=true";
const FOR_REAL_PODS: &str =
    "--kubelet-preferred-address-types=InternalIP --audit-policy-file=audit.yaml --audit-log-path=audit.log";
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ['system:serviceaccounts']}]
";
/// A swarm's waits, cut short. A test's own flags take their place.
const SWARM_TIMING: [(&str, &str); 5] = [
    ("--boot", "500ms"),
    ("--not-ready", "500ms"),
    ("--driver-start", "500ms"),
    ("--shutdown", "200ms"),
    ("--pod-stop", "200ms"),
];

#[derive(Clone, Copy)]
pub struct Options {
    pub scheduler: bool,
    /// The controllers of workloads, budgets, volumes, resource claims and garbage.
    pub controllers: bool,
    /// Marks a node that has been silent for 20 s. Give the swarm `--heartbeat 2s`.
    pub node_lifecycle: bool,
    /// Admission gives each pod a service account. RBAC and tokens work without it.
    pub service_accounts: bool,
    /// Serves where real pods look for the API, and keeps an audit log. Only for a test in a [`sandbox`].
    pub real_pods: bool,
    /// Turns on [`DEVICE_GATES`] in the API server.
    pub alpha_devices: bool,
    /// The API server treats `nominatedNodeName` as it does by default from Kubernetes 1.35.
    pub strict_nominations: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { scheduler: true, controllers: true, ..Self::API_ONLY }
    }
}

impl Options {
    pub const API_ONLY: Self = Self {
        scheduler: false,
        controllers: false,
        node_lifecycle: false,
        service_accounts: false,
        real_pods: false,
        alpha_devices: false,
        strict_nominations: false,
    };
}

pub struct ControlPlane {
    // Fields are dropped in this order: the processes, then their files, then the turn.
    api_server: Option<Process>,
    others: Vec<Process>,
    dir: TempDir,
    _turn: Option<File>,
    options: Options,
    api: SocketAddr,
    etcd_url: String,
    /// An administrator's client, which does not retry.
    pub client: Client,
    /// An administrator's kubeconfig.
    pub kubeconfig: PathBuf,
}

impl ControlPlane {
    /// `None` if a program is missing: the test is then left out, and should return.
    pub async fn start(options: Options) -> Option<Self> {
        for program in PROGRAMS {
            find_program(program)?;
        }
        assert!(super::version::minor() >= super::version::OLDEST, "ebbtide does not support so old a Kubernetes");
        if options.alpha_devices || options.strict_nominations {
            needs_kubernetes(34)?;
        }
        Some(Self::launch(options, Some(take_turn().await)).await)
    }

    /// A second cluster for the same test. It waits for no turn, which could never come.
    pub async fn start_another(&self, options: Options) -> Self {
        Self::launch(options, None).await
    }

    async fn launch(options: Options, turn: Option<File>) -> Self {
        let dir = TempDir::new().unwrap();
        let api = if options.real_pods { sandbox::API } else { (Ipv4Addr::LOCALHOST, free_port()).into() };
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let token = write_credentials(dir.path(), api);
        let kubeconfig = write_kubeconfig(dir.path(), "kubeconfig", api, &token);
        let client = client_of(&kubeconfig).await;
        let mut plane =
            Self { api_server: None, others: Vec::new(), dir, _turn: turn, options, api, etcd_url, client, kubeconfig };

        let (etcd, peer_port) = (&plane.etcd_url, free_port());
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls=http://127.0.0.1:{peer_port}"
        );
        plane.others.push(plane.spawn("etcd", &flags));
        plane.start_api_server().await;

        let common =
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=999";
        if options.scheduler {
            plane.others.push(plane.spawn("kube-scheduler", common));
        }
        let controllers = [
            (options.controllers, WORKLOAD_CONTROLLERS),
            (options.node_lifecycle, "nodelifecycle"),
            (options.real_pods, "root-ca-cert-publisher"),
        ];
        let controllers: Vec<_> = controllers.into_iter().filter_map(|(on, names)| on.then_some(names)).collect();
        if !controllers.is_empty() {
            let nodes = "--node-monitor-period=1s --node-monitor-grace-period=20s";
            let flags = format!("{common} {nodes} --root-ca-file=server.crt --controllers={}", controllers.join(","));
            plane.others.push(plane.spawn("kube-controller-manager", &flags));
        }
        plane
    }

    fn spawn(&self, program: &str, flags: &str) -> Process {
        let mut command = command(find_program(program).unwrap());
        Process::spawn(program, command.current_dir(self.dir()).args(flags.split_whitespace())).terse()
    }

    /// Kills the API server. The data stays.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server on its port, in place of any that runs, and waits until it is ready.
    pub async fn start_api_server(&mut self) {
        self.stop_api_server();
        let plugins =
            [(self.options.service_accounts, "ServiceAccount"), (self.options.node_lifecycle, "TaintNodesByCondition")];
        let disabled: Vec<_> = plugins.into_iter().filter_map(|(on, plugin)| (!on).then_some(plugin)).collect();
        let (address, for_pods) = (self.api.ip(), if self.options.real_pods { FOR_REAL_PODS } else { "" });
        let gates = if self.options.alpha_devices { format!("{DEVICE_GATES} {TAINT_RULES}") } else { String::new() };
        let nominations = if self.options.strict_nominations { NOMINATION_GATE } else { "" };
        self.write("audit.yaml", AUDIT_POLICY);
        // The `kubernetes` Service cannot have an endpoint on loopback, so nothing reconciles it.
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address={address} --advertise-address={address} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 --allow-privileged \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=signing.pub --service-account-signing-key-file=signing.key \
             --disable-admission-plugins={} {for_pods} {gates} {nominations}",
            self.etcd_url,
            self.api.port(),
            disabled.join(",")
        );
        let mut server = self.spawn("kube-apiserver", &flags);
        wait_until("the API server is ready", async || {
            assert!(server.is_running(), "the API server exited");
            self.try_call("GET", "/readyz", None).await.is_ok()
                && self.try_call("GET", "/api/v1/namespaces/default", None).await.is_ok()
        })
        .await;
        self.api_server = Some(server);
    }

    /// A scratch folder that goes with the control plane.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes an ebbtide config, over the last. It listens on loopback unless it says otherwise.
    pub fn config(&self, yaml: &str) -> PathBuf {
        let mut config: Value = serde_yaml::from_str(yaml).unwrap();
        if config["listen"].is_null() {
            config["listen"] = "127.0.0.1:0".into();
        }
        self.write("config.yaml", &serde_yaml::to_string(&config).unwrap())
    }

    /// The kubeconfig of a service account, which is created if need be. It has the rights that RBAC gives it.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let metadata = json!({"namespace": namespace, "name": account});
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.create(&path, json!({"spec": {"expirationSeconds": 7200}})).await;
        let token = issued["status"]["token"].as_str().unwrap();
        self.kubeconfig_with(&format!("{namespace}-{account}"), token)
    }

    pub(super) fn kubeconfig_with(&self, user: &str, token: &str) -> PathBuf {
        write_kubeconfig(self.dir(), &format!("kubeconfig-{user}"), self.api, token)
    }

    /// `ebbtide ARGS`, with this cluster as its `KUBECONFIG` and [`Self::dir`] as its working folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = programs::ebbtide();
        command.args(args).env("KUBECONFIG", &self.kubeconfig).current_dir(self.dir());
        command
    }

    /// Runs `ebbtide ARGS` to its end.
    pub async fn ebbtide(&self, args: &[&str]) -> Finished {
        Process::run(&mut self.command(args)).await
    }

    /// Starts `ebbtide run --config CONFIG ARGS`, listening on the returned process's `port`.
    ///
    /// It has the roles and the admission policies that the chart makes of this config, and the test fails if a policy
    /// refuses it anything. With `--kubeconfig`, for the account `default/ebbtide`, the roles are the test's own. A dry
    /// run has every right, so that only its own restraint keeps it from writing.
    pub fn daemon(&self, config: &Path, args: &[&str]) -> Process {
        self.daemon_with(config, args, json!({}))
    }

    /// With further values for the chart.
    pub fn daemon_with(&self, config: &Path, args: &[&str], values: Value) -> Process {
        let (mut command, port) = (self.command(&["run", "--config"]), free_port());
        command.arg(config).args(args).env("EBBTIDE_LISTEN", format!("127.0.0.1:{port}"));
        // The files of pools are then among the values.
        let config = &if config.is_dir() { config.join("ebbtide.yaml") } else { config.to_owned() };
        if args.contains(&"--kubeconfig") {
            self.confine_own_account(config, values);
        } else if !args.contains(&"--dry-run") {
            command.env("KUBECONFIG", self.chart_account(config, values));
        }
        let mut daemon = Process::spawn("ebbtide run", &mut command).never_saying(POLICY);
        daemon.port = port;
        daemon
    }

    /// Starts `ebbtide-sim swarm ARGS` and waits until it plays. With no config it plays only kubelets.
    pub async fn swarm(&self, config: Option<&Path>, args: &[&str]) -> Process {
        let mut command = programs::simulator();
        command.args(["swarm", "--kubeconfig"]).arg(&self.kubeconfig).args(args);
        if let Some(config) = config {
            command.arg("--config").arg(config);
        }
        for (flag, value) in SWARM_TIMING.into_iter().filter(|(flag, _)| !args.contains(flag)) {
            command.args([flag, value]);
        }
        let mut swarm = Process::spawn("ebbtide-sim swarm", &mut command);
        swarm.wait_for_output("ready:").await;
        swarm
    }
}

/// A client that does not retry.
pub async fn client_of(kubeconfig: &Path) -> Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    (config.default_retry, config.proxy_url) = (false, None);
    Client::try_from(config).unwrap()
}

pub(super) fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Waits until fewer control planes run than there are cores. The locks are files, since tests may be processes.
async fn take_turn() -> File {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    loop {
        for turn in 0..cores.min(4) {
            let lock = File::create(format!("{}/control-plane-{turn}", env!("CARGO_TARGET_TMPDIR"))).unwrap();
            if lock.try_lock().is_ok() {
                return lock;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Returns the administrator's token.
fn write_credentials(dir: &Path, api: SocketAddr) -> String {
    let server = rcgen::generate_simple_self_signed([api.ip().to_string()]).unwrap();
    let signing = rcgen::KeyPair::generate().unwrap();
    let token = digest(&signing.serialize_der());
    for (name, text) in [
        ("server.crt", server.cert.pem()),
        ("server.key", server.signing_key.serialize_pem()),
        ("signing.key", signing.serialize_pem()),
        ("signing.pub", signing.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        fs::write(dir.join(name), text).unwrap();
    }
    token
}

fn write_kubeconfig(dir: &Path, name: &str, api: SocketAddr, token: &str) -> PathBuf {
    let cluster = json!({"server": format!("https://{api}"), "certificate-authority": dir.join("server.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    fs::write(dir.join(name), serde_yaml::to_string(&kubeconfig).unwrap()).unwrap();
    dir.join(name)
}
