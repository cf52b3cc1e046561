//! Homes that a pod's affinity, spread or volumes rule out.

use super::*;

const IDLE: usize = 2;

fn term(app: &str, key: &str) -> AffinityTerm {
    let selector = Some(format!("app={app}").parse().unwrap());
    AffinityTerm {
        topology_key: key.into(),
        selector,
        namespaces: vec!["apps".into()],
        namespace_selector: None,
        preference: None,
    }
}

fn in_zone(zone: &str) -> NodeSelector {
    let labels = Selector::from_iter([Requirement::equals(keys::ZONE, zone)]);
    NodeSelector { terms: vec![NodeTerm { labels, ..NodeTerm::default() }] }
}

impl Scene {
    /// Gives the three nodes and the planned one their zones, and the nodes their hostnames.
    fn zones(&mut self, [home, old, idle, planned]: [&str; 4]) {
        for (node, zone) in self.nodes.iter_mut().zip([home, old, idle]) {
            node.labels.insert(keys::ZONE, zone);
            node.labels.insert(keys::HOSTNAME, node.name.clone());
        }
        self.template(|template| template.labels.insert(keys::ZONE, planned));
    }

    fn template(&mut self, change: impl FnOnce(&mut NodeTemplate)) {
        change(Arc::make_mut(self.planned().groups[0].template.as_mut().unwrap()));
    }

    fn web(&mut self, pods: &[usize]) {
        pods.iter().for_each(|pod| self.spec(*pod, |spec| spec.labels.insert("app", "web")));
    }

    fn another_web(&mut self, node: &str) {
        self.pods.push(pod(&format!("web-{}", self.pods.len()), Some(node), 0));
        self.web(&[self.pods.len() - 1]);
    }

    fn avoids_web(&mut self, pod: usize, key: &str) {
        self.spec(pod, |spec| spec.anti_affinity.push(term("web", key)));
    }

    fn seeks_web(&mut self, pod: usize, key: &str) {
        self.spec(pod, |spec| spec.affinity.push(term("web", key)));
    }

    fn spreads(&mut self, pod: usize, min_domains: u32) {
        let AffinityTerm { topology_key, selector, .. } = term("web", keys::ZONE);
        let constraint = SpreadConstraint {
            topology_key,
            selector,
            max_skew: 1,
            min_domains,
            honours_node_affinity: true,
            honours_taints: false,
        };
        self.web(&[pod]);
        self.spec(pod, |spec| spec.spread.push(constraint));
    }

    /// Gives the pods a claim that is bound to a disk of the driver `csi`.
    fn mounts(&mut self, pods: &[usize], name: &str, change: fn(&mut Claim, &mut Volume)) {
        let mut claim = Claim { key: key(name), volume: Some(name.into()), ..Claim::default() };
        let attachment = Some(Attachment { driver: "csi".into(), handle: name.into() });
        let mut volume = Volume { name: name.into(), attachment, ..Volume::default() };
        change(&mut claim, &mut volume);
        self.others.extend([Object::Claim(claim), Object::Volume(volume)]);
        pods.iter().for_each(|pod| self.spec(*pod, |spec| spec.claims.push(name.into())));
    }

    fn attaches_one_disk(&mut self) {
        self.others
            .push(Object::VolumeLimits(VolumeLimits { node: "home".into(), by_driver: [("csi".into(), 1)].into() }));
    }
}

#[test]
fn what_some_order_of_placement_allows_raises_no_alarm() {
    let allowed: &[Change] = &[
        // A pod does not avoid itself, nor a pod that leaves, nor one in another zone.
        |s| {
            s.zones(["a", "a", "b", "c"]);
            s.web(&[MOVER, WAITING]);
            s.another_web("idle");
            [MOVER, WAITING].into_iter().for_each(|pod| s.avoids_web(pod, keys::ZONE));
        },
        |s| {
            s.zones(["a", "a", "b", "a"]);
            s.web(&[RESIDENT]);
            s.pods[RESIDENT].terminating = true;
            s.avoids_web(MOVER, keys::ZONE);
        },
        // The pod that is sought lands first.
        |s| {
            s.zones(["a", "b", "b", "a"]);
            s.web(&[WAITING]);
            s.seeks_web(MOVER, keys::ZONE);
        },
        // The only pod of a set that attracts itself.
        |s| {
            s.zones(["a", "b", "b", "a"]);
            s.web(&[MOVER]);
            s.seeks_web(MOVER, keys::HOSTNAME);
        },
        // The second pod of zone a lands after the first of zone b.
        |s| {
            s.zones(["a", "a", "b", "b"]);
            s.web(&[RESIDENT]);
            [MOVER, WAITING].into_iter().for_each(|pod| s.spreads(pod, 1));
        },
        // An empty zone that the pod's selector rules out is no domain.
        |s| {
            s.zones(["a", "a", "b", "a"]);
            s.web(&[RESIDENT]);
            s.spreads(MOVER, 1);
            s.spec(MOVER, |spec| spec.node_affinity = Some(in_zone("a")));
        },
        |s| {
            s.zones(["a", "a", "b", "b"]);
            s.attaches_one_disk();
            s.mounts(&[RESIDENT, MOVER], "shared", |_, volume| volume.node_affinity = Some(in_zone("a")));
            s.mounts(&[WAITING], "older", |_, volume| {
                volume.zones = [(keys::BETA_ZONE.into(), vec!["b".into()])].into()
            });
        },
        |s| s.mounts(&[MOVER], "own", |claim, _| claim.single_pod = true),
    ];
    for (at, change) in allowed.iter().enumerate() {
        assert_eq!(audit_after(*change), Vec::<String>::new(), "change {at}");
    }
}

