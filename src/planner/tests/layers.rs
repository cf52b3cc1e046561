//! The planner's modules import only downwards, so there is no circle among them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Each module may use only those before it.
const LAYERS: [&str; 22] = [
    "reasons",
    "plan",
    "memory",
    "input",
    "scheduling",
    "packing",
    "facts",
    "decisions",
    "simulation",
    "size_bounds",
    "provisioning",
    "migration",
    "scale_up",
    "scale_down",
    "adjustments",
    "report",
    "validity",
    "pass",
    "inspector",
    "explain",
    "audit",
    "lib",
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| !["tests", "tests.rs", "benches"].iter().any(|name| path.ends_with(name)));
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that a file takes from the crate's root: modules, and the items that the root re-exports.
fn names_from_the_root(code: &str, depth: usize) -> BTreeSet<&str> {
    let to_the_root = format!(" {}", "super::".repeat(depth));
    let paths = code.split("crate::").skip(1).chain(code.split(to_the_root.as_str()).skip(1));
    let first_segments = |rest| match str::strip_prefix(rest, '{') {
        Some(list) => words(&list[..list.find('}').unwrap()]).collect(),
        None => Vec::from_iter(words(rest).next()),
    };
    paths.flat_map(first_segments).collect()
}

#[test]
fn no_module_uses_one_that_stands_above_it() {
    let lib = std::fs::read_to_string(root().join("lib.rs")).unwrap();
    let exports: Vec<Vec<&str>> =
        lib.split("pub use ").skip(1).map(|it| words(it.split(';').next().unwrap()).collect()).collect();
    let layer = |module: &str| LAYERS.iter().position(|it| *it == module);
    let layer_of_name =
        |name: &str| layer(name).or_else(|| layer(exports.iter().find(|words| words.contains(&name))?[0]));
    let mut checked = 0;
    for path in sources(root()) {
        let relative = path.strip_prefix(root()).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap();
        let own = layer(module).unwrap_or_else(|| panic!("give the module {module} a place in LAYERS"));
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let depth = relative.iter().count() - usize::from(relative.ends_with("mod"));
        for name in names_from_the_root(code, depth) {
            let used = layer_of_name(name).unwrap_or_else(|| panic!("{relative:?} uses {name}, which is in no layer"));
            assert!(used <= own, "{relative:?} uses {name}, and {} stands above {module}", LAYERS[used]);
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
}
