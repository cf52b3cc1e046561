//! What Proxmox asks of a token that clones a template, by the template's devices.

use std::collections::BTreeSet;

use ebbtide_model::config::provider::ProxmoxConfig;
use serde_json::Value;

use super::client::text;
use super::vm::Vm;

const DISKS: [&str; 6] = ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate"];

#[derive(Default)]
pub struct Needs {
    /// Each path of the access control list, with the privilege on it.
    pub privileges: BTreeSet<(String, &'static [&'static str])>,
    /// The bridges that may be VNets of a zone that the token cannot see.
    pub unknown_bridges: BTreeSet<String>,
    /// The devices that are passed through with no mapping, which only root may clone.
    pub root_only: Vec<String>,
}

impl Needs {
    /// `vnets` is the cluster's list of them.
    pub fn of(config: &ProxmoxConfig, template: &Vm, vnets: &[Value]) -> Self {
        let mut needs = Self::default();
        for key in template.config.as_object().into_iter().flat_map(|settings| settings.keys()) {
            let property = |name| template.property(key, name);
            // A setting's first part may leave its name out.
            let main = |name| property(name).or(template.setting(key).split(',').find(|part| !part.contains('=')));
            match key.trim_end_matches(|it: char| it.is_ascii_digit()) {
                "net" => {
                    let trunks = property("trunks");
                    needs.network(property("bridge"), property("tag"), trunks, vnets);
                    if key == "net0" {
                        let vlan = config.network.vlan.map(|tag| tag.to_string());
                        let bridge = config.network.bridge.as_deref().or(property("bridge"));
                        needs.network(bridge, vlan.as_deref().or(property("tag")), trunks, vnets);
                    }
                }
                kind @ ("hostpci" | "usb") => match (main("host"), property("mapping")) {
                    (Some(host), _) if !host.eq_ignore_ascii_case("spice") => needs.root_only.push(key.clone()),
                    (_, mapping) => {
                        needs.mapping(mapping.map(|it| format!("{}/{it}", kind.trim_start_matches("host"))))
                    }
                },
                "cpu" => {
                    needs.mapping(main("cputype").and_then(|it| Some(format!("cpu/{}", it.strip_prefix("custom-")?))))
                }
                "virtiofs" => needs.mapping(main("dirid").map(|it| format!("dir/{it}"))),
                "rng" => needs.mapping((main("source") == Some("/dev/hwrng")).then(|| "hwrng".into())),
                "vmstatestorage" => needs.storage(Some(template.setting(key))),
                kind if DISKS.contains(&kind) && property("media") != Some("cdrom") => {
                    let own = main("file").and_then(|volume| Some(volume.split_once(':')?.0));
                    needs.storage(config.storage.as_deref().or(own));
                }
                _ => {}
            }
        }
        needs
    }

    fn storage(&mut self, storage: Option<&str>) {
        self.privileges.extend(storage.map(|it| (format!("/storage/{it}"), &["Datastore.AllocateSpace"][..])));
    }

    fn mapping(&mut self, path: Option<String>) {
        self.privileges.extend(path.map(|it| (format!("/mapping/{it}"), &["Mapping.Use"][..])));
    }

    fn network(&mut self, bridge: Option<&str>, tag: Option<&str>, trunks: Option<&str>, vnets: &[Value]) {
        let Some(bridge) = bridge else { return };
        let zone = vnets.iter().find(|vnet| vnet["vnet"] == bridge).map(|vnet| text(&vnet["zone"]));
        let Some(zone) = zone.or(bridge.starts_with("vmbr").then_some("localnetwork")) else {
            self.unknown_bridges.insert(bridge.into());
            return;
        };
        let path = format!("/sdn/zones/{zone}/{bridge}");
        // Of a range of trunks, the two ends are tried.
        let vlans = tag.into_iter().chain(trunks.into_iter().flat_map(|trunks| trunks.split([';', '-'])));
        let paths = vlans.map(|vlan| format!("{path}/{vlan}")).chain((tag.or(trunks).is_none()).then(|| path.clone()));
        self.privileges.extend(paths.map(|path| (path, &["SDN.Use"][..])));
    }
}
