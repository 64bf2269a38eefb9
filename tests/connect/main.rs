//! Whatever gets kubectl to a cluster gets certkeel there. Everything here is on loopback.

mod server;

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use server::{api_server, ca_data, forwarding_proxy, tunnelling_proxy};

const LOGIN: &str = "someone:pa%40ss";
const BASIC_LOGIN: &str = "Basic c29tZW9uZTpwYUBzcw==";

struct Setup {
    directory: tempfile::TempDir,
    cluster: Value,
    user: Value,
    variables: Vec<(&'static str, String)>,
}

impl Setup {
    fn new(server: String) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let variables = vec![(
            "KUBECONFIG",
            directory.path().join("config").display().to_string(),
        )];
        let cluster = json!({"server": server, "certificate-authority-data": ca_data()});
        Self {
            directory,
            cluster,
            user: json!({"token": "plain"}),
            variables,
        }
    }

    fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    fn file(&self, name: &str, text: &str) -> String {
        let path = self.directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// Everything that it printed.
    fn run(&self, line: &str) -> String {
        let config = json!({
            "clusters": [{"name": "c", "cluster": self.cluster}], "users": [{"name": "u", "user": self.user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}], "current-context": "x",
        });
        self.file("config", &config.to_string());
        let mut command = Command::new(env!("CARGO_BIN_EXE_certkeel"));
        command
            .env_clear()
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null());
        let output = command
            .args(line.split(' '))
            .args(["--service", "hook"])
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Only the cluster can have said that the webhook's objects do not exist.
    #[track_caller]
    fn assert_reaches_the_cluster(&self, line: &str) {
        let printed = self.run(line);
        assert!(printed.contains("does not exist"), "{printed}");
    }
}

fn healthy() -> (u16, server::Log) {
    api_server(|_, _| None)
}

#[test]
fn each_kind_of_proxy_carries_the_requests_with_its_login() {
    let (api, _) = healthy();
    for (scheme, prefix, variable, login) in [
        ("http", "http://", "HTTPS_PROXY", BASIC_LOGIN),
        ("http", "", "https_proxy", BASIC_LOGIN),
        ("https", "https://", "HTTPS_PROXY", BASIC_LOGIN),
        ("socks5", "socks5://", "HTTPS_PROXY", "someone\u{5}pa@ss"),
        ("socks5", "socks5h://", "HTTPS_PROXY", "someone\u{5}pa@ss"),
    ] {
        let (port, log) = tunnelling_proxy(scheme, api);
        let setup =
            Setup::new("https://api.invalid:6443".into()).with("NO_PROXY", "other.invalid,");
        setup
            .with(variable, format!("{prefix}{LOGIN}@127.0.0.1:{port}"))
            .assert_reaches_the_cluster("status");
        let seen = log.lines().concat();
        assert!(
            seen.contains("api.invalid") && seen.contains(login),
            "{prefix}: {seen}"
        );
    }
}

#[test]
fn a_server_without_tls_goes_through_http_proxy() {
    let (port, log) = forwarding_proxy();
    let setup = Setup::new("http://api.invalid:8080".into())
        .with("HTTP_PROXY", format!("{LOGIN}@127.0.0.1:{port}"));
    setup.assert_reaches_the_cluster("status");
    assert!(
        log.lines()
            .iter()
            .all(|line| line.starts_with("http://api.invalid:8080/") && line.contains(BASIC_LOGIN))
    );
}

#[test]
fn no_proxy_exempts_the_server_and_without_it_the_error_names_the_proxy() {
    let (api, _) = healthy();
    let (port, log) = tunnelling_proxy("refusing", api);
    // This address leads to loopback, and is not exempt by itself as loopback is.
    let setup = || {
        Setup::new(format!("https://0.0.0.0:{api}"))
            .with("HTTPS_PROXY", format!("{LOGIN}@127.0.0.1:{port}"))
    };
    for (variable, list) in [
        ("NO_PROXY", "0.0.0.0"),
        ("no_proxy", "x.invalid, 0.0.0.0/8,"),
        ("NO_PROXY", "*"),
    ] {
        setup()
            .with(variable, list)
            .assert_reaches_the_cluster("status");
    }
    assert_eq!(log.lines(), [""; 0]);
    let printed = setup().run("status");
    assert!(
        printed.contains(&format!("proxy http://127.0.0.1:{port}")) && !printed.contains("someone"),
        "{printed}"
    );
    let printed = setup()
        .with("HTTPS_PROXY", "ftp://proxy.invalid")
        .run("status");
    assert!(
        printed.contains("proxy.invalid") && printed.contains("socks5"),
        "{printed}"
    );
}

#[test]
fn the_kubeconfigs_own_proxy_is_used_whatever_the_variables_say() {
    let (api, _) = healthy();
    let (port, log) = tunnelling_proxy("http", api);
    let mut setup = Setup::new(format!("https://127.0.0.1:{api}")).with("NO_PROXY", "*");
    setup.cluster["proxy-url"] = format!("http://127.0.0.1:{port}").into();
    setup.assert_reaches_the_cluster("status");
    assert!(log.lines()[0].starts_with("CONNECT 127.0.0.1"));
}

#[test]
fn a_credential_plugin_runs_once_and_its_failure_is_named() {
    let (api, log) = healthy();
    let key = rcgen::KeyPair::generate().unwrap().serialize_der();
    let key = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, key);
    let key = format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n");
    for status in [
        json!({"token": "fetched"}),
        json!({"token": "fetched", "expirationTimestamp": jiff::Timestamp::now() + jiff::SignedDuration::from_secs(45)}),
        json!({"token": "fetched", "clientCertificateData": include_str!("v1-client.pem"), "clientKeyData": key}),
    ] {
        let mut setup = Setup::new(format!("https://127.0.0.1:{api}"));
        let runs = setup.file("runs", "");
        let script = format!("echo run >>{runs}; printf %s \"$ANSWER\"");
        let answer = json!({"name": "ANSWER", "value": json!({"status": status}).to_string()});
        setup.user =
            json!({"exec": {"command": "/bin/sh", "args": ["-c", script], "env": [answer]}});
        setup.assert_reaches_the_cluster("status");
        assert_eq!(std::fs::read_to_string(runs).unwrap(), "run\n");
    }
    assert!(
        log.lines()
            .iter()
            .all(|line| line.contains("[Bearer fetched]"))
    );

