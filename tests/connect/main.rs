//! Checks that certkeel reaches a cluster with the proxies and credentials that work for kubectl.
//!
//! Each test runs the binary against a fake API server, and perhaps a fake proxy, on loopback.

mod api_server;
mod client;
mod proxy;
mod server;

use api_server::FailingRequests;
use client::ClientSetup;
use proxy::TunnelKind;
use serde_json::json;

/// A proxy's user and password as a URL has them. `%40` is `@`.
const URL_LOGIN: &str = "someone:pa%40ss";
/// The same login in a `Proxy-Authorization` header.
const BASIC_LOGIN: &str = "Basic c29tZW9uZTpwYUBzcw==";
/// The same login in SOCKS5, where the password's length comes before it.
const SOCKS5_LOGIN: &str = "someone\u{5}pa@ss";

/// An X.509 version 1 client certificate and its key, which guard nothing.
const V1_CLIENT_PEM: &str = include_str!("v1-client.pem");

#[test]
fn each_kind_of_proxy_carries_the_requests_with_its_login() {
    let api = api_server::start(FailingRequests::None);
    for (kind, scheme, variable, login) in [
        (TunnelKind::Http, "http://", "HTTPS_PROXY", BASIC_LOGIN),
        (TunnelKind::Http, "", "https_proxy", BASIC_LOGIN),
        (TunnelKind::Https, "https://", "HTTPS_PROXY", BASIC_LOGIN),
        (TunnelKind::Socks5, "socks5://", "HTTPS_PROXY", SOCKS5_LOGIN),
        (
            TunnelKind::Socks5,
            "socks5h://",
            "HTTPS_PROXY",
            SOCKS5_LOGIN,
        ),
    ] {
        let proxy = proxy::start_tunnelling(kind, api.port);
        let proxy_url = format!("{scheme}{URL_LOGIN}@127.0.0.1:{}", proxy.port);
        ClientSetup::new("https://api.invalid:6443")
            .with_variable("NO_PROXY", "other.invalid,")
            .with_variable(variable, &proxy_url)
            .assert_reaches_the_cluster("status");

        let received = proxy.log.lines().concat();
        assert!(received.contains("api.invalid"), "{scheme}: {received}");
        assert!(received.contains(login), "{scheme}: {received}");
    }
}

#[test]
fn a_server_without_tls_goes_through_http_proxy() {
    let proxy = proxy::start_forwarding();
    let proxy_url = format!("{URL_LOGIN}@127.0.0.1:{}", proxy.port);
    ClientSetup::new("http://api.invalid:8080")
        .with_variable("HTTP_PROXY", &proxy_url)
        .assert_reaches_the_cluster("status");

    for request in proxy.log.lines() {
        assert!(request.starts_with("http://api.invalid:8080/"), "{request}");
        assert!(request.contains(BASIC_LOGIN), "{request}");
    }
}

#[test]
fn no_proxy_exempts_the_server_and_without_it_the_error_names_the_proxy() {
    let api = api_server::start(FailingRequests::None);
    let proxy = proxy::start_tunnelling(TunnelKind::Refusing, api.port);
    let proxy_address = format!("127.0.0.1:{}", proxy.port);
    // A loopback address is always exempt from the proxy. 0.0.0.0 is not, yet leads to loopback.
    let behind_proxy = || {
        ClientSetup::new(&format!("https://0.0.0.0:{}", api.port))
            .with_variable("HTTPS_PROXY", &format!("{URL_LOGIN}@{proxy_address}"))
    };

    for (variable, exempt_hosts) in [
        ("NO_PROXY", "0.0.0.0"),
        ("no_proxy", "x.invalid, 0.0.0.0/8,"),
        ("NO_PROXY", "*"),
    ] {
        behind_proxy()
            .with_variable(variable, exempt_hosts)
            .assert_reaches_the_cluster("status");
    }
    assert_eq!(proxy.log.lines(), Vec::<String>::new());

    let refused = behind_proxy().run("status");
    let names_the_proxy = refused.contains(&format!("proxy http://{proxy_address}"));
    assert!(names_the_proxy, "{refused}");
    assert!(!refused.contains("someone"), "{refused}");

    let unsupported = behind_proxy()
        .with_variable("HTTPS_PROXY", "ftp://proxy.invalid")
        .run("status");
    assert!(unsupported.contains("proxy.invalid"), "{unsupported}");
    assert!(unsupported.contains("socks5"), "{unsupported}");
}

