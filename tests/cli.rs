//! The command line, with no cluster.

use std::process::{Command, Output, Stdio};

/// There is no cluster to find, so exit code 2 also shows that the refusal came before any request.
fn certkeel(line: &str, variables: &[(&str, &str)]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_certkeel"));
    command
        .env_clear()
        .env("KUBECONFIG", "/nonexistent")
        .envs(variables.iter().copied())
        .stdin(Stdio::null());
    let Output {
        status,
        stdout,
        stderr,
    } = command.args(line.split_whitespace()).output().unwrap();
    (
        status.code().unwrap(),
        String::from_utf8(stdout).unwrap(),
        String::from_utf8(stderr).unwrap(),
    )
}

#[test]
fn a_wrong_flag_exits_2_with_its_name_and_a_valid_value() {
    for (line, flag, hint) in [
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
        let (code, out, error) = certkeel(&format!("{line} --service hook"), &[]);
        assert!(
            code == 2 && out.is_empty() && error.contains(flag) && error.contains(hint),
            "{line}: {code} {error}"
        );
    }
}

#[test]
fn a_variable_stands_in_for_its_flag_unless_it_is_empty_and_the_flag_wins() {
    let code = |line, value| {
        certkeel(
            line,
            &[("CERTKEEL_SERVICE", "hook"), ("CERTKEEL_KEY_TYPE", value)],
        )
        .0
    };
    assert_eq!(
        [
            code("run", "dsa"),
            code("run", ""),
            code("run --key-type rsa-2048", "dsa")
        ],
        [2, 1, 1]
    );
    assert!(certkeel("run", &[]).2.contains("CERTKEEL_SERVICE"));
    assert!(
        certkeel("status --service hook", &[])
            .2
            .contains("Set KUBECONFIG")
    );
}

#[test]
fn every_command_has_examples_and_there_are_completions() {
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
        assert!(
            certkeel(&format!("{command} --help"), &[])
                .1
                .contains("Examples:\n  certkeel "),
            "{command}"
        );
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            certkeel(&format!("completions {shell}"), &[])
                .1
                .contains("verify-port")
        );
    }
}

#[test]
fn inject_prints_nothing_for_input_that_it_refuses() {
    for (file, why) in [
        ("/dev/zero", "64 MiB"),
        ("Cargo.lock", "document 1, line"),
        ("/nonexistent", "cannot read"),
    ] {
        let (code, out, error) = certkeel(&format!("inject {file} --image x"), &[]);
        assert!(
            code == 1 && out.is_empty() && error.contains(why),
            "{file}: {error}"
        );
    }
}

#[test]
fn the_variables_of_a_service_named_certkeel_are_no_flags() {
    let variables = [
        ("CERTKEEL_PORT", "tcp://10.0.0.1:443"),
        ("CERTKEEL_SERVICE_PORT", "443"),
        ("CERTKEEL_VERIFY_PORT", "tcp://10.0.0.2:80"),
    ];
    let (code, out, error) = certkeel("inject examples/plain.yaml --image x", &variables);
    assert!(code == 0 && out.contains("--verify-port=8443"), "{error}");
}
