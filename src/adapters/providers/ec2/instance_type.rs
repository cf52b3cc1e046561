//! An instance type: its hardware, and the labels that Karpenter gives its nodes.

use ebbtide_model::{Labels, Name, Resources, keys};

use crate::providers::shared::aws::xml::Xml;

pub const BOOT_MODES: [&str; 2] = ["legacy-bios", "uefi"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    pub fn at_aws(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "x86_64" }
    }

    fn label(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

/// The drivers that an image needs for the type's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drivers {
    Standard,
    Nvidia,
    Neuron,
    Other,
}

impl Drivers {
    pub const ALL: [Self; 4] = [Self::Standard, Self::Nvidia, Self::Neuron, Self::Other];
}

#[derive(Debug)]
pub struct InstanceType {
    pub name: Name,
    pub arch: Arch,
    /// Those of [`BOOT_MODES`] that it supports.
    pub boot_modes: Vec<&'static str>,
    pub cpus: i64,
    pub memory_mib: i64,
    /// How many pods the VPC CNI has addresses for.
    pub addressable_pods: i64,
    /// The size of the instance store.
    pub local_gb: Option<i64>,
    /// GPUs and other accelerators, by the names that their device plugins use.
    pub devices: Resources,
    pub drivers: Drivers,
    /// For EBS volumes, the node's own disks included.
    pub volume_slots: Option<u32>,
    pub labels: Labels,
    pub sells_on_demand: bool,
    pub sells_spot: bool,
    pub zones: Vec<Name>,
}

impl InstanceType {
    /// `None` for a type that cannot be a Linux node, such as a Mac.
    pub fn read(item: &Xml) -> Option<Self> {
        let count = |path: &str| item.value::<u16>(path).filter(|count| *count > 0).map(i64::from);
        let arch = Arch::ALL.into_iter().find(|it| item.lists("processorInfo/supportedArchitectures", it.at_aws()))?;
        let default_card = item.text("networkInfo/defaultNetworkCardIndex");
        let card = item.items("networkInfo/networkCards").iter().find(|it| it.text("networkCardIndex") == default_card);
        let interfaces = card.and_then(|card| card.value::<u16>("maximumNetworkInterfaces")).map(i64::from);
        let interfaces = interfaces.or(count("networkInfo/maximumNetworkInterfaces"))?;
        // On most types the first network interface takes one of the same slots.
        let shared_slots = u32::from(item.text("ebsInfo/attachmentLimitType") == "shared");
        let (devices, drivers) = devices(item);
        Some(Self {
            name: Some(item.text("instanceType")).filter(|it| it.contains('.') && keys::is_label_value(it))?.into(),
            arch,
            boot_modes: BOOT_MODES.into_iter().filter(|mode| item.lists("supportedBootModes", mode)).collect(),
            cpus: count("vCpuInfo/defaultVCpus")?,
            memory_mib: item.value::<u32>("memoryInfo/sizeInMiB")?.into(),
            addressable_pods: interfaces * (count("networkInfo/ipv4AddressesPerInterface")? - 1) + 2,
            local_gb: item.value::<u32>("instanceStorageInfo/totalSizeInGB").map(i64::from),
            devices,
            drivers,
            volume_slots: item.value::<u32>("ebsInfo/maximumEbsAttachments").map(|it| it.saturating_sub(shared_slots)),
            labels: labels(item, arch),
            sells_on_demand: item.lists("supportedUsageClasses", "on-demand"),
            sells_spot: item.lists("supportedUsageClasses", "spot"),
            zones: Vec::new(),
        })
    }

    /// Types share a vCPU quota with the others of their class.
    pub fn quota_class(&self) -> &str {
        match category(&self.name) {
            "g" | "gr" | "vt" => "g",
            class @ ("dl" | "f" | "hpc" | "inf" | "p" | "trn" | "u" | "x") => class,
            _ => "standard",
        }
    }
}

/// `m` of `m5d.large`.
fn category(name: &str) -> &str {
    name.split(|c: char| !c.is_ascii_lowercase()).next().unwrap_or_default()
}

