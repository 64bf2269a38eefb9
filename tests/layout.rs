//! The rules for the layout of `src/`, which docs/architecture.md explains.
//!
//! The rules on imports leave out the code under `#[cfg(test)]`, so that a test may use any
//! module's helpers. The rules on names cover test code too.

mod layout {
    pub mod checks;
    mod examples;
    mod imports;
    pub mod parse;
}

use std::{fs, path::Path, sync::LazyLock};

use layout::{
    checks,
    parse::{Modules, Sources, parse_library},
};

/// The top-level modules, from low to high. Each may import from its own layer and those below.
const LAYERS: &[&[&str]] = &[
    &["text", "clock", "api_error", "error", "event"],
    &["pki"],
    &["certificate"],
    &["settings"],
    &["model"],
    &["plan"],
    &["verdict"],
    &["inject"],
    &["env", "net", "limiter"],
    &["tls"],
    &["cluster"],
    &["builder"],
    &["runtime"],
    &["keel"],
    &["cli"],
    &["simulation"],
    &["lib"],
];

/// The modules that do no I/O and read no clock, so that a test can replay their decisions. They
/// may import only each other.
const PURE_MODULES: &[&str] = &[
    "text",
    "clock",
    "api_error",
    "error",
    "event",
    "pki",
    "certificate",
    "settings",
    "model",
    "plan",
    "verdict",
    "inject",
];

/// A pure module may use no path that starts with one of these.
const IMPURE_PATHS: &[&str] = &[
    // The async runtime and the clients.
    "tokio",
    "tokio_rustls",
    "tokio_util",
    "hyper",
    "hyper_rustls",
    "hyper_util",
    "kube",
    // Files and the environment.
    "notify",
    "std::env",
    "std::fs",
    // Sockets. The address types of `std::net` are plain values.
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::ToSocketAddrs",
    "std::net::UdpSocket",
    "std::os::unix::net",
    // The system clock.
    "jiff::Timestamp::now",
    "jiff::Zoned::now",
    "rustls::pki_types::UnixTime::now",
    "std::time::Instant",
    "std::time::SystemTime",
    "std::time::UNIX_EPOCH",
    "time::OffsetDateTime::now_utc",
    "time::UtcDateTime::now",
    "x509_parser::time::ASN1Time::now",
];

/// The types that tell in which mode certkeel runs.
const MODE_TYPES: &[&str] = &["Owner", "Runner"];

/// The planners that every mode shares. They read `Rules` and never name one of `MODE_TYPES`, so
/// that what those change in a plan is in one file.
const SHARED_PLANNERS: &[&str] = &["plan::rotation", "plan::delivery", "plan::restart"];

#[test]
fn every_top_level_module_has_a_layer() {
    assert_src_passes(checks::modules_without_a_layer);
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    assert_src_passes(checks::upward_imports);
}

#[test]
fn pure_modules_do_no_io_and_read_no_clock() {
    assert_src_passes(checks::impure_imports);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_src_passes(checks::import_circles);
}

#[test]
fn no_type_name_is_defined_twice() {
    assert_src_passes(checks::duplicate_type_names);
}

#[test]
fn the_shared_planners_never_name_the_mode() {
    assert_src_passes(checks::mentions_of_the_mode);
}

/// The modules of `src/`, parsed once for all the tests.
static SRC: LazyLock<Modules> = LazyLock::new(|| {
    let mut sources = Sources::new();
    read_sources(Path::new("src"), &mut sources);
    parse_library(&sources)
});

#[track_caller]
fn assert_src_passes(check: fn(&Modules) -> Vec<String>) {
    let violations = check(&SRC);
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

fn read_sources(folder: &Path, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            read_sources(&path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            sources.insert(path.display().to_string(), text);
        }
    }
}
