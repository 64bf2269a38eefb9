//! The checks. Each returns one message for each violation, which says what to do about it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    imports::{Import, Origin, imports},
    parse::Modules,
};
use crate::{IMPURE_PATHS, LAYERS, MODE_TYPES, PURE_MODULES, SHARED_PLANNERS};

/// Top-level modules that `LAYERS` does not list.
pub fn modules_without_a_layer(modules: &Modules) -> Vec<String> {
    let mut violations = Vec::new();
    for (module_path, module) in modules {
        if let [name] = module_path.as_slice()
            && layer_of(name).is_none()
        {
            violations.push(format!(
                "{} has no layer. Add `{name}` to LAYERS in tests/layout.rs, after all it imports.",
                module.file
            ));
        }
    }
    violations
}

/// Imports from a layer above the file's own.
pub fn upward_imports(modules: &Modules) -> Vec<String> {
    let mut violations = Vec::new();
    for Import { file, path, origin } in imports(modules) {
        if let Origin::File(defining_file) = origin
            && let Some(own_layer) = layer_of(top_level_module(&file))
            && let Some(imported_layer) = layer_of(top_level_module(&defining_file))
            && imported_layer > own_layer
        {
            violations.push(format!(
                "{file} imports `{path}` from {defining_file}, which is in a higher layer. \
                 Move the item down, or move the code that needs it up."
            ));
        }
    }
    violations
}

/// Imports in a pure module that do I/O, or that come from a module that may.
pub fn impure_imports(modules: &Modules) -> Vec<String> {
    let mut violations = Vec::new();
    for Import { file, path, origin } in imports(modules) {
        if !is_pure(&file) {
            continue;
        }
        match origin {
            Origin::External(full_path) if is_impure_path(&full_path) => violations.push(format!(
                "{file} must be pure, but uses `{}`. Let a caller do that and pass in the result.",
                full_path.join("::")
            )),
            Origin::File(defining_file) if !is_pure(&defining_file) => violations.push(format!(
                "{file} must be pure, but imports `{path}` from {defining_file}, which is not. \
                 Move the item to a pure module, or let a caller pass in the result."
            )),
            _ => {}
        }
    }
    violations
}

/// The shortest circle of imports through each file that is in one.
pub fn import_circles(modules: &Modules) -> Vec<String> {
    let graph = import_graph(modules);
    let mut circles = BTreeSet::new();
    for file in graph.keys() {
        if let Some(mut circle) = shortest_circle(&graph, file) {
            // A circle is found from each of its files. A fixed start makes the copies equal.
            let start = (0..circle.len()).min_by_key(|&index| circle[index]);
            circle.rotate_left(start.unwrap());
            circles.insert(circle);
        }
    }
    circles
        .iter()
        .map(|circle| describe_circle(&graph, circle))
        .collect()
}

/// Type names that have more than one definition.
pub fn duplicate_type_names(modules: &Modules) -> Vec<String> {
    let mut files_by_name = BTreeMap::<&str, Vec<&str>>::new();
    for module in modules.values() {
        for name in &module.type_names {
            files_by_name.entry(name).or_default().push(&module.file);
        }
    }
    let mut violations = Vec::new();
    for (name, files) in files_by_name {
        if files.len() > 1 {
            violations.push(format!(
                "`{name}` is defined in {}. Share one definition, or give each a name of its own.",
                files.join(" and ")
            ));
        }
    }
    violations
}

/// Files in `SHARED_PLANNERS` that name one of `MODE_TYPES`.
pub fn mentions_of_the_mode(modules: &Modules) -> Vec<String> {
    let mut violations = Vec::new();
    for (module_path, module) in modules {
        let is_shared_planner = SHARED_PLANNERS
            .iter()
            .any(|planner| starts_with(module_path, planner));
        for name in MODE_TYPES {
            if is_shared_planner && module.identifiers.contains(*name) {
                violations.push(format!(
                    "{} names `{name}`. Add what differs between the modes to `Rules` in \
                     src/settings/rules.rs, and read it from there.",
                    module.file
                ));
            }
        }
    }
    violations
}

/// `plan` for `src/plan/election.rs`, and `clock` for `src/clock.rs`.
fn top_level_module(file: &str) -> &str {
    file.split(['/', '.']).nth(1).unwrap()
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn is_pure(file: &str) -> bool {
    PURE_MODULES.contains(&top_level_module(file))
}

fn is_impure_path(path: &[String]) -> bool {
    IMPURE_PATHS.iter().any(|prefix| starts_with(path, prefix))
}

/// Whether `path` starts with the segments of `prefix`. A glob in `path` matches any segment.
fn starts_with(path: &[String], prefix: &str) -> bool {
    let mut segments = path.iter();
    prefix.split("::").all(|expected| {
        segments
            .next()
            .is_some_and(|segment| segment == expected || segment == "*")
    })
}

/// For each file, the other files that it imports, each with one of the paths that lead there.
type ImportGraph = BTreeMap<String, BTreeMap<String, String>>;

fn import_graph(modules: &Modules) -> ImportGraph {
    let mut graph = ImportGraph::new();
    for Import { file, path, origin } in imports(modules) {
        if let Origin::File(defining_file) = origin
            && defining_file != file
        {
            let imported_files = graph.entry(file).or_default();
            imported_files.entry(defining_file).or_insert(path);
        }
    }
    graph
}

/// Searches breadth first for a chain of imports that leads from `start` back to it.
fn shortest_circle<'a>(graph: &'a ImportGraph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut visited = BTreeSet::new();
    let mut chains = VecDeque::from([vec![start]]);
    while let Some(chain) = chains.pop_front() {
        let Some(imported_files) = graph.get(chain[chain.len() - 1]) else {
            continue;
        };
        for next in imported_files.keys() {
            if next == start {
                return Some(chain);
            }
            if visited.insert(next) {
                let mut longer_chain = chain.clone();
                longer_chain.push(next);
                chains.push_back(longer_chain);
            }
        }
    }
    None
}

fn describe_circle(graph: &ImportGraph, circle: &[&str]) -> String {
    let mut lines = vec![
        "These files import each other. Move what they share to a file of its own:".to_owned(),
    ];
    for (index, &file) in circle.iter().enumerate() {
        let next = circle[(index + 1) % circle.len()];
        let path = &graph[file][next];
        lines.push(format!("    {file} imports `{path}` from {next}"));
    }
    lines.join("\n")
}