#[test]
fn the_kubeconfigs_own_proxy_is_used_whatever_the_variables_say() {
    let api = api_server::start(FailingRequests::None);
    let proxy = proxy::start_tunnelling(TunnelKind::Http, api.port);
    let mut setup = ClientSetup::for_port(api.port).with_variable("NO_PROXY", "*");
    setup.cluster["proxy-url"] = format!("http://127.0.0.1:{}", proxy.port).into();

    setup.assert_reaches_the_cluster("status");
    assert!(proxy.log.lines()[0].starts_with("CONNECT 127.0.0.1"));
}

#[test]
fn a_credential_plugin_runs_once() {
    let api = api_server::start(FailingRequests::None);
    let key = rcgen::KeyPair::generate().unwrap();
    let key_pem = server::pem("PRIVATE KEY", &key.serialize_der());
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(45);
    for status in [
        json!({"token": "fetched"}),
        json!({"token": "fetched", "expirationTimestamp": soon}),
        json!({"token": "fetched", "clientCertificateData": V1_CLIENT_PEM, "clientKeyData": key_pem}),
    ] {
        let mut setup = ClientSetup::for_port(api.port);
        let runs_file = setup.write_file("runs", "");
        let script = format!("echo run >>{runs_file}; printf %s \"$ANSWER\"");
        let exec_credential = json!({"status": status}).to_string();
        setup.user = json!({"exec": {
            "command": "/bin/sh",
            "args": ["-c", script],
            "env": [{"name": "ANSWER", "value": exec_credential}],
        }});

        setup.assert_reaches_the_cluster("status");
        assert_eq!(std::fs::read_to_string(runs_file).unwrap(), "run\n");
    }
    for request in api.log.lines() {
        assert!(request.contains("[Bearer fetched]"), "{request}");
    }
}

#[test]
fn a_missing_credential_plugin_is_named_with_its_install_hint() {
    let api = api_server::start(FailingRequests::None);
    let mut setup = ClientSetup::for_port(api.port);
    setup.user = json!({"exec": {"command": "/no/such/plugin", "installHint": "Ask your admin"}});

    let printed = setup.run("status");
    assert!(printed.contains("/no/such/plugin"), "{printed}");
    assert!(printed.contains("Ask your admin"), "{printed}");
}

#[test]
fn a_missing_file_in_the_list_and_a_newline_after_the_token_do_no_harm() {
    let api = api_server::start(FailingRequests::None);
    let mut setup = ClientSetup::for_port(api.port);
    let token_file = setup.write_file("token", "from-a-file\r\n");
    setup.user = json!({"tokenFile": token_file});
    let kubeconfig_list = format!("/no/such/file:{}:", setup.kubeconfig_path());

    setup
        .with_variable("KUBECONFIG", &kubeconfig_list)
        .assert_reaches_the_cluster("status");
    for request in api.log.lines() {
        assert!(request.contains("[Bearer from-a-file]"), "{request}");
    }
}

#[test]
fn an_x509_v1_client_certificate_is_accepted() {
    let api = api_server::start(FailingRequests::None);
    let mut setup = ClientSetup::for_port(api.port);
    let pem_file = setup.write_file("client.pem", V1_CLIENT_PEM);
    setup.user = json!({"client-certificate": pem_file, "client-key": pem_file});
    setup.assert_reaches_the_cluster("status");
}

#[test]
fn a_request_that_gets_429_is_sent_again() {
    let api = api_server::start(FailingRequests::FirstWith429);
    ClientSetup::for_port(api.port).assert_reaches_the_cluster("status");
    let requests = api.log.lines();
    assert_eq!(requests[0], requests[1]);
}

#[test]
fn a_connection_that_answers_only_503_is_given_up() {
    let api = api_server::start(FailingRequests::FirstConnectionWith503);
    ClientSetup::for_port(api.port).assert_reaches_the_cluster("status --wait --timeout 3s");
}