#[test]
fn broken_affinities_are_found() {
    assert_each_is_found(&[
        ("must avoid apps/resident", |s| {
            s.zones(["a", "b", "c", "d"]);
            s.web(&[RESIDENT]);
            s.avoids_web(MOVER, keys::HOSTNAME);
        }),
        ("must avoid apps/mover", |s| {
            s.zones(["a", "b", "c", "a"]);
            s.web(&[MOVER]);
            s.avoids_web(WAITING, keys::ZONE);
        }),
        ("repelled by apps/resident", |s| {
            s.zones(["a", "b", "c", "a"]);
            s.web(&[WAITING]);
            s.avoids_web(RESIDENT, keys::ZONE);
        }),
        ("a pod in every zone", |s| {
            s.zones(["a", "a", "b", "(any)"]);
            s.web(&[RESIDENT]);
            s.another_web("idle");
            s.avoids_web(WAITING, keys::ZONE);
        }),
        ("no pod that its affinity asks for", |s| {
            s.zones(["a", "b", "b", "a"]);
            s.another_web("idle");
            s.seeks_web(MOVER, keys::ZONE);
        }),
        ("no pod that its affinity asks for", |s| {
            s.zones(["a", "a", "a", "a"]);
            s.web(&[RESIDENT, WAITING]);
            s.seeks_web(WAITING, keys::HOSTNAME);
        }),
        ("no pod that its affinity asks for", |s| {
            s.web(&[RESIDENT]);
            s.seeks_web(MOVER, keys::ZONE);
        }),
    ]);
}

#[test]
fn broken_spread_is_found() {
    assert_each_is_found(&[
        ("lacks the label", |s| s.spreads(MOVER, 1)),
        ("would be 2", |s| {
            s.zones(["a", "a", "b", "a"]);
            s.web(&[RESIDENT]);
            s.spreads(MOVER, 1);
        }),
        ("would be 2", |s| {
            s.zones(["a", "a", "b", "a"]);
            [MOVER, WAITING].into_iter().for_each(|pod| s.spreads(pod, 1));
        }),
        ("would be 2", |s| {
            s.zones(["a", "a", "a", "a"]);
            s.web(&[RESIDENT]);
            s.spreads(MOVER, 3);
        }),
        // An unready node is a domain all the same.
        ("would be 2", |s| {
            s.zones(["a", "a", "b", "a"]);
            s.nodes[IDLE].ready = false;
            s.web(&[RESIDENT]);
            s.spreads(WAITING, 1);
        }),
    ]);
}

#[test]
fn volumes_that_a_home_cannot_serve_are_found() {
    assert_each_is_found(&[
        ("claim data cannot be reached", |s| {
            s.zones(["a", "b", "b", "b"]);
            s.mounts(&[MOVER], "data", |_, volume| volume.node_affinity = Some(in_zone("b")));
        }),
        ("claim data cannot be reached", |s| {
            s.zones(["a", "a", "a", "(any)"]);
            s.mounts(&[WAITING], "data", |_, volume| volume.zones = [(keys::ZONE.into(), vec!["a".into()])].into());
        }),
        ("2 disks of csi, and can attach 1", |s| {
            s.attaches_one_disk();
            s.mounts(&[RESIDENT], "one", |_, _| {});
            s.mounts(&[MOVER], "other", |_, _| {});
        }),
        ("2 disks of csi, and can attach 1", |s| {
            s.template(|template| template.volume_limits = [("csi".into(), 1)].into());
            let class = StorageClass { name: "fast".into(), driver: Some("csi".into()), ..StorageClass::default() };
            s.others.push(Object::StorageClass(class));
            s.mounts(&[WAITING], "made", |_, _| {});
            s.mounts(&[WAITING], "to-make", |claim, _| (claim.volume, claim.class) = (None, Some("fast".into())));
        }),
        ("apps/resident uses it", |s| s.mounts(&[RESIDENT, WAITING], "data", |claim, _| claim.single_pod = true)),
        ("apps/mover uses it", |s| s.mounts(&[MOVER, WAITING], "data", |claim, _| claim.single_pod = true)),
    ]);
}
