//! Imports point one way, as docs/architecture.md shows.

use std::{collections::BTreeSet, fs, path::Path};

/// Each module may import those after it. So there is no circle.
const ORDER: &[&str] = &[
    "simulation",
    "cli",
    "controller",
    "certificates",
    "inject",
    "keel",
    "supervisor",
    "leader",
    "restart",
    "replica",
    "context",
    "health",
    "diagnose",
    "election",
    "cluster",
    "tls",
    "objects",
    "plan",
    "settings",
    "certificate",
    "pki",
    "net",
    "error",
    "event",
    "fault",
    "channel",
    "turns",
    "clock",
    "text",
];

/// The code of a module without its tests, which may use any other module's helpers.
fn code(path: &Path) -> String {
    if path.file_stem().unwrap() == "tests" {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .map(|entry| code(&entry.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap()
        .lines();
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The first segment of each path after `crate::`.
fn imports(code: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut starts_path) = (0, true);
        for (at, character) in rest.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' if depth == 1 => starts_path = true,
                letter if letter.is_alphabetic() && starts_path => {
                    found.insert(
                        rest[at..]
                            .chars()
                            .take_while(|it| it.is_alphanumeric() || *it == '_')
                            .collect(),
                    );
                    starts_path = false;
                }
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    found
}

#[test]
fn every_module_imports_only_from_the_layers_below_it() {
    let rank = |name: &str| ORDER.iter().position(|module| *module == name);
    for entry in fs::read_dir("src").unwrap().map(Result::unwrap) {
        let path = entry.path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("{module} has no place in the order"));
        for import in imports(&code(&path)) {
            assert!(
                rank(&import).is_none_or(|other| other >= own),
                "{module} imports {import}"
            );
        }
    }
    assert!(
        imports(&code(Path::new("src/cli"))).contains("cluster"),
        "the scan finds imports"
    );
}