fn devices(item: &Xml) -> (Resources, Drivers) {
    let count = |device: &Xml, path: &str| device.value::<u16>(path).map_or(0, i64::from);
    let (mut devices, mut drivers) = (Resources::default(), Drivers::Standard);
    let mut add = |resource: &str, count: i64| devices.set(resource, devices.get(resource) + count);
    for gpu in item.items("gpuInfo/gpus") {
        let maker = gpu.text("manufacturer");
        drivers = if maker == "NVIDIA" { Drivers::Nvidia } else { Drivers::Other };
        match maker {
            "NVIDIA" => add("nvidia.com/gpu", count(gpu, "count")),
            "AMD" => add("amd.com/gpu", count(gpu, "count")),
            "Habana" => add("habana.ai/gaudi", count(gpu, "count")),
            _ => {}
        }
    }
    for device in item.items("neuronInfo/neuronDevices") {
        drivers = Drivers::Neuron;
        add("aws.amazon.com/neuron", count(device, "count"));
        add("aws.amazon.com/neuroncore", count(device, "count") * count(device, "coreInfo/count"));
    }
    (devices, drivers)
}

fn labels(item: &Xml, arch: Arch) -> Labels {
    let name = item.text("instanceType");
    let (family, size) = name.split_once('.').unwrap_or_default();
    let mut labels = Labels::from_iter([
        (keys::INSTANCE_TYPE, name),
        (keys::BETA_INSTANCE_TYPE, name),
        (keys::ARCH, arch.label()),
        (keys::BETA_ARCH, arch.label()),
        (keys::OS, "linux"),
        // Empty on bare metal.
        ("karpenter.k8s.aws/instance-hypervisor", item.text("hypervisor")),
    ]);
    let mut add = |key: &str, value: &str| {
        let value = value.to_lowercase().replace(' ', "-");
        if !value.is_empty() && keys::is_label_value(&value) {
            labels.insert(format!("karpenter.k8s.aws/instance-{key}"), value);
        }
    };
    let thousandfold = |amount: f64| if amount > 0.0 { format!("{:.0}", amount * 1000.0) } else { String::new() };
    add("category", category(name));
    // In `u-6tb1`, the number before `tb` is the memory.
    let numbered = family.strip_prefix("u-").and_then(|rest| rest.split_once("tb")).map_or(family, |(_, rest)| rest);
    add("generation", numbered.split(|c: char| !c.is_ascii_digit()).find(|it| !it.is_empty()).unwrap_or_default());
    add("family", family);
    add("size", size);
    add("capability-flex", if family.contains("-flex") { "true" } else { "false" });
    add("tenancy", "default");
    add("cpu", item.text("vCpuInfo/defaultVCpus"));
    add("cpu-manufacturer", item.text("processorInfo/manufacturer"));
    let clock = item.value("processorInfo/sustainedClockSpeedInGhz").unwrap_or(0.0);
    add("cpu-sustained-clock-speed-mhz", &thousandfold(clock));
    add("memory", item.text("memoryInfo/sizeInMiB"));
    add("encryption-in-transit-supported", item.text("networkInfo/encryptionInTransitSupported"));
    let cards = item.items("networkInfo/networkCards").iter();
    add("network-bandwidth", &thousandfold(cards.filter_map(|it| it.value::<f64>("baselineBandwidthInGbps")).sum()));
    if item.text("ebsInfo/ebsOptimizedSupport") == "default" {
        add("ebs-bandwidth", item.text("ebsInfo/ebsOptimizedInfo/maximumBandwidthInMbps"));
    }
    if item.text("instanceStorageInfo/nvmeSupport") != "unsupported" {
        add("local-nvme", item.text("instanceStorageInfo/totalSizeInGB"));
    }
    if let [gpu] = item.items("gpuInfo/gpus") {
        add("gpu-name", gpu.text("name"));
        add("gpu-manufacturer", gpu.text("manufacturer"));
        add("gpu-count", gpu.text("count"));
        add("gpu-memory", gpu.text("memoryInfo/sizeInMiB"));
    }
    let accelerator =
        match (item.items("neuronInfo/neuronDevices"), item.items("inferenceAcceleratorInfo/accelerators")) {
            ([device], _) => Some((device, "aws")),
            ([], [device]) => Some((device, device.text("manufacturer"))),
            _ => None,
        };
    if let Some((device, maker)) = accelerator {
        add("accelerator-name", device.text("name"));
        add("accelerator-manufacturer", maker);
        add("accelerator-count", device.text("count"));
    }
    labels
}