    let mut setup = Setup::new(format!("https://127.0.0.1:{api}"));
    setup.user = json!({"exec": {"command": "/no/such/plugin", "installHint": "Ask your admin"}});
    let printed = setup.run("status");
    assert!(
        printed.contains("/no/such/plugin") && printed.contains("Ask your admin"),
        "{printed}"
    );
}

#[test]
fn a_missing_file_in_the_list_and_a_newline_after_the_token_do_no_harm() {
    let (api, log) = healthy();
    let mut setup = Setup::new(format!("https://127.0.0.1:{api}"));
    setup.user = json!({"tokenFile": setup.file("token", "from-a-file\r\n")});
    let list = format!("/no/such/file:{}:", setup.variables[0].1);
    setup
        .with("KUBECONFIG", list)
        .assert_reaches_the_cluster("status");
    assert!(
        log.lines()
            .iter()
            .all(|line| line.contains("[Bearer from-a-file]"))
    );
}

#[test]
fn an_x509_v1_client_certificate_is_taken() {
    let (api, _) = healthy();
    let mut setup = Setup::new(format!("https://127.0.0.1:{api}"));
    let both = setup.file("client.pem", include_str!("v1-client.pem"));
    setup.user = json!({"client-certificate": both, "client-key": both});
    setup.assert_reaches_the_cluster("status");
}

#[test]
fn a_request_that_gets_429_is_sent_again() {
    let (api, log) = api_server(|_, request| (request == 1).then_some(429));
    Setup::new(format!("https://127.0.0.1:{api}")).assert_reaches_the_cluster("status");
    assert_eq!(log.lines()[0], log.lines()[1]);
}

#[test]
fn a_connection_that_answers_only_503_is_given_up() {
    let (api, _) = api_server(|connection, _| (connection == 1).then_some(503));
    Setup::new(format!("https://127.0.0.1:{api}"))
        .assert_reaches_the_cluster("status --wait --timeout 3s");
}
