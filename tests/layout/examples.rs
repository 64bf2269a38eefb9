//! Shows on small libraries that each check can fail, and what it lets pass.

use super::{
    checks,
    parse::{Modules, parse_library},
};

#[test]
fn a_new_top_level_module_needs_a_layer() {
    let modules = library(&[("lib.rs", "mod pki {} mod extra;"), ("extra.rs", "")]);
    let violations = checks::modules_without_a_layer(&modules);
    assert_one_violation(&violations, &["src/extra.rs", "LAYERS"]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for code in [
        "use crate::plan::Plan;",
        "use crate::{plan::{Plan as Renamed}};",
        "use crate::plan::*;",
        "use super::plan::Plan;",
        "use crate::Plan;",
        "use crate::plan::{self}; fn f(_: plan::Plan) {}",
        "fn f() { use crate::plan::Plan; }",
        "fn f() { json!({\"key\": [crate::plan::Plan::new::<u8>()]}); }",
        "#[cfg(test)] fn helper() {} fn f(_: crate::plan::Plan) {}",
        "#[cfg(not(test))] use crate::plan::Plan;",
    ] {
        let violations = checks::upward_imports(&library_with_pki(code));
        assert_one_violation(&violations, &["src/pki.rs", "from src/plan.rs"]);
    }
}

#[test]
fn a_downward_import_a_comment_and_test_code_are_no_upward_imports() {
    for code in [
        "use crate::text::sanitize;",
        "/// See [`crate::plan::Plan`].\nconst NAME: &str = \"crate::plan::Plan\";",
        "#[cfg(test)] mod tests { use crate::plan::Plan; }",
        "#[cfg(all(test, feature = \"cli\"))] use crate::plan::Plan;",
        "impl Cert { #[cfg(test)] fn f(_: crate::plan::Plan) {} }",
    ] {
        assert_no_violation(&checks::upward_imports(&library_with_pki(code)));
    }
}

#[test]
fn io_and_the_system_clock_are_found_in_a_pure_module() {
    for (code, expected) in [
        ("fn f() { tokio::select! {} }", "tokio::select"),
        ("use kube::Client;", "kube::Client"),
        ("use crate::kube::Client;", "kube::Client"),
        ("use std::{fmt, fs};", "std::fs"),
        ("use std::net::{IpAddr, TcpStream};", "std::net::TcpStream"),
        ("use std::net::*;", "std::net::*"),
        ("fn f() { dbg!(std::env::var(NAME)); }", "std::env::var"),
        ("use std::time; fn f() { time::Instant::now(); }", "Instant"),
        ("use jiff::Timestamp as T; fn f() { T::now(); }", "::now"),
        ("use crate::net::listen;", "src/net.rs"),
    ] {
        let violations = checks::impure_imports(&library_with_pki(code));
        assert_one_violation(&violations, &["src/pki.rs", expected]);
    }
}

#[test]
fn addresses_durations_and_test_code_are_pure() {
    let modules = library_with_pki(
        "use std::{net::SocketAddr, time::Duration};
         use crate::text::sanitize;
         const VERSION: &str = env!(\"CARGO_PKG_VERSION\");
         #[cfg(test)] mod tests { use std::fs; }",
    );
    assert_no_violation(&checks::impure_imports(&modules));
}

#[test]
fn a_circle_is_followed_through_reexports_to_the_defining_files() {
    let modules = library(&[
        ("lib.rs", "mod a; mod b; pub use b::C;"),
        ("a.rs", "use crate::b::inner::B; pub struct A;"),
        ("b/mod.rs", "pub mod inner; mod c; pub use self::c::C;"),
        ("b/inner.rs", "pub struct B(crate::C);"),
        ("b/c.rs", "pub struct C(super::super::a::A);"),
    ]);
    assert_one_violation(
        &checks::import_circles(&modules),
        &[
            "src/a.rs imports `crate::b::inner::B` from src/b/inner.rs",
            "src/b/inner.rs imports `crate::C` from src/b/c.rs",
            "src/b/c.rs imports `super::super::a::A` from src/a.rs",
        ],
    );
}

#[test]
fn a_parent_that_imports_its_child_can_close_a_circle() {
    for import in ["pub use child::run;", "fn f() { child::run() }"] {
        let modules = library(&[
            ("lib.rs", "mod a;"),
            ("a/mod.rs", &format!("mod child; struct Shared; {import}")),
            ("a/child.rs", "use super::Shared; pub fn run() {}"),
        ]);
        let violations = checks::import_circles(&modules);
        assert_one_violation(&violations, &["src/a/mod.rs", "src/a/child.rs"]);
    }
}

#[test]
fn a_mod_line_a_siblings_reexport_and_test_code_close_no_circle() {
    let modules = library(&[
        ("lib.rs", "mod a;"),
        (
            "a/mod.rs",
            "mod declared; mod key; mod verify; struct Shared;
             pub use {key::Key, verify::verify};
             #[cfg(test)] mod tests;",
        ),
        ("a/declared.rs", "use super::{Shared, verify};"),
        (
            "a/key.rs",
            "pub struct Key; #[cfg(test)] use super::verify;",
        ),
        ("a/verify.rs", "use super::Key; pub fn verify() {}"),
        ("a/tests.rs", "use super::Shared;"),
    ]);
    assert_no_violation(&checks::import_circles(&modules));
}

#[test]
fn a_second_definition_of_a_type_name_is_found() {
    for code in [
        "struct Plan;",
        "enum Plan {}",
        "trait Plan {}",
        "type Plan = u8;",
        "fn f() { struct Plan; }",
        "#[cfg(test)] mod tests { struct Plan; }",
    ] {
        let violations = checks::duplicate_type_names(&library_with_pki(code));
        assert_one_violation(&violations, &["`Plan`", "src/pki.rs", "src/plan.rs"]);
    }
}

#[test]
fn an_associated_type_may_repeat_a_name() {
    let modules = library_with_pki("trait T { type Plan; } impl T for u8 { type Plan = u8; }");
    assert_no_violation(&checks::duplicate_type_names(&modules));
}

#[test]
fn the_mode_is_found_only_in_the_folders_that_must_not_name_it() {
    for code in [
        "use crate::settings::Owner as Renamed;",
        "fn f() { matches!(spec.runner, Runner::Ensure); }",
    ] {
        let modules = library(&[
            ("lib.rs", "mod plan { mod rotation; mod services; }"),
            ("plan/rotation/mod.rs", "/** Owner */ mod leaf;"),
            ("plan/rotation/leaf.rs", code),
            ("plan/services.rs", code),
        ]);
        let violations = checks::mentions_of_the_mode(&modules);
        assert_one_violation(&violations, &["src/plan/rotation/leaf.rs", "`Rules`"]);
    }
}

/// Parses files that are given as their path under `src/` and their text.
fn library(files: &[(&str, &str)]) -> Modules {
    let sources = files
        .iter()
        .map(|&(path, text)| (format!("src/{path}"), text.to_owned()))
        .collect();
    parse_library(&sources)
}

/// A library with `code` in `pki`, a module below it, a pure one above it, and an impure one.
fn library_with_pki(code: &str) -> Modules {
    let root = "mod text; mod pki; mod plan; mod net; pub use plan::Plan; pub use kube;";
    library(&[
        ("lib.rs", root),
        ("text.rs", "pub fn sanitize() {}"),
        ("pki.rs", code),
        ("plan.rs", "pub struct Plan;"),
        ("net.rs", "use tokio::net::TcpListener; pub fn listen() {}"),
    ])
}

#[track_caller]
fn assert_one_violation(violations: &[String], expected_parts: &[&str]) {
    let [violation] = violations else {
        panic!("expected one violation with {expected_parts:?}, but found {violations:#?}");
    };
    for part in expected_parts {
        assert!(violation.contains(part), "no {part:?} in: {violation}");
    }
}

#[track_caller]
fn assert_no_violation(violations: &[String]) {
    assert!(violations.is_empty(), "{violations:#?}");
}
