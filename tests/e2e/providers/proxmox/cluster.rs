//! A stand-in for a Proxmox cluster of two hosts, written from the API's schema and sources.
//!
//! Time is counted in calls. A task takes a few, and the cluster's list of VMs is brought up to date only now and then.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::schema::{self, Params, Refusal, bad, fault, verify};
use crate::providers::gate::Call;

pub const TOKEN: &str = "ebbtide@pve!scaler=0f1e2d3c-aaaa-bbbb-cccc-0123456789ab";
pub const TEMPLATE: u32 = 9000;
const HOSTS: [&str; 2] = ["pve1", "pve2"];
const LIST_LAG: u64 = 40;
const SETTINGS: &str =
    "digest description sockets cores memory balloon tags delete net0 ide2 cicustom smbios1 ipconfig0 nameserver";

#[derive(Clone)]
pub struct Vm {
    pub host: String,
    pub config: Params,
    pub is_running: bool,
}

type Effect = Box<dyn FnOnce(&mut Cluster) -> Result<(), String> + Send>;

struct Task {
    upid: String,
    due: u64,
    effect: Option<Effect>,
    exit: Option<String>,
}

#[derive(Default)]
pub struct Cluster {
    pub vms: BTreeMap<u32, Vm>,
    /// By host and volume.
    pub isos: BTreeMap<(String, String), Vec<u8>>,
    pub host_memory_gib: u64,
    pub offline: BTreeSet<String>,
    /// The next task of each of these types fails with these words.
    pub failures: BTreeMap<&'static str, &'static str>,
    /// This many clones lose their VMID to someone else after it was found free.
    pub lost_races: u32,
    /// The token sees no VM.
    pub is_blind: bool,
    pub is_storage_local: bool,
    /// The datacenter lets the token set no new tag.
    pub restricts_tags: bool,
    /// As before libpve-http-server-perl 5.2.0, an error's message is only in the status line.
    pub is_old: bool,
    pub lacks: Vec<&'static str>,
    tasks: Vec<Task>,
    calls: u64,
    listed: Vec<Value>,
}

