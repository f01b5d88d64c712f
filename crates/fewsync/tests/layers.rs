//! No module of the engine uses one above it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const LIB: &str = include_str!("../src/lib.rs");

/// The layers are the folders, from the bottom up in the order of `lib.rs`. The single files lie below all of them.
fn height(source: &Path, module: &str) -> usize {
    if source.join(module).is_dir() { LIB.find(&format!("\nmod {module};")).unwrap() } else { 0 }
}

/// The module of each name that the crate's root gives out.
fn exports() -> BTreeMap<&'static str, &'static str> {
    let lists = LIB.split("\npub use ").skip(1).map(|rest| rest.split(';').next().unwrap());
    let pairs = lists.flat_map(|list| {
        let (module, names) = list.split_once("::").unwrap();
        words(names).map(move |name| (name, module))
    });
    pairs.collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    path.read_dir().unwrap().flat_map(|entry| files_in(&entry.unwrap().path())).collect()
}

/// The modules above `module` that `text` names. Tests and links in comments may name any.
fn upward_uses(source: &Path, module: &str, text: &str) -> Vec<String> {
    let code = text.split("#[cfg(test)]").next().unwrap().lines();
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let (exports, mut found) = (exports(), Vec::new());
    for path in code.split("crate::").skip(1) {
        let count = if path.starts_with('{') { usize::MAX } else { 1 };
        for name in words(path.split('}').next().unwrap()).take(count) {
            let used = exports.get(name).copied().unwrap_or(name);
            if height(source, used) > height(source, module) {
                found.push(used.into());
            }
        }
    }
    found
}

#[test]
fn each_module_uses_only_those_below_it() {
    let source = &Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let wrong = "use crate::commit::Op;\nuse crate::{Database, Result};\nuse crate::store::Store;";
    assert_eq!(upward_uses(source, "lsm", wrong), ["commit", "api"]);
    for file in files_in(source) {
        let module = file.strip_prefix(source).unwrap().iter().next().unwrap().to_str().unwrap();
        let found = upward_uses(source, module, &std::fs::read_to_string(&file).unwrap());
        assert!(found.is_empty(), "{} uses {found:?}", file.display());
    }
}
