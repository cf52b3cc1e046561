//! What the kubelet will leave for pods, by the formulas of EKS's images as Karpenter has them.

use ebbtide_model::config::provider::{Ec2Config, Ec2Kubelet, ImageFamily};
use ebbtide_model::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources};

use super::instance_type::{Arch, InstanceType};

const MIB: i64 = 1 << 20;

/// `disk` is the size in bytes of the volume that holds the kubelet's folder.
pub fn allocatable(kind: &InstanceType, config: &Ec2Config, disk: i64) -> Resources {
    let (kubelet, is_bottlerocket) = (&config.kubelet, config.image_family == ImageFamily::Bottlerocket);
    let mut pods = kubelet.max_pods.map_or(kind.addressable_pods, i64::from);
    if let Some(per_core) = kubelet.pods_per_core.filter(|count| *count > 0 && !is_bottlerocket) {
        pods = pods.min(i64::from(per_core) * kind.cpus);
    }
    let left = |resource: &str, capacity: i64, usually_reserved: i64, margin: i64| {
        let for_kubernetes = kubelet.kube_reserved.get(resource).copied().unwrap_or(usually_reserved);
        let for_system = kubelet.system_reserved.get(resource).copied().unwrap_or(0);
        [for_kubernetes, for_system, margin].into_iter().fold(capacity, i64::saturating_sub).max(0)
    };
    let margin = |signal: &str, usual: &str, capacity: i64| {
        Ec2Kubelet::margin(kubelet.eviction_hard.get(signal).map_or(usual, String::as_str), capacity).unwrap_or(0)
    };

    let cpu = left(CPU, kind.cpus * 1000, reserved_millicores(kind.cpus), 0);
    // Outside Bottlerocket, the reservation ignores `max_pods`.
    let reserved = (255 + 11 * if is_bottlerocket { pods } else { kind.addressable_pods }) * MIB;
    let memory = visible_memory(kind);
    let memory = left(MEMORY, memory, reserved, margin("memory.available", "100Mi", memory));
    let disk = kind.local_gb.filter(|_| config.use_instance_store).map_or(disk, |size| size * 1_000_000_000);
    let disk = left(EPHEMERAL_STORAGE, disk, 1024 * MIB, margin("nodefs.available", "10%", disk));

    let mut allocatable = Resources::new(cpu, memory, pods);
    allocatable.set(EPHEMERAL_STORAGE, disk);
    allocatable += &kind.devices;
    allocatable
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(cpus: i64) -> i64 {
    60 + 10 * (cpus - 1).clamp(0, 1) + 5 * (cpus - 2).clamp(0, 2) + 5 * (cpus - 4).max(0) / 2
}

/// The hypervisor and the kernel take up to 7.5%, and Graviton's kernel sets 64 MiB aside first.
fn visible_memory(kind: &InstanceType) -> i64 {
    let mib = kind.memory_mib - if kind.arch == Arch::Arm64 { 64 } else { 0 };
    (mib - (mib * 75 + 999) / 1000) * MIB
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::providers::shared::aws::xml::Xml;

    fn kind(name: &str, arch: &str, [cpus, mib, interfaces, addresses]: [u32; 4]) -> InstanceType {
        let item = format!(
            "<item><instanceType>{name}</instanceType><vCpuInfo><defaultVCpus>{cpus}</defaultVCpus></vCpuInfo>\
             <processorInfo><supportedArchitectures><item>{arch}</item></supportedArchitectures></processorInfo>\
             <memoryInfo><sizeInMiB>{mib}</sizeInMiB></memoryInfo>\
             <instanceStorageInfo><totalSizeInGB>75</totalSizeInGB></instanceStorageInfo>\
             <networkInfo><maximumNetworkInterfaces>{interfaces}</maximumNetworkInterfaces>\
             <ipv4AddressesPerInterface>{addresses}</ipv4AddressesPerInterface></networkInfo></item>"
        );
        InstanceType::read(&Xml::parse(item.as_bytes()).unwrap()).unwrap()
    }

    /// Millicores, MiB, pods and MiB of disk.
    fn figures(kind: &InstanceType, mut settings: Value) -> [i64; 4] {
        (settings["region"], settings["cluster"]) = ("eu-west-1".into(), "prod".into());
        let left = allocatable(kind, &serde_json::from_value(settings).unwrap(), 20 << 30);
        [left.cpu(), left.memory() / MIB, left.pods(), left.get(EPHEMERAL_STORAGE) / MIB]
    }

    #[test]
    fn the_defaults_give_the_figures_that_karpenter_publishes() {
        for (name, arch, shape, published) in [
            ("m5.large", "x86_64", [2, 8192, 3, 10], [1930, 6903, 29, 17 << 10]),
            ("t3.micro", "x86_64", [2, 1024, 2, 2], [1930, 548, 4, 17 << 10]),
            ("c6g.medium", "arm64", [1, 2048, 2, 4], [940, 1392, 8, 17 << 10]),
            ("m7g.xlarge", "arm64", [4, 16384, 4, 15], [3920, 14103, 58, 17 << 10]),
            ("r5.24xlarge", "x86_64", [96, 786_432, 15, 50], [95690, 718_987, 737, 17 << 10]),
        ] {
            assert_eq!(figures(&kind(name, arch, shape), json!({})), published, "{name}");
        }
    }

    #[test]
    fn the_kubelets_settings_change_them() {
        let kind = kind("m5d.large", "x86_64", [2, 8192, 3, 10]);
        let reserving = json!({
            "kube_reserved": {"cpu": "200m"},
            "system_reserved": {"cpu": "100m", "memory": "1Gi"},
            "eviction_hard": {"memory.available": "500Mi", "nodefs.available": "20%"},
        });
        for (settings, expected) in [
            (json!({"kubelet": {"max_pods": 110}}), [1930, 6903, 110, 17408]),
            (json!({"kubelet": {"max_pods": 110}, "image_family": "bottlerocket"}), [1930, 6012, 110, 17408]),
            (json!({"kubelet": {"pods_per_core": 4}}), [1930, 6903, 8, 17408]),
            (json!({"kubelet": reserving}), [1700, 5479, 29, 15360]),
            (json!({"use_instance_store": true}), [1930, 6903, 29, 63349]),
        ] {
            assert_eq!(figures(&kind, settings.clone()), expected, "{settings}");
        }
    }
}
