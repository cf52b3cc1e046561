//! `ebbtide savings`, run on saved clusters.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::case::{Case, NOW};
use crate::reading::commands::{ebbtide, result};

const PRICES: &str = "instance_type,vcpus,memory_gib,arch,price,spot_price
m.xlarge,4,16,amd64,0.2,0.08
m.large,2,8,amd64,0.1,0.04
a.large,2,8,arm64,0.07,0.03
";

fn savings(case: &Case, args: &[&str]) -> String {
    result(&[&["savings", "--now", NOW], args, &["--from", "-"]].concat(), &case.state_yaml())
}

fn report(case: &Case, args: &[&str]) -> Value {
    serde_json::from_str(&savings(case, &[args, &["-o", "json"]].concat())).unwrap()
}

fn saved(dir: &TempDir, name: &str, text: &str) -> String {
    std::fs::write(dir.path().join(name), text).unwrap();
    dir.path().join(name).display().to_string()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The cluster of the manual's example.
fn example() -> Case {
    let labels = "metadata: {labels: {node.kubernetes.io/instance-type: m.xlarge, kubernetes.io/arch: amd64}}";
    let mut case = Case::new().whole().budget("db", 0);
    for node in (1..=8).map(|at| format!("n{at}")) {
        case = case.node(&node).and(labels).running(&format!("web-{node}"), "400m", &node);
    }
    let case = case.running("db-1", "300m", "n1").running("db-2", "300m", "n2").running("report", "200m", "n3");
    case.and("metadata: {namespace: batch, labels: {team: data}, ownerReferences: [{kind: Job}]}, spec: {restartPolicy: Never}")
}

#[test]
fn the_manual_shows_what_the_command_prints() {
    let dir = TempDir::new().unwrap();
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/savings.md")).unwrap();
    let printed = savings(&example(), &["--prices", &saved(&dir, "prices.csv", PRICES)]);
    let printed = printed.replace(&format!("{}/", dir.path().display()), "");
    let transcript = format!("$ ebbtide savings --prices prices.csv\n{printed}```");
    assert!(manual.contains(&transcript), "docs/savings.md lacks:\n{transcript}");
}

#[test]
fn with_no_prices_it_is_an_estimate_and_says_so() {
    let report = report(&example(), &[]);
    assert_eq!((&report["version"], &report["prices"]["is_estimate"]), (&json!(1), &json!(true)));
    assert_eq!(report["now"]["price"], 1.568, "eight nodes of 4 cores and 16 GiB");
    assert_eq!(report["settled"]["price"], 0.588, "the budget keeps two nodes, and the Job one");
    assert!(savings(&example(), &[]).contains("This is an estimate at default rates"));
}

#[test]
fn prices_come_from_the_list_then_the_config_then_the_default_rates() {
    let dir = TempDir::new().unwrap();
    let (list, config) = (saved(&dir, "prices.csv", PRICES), saved(&dir, "config.yaml", &example().config_yaml()));
    let other = saved(&dir, "other.csv", "instance_type,price\nc.large,1\n");
    for (args, price, source) in [
        (&["--prices", &list][..], 1.6, "price-list"),
        (&["--config", &config], 8.0, "config"),
        (&["--config", &config, "--prices", &list], 1.6, "price-list"),
        (&["--prices", &other], 1.568, "default-rates"),
    ] {
        let report = report(&example(), args);
        assert_eq!((&report["now"]["price"], &report["prices"]["sources"]), (&json!(price), &json!({source: 8})));
        assert_eq!(report["prices"]["is_estimate"], source == "default-rates");
    }
    assert!(savings(&example(), &["--prices", &other]).contains("The price list lacks m.xlarge."));
}

#[test]
fn the_catalogue_spot_and_another_architecture_each_have_a_line() {
    let dir = TempDir::new().unwrap();
    let labels = "metadata: {labels: {node.kubernetes.io/instance-type: m.xlarge, kubernetes.io/arch: amd64}}";
    let case = Case::new().node("n1").and(labels).running("web-1", "500m", "n1").running("web-2", "500m", "n1");
    let lines = |args: &[&str]| {
        Vec::from_iter(report(&case, args)["wider_choice"].as_array().unwrap().iter().map(|it| it["saving"].as_f64()))
    };
    assert_eq!(lines(&["--prices", &saved(&dir, "prices.csv", PRICES)]), [Some(0.1), Some(0.06), Some(0.03)]);
    assert_eq!(lines(&["--prices", &saved(&dir, "bare.csv", "instance_type,price\nm.xlarge,0.2\n")]), [None; 3]);
}

#[test]
fn with_no_config_no_pod_is_moved_to_spot_machines_for_their_price() {
    let dir = TempDir::new().unwrap();
    let mut case = Case::new();
    for (node, capacity) in [("n1", "spot"), ("n2", "on-demand")] {
        let labels = format!(
            "ebbtide.dev/group: null, node.kubernetes.io/instance-type: m.xlarge, karpenter.sh/capacity-type: {capacity}"
        );
        case = case.node(node).and(&format!("metadata: {{labels: {{{labels}}}}}")).running(
            &format!("web-{node}"),
            "3",
            node,
        );
    }
    let list = ["--prices", &saved(&dir, "prices.csv", PRICES)];
    let all_spot = Case { objects: case.objects[..2].to_vec(), ..Case::new() }.waiting(2, "web", "3", "");
    assert_eq!(report(&all_spot, &list)["settled"]["nodes"], 3, "a pool of spot nodes still grows");
    let report = report(&case, &list);
    assert_eq!(
        [&report["now"]["price"], &report["settled"]["price"], &report["wider_choice"][1]["saving"]],
        [0.28, 0.28, 0.12]
    );
}

#[test]
fn nodes_with_no_instance_type_are_priced_each_by_its_size() {
    let sized = |case: Case, name, cpu| case.permanent(name, cpu).and("status: {allocatable: {memory: '0'}}");
    assert_eq!(report(&sized(sized(Case::new(), "small", 2), "large", 18), &[])["now"]["price"], 0.66);
}

fn typed(case: Case, node: &str, instance_type: &str, allocatable: &str) -> Case {
    let labels = format!("labels: {{node.kubernetes.io/instance-type: {instance_type}}}");
    case.node(node).and(&format!("metadata: {{{labels}}}, status: {{allocatable: {{{allocatable}}}}}"))
}

#[test]
fn a_group_of_several_types_is_priced_node_by_node() {
    let dir = TempDir::new().unwrap();
    let case = typed(typed(Case::new(), "n1", "m.xlarge", ""), "n2", "m.large", "cpu: '2', memory: 8Gi");
    let case = typed(case, "n3", "m.xlarge", "memory: 12Gi");
    let config = saved(&dir, "config.yaml", "pools: [{name: p, max_nodes: 9, groups: [{name: g}]}]");
    let list = saved(&dir, "prices.csv", PRICES);
    for (args, price) in [
        (&["--prices", &list][..], 0.5),
        (&["--prices", &list, "--config", &config], 0.5),
        (&["--config", &config], 0.474),
    ] {
        assert_eq!(report(&case, args)["now"]["price"], price, "{args:?}");
    }
}

#[test]
fn a_sliced_gpu_is_paid_for_once_and_a_free_one_is_named() {
    let dir = TempDir::new().unwrap();
    let case = typed(Case::new(), "n1", "g.xlarge", "nvidia.com/gpu: '10'")
        .and("metadata: {labels: {nvidia.com/gpu.count: '1'}}");
    assert_eq!(report(&case, &[])["now"]["price"], 1.096);
    let config =
        saved(&dir, "config.yaml", "prices: {per_core: 1}\npools: [{name: p, max_nodes: 9, groups: [{name: g}]}]");
    assert!(savings(&case, &["--config", &config]).contains("GPUs count as free"));
}

#[test]
fn the_catalogue_keeps_the_model_of_gpu_and_leaves_room_for_daemons() {
    let dir = TempDir::new().unwrap();
    let list = "instance_type,vcpus,memory_gib,gpus,price\nm.xlarge,4,16,0,0.2\nm.large,2,8,0,0.1\nfast,4,16,1,3\nslow,4,16,1,1\n";
    let saving =
        |case: Case| report(&case, &["--prices", &saved(&dir, "prices.csv", list)])["wider_choice"][0]["saving"].take();
    let pair = |case: Case| case.running("web-1", "500m", "n1").running("web-2", "500m", "n1");
    let plain = pair(typed(Case::new(), "n1", "m.xlarge", ""));
    assert_eq!([saving(plain.clone()), saving(plain.daemon("agent", "1", "n1"))], [0.1, 0.0]);
    let training = pair(typed(Case::new(), "n1", "fast", "nvidia.com/gpu: '1'"));
    assert_eq!(saving(training.and("spec: {containers: [{resources: {requests: {nvidia.com/gpu: '1'}}}]}")), 0.0);
}

#[test]
fn spending_is_told_by_a_label_of_the_pod_or_of_its_namespace() {
    let case = example().object("apiVersion: v1, kind: Namespace, metadata: {name: apps, labels: {team: shop}}");
    let spending = report(&case, &["--by-label", "team"])["spending"].take();
    let names = Vec::from_iter(
        spending["spenders"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["name"].as_str().unwrap(), it["pods"].as_u64().unwrap())),
    );
    assert_eq!(names, [("shop", 10), ("data", 1)]);
    assert_eq!(spending["idle"]["price"], 1.372, "seven of eight cores are idle");
}

