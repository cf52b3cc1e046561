//! Which files are read.

use super::{Imported, WEB, folder, import};

const SERVICE: &str = "clusters: {prod: {aws_region: eu-west-1}, test: {aws_region: us-east-2}}";

fn pools(imported: &Imported) -> Vec<&str> {
    imported.config.pools.iter().map(|pool| pool.name.as_str()).collect()
}

#[test]
fn a_config_is_for_one_cluster_and_other_files_are_named() {
    let root = folder(&[
        ("clusterman.yaml", SERVICE),
        ("all/prod/a.kubernetes", WEB),
        ("all/prod/123.kubernetes", WEB),
        ("all/prod/a.mesos", WEB),
        ("all/prod/c.yaml", WEB),
        ("all/prod/.a.kubernetes", "{"),
        ("all/test/t.kubernetes", WEB),
    ]);
    assert!(import(root.path(), &[]).unwrap_err().contains("give --cluster"));
    assert!(import(root.path(), &["--cluster", "other"]).unwrap_err().contains("give --cluster"));
    let test = import(root.path(), &["--cluster", "test"]).unwrap();
    assert!(pools(&test) == ["t"] && test.yaml.contains("region: us-east-2"));

    let prod = import(&root.path().join("all/prod"), &[]).unwrap();
    assert!(pools(&prod) == ["123", "a"] && prod.yaml.contains("region: eu-west-1"));
    assert!(prod.report.contains("a.mesos is not read") && prod.report.contains("c.yaml is not read"));
    assert_eq!(pools(&import(&root.path().join("all/prod/c.yaml"), &[]).unwrap()), ["c"]);
    assert!(import(&root.path().join("all/prod/a.mesos"), &[]).unwrap_err().contains("Mesos"));
}

#[test]
fn the_cluster_of_a_folder_with_another_name_is_not_guessed() {
    let root = folder(&[("copy/clusterman.yaml", SERVICE), ("copy/a.kubernetes", WEB)]);
    let unnamed = import(&root.path().join("copy"), &[]).unwrap();
    assert_eq!((unnamed.fate("resource_groups"), unnamed.config.providers.len()), ("to-do", 0));
    let named = import(&root.path().join("copy"), &["--cluster", "prod"]).unwrap();
    assert!(named.yaml.contains("paasta_cluster: prod") && named.yaml.contains("region: eu-west-1"));
}
