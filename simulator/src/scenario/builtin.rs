//! The scenarios that are part of the program.

/// Each one's name and text. The first is the demo.
pub const BUILTIN: [(&str, &str); 8] = [
    ("shop", include_str!("../../scenarios/shop.yaml")),
    ("ci", include_str!("../../scenarios/ci.yaml")),
    ("gpu-batch", include_str!("../../scenarios/gpu-batch.yaml")),
    ("spot", include_str!("../../scenarios/spot.yaml")),
    ("sold-out", include_str!("../../scenarios/sold-out.yaml")),
    ("catalogue", include_str!("../../scenarios/catalogue.yaml")),
    ("homelab", include_str!("../../scenarios/homelab.yaml")),
    ("migration", include_str!("../../scenarios/migration.yaml")),
];
