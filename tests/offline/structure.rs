//! The rules on the shape of the code that the compiler cannot enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const CRATES: [&str; 7] =
    ["src/model", "src/formats", "src/planner", "src/controller", "src/adapters", "src/app", "simulator/src"];

struct Source {
    /// Relative to the crate, with no extension.
    path: PathBuf,
    /// Without comments and unit tests.
    code: String,
}

impl Source {
    fn top_module(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap()
    }

    /// The names that the file takes from the crate's root: modules, and the items that the root re-exports.
    fn names_from_the_root(&self) -> BTreeSet<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod"));
        let to_the_root = format!(" {}", "super::".repeat(depth));
        let paths = self.code.split("crate::").skip(1).chain(self.code.split(to_the_root.as_str()).skip(1));
        let first_segments = |rest| match str::strip_prefix(rest, '{') {
            Some(list) => list[..list.find('}').unwrap()].split(',').filter_map(|item| words(item).next()).collect(),
            None => Vec::from_iter(words(rest).next()),
        };
        paths.flat_map(first_segments).collect()
    }
}

fn sources(of_crate: &str) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(of_crate);
    let is_product =
        |entry: &walkdir::DirEntry| !["tests", "tests.rs", "benches"].iter().any(|it| entry.file_name() == *it);
    let paths = walkdir::WalkDir::new(&root).into_iter().filter_entry(is_product).map(|it| it.unwrap().into_path());
    let source = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        Source { path: path.strip_prefix(&root).unwrap().with_extension(""), code: code.join("\n") }
    };
    paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(source).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// For each top-level module, the others that it uses. An item of the root itself belongs to `lib`.
fn imports(sources: &[Source]) -> BTreeMap<&str, BTreeSet<&str>> {
    let lib = &sources.iter().find(|it| it.top_module() == "lib").unwrap().code;
    let exports: Vec<Vec<&str>> =
        lib.split("pub use ").skip(1).map(|it| words(it.split(';').next().unwrap()).collect()).collect();
    let modules: BTreeSet<&str> = sources.iter().map(Source::top_module).collect();
    let module_of = |name| {
        let exporter = || exports.iter().find(|words| words.contains(&name)).map(|words| words[0]);
        modules.get(name).copied().or_else(exporter).unwrap_or("lib")
    };
    let mut imports = BTreeMap::from([("lib", modules.clone())]);
    for source in sources.iter().filter(|it| !["lib", "main"].contains(&it.top_module())) {
        imports.entry(source.top_module()).or_default().extend(source.names_from_the_root().into_iter().map(module_of));
    }
    imports.iter_mut().for_each(|(module, used)| _ = used.remove(module));
    imports
}

/// What is left of the graph once every module that is on no circle has been taken away.
fn circles<'a>(mut imports: BTreeMap<&'a str, BTreeSet<&'a str>>) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|used| used.retain(|other| before.contains_key(other)));
        imports.retain(|module, used| !used.is_empty() && before.values().any(|other| other.contains(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_an_import_circle() {
    let mut found = Vec::new();
    for name in CRATES {
        let sources = sources(name);
        let circles = circles(imports(&sources));
        found.extend((!circles.is_empty()).then(|| format!("{name}: {circles:?}")));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn an_import_that_closes_a_circle_is_found() {
    let mut sources = sources("src/planner");
    sources.push(Source { path: "facts/late".into(), code: "use crate::Outcome;".into() });
    assert!(circles(imports(&sources)).get("facts").is_some_and(|used| used.contains("pass")));
}

#[test]
fn a_types_methods_stay_in_its_own_module() {
    let mut strays = Vec::new();
    for name in CRATES {
        let sources = sources(name);
        for source in &sources {
            for line in source.code.lines().filter(|line| line.starts_with("impl") && !line.contains(" for ")) {
                let after_generics = line.strip_prefix("impl ").or_else(|| Some(line.split_once("> ")?.1)).unwrap();
                let type_name = words(after_generics).next().unwrap();
                let defines = |other: &Source| {
                    let definitions = other.code.lines().filter(|line| !line.trim_start().starts_with("impl"));
                    definitions.map(|line| words(line).collect::<Vec<_>>()).any(|words| {
                        // The reasons are defined by a macro, which takes the bare name.
                        words == [type_name]
                            || words.windows(2).any(|it| ["struct", "enum"].contains(&it[0]) && it[1] == type_name)
                    })
                };
                // A type's module is its file or, for a type that is too large for one, the folder of that file.
                let is_its_module = |other: &&Source| {
                    other.path == source.path
                        || other.path.parent().is_some_and(|it| it != Path::new("") && source.path.starts_with(it))
                };
                if !defines(source) && !sources.iter().filter(is_its_module).any(defines) {
                    strays.push(format!("{name}/{}: {line}", source.path.display()));
                }
            }
        }
    }
    assert_eq!(strays, [""; 0]);
}

#[test]
fn only_provisioning_buys_machines() {
    let sources = sources("src/planner");
    let buyers: Vec<_> = sources.iter().filter(|it| it.code.contains(".add_purchase(")).map(|it| &it.path).collect();
    assert_eq!(buyers, [Path::new("provisioning/choice")]);
}
