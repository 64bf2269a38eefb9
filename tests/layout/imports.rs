//! Resolves the paths that each module names to the file or the crate that defines them.
//!
//! Only paths are followed. A method call is no import, even if its `impl` is in another file.

use std::collections::BTreeSet;

use super::parse::{Modules, Segments};

/// A path that a file names outside its test code.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    /// The file that names the path.
    pub file: String,
    /// The path, as written.
    pub path: String,
    pub origin: Origin,
}

/// Where the item behind a path is defined.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// In this file of the library.
    File(String),
    /// In another crate, under this full path. Paths such as `Self::new` end up here too.
    External(Segments),
}

/// Every import in the library.
pub fn imports(modules: &Modules) -> BTreeSet<Import> {
    let mut imports = BTreeSet::new();
    for (module_path, module) in modules {
        for path in &module.paths {
            let origin = match resolve(modules, module_path, path) {
                Resolved::Item(origin) => origin,
                // After `use crate::plan`, each `plan::...` in the file is resolved by itself.
                Resolved::Module(_) => continue,
            };
            imports.insert(Import {
                file: module.file.clone(),
                path: path.join("::"),
                origin,
            });
        }
    }
    imports
}

/// What the segments of a path so far lead to.
enum Resolved {
    Module(Segments),
    Item(Origin),
}

/// Resolves a path that is written in the module `scope`.
fn resolve(modules: &Modules, scope: &[String], path: &[String]) -> Resolved {
    let mut resolved = resolve_first(modules, scope, &path[0]);
    for (index, name) in path.iter().enumerate().skip(1) {
        let is_last = index == path.len() - 1;
        match &mut resolved {
            Resolved::Module(module) => resolved = resolve_member(modules, module, name, is_last),
            Resolved::Item(Origin::External(full_path)) => full_path.push(name.clone()),
            // The rest names a variant or an associated item.
            Resolved::Item(Origin::File(_)) => break,
        }
    }
    resolved
}

fn resolve_first(modules: &Modules, scope: &[String], name: &str) -> Resolved {
    match name {
        "crate" => return Resolved::Module(Segments::new()),
        "self" => return Resolved::Module(scope.to_vec()),
        "super" => return parent_module(scope),
        _ => {}
    }
    if let Some(child) = child_module(modules, scope, name) {
        return child;
    }
    match modules[scope].uses.get(name) {
        // `use kube;` names the crate, and not itself.
        Some(path) if path[0] != name => resolve(modules, scope, path),
        _ => Resolved::Item(Origin::External(vec![name.to_owned()])),
    }
}

fn resolve_member(modules: &Modules, module: &[String], name: &str, is_last: bool) -> Resolved {
    if name == "super" {
        return parent_module(module);
    }
    let child = child_module(modules, module, name);
    let reexport = modules[module].uses.get(name);
    match (child, reexport) {
        // `pki::verify` is both a module and a function. Only the module can have more segments.
        (Some(_), Some(path)) if is_last => resolve(modules, module, path),
        (Some(child), _) => child,
        (None, Some(path)) => resolve(modules, module, path),
        (None, None) => Resolved::Item(Origin::File(modules[module].file.clone())),
    }
}

fn child_module(modules: &Modules, parent: &[String], name: &str) -> Option<Resolved> {
    let mut child = parent.to_vec();
    child.push(name.to_owned());
    if modules.contains_key(&child) {
        Some(Resolved::Module(child))
    } else {
        None
    }
}

fn parent_module(module: &[String]) -> Resolved {
    let (_, parent) = module.split_last().expect("the root has no `super`");
    Resolved::Module(parent.to_vec())
}
