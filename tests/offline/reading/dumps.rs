//! Every form in which a cluster is saved gives the same state.

use std::io::Write;

use ebbtide_formats::dump::{Dump, DumpError, read_paths, read_stream, read_text};
use ebbtide_formats::wire::Reducer;
use serde_json::{Value, json};

use super::{CLUSTER, utf16};

fn read(bytes: &[u8]) -> Result<Dump, DumpError> {
    read_stream("dump", bytes, Reducer::default())
}

fn items() -> Vec<Value> {
    serde_yaml::from_str::<Value>(CLUSTER).unwrap()["items"].as_array().unwrap().clone()
}

/// As the API server sends them, but with sorted keys, so that the kind comes after the items.
fn typed_lists() -> [Value; 2] {
    ["Node", "Pod"].map(|kind| {
        let mut items: Vec<_> = items().into_iter().filter(|item| item["kind"] == kind).collect();
        items.iter_mut().for_each(|item| item.as_object_mut().unwrap().retain(|key, _| key != "kind"));
        json!({"apiVersion": "v1", "items": items, "kind": format!("{kind}List")})
    })
}

fn yaml(value: &Value) -> String {
    serde_yaml::to_string(value).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_gives_the_same_state() {
    let expected = read_text(CLUSTER).unwrap().state;
    assert_eq!((expected.nodes.len(), expected.pod_count()), (1, 2));
    let [nodes, pods] = typed_lists();
    let list = json!({"kind": "List", "items": items()});
    let each = |write: fn(&Value) -> String, between: &str| items().iter().map(write).collect::<Vec<_>>().join(between);
    let logs = "==== START logs for container app of pod apps/web-1 ====\n{\"kind\": \"Pod\"\nunfinished==== END logs for container app of pod apps/web-1 ====\n";
    let others = r#"{"kind": "PodList", "items": null} {"apiVersion": "longhorn.io/v1", "kind": "Node", "metadata": {"name": "x"}}"#;
    let forms: [(&str, Vec<u8>); 18] = [
        ("a JSON list", format!("{list:#}").into()),
        ("a list in a list", json!({"kind": "List", "items": [list]}).to_string().into()),
        ("typed lists", format!("{nodes}{pods}").into()),
        ("bare arrays", format!("{:#}\n{:#}", nodes["items"], pods["items"]).into()),
        ("JSON lines", each(Value::to_string, "\n").into()),
        ("documents", each(yaml, "---\n").into()),
        ("documents with no separator", each(yaml, "").into()),
        ("lists with no separator", (yaml(&nodes) + &yaml(&pods)).into()),
        ("a JSON cluster-info stream", format!("{nodes:#}\n{logs}{pods:#}\n{logs}").into()),
        ("a YAML cluster-info stream", format!("{}{logs}---\n{}", yaml(&nodes), yaml(&pods)).into()),
        ("duplicates", format!("{CLUSTER}{list}").into()),
        ("null lists and namesakes", format!("{others}\n{list}").into()),
        ("joined files from Notepad", format!("\u{feff}{}\u{feff}{}", yaml(&nodes), yaml(&pods)).into()),
        ("PowerShell's redirection", utf16(&CLUSTER.replace('\n', "\r\n"))),
        ("UTF-16 with no mark", utf16(&format!("{list:#}"))[2..].to_vec()),
        ("a Markdown block", format!("```yaml\n{}```\n", CLUSTER.replace("kind: Pod\n", "kind: pod\n")).into()),
        ("gzip", gzip(CLUSTER.as_bytes())),
        ("zstd", zstd::encode_all(CLUSTER.as_bytes(), 1).unwrap()),
    ];
    for (form, bytes) in forms {
        let dump = read(&bytes).unwrap_or_else(|error| panic!("{form}: {error}"));
        assert_eq!(dump.state, expected, "{form}");
        assert_eq!(dump.warnings, [""; 0], "{form}");
    }
}

#[test]
fn a_folder_and_its_archive_are_read_among_unrelated_files() {
    let folder = tempfile::tempdir().unwrap();
    let [nodes, pods] = typed_lists();
    std::fs::create_dir(folder.path().join("apps")).unwrap();
    for (name, content) in [
        ("nodes.txt", yaml(&nodes).into_bytes()),
        ("apps/pods.json.gz", gzip(pods.to_string().as_bytes())),
        ("apps/logs.txt", b"{\"kind\": \"Pod\", \"metadata\": {\"name\": \"logged\"}}".into()),
        ("version.json", b"{\"major\": \"1\"}".into()),
        ("broken.json", b"{\"a\": [".into()),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("bundle", folder.path()).unwrap();
    let from_folder = read_paths(&[folder.path().into()], Reducer::default());
    for dump in [from_folder.unwrap(), read(&gzip(&archive.into_inner().unwrap())).unwrap()] {
        assert_eq!(dump.state, read_text(CLUSTER).unwrap().state);
        assert!(matches!(&dump.warnings[..], [only] if only.contains("broken.json: left out")), "{:?}", dump.warnings);
    }
}

#[test]
fn the_newer_copy_wins_in_either_order() {
    let copy = |version: u32, node: &str| json!({"kind": "Pod", "metadata": {"name": "p", "resourceVersion": version.to_string()}, "spec": {"nodeName": node}});
    for (first, second) in [(copy(9, "b"), copy(10, "a")), (copy(9, "b"), copy(9, "a"))] {
        let state = read_text(&format!("{first}{second}")).unwrap().state;
        assert_eq!(state, read_text(&format!("{second}{first}")).unwrap().state);
        assert_eq!(state.pod_count(), 1);
    }
    assert_eq!(read_text(&format!("{}{}", copy(10, "a"), copy(9, "b"))).unwrap().state.pods_on("a").len(), 1);
}

#[test]
fn an_escape_may_straddle_two_reads() {
    for padding in ["", " "] {
        let pod = json!({"kind": "Pod", "a": "\"".repeat(100_000), "metadata": {"name": "p"}});
        assert_eq!(read_text(&format!("{padding}{pod}")).unwrap().state.pod_count(), 1);
    }
}

#[test]
fn an_item_may_use_the_anchor_of_an_earlier_one() {
    let text = "- kind: Node\n  metadata: {name: a}\n  status: &s {capacity: {cpu: 2}}\n- kind: Node\n  metadata: {name: b}\n  status: *s";
    assert_eq!(read_text(text).unwrap().state.nodes["b"].allocatable.cpu(), 2000);
}

#[test]
fn nothing_is_left_out_silently() {
    for (text, warning) in [
        ("kind: List\nitems:\n- kind: Pod\n  metadata: {name: [}\n- kind: Pod\n", "the text:3: left out an item"),
        ("kind: List\nitems:\n- kind: Pod\n", "a Pod that has no name"),
        ("kind: List\nitems:\n- metadata: {name: what}\n", "states no kind"),
        ("kind: PodList\nmetadata: {continue: abc}\nitems: []", "one page of a longer one"),
        (&CLUSTER[..CLUSTER.len() / 2], "cut short"),
    ] {
        let warnings = read_text(text).unwrap().warnings;
        assert!(warnings.iter().any(|each| each.contains(warning)), "{text}: {warnings:?}");
    }
}

#[test]
fn what_cannot_be_parsed_keeps_its_node_or_refuses_the_dump() {
    let nodes = "- {kind: Node, metadata: {name: a}}\n- {kind: Node, metadata: {name: b}}\n";
    let with = |broken: &str| read_text(&format!("- note: a: b: [\n  {}\n{nodes}", broken.replace("; ", "\n  ")));
    let state = with("kind: Pod; spec: {nodeName: 'b'}").unwrap().state;
    let is_pinned = |name: &str| state.nodes[name].annotations.get(ebbtide_model::keys::SCALE_DOWN_DISABLED).is_some();
    assert_eq!(["a", "b"].map(is_pinned), [false, true]);
    for broken in ["kind: PodDisruptionBudget", "kind: Pod; status: {phase: Running}", "kind: Pod; nodeName: c"] {
        let error = with(broken).unwrap_err().to_string();
        assert!(error.contains("the text:1: found an item that is not valid YAML"), "{broken}: {error}");
    }
}

#[test]
fn aliases_that_expand_without_measure_are_refused() {
    let anchor = format!("- {{kind: Secret, data: &a {}}}\n", "x".repeat(200_000));
    let many = "*a,".repeat(1000);
    for text in [
        format!("{anchor}- [{many}]\n"),
        format!("{anchor}{}", format!("- [{}]\n", &many[..150]).repeat(20)),
        format!("kind: Pod\nx:\n{anchor}y: [{many}]\n"),
    ] {
        let error = read_text(&text).unwrap_err().to_string();
        assert!(error.contains("aliases expand past the limit"), "{error}");
    }
}

#[test]
fn what_cannot_be_a_whole_dump_is_refused_with_the_cause() {
    let json = json!({"kind": "List", "items": items()}).to_string();
    let packed = gzip(json.as_bytes());
    for (bytes, cause) in [
        (&json.as_bytes()[..json.len() / 2], "cut short"),
        (&packed[..packed.len() / 2], "dump: "),
        (b"", "found no Kubernetes objects"),
        (b"NAME  STATUS\nn1    Ready\n", "-o json"),
        (format!("{{\"a\": {}", "[".repeat(100_000)).as_bytes(), "nested deeper than the limit"),
        (format!("a: {}", "[".repeat(100_000)).as_bytes(), "nested deeper than the limit"),
        (format!("{{\"a\": \"{}\"}}", "x".repeat(17 << 20)).as_bytes(), "larger than the limit of 16 MiB"),
    ] {
        let error = read(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn text_that_stands_where_pods_should_is_never_passed_over() {
    let after = |text: &str| read(format!("{CLUSTER}\n---\n{text}").as_bytes());
    for (text, warning) in [
        (r#"{"kind": "Status", "apiVersion": "v1", "code": 403}"#, "error from the API server"),
        (r#"{"type": "ADDED", "object": {"kind": "Pod"}}"#, "watch event"),
        ("No resources found", "no Kubernetes object"),
    ] {
        assert!(after(text).unwrap().warnings.concat().contains(warning), "{text}");
    }
    for cut in ["==== START logs for container c of pod a/b ====\nhalf a lo", "items:\n- metadata: {name: \"hal"] {
        assert!(after(cut).err().unwrap().to_string().contains("cut short"), "{cut}");
    }
}

#[test]
fn a_file_of_pods_in_a_tree_has_to_be_whole() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cluster.yaml"), CLUSTER).unwrap();
    let with_pods = |text: &str| {
        std::fs::write(folder.path().join("pods.json"), text).unwrap();
        read_paths(&[folder.path().to_owned()], Reducer::default())
    };
    assert!(with_pods(r#"{"items": [{"metadata": {"na"#).is_err());
    assert!(with_pods("").unwrap().warnings.concat().contains("pods.json: it holds no Kubernetes object"));
}

#[test]
fn a_partial_dump_says_so_in_the_result_itself() {
    let case = || crate::case::Case::new().node("n1").node("n2");
    let of_system =
        |case: crate::case::Case| case.running("dns", "100m", "n1").and("metadata: {namespace: kube-system}");
    for (case, missing) in [
        (crate::case::Case::new(), vec!["nodes", "pods", "budgets"]),
        (case(), vec!["pods", "budgets"]),
        (case().running("web", "1", "n1").budget("web", 1), vec!["kube-system"]),
        (of_system(case()), vec!["budgets"]),
        (of_system(case()).running("web", "1", "n3").budget("web", 1), vec!["nodes"]),
        (
            of_system(case()).and(&format!("spec: {{{}}}", crate::case::uses_claim("data"))).budget("web", 1),
            vec!["volumes"],
        ),
        (of_system(case()).budget("web", 1).running("job", "1", "n3").and("status: {phase: Succeeded}"), vec![]),
    ] {
        for command in ["plan", "savings", "explain node n1"]
            .into_iter()
            .filter(|it| !case.objects.is_empty() || !it.contains("n1"))
        {
            let run = |format| {
                let args: Vec<&str> = command.split(' ').chain(["--from", "-", "-o", format]).collect();
                super::commands::result(&args, &case.state_yaml())
            };
            let partial = serde_json::from_str::<serde_json::Value>(&run("json")).unwrap()["partial"].take();
            let listed: Option<Vec<String>> = serde_json::from_value(partial["missing"].clone()).unwrap();
            assert_eq!(listed.unwrap_or_default(), missing, "{command}");
            let table = run("table");
            assert_eq!(table.contains("seems partial"), !missing.is_empty(), "{table}");
            assert!(partial["command"].as_str().is_none_or(|it| it.contains("pdb") && table.contains(it)), "{table}");
        }
    }
}
