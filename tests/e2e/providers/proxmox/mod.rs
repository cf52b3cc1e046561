//! The Proxmox provider, against a strict stand-in.

mod cluster;
mod platform;
mod schema;

use base64::Engine;
use ebbtide_model::provider::{ProviderError, Removed};
use ebbtide_model::{FailureClass, MachineState};
use serde_json::json;

use self::cluster::TEMPLATE;
pub use self::cluster::TOKEN;
pub use self::platform::{JOIN_TOKEN, Proxmox};
use super::conformance;
use super::platform::{Platform, Subject, assert_has, by_name, names, write};
use crate::harness::free_port;

#[tokio::test]
async fn the_proxmox_provider_conforms_and_leaves_no_image_behind() {
    let proxmox = Proxmox::start().await;
    conformance::run(&proxmox).await;
    let cluster = proxmox.cluster();
    let is_in_a_drive =
        |volume: &String| cluster.vms.values().any(|vm| vm.config.get("ide2").is_some_and(|it| it.starts_with(volume)));
    assert!(cluster.isos.keys().all(|(_, volume)| is_in_a_drive(volume)));
}

#[tokio::test]
async fn a_talos_vm_is_sized_tagged_and_addressed_and_loses_its_image_once_it_has_joined() {
    let proxmox = Proxmox::start().await;
    let addresses = json!({"first": "192.0.2.10", "last": "192.0.2.10", "prefix": 24, "gateway": "192.0.2.1"});
    let settings = json!({
        "endpoints": [format!("https://127.0.0.1:{}", free_port()), proxmox.gate().url], "region": "lab",
        "clone": "full", "storage": "tank", "network": {"bridge": "vmbr1", "vlan": 30, "addresses": addresses},
    });
    let subject = Subject::with(&proxmox, "Small", settings);
    assert_has(&subject.order(&by_name(&["a", "b"])).await.unwrap_err().to_string(), "every static address");
    let machine = subject.list().await.unwrap().machines[0].clone();
    assert_eq!((machine.provider_id.as_deref(), &machine.state), (Some("proxmox://lab/5000"), &MachineState::Running));
    assert_eq!(machine.system_uuid.as_deref(), Some("00000000-0000-4000-8000-000000005000"));

    let (_, vm) = proxmox.vm(&machine.id).unwrap();
    let set = ["cores", "memory", "tags", "scsi0", "net0"].map(|key| vm.config[key].as_str());
    let network = "virtio=BC:24:11:00:13:88,firewall=1,bridge=vmbr1,tag=30";
    assert_eq!(set, ["2", "4096", "ebbtide;k8s;small", "tank:vm-5000-disk-0,size=51200M", network]);
    let user_data = proxmox.seed(&vm, "user-data").unwrap();
    assert_eq!(user_data[0]["cluster"]["token"], JOIN_TOKEN);
    assert_eq!(user_data[1], json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": machine.id}));
    let device = &proxmox.seed(&vm, "network-config").unwrap()[0]["config"][0];
    let subnet = json!({"type": "static", "address": "192.0.2.10", "netmask": "255.255.255.0", "gateway": "192.0.2.1"});
    assert_eq!((&device["mac_address"], &device["subnets"][0]), (&json!("bc:24:11:00:13:88"), &subnet));

    subject.provider.joined(&subject.spec, &machine.id).await.unwrap();
    assert_eq!(proxmox.vm(&machine.id).unwrap().1.config["ide2"], "none,media=cdrom");
    assert!(proxmox.cluster().isos.is_empty());
}

#[tokio::test]
async fn the_image_of_a_vm_that_someone_else_deleted_goes_with_the_next_order() {
    let proxmox = Proxmox::start().await;
    let subject = Subject::new(&proxmox, "g").await;
    subject.order(&by_name(&["a", "b"])).await.unwrap();
    let (vmid, vm) = proxmox.vm("a").unwrap();
    proxmox.cluster().vms.remove(&vmid);
    for other in ["ebbtide-7000-other.iso", "ebbtide-installer.iso"] {
        proxmox.cluster().isos.insert((vm.host.clone(), format!("local:iso/{other}")), Vec::new());
    }
    subject.order(&by_name(&["c"])).await.unwrap();
    let mut endings =
        Vec::from_iter(proxmox.cluster().isos.keys().map(|(_, it)| it.rsplit('-').next().unwrap().to_owned()));
    endings.sort();
    assert_eq!(endings, ["b.iso", "c.iso", "installer.iso", "other.iso"]);
}

#[tokio::test]
async fn cloud_init_comes_from_a_template_or_a_shared_snippet() {
    let proxmox = Proxmox::start().await;
    let template = write(proxmox.folder.path(), "user-data", "#cloud-config\nlabels: {{ node_labels }}\n");
    let subject = Subject::with(&proxmox, "g", json!({"join": {"cloud_init": {"file": template}}}));
    subject.order(&by_name(&["a"])).await.unwrap();
    let (_, vm) = proxmox.vm("a").unwrap();
    assert_eq!(proxmox.seed(&vm, "user-data").unwrap(), [json!({"labels": "worker-type=burst"})]);
    assert_eq!(proxmox.seed(&vm, "meta-data").unwrap()[0]["local-hostname"], "a");

    let subject = Subject::with(&proxmox, "g", json!({"join": {"snippet": "local:snippets/join.yaml"}}));
    assert_has(&subject.problems().await, "has no cloud-init drive");
    subject.order(&by_name(&["b"])).await.unwrap();
    let (vmid, vm) = proxmox.vm("b").unwrap();
    let serial = base64::engine::general_purpose::STANDARD.encode("ds=nocloud;h=b");
    let smbios = format!("base64=1,serial={serial},uuid=00000000-0000-4000-8000-{vmid:012}");
    assert_eq!(
        ["cicustom", "ipconfig0", "smbios1"].map(|key| &*vm.config[key]),
        ["user=local:snippets/join.yaml", "ip=dhcp", &smbios]
    );
    assert_eq!(proxmox.cluster().isos.len(), 1);
}

#[tokio::test]
async fn a_lost_race_for_a_vmid_moves_on_and_touches_nothing_of_the_winner() {
    let proxmox = Proxmox::start().await;
    proxmox.cluster().lost_races = 1;
    let subject = Subject::new(&proxmox, "g").await;
    subject.order(&by_name(&["a"])).await.unwrap();
    subject.remove("a").await.unwrap();
    let (_, winner) = proxmox.vm("quicker").unwrap();
    assert!(winner.is_running && winner.config["cores"] == "1" && proxmox.vm("a").is_none());
}

#[tokio::test]
async fn a_clone_that_has_no_name_yet_is_not_taken_for_gone() {
    let proxmox = Proxmox::start().await;
    let subject = Subject::new(&proxmox, "g").await;
    proxmox.gate().cut_after_writes(1);
    subject.order(&by_name(&["a"])).await.unwrap_err();
    proxmox.gate().mend();
    assert!(proxmox.vm("a").is_none() && proxmox.cluster().vms.len() == 2);
    subject.restarted().remove("a").await.unwrap();
    assert_eq!(Vec::from_iter(proxmox.cluster().vms.keys().copied()), [TEMPLATE]);
}

#[tokio::test]
async fn failed_tasks_are_classed_and_a_half_made_vm_is_listed_as_failed() {
    let proxmox = Proxmox::start().await;
    let subject = Subject::new(&proxmox, "g").await;
    let order = async |kind, words| {
        proxmox.cluster().failures.insert(kind, words);
        subject.order(&by_name(&["a"])).await
    };
    assert!(matches!(order("qmclone", "clone failed: No space left on device").await, Err(ProviderError::SoldOut(_))));
    assert!(matches!(
        order("qmclone", "cfs-lock 'storage-tank' error: got lock request timeout").await,
        Err(ProviderError::Unavailable(_))
    ));
    assert!(matches!(order("qmstart", "start failed: QEMU exited with code 1").await, Err(ProviderError::Refused(_))));
    assert!(matches!(
        subject.list().await.unwrap().machines[0].state,
        MachineState::Failed { class: FailureClass::Other, .. }
    ));
    subject.remove("a").await.unwrap();
    assert!(proxmox.vm("a").is_none() && proxmox.cluster().isos.is_empty());
}

#[tokio::test]
async fn each_host_clones_its_own_template_and_an_offline_one_gets_nothing() {
    let proxmox = Proxmox::start().await;
    proxmox.cluster().is_storage_local = true;
    assert_has(&Subject::new(&proxmox, "g").await.problems().await, "cannot be cloned to pve2");
    proxmox.cluster().add_template(9001, "pve2");
    let subject = Subject::with(&proxmox, "g", json!({"templates": {"pve2": 9001}, "refresh": "0s"}));
    assert_eq!(subject.problems().await, "");
    subject.order(&by_name(&["a", "b"])).await.unwrap();
    assert_eq!(["a", "b"].map(|name| proxmox.vm(name).unwrap().1.host), ["pve1", "pve2"]);

    proxmox.cluster().offline.insert("pve2".into());
    subject.order(&by_name(&["c"])).await.unwrap();
    assert_eq!((subject.list().await.unwrap().machines.len(), proxmox.vm("c").unwrap().1.host), (3, "pve1".into()));
    assert!(matches!(subject.remove_once("b").await, Err(ProviderError::Unavailable(_))));
}

#[tokio::test]
async fn a_protected_locked_or_hidden_vm_is_neither_stopped_nor_reported_gone() {
    let proxmox = Proxmox::start().await;
    let subject = Subject::with(&proxmox, "g", json!({"refresh": "0s"}));
    subject.order(&by_name(&["a"])).await.unwrap();
    let set = |key: &str, value: &str| {
        let (vmid, _) = proxmox.vm("a").unwrap();
        proxmox.cluster().vms.get_mut(&vmid).unwrap().config.insert(key.into(), value.into());
    };
    set("protection", "1");
    assert_has(&subject.remove_once("a").await.unwrap_err().to_string(), "someone has protected a");
    set("lock", "backup");
    assert_eq!(subject.remove_once("a").await, Ok(Removed::NotYet));
    assert_eq!(Subject::with(&proxmox, "g", json!({"owner": "other"})).list().await.unwrap().machines, []);
    proxmox.cluster().is_blind = true;
    assert_has(&subject.list().await.unwrap_err().to_string(), "lacks VM.Audit");
    assert!(subject.remove_once("a").await.is_err() && proxmox.vm("a").unwrap().1.is_running);
    assert_eq!(subject.truth().await, names(&["a"]));
}

#[tokio::test]
async fn check_names_missing_privileges_and_a_wrong_token_is_never_shown() {
    let proxmox = Proxmox::start().await;
    proxmox.cluster().lacks = vec!["VM.PowerMgmt", "Datastore.Allocate"];
    proxmox.cluster().add_stranger(5001, "theirs");
    let subject = Subject::new(&proxmox, "g").await;
    let problems = subject.problems().await;
    for problem in ["lacks VM.PowerMgmt on /vms", "lacks Datastore.Allocate on /storage/local", "VM 5001 is within"] {
        assert_has(&problems, problem);
    }
    for token in ["root@pam!x=hunter2", "hunter2"] {
        write(proxmox.folder.path(), "token", token);
        assert!(matches!(subject.restarted().list().await, Err(ProviderError::Refused(it)) if !it.contains("hunter2")));
    }
}

#[tokio::test]
async fn check_derives_the_privileges_from_every_device_of_the_template() {
    let proxmox = Proxmox::start().await;
    proxmox.cluster().lacks = vec!["SDN.Use", "Datastore.AllocateSpace"];
    proxmox.cluster().vms.get_mut(&TEMPLATE).unwrap().config.extend(cluster::settings(&[
        ("net1", "virtio=BC:24:11:00:00:01,bridge=pods,tag=7"),
        ("net2", "virtio=BC:24:11:00:00:02,bridge=hidden"),
        ("efidisk0", "fast:base-9000-disk-1,size=4M"),
        ("ide0", "images:iso/tools.iso,media=cdrom"),
        ("hostpci0", "mapping=gpu,pcie=1"),
        ("hostpci1", "0000:01:00.0,pcie=1"),
        ("usb0", "spice"),
        ("cpu", "custom-avx,flags=+aes"),
    ]));
    let problems = Subject::with(&proxmox, "g", json!({"network": {"bridge": "vmbr1"}})).problems().await;
    for problem in [
        "SDN.Use on /sdn/zones/localnetwork/vmbr0\n",
        "SDN.Use on /sdn/zones/localnetwork/vmbr1\n",
        "SDN.Use on /sdn/zones/lab/pods/7\n",
        "the SDN zone of hidden",
        "Datastore.AllocateSpace on /storage/tank",
        "Datastore.AllocateSpace on /storage/fast",
        "Mapping.Use on /mapping/pci/gpu",
        "Mapping.Use on /mapping/cpu/avx",
        "its hostpci1 is passed through directly",
    ] {
        assert_has(&problems, problem);
    }
    assert!(!problems.contains("usb0") && !problems.contains("/storage/images"), "{problems}");
}

#[tokio::test]
async fn a_vm_that_may_not_be_tagged_is_made_and_can_be_protected_whichever_way_errors_are_told() {
    for is_old in [false, true] {
        let proxmox = Proxmox::start().await;
        proxmox.cluster().restricts_tags = true;
        proxmox.cluster().is_old = is_old;
        let subject = Subject::new(&proxmox, "g").await;
        subject.order(&by_name(&["a"])).await.unwrap();
        let (vmid, mut vm) = proxmox.vm("a").unwrap();
        assert_eq!((vm.is_running, &*vm.config["tags"], &*vm.config["cores"]), (true, "k8s", "2"));

        vm.is_running = false;
        vm.config.insert("protection".into(), "1".into());
        proxmox.cluster().vms.insert(vmid, vm);
        assert_has(&subject.remove_once("a").await.unwrap_err().to_string(), "someone has protected a");
    }
}
