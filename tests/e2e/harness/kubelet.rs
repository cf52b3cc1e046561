//! A real kubelet and containerd, and images for them. Only for a test in a sandbox, which ends their containers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use super::{ControlPlane, Process, command, find_program, is_ready, left_out, sandbox, wait_until};

const PROGRAMS: [&str; 6] = ["kubelet", "containerd", "ctr", "runc", "buildah", "busybox"];
const PLUGIN_FOLDERS: [&str; 2] = ["/usr/lib/cni", "/opt/cni/bin"];
const PAUSE_IMAGE: &str = "localhost/pause:1";

pub struct Kubelet {
    processes: Vec<Process>,
    dir: PathBuf,
}

fn plugins() -> Option<&'static str> {
    PLUGIN_FOLDERS.into_iter().find(|folder| Path::new(folder).join("ptp").is_file())
}

impl Kubelet {
    /// Its Node's name.
    pub const NAME: &str = "real";

    /// If not, the test is left out.
    pub fn is_installed() -> bool {
        if plugins().is_none() {
            left_out("the CNI plugins");
            return false;
        }
        PROGRAMS.into_iter().all(|program| find_program(program).is_some())
    }

    /// Waits until its Node is Ready. The control plane needs `real_pods`.
    pub async fn start(plane: &ControlPlane) -> Self {
        assert!(sandbox::is_inside(), "outside a sandbox, a kubelet would change this machine");
        // It will have mounts in it, so it is left for the sandbox to remove.
        let mut node = Self { processes: Vec::new(), dir: env::temp_dir().join("node") };
        node.start_containerd().await;
        node.build_pause_image().await;

        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "address": sandbox::NODE, "healthzPort": 0, "resolvConf": "",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "volumePluginDir": node.dir.join("volume-plugins"),
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failCgroupV1": false, "failSwapOn": false,
            "makeIPTablesUtilChains": false, "oomScoreAdj": 0,
            // A machine that is short of disk must neither evict the pods nor collect the images.
            "evictionHard": {"nodefs.available": "0%"}, "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": false, "runtimeRequestTimeout": "4m",
        });
        node.write("kubelet.json", &config.to_string());
        let mut kubelet = node.command("kubelet");
        kubelet.args(["--config=kubelet.json", "--cert-dir=pki", "--node-ip", sandbox::NODE]);
        kubelet.args(["--hostname-override", Self::NAME, "--kubeconfig"]).arg(&plane.kubeconfig);
        let mut kubelet = Process::spawn("kubelet", kubelet.arg("--root-dir").arg(node.dir.join("kubelet")));
        wait_until("the real node is Ready", async || {
            assert!(kubelet.is_running(), "the kubelet exited");
            plane.node(Self::NAME).await.is_some_and(|node| is_ready(&node))
        })
        .await;
        node.processes.insert(0, kubelet.terse());
        node
    }

    async fn start_containerd(&mut self) {
        let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.1/32"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
        self.write("cni/pods.conflist", &network.to_string());
        let (dir, plugins) = (self.dir.display(), plugins().unwrap());
        let config = format!(
            r#"version = 2
            root = "{dir}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            containerd = {{snapshotter = "native"}}
            cni = {{bin_dir = "{plugins}", conf_dir = "{dir}/cni"}}
            "#
        );
        self.write("containerd.toml", &config);
        let mut containerd = Process::spawn("containerd", self.command("containerd").arg("--config=containerd.toml"));
        containerd.wait_for_output("containerd successfully booted").await;
        self.processes.push(containerd.terse());
    }

    async fn build_pause_image(&self) {
        let text = "FROM scratch\nCOPY busybox /\nUSER 65535\nENTRYPOINT [\"/busybox\", \"sleep\", \"1d\"]\n";
        self.write("pause/Dockerfile", text);
        fs::copy(find_program("busybox").unwrap(), self.dir.join("pause/busybox")).unwrap();
        self.build_image(PAUSE_IMAGE, &["pause"]).await;
    }

    /// Runs `buildah build ARGS`, and gives the image to containerd. Returns its archive.
    pub async fn build_image(&self, tag: &str, args: &[&str]) -> PathBuf {
        let buildah = || {
            let mut buildah = self.command("buildah");
            buildah.args(["--storage-driver=vfs", "--root"]).arg(self.dir.join("buildah"));
            buildah
        };
        Process::run(buildah().args(["build", "--pull=never", "--format=docker", "--tag", tag]).args(args))
            .await
            .success();
        let archive = format!("{}.tar", tag.replace(['/', ':'], "-"));
        Process::run(buildah().args(["push", tag, &format!("docker-archive:{archive}:{tag}")])).await.success();
        let import = ["--namespace=k8s.io", "images", "import", "--snapshotter=native", &archive];
        Process::run(self.command("ctr").args(import)).await.success();
        self.dir.join(archive)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = command(find_program(program).unwrap());
        command.current_dir(&self.dir).env_remove("CONTAINERD_ADDRESS");
        command
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
