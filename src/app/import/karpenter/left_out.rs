//! Why a field has no counterpart.

use crate::import::reasons::Reasons;

/// What says nothing of the nodes: an object's identity, and what the API server and Karpenter add to it.
pub const BOOKKEEPING: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

pub const OF_POOL: Reasons = &[
    (
        &["spec.template.spec.requirements.minValues"],
        "ebbtide plans on one type, and adds others to a spot order itself",
    ),
    (&["spec.template.metadata.annotations"], "ebbtide puts no annotations of yours on a node"),
    (&["spec.template.spec.taints.timeAdded", "spec.template.spec.startupTaints.timeAdded"], "the API server sets it"),
    (&["spec.template.spec.kubelet"], "set it in the provider's `kubelet`, or in its user_data"),
    (&["spec.template.spec.resources"], "Karpenter ignores it in a NodePool too"),
    (&["spec.disruption.expireAfter"], "since v1 Karpenter reads it only at spec.template.spec.expireAfter"),
];

pub const OF_CLASS: Reasons = &[
    (&["spec.kubelet"], "the provider has no such key; set it in user_data"),
    (&["spec.capacityReservationSelectorTerms"], "every open reservation of the account is used, and no targeted one"),
    (
        &[
            "spec.blockDeviceMappings.ebs.volumeInitializationRate",
            "spec.connectionTracking",
            "spec.cpuOptions",
            "spec.ipPrefixCount",
            "spec.networkInterfaces",
            "spec.placementGroupSelector",
        ],
        "the provider has no such key; set it in a launch_template of your own",
    ),
    (&["spec.context"], "the provider passes no context to EC2"),
];
