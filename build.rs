//! Has the linker keep the code that a sidecar never runs apart from the rest.
//!
//! Linux maps 64 KiB around each page that is read, so scattered cold code becomes resident too: 1.1 MiB of it.

fn main() {
    const SCRIPT: &str = "config/cold-code.ld";
    println!("cargo::rerun-if-changed={SCRIPT}");
    let is =
        |variable: &str, value: &str| std::env::var(variable).is_ok_and(|found| found == value);
    // mold and gold lack the script's INSERT, so a linker of the user's choice is left alone.
    let flags = std::env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = flags.contains("fuse-ld") || std::env::var_os("RUSTC_LINKER").is_some();
    if is("CARGO_CFG_TARGET_OS", "linux") && is("PROFILE", "release") && !has_own_linker {
        println!(
            "cargo::rustc-link-arg-bins=-T{}/{SCRIPT}",
            env!("CARGO_MANIFEST_DIR")
        );
    }
}
