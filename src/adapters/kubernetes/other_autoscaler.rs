//! What a running Cluster Autoscaler says it manages.

use ebbtide_model::Name;
use ebbtide_model::cluster::ClusterError;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::call;

const STATUS_NAME: &str = "cluster-autoscaler-status";
const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
/// It writes its status on every scan, and leaves it behind if it is killed.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

pub(super) async fn groups(client: &Client) -> Result<Vec<Name>, ClusterError> {
    let params = ListParams::default().fields(&format!("metadata.name={STATUS_NAME}")).match_any();
    let maps = call("list", STATUS_NAME, Api::<ConfigMap>::all(client.clone()).list(&params)).await?;
    let now = Timestamp::now();
    let running = maps.iter().filter(|map| map.annotations().get(LAST_UPDATED).is_some_and(|at| is_recent(at, now)));
    Ok(running.filter_map(|map| map.data.as_ref()?.get("status")).flat_map(|status| names_in(status)).collect())
}

/// The time is as Go prints it: `2026-06-01 12:00:00.123456789 +0000 UTC`.
fn is_recent(time: &str, now: Timestamp) -> bool {
    let words: Vec<_> = time.split(' ').take(3).collect();
    let [date, clock, offset] = words[..] else {
        return false;
    };
    format!("{date}T{clock}{offset}").parse::<Timestamp>().is_ok_and(|updated| now.duration_since(updated) < RECENT)
}

/// The status is YAML since 1.30 and prose before, and in both only groups have a name. Cluster API's groups are
/// `Kind/namespace/name`, so the last part counts too.
fn names_in(status: &str) -> Vec<Name> {
    let entries = status.lines().filter_map(|line| line.trim_start_matches([' ', '-']).split_once(':'));
    let names = entries.filter(|(key, _)| key.eq_ignore_ascii_case("name"));
    let names = names.map(|(_, name)| name.trim().trim_matches(['"', '\'']));
    names.flat_map(|name| [Some(name), name.rsplit_once('/').map(|(_, last)| last)]).flatten().map(Name::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_of_the_status_name_their_groups() {
        let yaml = "nodeGroups:\n- health:\n    status: Healthy\n  name: MachineDeployment/default/md\n- name: asg-b\n";
        assert_eq!(names_in(yaml), ["MachineDeployment/default/md", "md", "asg-b"]);
        assert_eq!(names_in("NodeGroups:\n  Name:        asg-a\n  Health:      Healthy (ready=1)\n"), ["asg-a"]);
    }

    #[test]
    fn a_status_that_was_left_behind_does_not_count() {
        let now = "2026-06-01T12:00:00Z".parse().unwrap();
        assert!(is_recent("2026-06-01 13:59:50.123456789 +0200 CEST", now));
        assert!(!is_recent("2026-06-01 11:00:00 +0000 UTC", now));
        assert!(!is_recent("soon", now));
    }
}
