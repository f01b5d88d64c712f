//! Each place that syncs is in the docs' table, and some test leaves it out.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// These make nothing durable: a benchmark's, and the name of a span.
const NOT_FOR_SAFETY: [&str; 4] = ["bench.bare", "bench.rename", "probe", "write-through"];

fn sources(dir: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => sources(&path),
        Some(kind) if kind == "rs" => vec![(path.clone(), fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn the_source_the_docs_and_the_tests_name_the_same_syncs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let is_test =
        |path: &Path| path.strip_prefix(&root).unwrap().iter().any(|part| part == "tests");
    let (tests, code): (Vec<_>, Vec<_>) =
        sources(&root.join("crates")).into_iter().partition(|(path, _)| is_test(path));
    let sites = code.iter().flat_map(|(_, text)| text.split("SyncSite(\"").skip(1));
    let sites = sites.filter_map(|rest| rest.split('"').next());
    let sites: BTreeSet<_> = sites.filter(|site| !NOT_FOR_SAFETY.contains(site)).collect();

    let docs = fs::read_to_string(root.join("docs/durability.md")).unwrap();
    let table = docs.split("\n## ").find(|section| section.starts_with("Each sync")).unwrap();
    let first_cells = table.lines().filter_map(|line| line.split('|').nth(1));
    assert_eq!(sites, first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect());

    let omitting: Vec<_> = tests.iter().filter(|(_, text)| text.contains(".omit_sync(")).collect();
    for site in sites {
        assert!(omitting.iter().any(|(_, text)| text.contains(&format!("\"{site}\""))), "{site}");
    }
}
