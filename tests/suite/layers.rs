//! A module never uses a layer above it, siblings form no cycle, and the bottom two layers do no I/O.

use std::collections::{BTreeMap, BTreeSet};

const LAYERS: [&[&str]; 6] = [
    &["ledger", "card", "sql", "change"],
    &["rules"],
    &["project", "rehearsal", "model"],
    &["review"],
    &["github", "store", "score", "report"],
    &["cli", "server"],
];

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("`{module}` is in no layer"))
}

#[test]
fn modules_depend_downwards_only() {
    let (root, reference) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/src"), regex::Regex::new(r"crate::(\w+|\{)").unwrap());
    let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for file in walkdir::WalkDir::new(root)
        .min_depth(2)
        .into_iter()
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|it| it == "rs"))
    {
        let module = file.path().strip_prefix(root).unwrap().iter().next().unwrap().to_str().unwrap();
        let source = std::fs::read_to_string(file.path()).unwrap();
        let others = reference.captures_iter(&source).map(|found| found[1].to_owned()).filter(|other| other != module);
        for other in others {
            assert!(layer(&other) <= layer(module), "{file:?} uses `{other}`");
            uses.entry(module.to_owned()).or_default().insert(other);
        }
        let does_io = ["std::fs", "std::net", "std::process", "std::env", "tokio", "Utc::now"]
            .iter()
            .any(|name| source.contains(name));
        assert!(layer(module) > 1 || !does_io, "{file:?} does I/O");
    }
    assert!(uses.len() > 10);
    while !uses.is_empty() {
        let is_leaf = |used: &BTreeSet<String>| used.iter().all(|other| !uses.contains_key(other));
        let leaf =
            uses.iter().find(|(_, used)| is_leaf(used)).unwrap_or_else(|| panic!("a cycle among {uses:?}")).0.clone();
        uses.remove(&leaf);
    }
}