#[test]
fn the_report_replaces_no_file_but_a_page() {
    let dir = TempDir::new().unwrap();
    let dump = saved(&dir, "cluster.yaml", &example().state_yaml());
    let output = ebbtide(&["savings", "--report", &dump, "--from", &dump], "");
    assert_eq!((output.status.code(), std::fs::read_to_string(&dump).unwrap()), (Some(2), example().state_yaml()));
}

fn is_there(what: &str, found: bool) -> bool {
    if !found {
        assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{what} is missing");
        let _ = writeln!(std::io::stderr(), "left out: a test of savings needs {what}");
    }
    found
}

#[test]
fn real_clusters_get_sensible_answers() {
    let dumps = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/dumps");
    if !is_there("../shared/data", dumps.is_dir()) {
        return;
    }
    let sets: Vec<_> = dumps.read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert_eq!(sets.len(), 6);
    for set in sets {
        let report: Value =
            serde_json::from_str(&result(&["savings", "-o", "json", "--from", set.to_str().unwrap()], "")).unwrap();
        let [bound, settled, now] = ["lower_bound", "settled", "now"].map(|key| number(&report[key]["price"]));
        assert!(0.0 < bound && bound <= settled && (settled <= now || report["placed_pods"] != 0), "{set:?}: {report}");
        let spent: f64 = report["spending"]["spenders"].as_array().unwrap().iter().map(|it| number(&it["price"])).sum();
        assert!((spent + number(&report["spending"]["idle"]["price"]) - now).abs() < 1e-6, "{set:?}");
    }
}

