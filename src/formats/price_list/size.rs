//! What a row says of the machine itself.

use ebbtide_model::UsageError;

use crate::sheet::Row;

/// A machine type or a node. The sizes are the allocatable ones if the file has those, and else the whole machine's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineType {
    /// Empty if the file names none.
    pub name: String,
    pub line: usize,
    /// On demand, for an hour. Zero in a list of nodes.
    pub price: f64,
    pub spot_price: Option<f64>,
    pub cpu_millis: i64,
    pub memory_bytes: i64,
    /// Whole ones.
    pub gpus: i64,
    pub gpu_model: Option<String>,
    pub pods: Option<i64>,
    /// As Kubernetes names it, such as `amd64` or `arm64`.
    pub arch: Option<String>,
}

/// With no prices.
pub(super) fn machine(row: &Row<'_>) -> Result<MachineType, UsageError> {
    let name = row.text("name").unwrap_or_default();
    Ok(MachineType {
        name: name.to_owned(),
        line: row.line(),
        cpu_millis: row.required("cpu")?.round() as i64,
        memory_bytes: row.required("memory")?.round() as i64,
        gpus: row.amount("gpu")?.unwrap_or(0.0) as i64,
        gpu_model: row.text("gpu_model").map(str::to_owned),
        pods: row.amount("pods")?.map(|pods| pods as i64),
        arch: arch(row, &name.to_lowercase()),
        ..MachineType::default()
    })
}

fn arch(row: &Row<'_>, name: &str) -> Option<String> {
    const ARM: [&str; 8] = ["arm", "aarch64", "graviton", "ampere", "axion", "cobalt", "grace", "apple"];
    const X86: [&str; 5] = ["x86", "x64", "amd", "intel", "i386"];
    let known = |field| {
        let cell = row.text(field)?.to_lowercase();
        let says = |parts: &[&str]| parts.iter().any(|part| cell.contains(part));
        says(&ARM).then_some("arm64").or(says(&X86).then_some("amd64"))
    };
    let known = known("arch").or_else(|| known("processor")).or(is_named_as_arm(name).then_some("arm64"));
    // "64-bit" names no architecture.
    let other = || row.text("arch").map(str::to_lowercase).filter(|arch| !arch.contains("bit"));
    known.map(str::to_owned).or_else(other)
}

/// Most exports have no column for it, but the clouds' names tell: `m7g.large`, `Standard_D2ps_v5`, `t2a-standard-2`.
fn is_named_as_arm(name: &str) -> bool {
    let series = name.trim_start_matches("standard").trim_start_matches(['_', ' ']);
    let after_letters = series.trim_start_matches(|c: char| c.is_ascii_lowercase());
    let features = after_letters.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_features = features.len() < after_letters.len() && after_letters.len() < series.len();
    let has_version = name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with('v');
    ["a1.", "t2a-", "c4a-", "n4a-", "a4x-", "cax"].iter().any(|start| name.starts_with(start))
        || has_features && (features.starts_with('g') && name.contains('.') || features.starts_with('p') && has_version)
}
