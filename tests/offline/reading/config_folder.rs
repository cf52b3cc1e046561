//! A config that is a folder, with a file of pools for each team.

use ebbtide_formats::config::{Composed, Texts, load_config, load_tolerantly};

const MAIN: (&str, &str) = ("ebbtide.yaml", "providers: {capi: {kind: cluster-api, namespace: default}}");

fn pool(name: &str, max_nodes: u32) -> String {
    format!("pools: [{{name: {name}, max_nodes: {max_nodes}, groups: [{{name: {name}, provider: capi}}]}}]")
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    [MAIN].iter().chain(files).for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn compose(files: &[(&str, &str)], last_good: &Texts) -> Result<Composed, String> {
    load_tolerantly(folder(files).path(), last_good, &|_| Ok(())).map_err(|error| error.to_string())
}

/// The pools with their `max_nodes`, and then the refused files.
fn outcome(files: &[(&str, &str)], last_good: &Texts) -> String {
    let Composed { config, refused, .. } = compose(files, last_good).unwrap();
    let pools = config.pools.iter().map(|pool| format!("{}={}", pool.name, pool.max_nodes));
    Vec::from_iter(pools.chain(refused.into_keys())).join(" ")
}

fn in_force() -> Texts {
    compose(&[("a.yaml", &pool("a", 1)), ("b.yml", &pool("b", 1))], &Texts::new()).unwrap().in_force
}

#[test]
fn a_wrong_file_holds_only_its_own_pools_at_their_last_good_config() {
    let b = pool("b", 2);
    for wrong in [
        "",
        "pools:",
        "pools: [{name: a",
        "pools: [{name: a, maxNodes: 2}]",
        "pools: [{name: a, max_nodes: 2, min_nodes: 3}]",
        &pool("a", 2).replace("capi", "aws"),
        &format!("limits: {{max_nodes: 1}}\n{}", pool("a", 2)),
        &format!("version: 2\n{}", pool("a", 2)),
    ] {
        assert_eq!(outcome(&[("a.yaml", wrong), ("b.yml", &b)], &in_force()), "a=1 b=2 a.yaml", "{wrong}");
        assert_eq!(outcome(&[("a.yaml", wrong), ("b.yml", &b)], &Texts::new()), "b=2 a.yaml", "{wrong}");
        let error = load_config(folder(&[("a.yaml", wrong), ("b.yml", &b)]).path()).unwrap_err().to_string();
        assert!(error.contains("a.yaml:"), "{error}");
    }
}

#[test]
fn pools_go_only_when_their_file_is_deleted_or_says_that_it_has_none() {
    let (a, b) = (pool("a", 1), pool("b", 1));
    assert_eq!(outcome(&[("b.yml", &b)], &in_force()), "b=1");
    assert_eq!(outcome(&[("a.yaml", "pools: []"), ("b.yml", &b)], &in_force()), "b=1");
    assert_eq!(outcome(&[("renamed.yaml", &a), ("b.yml", &b)], &in_force()), "a=1 b=1");
    assert_eq!(outcome(&[("renamed.yaml", &a[..20]), ("b.yml", &b)], &in_force()), "a=1 b=1 renamed.yaml");
    assert_eq!(outcome(&[("a.yaml", &b), ("b.yml", &a)], &in_force()), "a=1 b=1");
}

#[test]
fn in_a_conflict_the_file_in_force_wins_whatever_the_names() {
    let same_selector = "pools: [{name: x, max_nodes: 9, selector: clusterman.com/pool=a}]";
    let same_id = "pools: [{name: x, max_nodes: 9, groups: [{name: a, provider: capi}]}]";
    for (name, text) in ["0.yaml", "z.yaml"]
        .into_iter()
        .flat_map(|name| [&pool("a", 9), same_selector, same_id].map(|it| (name, it.to_owned())))
    {
        let files = [("a.yaml", &*pool("a", 1)), ("b.yml", &pool("b", 2)), (name, &text)];
        assert_eq!(outcome(&files, &in_force()), format!("a=1 b=2 {name}"));
        assert!(compose(&files, &in_force()).unwrap().refused[name].contains("beside a.yaml"));
        assert_eq!(compose(&files, &Texts::new()).unwrap().refused.len(), 2, "neither was there first");
    }
}

#[test]
fn pools_are_ordered_by_priority_and_name_with_a_catch_all_last() {
    let texts = ["{name: all, selector: '', priority: 9}", "{name: z, priority: 1}", "{name: m}", "{name: c}"];
    let texts = texts.map(|pool| format!("pools: [{}]", pool.replace('}', ", max_nodes: 1}")));
    for names in [["1.yaml", "2.yaml", "3.yaml", "4.yaml"], ["4.yaml", "3.yaml", "2.yaml", "1.yaml"]] {
        let files = Vec::from_iter(names.into_iter().zip(texts.iter().map(String::as_str)));
        assert_eq!(outcome(&files, &Texts::new()), "z=1 c=1 m=1 all=1");
    }
}

#[test]
fn a_main_file_that_takes_away_what_pools_in_force_need_is_refused() {
    let error = compose(&[("ebbtide.yaml", "version: 1"), ("a.yaml", &pool("a", 1))], &in_force()).err().unwrap();
    assert!(error.contains("there is no provider named capi"), "{error}");
}

#[test]
fn every_file_has_the_main_files_prices_and_other_files_are_not_read() {
    let main = format!("{}\nprices: {{csv: prices.csv}}", MAIN.1);
    let files =
        [("ebbtide.yaml", &*main), ("prices.csv", "type,price\na,3\n"), ("a.yaml", &pool("a", 1)), (".a.yaml", "[")];
    assert_eq!(load_config(folder(&files).path()).unwrap().pools[0].groups[0].price, Some(3.0));
}

#[test]
fn a_pool_that_is_moved_into_a_wrong_file_stays_until_that_file_is_mended() {
    let main = format!("{}\n{}", MAIN.1, pool("m", 1));
    let before =
        compose(&[("ebbtide.yaml", &main), ("a.yaml", &pool("a", 1)), ("b.yml", &pool("b", 1))], &Texts::new());
    let moved = "pools: [{name: b, max_nodes: 2}, {name: a, maxNodes: 2}, {name: m, max_nodes: 2}]";
    let files = [("a.yaml", "pools: []"), ("b.yml", moved)];
    let held = compose(&files, &before.unwrap().in_force).unwrap().in_force;
    assert_eq!(outcome(&files, &held), "a=1 b=1 m=1 b.yml");
    assert_eq!(outcome(&[files[0], ("b.yml", &moved.replace("maxNodes", "max_nodes"))], &held), "a=2 b=2 m=2");
    assert_eq!(outcome(&[files[0], ("b.yml", "pools: [{name: b")], &held), "b=1 b.yml", "no other removal waits");
}

#[test]
fn a_main_file_that_is_emptied_or_has_vanished_is_refused() {
    assert!(compose(&[("ebbtide.yaml", "# gone\n")], &Texts::new()).err().unwrap().contains("it has no keys"));
    let bare = folder(&[("a.yaml", "pools: [{name: a, max_nodes: 1}]")]);
    std::fs::remove_file(bare.path().join(MAIN.0)).unwrap();
    assert!(load_tolerantly(bare.path(), &in_force(), &|_| Ok(())).is_err());
    assert_eq!(load_config(bare.path()).unwrap().pools.len(), 1, "it need never have been there");
}
