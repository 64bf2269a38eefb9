//! Runs the `certkeel` binary with no cluster, to check its flags, variables and help.
//!
//! `KUBECONFIG` names a file that does not exist, so a command that gets as far as connecting
//! exits with 1. Exit code 2 therefore shows that the arguments were refused before any request.

use std::process::{Command, Stdio};

const EXIT_SUCCESS: i32 = 0;
const EXIT_FAILURE: i32 = 1;
const EXIT_USAGE: i32 = 2;

/// What one run of the binary gave.
struct CommandResult {
    exit_code: i32,
    stdout: String,
    stderr: String,
}

/// Runs the binary with these environment variables, `KUBECONFIG`, and no others.
fn certkeel(arguments: &str, variables: &[(&str, &str)]) -> CommandResult {
    let output = Command::new(env!("CARGO_BIN_EXE_certkeel"))
        .args(arguments.split_whitespace())
        .env_clear()
        .env("KUBECONFIG", "/nonexistent")
        .envs(variables.iter().copied())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    CommandResult {
        exit_code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn a_wrong_flag_exits_2_with_its_name_and_a_valid_value() {
    for (arguments, flag, hint) in [
        ("run --secret Bad_Name", "--secret", "my-webhook"),
        ("run --namespace a.b", "--namespace", "my-webhook"),
        ("run --validating a/b", "--validating", "my-webhook"),
        ("run --cert-lifetime soon", "--cert-lifetime", "90d"),
        ("run --cert-lifetime 29s", "--cert-lifetime", "30s"),
        ("run --cert-lifetime 2y", "--cert-lifetime", "--ca-lifetime"),
        ("run --ca-lifetime 9999999999999y", "--ca-lifetime", "100y"),
        ("run --settle 1y", "--settle", "a quarter"),
        ("run --key-type dsa", "--key-type", "ecdsa-p256"),
        ("run --delivery post", "--delivery", "mount or direct"),
        ("run --delivery mount", "--delivery", "--cert-dir"),
        ("run --dns-name 10.0.0.1", "--dns-name", "--ip-address"),
        ("run --ip-address host", "--ip-address", "10.0.0.1"),
        ("run --cert-name ../x", "--cert-name", "tls.crt"),
        ("run --key-name tls.crt", "--key-name", "different"),
        (
            "run --adopt --inject-only",
            "--adopt and --inject-only",
            "keep one",
        ),
        ("run --adopt=maybe", "--adopt", "true or false"),
        ("run --ca-secret hook-tls", "--ca-secret", "my-ca"),
        ("run --verify-port 70000", "--verify-port", "8443"),
        (
            "run --verify-port 1 --listen :2 --forward :3",
            "--verify-port and --listen",
            "keep one",
        ),
        ("run --listen :8443", "--forward", "127.0.0.1:8080"),
        (
            "run --listen :8443 --forward 192.0.2.1:80",
            "--forward",
            "loopback",
        ),
        ("run --health-addr 9797", "--health-addr", ":PORT"),
        ("run --log-format xml", "--log-format", "text or json"),
        ("ensure --timeout never", "--timeout", "30s"),
        ("status -o yaml", "--output", "table or json"),
        ("rotate --force", "--force", "--ca"),
        ("inject", "--image", "certkeel:0.2.0"),
    ] {
        let result = certkeel(&format!("{arguments} --service hook"), &[]);
        let error = &result.stderr;
        assert_eq!(result.exit_code, EXIT_USAGE, "{arguments}: {error}");
        assert_eq!(result.stdout, "", "{arguments}");
        assert!(error.contains(flag), "{arguments}: {error}");
        assert!(error.contains(hint), "{arguments}: {error}");
    }
}

#[test]
fn a_variable_stands_in_for_its_flag_unless_it_is_empty_and_the_flag_wins() {
    // `dsa` is not a valid key type, so a usage error shows that the variable was used.
    for (arguments, key_type, exit_code) in [
        ("run", "dsa", EXIT_USAGE),
        ("run", "", EXIT_FAILURE),
        ("run --key-type rsa-2048", "dsa", EXIT_FAILURE),
    ] {
        let variables = [
            ("CERTKEEL_SERVICE", "hook"),
            ("CERTKEEL_KEY_TYPE", key_type),
        ];
        let result = certkeel(arguments, &variables);
        assert_eq!(result.exit_code, exit_code, "{arguments} with {key_type:?}");
    }
}

#[test]
fn an_error_names_the_variable_to_set() {
    let without_service = certkeel("run", &[]);
    assert!(without_service.stderr.contains("CERTKEEL_SERVICE"));

    assert!(certkeel("status", &[]).stderr.contains("pass -A"));

    let without_cluster = certkeel("status --service hook", &[]);
    assert!(without_cluster.stderr.contains("Set KUBECONFIG"));
}

#[test]
fn every_command_has_examples() {
    for command in [
        "",
        "run",
        "ensure",
        "status",
        "rotate",
        "doctor",
        "inject",
        "uninstall",
    ] {
        let help = certkeel(&format!("{command} --help"), &[]).stdout;
        assert!(help.contains("Examples:\n  certkeel "), "{command}");
    }
}

#[test]
fn completions_include_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = certkeel(&format!("completions {shell}"), &[]).stdout;
        assert!(script.contains("verify-port"), "{shell}");
    }
}

#[test]
fn inject_prints_nothing_for_input_that_it_refuses() {
    for (file, reason) in [
        ("/dev/zero", "64 MiB"),
        ("Cargo.lock", "document 1, line"),
        ("/nonexistent", "cannot read"),
    ] {
        let result = certkeel(&format!("inject {file} --image x"), &[]);
        let error = &result.stderr;
        assert_eq!(result.exit_code, EXIT_FAILURE, "{file}: {error}");
        assert_eq!(result.stdout, "", "{file}");
        assert!(error.contains(reason), "{file}: {error}");
    }
}

/// The kubelet gives each container variables for the Services in its namespace. Those of a
/// Service named `certkeel` or `certkeel-verify` start with the same prefix as certkeel's own.
#[test]
fn the_variables_of_a_service_named_certkeel_are_not_read_as_flags() {
    let variables = [
        ("CERTKEEL_PORT", "tcp://10.0.0.1:443"),
        ("CERTKEEL_SERVICE_PORT", "443"),
        ("CERTKEEL_VERIFY_PORT", "tcp://10.0.0.2:80"),
    ];
    let result = certkeel("inject examples/plain.yaml --image x", &variables);
    assert_eq!(result.exit_code, EXIT_SUCCESS, "{}", result.stderr);
    assert!(result.stdout.contains("--verify-port=8443"));
}