/// The page allows no script, so this one puts it in a frame and measures it from outside.
const INSPECTOR: &str = r#"<iframe src="report.html" width="WIDTH" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const drawn = (figure, fate) => all('.' + fate, figure).filter((it) => it.getBoundingClientRect().height > 20).length;
  const lightness = (property) => Number(getComputedStyle(page.body)[property].match(/\d+/)[0]);
  document.body.textContent = 'FOUND' + JSON.stringify({
    nodes: all('figure').map((figure) => ['stays', 'goes'].map((fate) => drawn(figure, fate))),
    foreign: all('img, script, link, [src], [href]').length,
    quoted: page.body.textContent.includes('<img src=x>'),
    overflows: page.documentElement.scrollWidth > frames[0].innerWidth,
    dark: lightness('backgroundColor') + 100 < lightness('color'),
  }) + 'FOUND';
};
</script>"#;

#[test]
fn the_page_draws_the_nodes_in_a_browser_and_names_stay_text() {
    let browser = std::env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into());
    if !is_there("chromium", Command::new(&browser).arg("--version").output().is_ok()) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let case = example().and("metadata: {namespace: '\"><img src=x>'}");
    savings(&case, &["--report", &saved(&dir, "report.html", "")]);
    for (dark, width) in [(false, "1200"), (true, "380")] {
        let inspector = saved(&dir, "inspector.html", &INSPECTOR.replace("WIDTH", width));
        let mut command = Command::new(&browser);
        command.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--dump-dom",
        ]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--allow-file-access-from-files",
        ]);
        command.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
        command.arg(format!("--user-data-dir={inspector}-{dark}"));
        // Chromium's sandbox does not start for root.
        command.args(
            (std::os::unix::fs::MetadataExt::uid(&dir.path().metadata().unwrap()) == 0).then_some("--no-sandbox"),
        );
        let dom = String::from_utf8(command.arg(format!("file://{inspector}")).output().unwrap().stdout).unwrap();
        let expected =
            json!({"nodes": [[3, 5], [3, 0]], "foreign": 0, "quoted": true, "overflows": false, "dark": dark});
        assert_eq!(serde_json::from_str::<Value>(dom.split("FOUND").nth(1).unwrap()).unwrap(), expected);
    }
}