pub fn settings(pairs: &[(&str, &str)]) -> Params {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self { host_memory_gib: 128, ..Self::default() };
        cluster.add_template(TEMPLATE, "pve1");
        cluster
    }

    pub fn add_template(&mut self, vmid: u32, host: &str) {
        let config = settings(&[
            ("name", "talos"),
            ("template", "1"),
            ("protection", "1"),
            ("tags", "k8s"),
            ("cores", "1"),
            ("memory", "2048"),
            ("scsi0", "tank:base-9000-disk-0,size=4G"),
            ("net0", "virtio=BC:24:11:00:00:00,bridge=vmbr0,firewall=1"),
        ]);
        self.vms.insert(vmid, Vm { host: host.into(), config, is_running: false });
        self.listed = self.rows(None);
    }

    pub fn add_stranger(&mut self, vmid: u32, name: &str) {
        let config = settings(&[("name", name), ("tags", "ebbtide"), ("cores", "1"), ("memory", "1024")]);
        self.vms.insert(vmid, Vm { host: "pve1".into(), config, is_running: true });
    }

    pub fn answer(&mut self, call: &Call) -> Result<Value, Refusal> {
        if call.headers().get("authorization").is_none_or(|it| *it != format!("PVEAPIToken={TOKEN}")) {
            return Err((401, Value::Null));
        }
        self.tick();
        let (params, file) = schema::read(call)?;
        let path = call.uri().path().strip_prefix("/api2/json/").ok_or_else(|| fault("no such file"))?;
        let parts: Vec<String> =
            path.split('/').map(|part| schema::decode(&format!("p={part}"))["p"].clone()).collect();
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        match (call.method().as_str(), &parts[..]) {
            ("GET", ["cluster", "resources"]) => verify(&params, "type").map(|()| self.resources()),
            ("GET", ["cluster", "nextid"]) => match verify(&params, "!vmid").map(|()| &params["vmid"])? {
                vmid if self.vms.contains_key(&vmid.parse().unwrap()) => {
                    Err(bad("vmid", &format!("VM {vmid} already exists")))
                }
                vmid => Ok(vmid.as_str().into()),
            },
            ("GET", ["cluster", "sdn", "vnets"]) => Ok(json!([{"vnet": "pods", "zone": "lab"}])),
            ("GET", ["access", "permissions"]) => {
                verify(&params, "!path").map(|()| json!({&params["path"]: self.privileges()}))
            }
            (_, ["nodes", host, ..]) if self.offline.contains(*host) => {
                Err((595, json!({"message": "No route to host"})))
            }
            ("GET", ["nodes", host, "qemu"]) => verify(&params, "full").map(|()| self.rows(Some(host)).into()),
            ("GET", ["nodes", host, "tasks", rest @ ..]) => self.task_call(host, rest, &params),
            (method, ["nodes", host, "qemu", vmid, rest @ ..]) => {
                self.vm_call(method, host, vmid.parse().unwrap(), rest, params)
            }
            (method, ["nodes", host, "storage", storage, rest @ ..]) => {
                self.storage_call(method, host, storage, rest, params, file)
            }
            _ => Err((501, json!({"message": "not implemented"}))),
        }
    }

    fn tick(&mut self) {
        self.calls += 1;
        for index in 0..self.tasks.len() {
            let is_due = self.tasks[index].due <= self.calls;
            if let Some(effect) = self.tasks[index].effect.take_if(|_| is_due) {
                let success = if index % 2 == 0 { "OK" } else { "WARNINGS: 1" };
                self.tasks[index].exit = Some(effect(self).err().unwrap_or(success.into()));
            }
        }
        if self.calls.is_multiple_of(LIST_LAG) {
            self.listed = self.rows(None);
        }
    }

    fn start_task(&mut self, host: &str, kind: &str, id: u32, mut effect: Effect) -> Value {
        let upid = format!("UPID:{host}:{:08X}:0000ABCD:6A000000:{kind}:{id}:ebbtide@pve!scaler:", self.tasks.len());
        if let Some(words) = self.failures.remove(kind) {
            effect = Box::new(move |_| Err(words.into()));
        }
        let due = self.calls + if kind == "qmclone" { 5 } else { 1 };
        self.tasks.push(Task { upid: upid.clone(), due, effect: Some(effect), exit: None });
        upid.into()
    }

    fn privileges(&self) -> Value {
        let of_vms = "Allocate Audit Clone PowerMgmt Config.CDROM Config.CPU Config.Cloudinit Config.Disk Config.HWType \
            Config.Memory Config.Network Config.Options";
        let others =
            "Sys.Audit SDN.Use Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit";
        let all = of_vms.split(' ').map(|it| format!("VM.{it}")).chain(others.split(' ').map(str::to_owned));
        all.filter(|it| !self.lacks.contains(&it.as_str())).map(|it| (it, 0)).collect()
    }

    fn rows(&self, host: Option<&str>) -> Vec<Value> {
        let shown = self.vms.iter().filter(|(_, vm)| !self.is_blind && host.is_none_or(|host| vm.host == host));
        let row = |(vmid, vm): (&u32, &Vm)| {
            let number = |key| vm.config.get(key).map_or(0, |text: &String| text.parse::<u64>().unwrap());
            let status = if vm.is_running { "running" } else { "stopped" };
            let mut row = json!({"vmid": vmid, "name": vm.config.get("name"), "status": status, "maxmem": number("memory") << 20});
            row["template"] = number("template").into();
            match host {
                Some(_) => (row["cpus"], row["vmid"]) = (number("cores").into(), vmid.to_string().into()),
                None => {
                    (row["maxcpu"], row["type"], row["node"]) =
                        (number("cores").into(), "qemu".into(), vm.host.clone().into())
                }
            }
            row
        };
        shown.map(row).collect()
    }

    fn resources(&self) -> Value {
        let host = |name: &str| {
            let status = if self.offline.contains(name) { "offline" } else { "online" };
            json!({"type": "node", "node": name, "status": status, "maxcpu": 64, "maxmem": self.host_memory_gib << 30, "mem": 0})
        };
        HOSTS.map(host).into_iter().chain(self.listed.iter().filter(|_| !self.is_blind).cloned()).collect()
    }

    fn task_call(&self, host: &str, rest: &[&str], params: &Params) -> Result<Value, Refusal> {
        let mut tasks = self.tasks.iter().filter(|task| task.upid.split(':').nth(1) == Some(host));
        if let [upid, "status"] = rest {
            let task = tasks.find(|task| task.upid == *upid).ok_or_else(|| bad("upid", "no such task"))?;
            return Ok(
                json!({"status": if task.exit.is_some() { "stopped" } else { "running" }, "exitstatus": task.exit}),
            );
        }
        verify(params, "source !typefilter limit")?;
        let wants_active = params.get("source").is_some_and(|source| source == "active");
        let shown =
            tasks.filter(|task| task.exit.is_none() == wants_active && task.upid.contains(&params["typefilter"]));
        Ok(shown.map(|task| json!({"upid": task.upid, "id": task.upid.split(':').nth(6)})).collect())
    }

    fn storage_call(
        &mut self,
        method: &str,
        host: &str,
        storage: &str,
        rest: &[&str],
        params: Params,
        file: Vec<u8>,
    ) -> Result<Value, Refusal> {
        match (method, rest) {
            ("GET", ["status"]) if storage == "local" => Ok(json!({"content": "iso,snippets", "shared": 0})),
            ("GET", ["status"]) => Ok(json!({"content": "images", "shared": u8::from(!self.is_storage_local)})),
            ("GET", ["content"]) => {
                Ok(self.isos.keys().filter(|(at, _)| at == host).map(|(_, it)| json!({"volid": it})).collect())
            }
            ("POST", ["upload"]) => {
                verify(&params, "!content !filename checksum checksum-algorithm")?;
                let key = (host.to_owned(), format!("{storage}:iso/{}", params["filename"]));
                let store = move |cluster: &mut Self| {
                    cluster.isos.insert(key, file);
                    Ok(())
                };
                // The task runs on the host that took the upload.
                Ok(self.start_task("pve1", "imgcopy", 0, Box::new(store)))
            }
            ("DELETE", ["content", volume]) => {
                let key = (host.to_owned(), (*volume).to_owned());
                Ok(self.start_task(
                    host,
                    "imgdel",
                    0,
                    Box::new(move |it| it.isos.remove(&key).map(drop).ok_or("no such volume".into())),
                ))
            }
            _ => Err((501, Value::Null)),
        }
    }

    fn vm_call(
        &mut self,
        method: &str,
        host: &str,
        vmid: u32,
        rest: &[&str],
        params: Params,
    ) -> Result<Value, Refusal> {
        if self.is_blind {
            return Err((403, json!({"message": "Permission check failed"})));
        }
        let missing = || fault(format!("Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist"));
        let vm = self.vms.get(&vmid).filter(|vm| vm.host == host).ok_or_else(missing)?.clone();
        let change = |change: fn(&mut Vm)| -> Effect {
            Box::new(move |it| it.vms.get_mut(&vmid).map(change).ok_or("gone".into()))
        };
        let has_iso = |drive: &String| self.isos.keys().any(|(at, it)| at == host && drive.starts_with(it));
        let lacks_iso =
            |config: &Params| config.get("ide2").is_some_and(|drive| drive.contains(":iso/") && !has_iso(drive));
        match (method, rest) {
            ("GET", ["config"]) => Ok(vm.config.clone().into_iter().chain([("digest".into(), digest(&vm))]).collect()),
            ("GET", ["status", "current"]) => Ok(json!({"status": if vm.is_running { "running" } else { "stopped" }})),
            _ if vm.config.contains_key("lock") => Err(fault(format!("VM is locked ({})", vm.config["lock"]))),
            ("POST", ["clone"]) => self.clone_vm(vmid, vm, params),
            ("PUT", ["config"]) if lacks_iso(&params) => Err(fault("volume does not exist")),
            ("PUT", ["config"]) => self.configure(vmid, params),
            ("PUT", ["resize"]) => {
                verify(&params, "!disk !size digest")?;
                let disk = format!("tank:vm-{vmid}-disk-0,size={}", params["size"]);
                let grow = move |it: &mut Self| {
                    it.vms
                        .get_mut(&vmid)
                        .unwrap()
                        .config
                        .insert(params["disk"].clone(), disk)
                        .map(drop)
                        .ok_or("no such disk".into())
                };
                Ok(self.start_task(host, "resize", vmid, Box::new(grow)))
            }
            ("POST", ["status", "start"]) if vm.is_running => Err(fault(format!("VM {vmid} already running"))),
            ("POST", ["status", "start"]) if lacks_iso(&vm.config) => Err(fault("volume does not exist")),
            ("POST", ["status", "start"]) => {
                Ok(self.start_task(host, "qmstart", vmid, change(|vm| vm.is_running = true)))
            }
            ("POST", ["status", "stop"]) => {
                Ok(self.start_task(host, "qmstop", vmid, change(|vm| vm.is_running = false)))
            }
            ("DELETE", []) if vm.is_running => Err(fault(format!("VM {vmid} is running - destroy failed"))),
            ("DELETE", []) if vm.config.contains_key("protection") => Err(fault("protection mode enabled")),
            ("DELETE", []) => {
                verify(&params, "purge")?;
                Ok(self.start_task(
                    host,
                    "qmdestroy",
                    vmid,
                    Box::new(move |it| it.vms.remove(&vmid).map(drop).ok_or("gone".into())),
                ))
            }
            _ => Err((501, Value::Null)),
        }
    }

    fn configure(&mut self, vmid: u32, mut params: Params) -> Result<Value, Refusal> {
        verify(&params, SETTINGS)?;
        if self.restricts_tags && params.contains_key("tags") {
            return Err((
                403,
                json!({"message": "Permission check failed (/, Sys.Modify for modifying tag 'ebbtide')"}),
            ));
        }
        let vm = self.vms.get_mut(&vmid).unwrap();
        if params.remove("digest").is_some_and(|sent| sent != digest(vm)) {
            return Err(fault("checksum mismatch (file change by other user?)"));
        }
        let deleted = params.remove("delete").unwrap_or_default();
        vm.config.retain(|key, _| !deleted.split(',').any(|it| it == key));
        vm.config.extend(params);
        Ok(Value::Null)
    }

    fn clone_vm(&mut self, template: u32, mut vm: Vm, mut params: Params) -> Result<Value, Refusal> {
        verify(&params, "!newid name description full target storage pool")?;
        let (host, vmid) = (vm.host.clone(), params["newid"].parse().unwrap());
        let taken = format!("unable to create VM {vmid}: config file already exists");
        if params.contains_key("storage") && params.get("full").is_none_or(|full| full == "0") {
            return Err(fault("parameter 'storage' not allowed for linked clones"));
        } else if params.contains_key("target") && self.is_storage_local {
            return Err(fault("can't clone VM to node (VM uses local storage)"));
        } else if self.vms.contains_key(&vmid) {
            return Err(fault(taken));
        } else if self.lost_races > 0 {
            self.lost_races -= 1;
            self.add_stranger(vmid, "quicker");
            return Ok(self.start_task(&host, "qmclone", template, Box::new(|_| Err(taken))));
        }
        if !self.failures.contains_key("qmclone") {
            self.vms.insert(vmid, Vm { config: settings(&[("lock", "clone")]), ..vm.clone() });
        }
        vm.host = params.remove("target").unwrap_or(vm.host);
        vm.config.remove("template");
        vm.config.extend(["name", "description"].into_iter().filter_map(|key| params.remove_entry(key)));
        vm.config.insert("smbios1".into(), format!("uuid=00000000-0000-4000-8000-{vmid:012}"));
        vm.config.insert(
            "net0".into(),
            format!("virtio=BC:24:11:00:{:02X}:{:02X},bridge=vmbr0,firewall=1", vmid >> 8, vmid % 256),
        );
        Ok(self.start_task(
            &host,
            "qmclone",
            template,
            Box::new(move |it| it.vms.insert(vmid, vm).map(drop).ok_or("gone".into())),
        ))
    }
}

fn digest(vm: &Vm) -> String {
    use sha2::Digest;
    format!("{:.40x}", sha2::Sha256::digest(format!("{:?}", vm.config)))
}
