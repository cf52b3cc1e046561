//! What `ebbtide check` found, as JSON and as text.

use ebbtide_model::Name;
use ebbtide_model::provider::Finding;
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    ok: bool,
    checks: Vec<Check>,
    /// Those that ebbtide would be allowed to destroy.
    machines: Vec<OwnMachine>,
}

#[derive(Serialize)]
pub struct Check {
    pub subject: String,
    pub summary: String,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct OwnMachine {
    pub pool: Name,
    pub group: Name,
    pub machine: Name,
    pub node: Option<Name>,
}

impl Report {
    pub fn new(checks: Vec<Check>, machines: Vec<OwnMachine>) -> Self {
        let report = Self { version: 1, ok: false, checks, machines };
        Self { ok: report.failures() == 0, ..report }
    }

    pub fn failures(&self) -> usize {
        self.checks.iter().flat_map(|check| &check.findings).filter(|finding| !finding.is_warning).count()
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for Check { subject, summary, findings } in &self.checks {
            let worst = findings.iter().min_by_key(|finding| finding.is_warning);
            lines.push(format!("{:<7} {subject}: {summary}", worst.map_or("ok", level)));
            for finding in findings {
                lines.push(format!(
                    "        - {}{}",
                    if finding.is_warning { "warning: " } else { "" },
                    finding.problem
                ));
                lines.push(format!("          fix: {}", finding.fix));
            }
        }
        lines.push(String::new());
        lines.push(match self.machines.len() {
            0 => "No machine was found that ebbtide may destroy.".into(),
            _ => "ebbtide may destroy these machines, once it has drained their nodes:".into(),
        });
        for OwnMachine { pool, group, machine, node } in &self.machines {
            let node = node.as_ref().map_or("no node".into(), |node| format!("node {node}"));
            lines.push(format!("  {pool}/{group}  {machine}  ({node})"));
        }
        lines.join("\n") + "\n"
    }
}

fn level(finding: &Finding) -> &'static str {
    if finding.is_warning { "warning" } else { "FAILED" }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_json_keeps_its_first_version_and_a_warning_fails_nothing() {
        let check =
            Check { subject: "config".into(), summary: "1 pool".into(), findings: vec![Finding::warning("a", "b")] };
        let machine = OwnMachine { pool: "p".into(), group: "g".into(), machine: "m".into(), node: None };
        let sample = json!({
            "version": 1,
            "ok": true,
            "checks": [{"subject": "config", "summary": "1 pool", "findings": [{"is_warning": true, "problem": "a", "fix": "b"}]}],
            "machines": [{"pool": "p", "group": "g", "machine": "m", "node": null}],
        });
        assert_eq!(json!(Report::new(vec![check], vec![machine])), sample);
    }
}
