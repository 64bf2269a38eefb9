//! Compares certkeel's verdict on a certificate chain with the API server's. For each chain, a
//! webhook serves it and the API server calls that webhook.

use crate::support::*;

const CA: &str = "-addext basicConstraints=critical,CA:TRUE";
const LOOPBACK_NAME: &str = "-addext subjectAltName=IP:127.0.0.1";
const FUTURE: &str = "-not_before 20900101000000Z -not_after 20910101000000Z";
const P384: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

/// A chain that a webhook serves, and the bundle that is to verify it.
struct Case {
    label: String,
    /// The served chain, with the leaf first.
    served: Vec<CertAndKey>,
    bundle: Vec<CertAndKey>,
}

/// Issues a chain. `levels` has OpenSSL's options for each certificate, from the root to the leaf.
/// The result is in the opposite order, from the leaf to the root.
fn chain(levels: &[&str]) -> Vec<CertAndKey> {
    let mut made: Vec<CertAndKey> = Vec::new();
    for (depth, options) in levels.iter().enumerate() {
        // Each certificate gets a default key and a default extension, unless its options set them.
        let key = if options.contains("-newkey") {
            ""
        } else {
            P256
        };
        let is_leaf = depth == levels.len() - 1;
        let extension = if is_leaf { LOOPBACK_NAME } else { CA };
        let extension_name = if is_leaf {
            "subjectAltName"
        } else {
            "basicConstraints"
        };
        let extension = if options.contains(extension_name) || options.contains("-x509v1") {
            ""
        } else {
            extension
        };
        let issued = issue(
            &format!("/CN=level{depth}"),
            &format!("{key} {extension} {options}"),
            made.first(),
        );
        made.insert(0, issued);
    }
    made
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for options in chain_options() {
        let levels: Vec<&str> = options.iter().map(String::as_str).collect();
        let mut served = chain(&levels);
        let bundle = served.split_off(served.len() - 1);
        cases.push(Case {
            label: format!("{options:?}"),
            served,
            bundle,
        });
    }
    cases.extend(arrangements_of_one_chain());
    cases.push(leaf_with_the_subject_of_its_ca());
    cases
}

/// The `levels` of chains that vary in their keys, digests, extensions and validity.
fn chain_options() -> Vec<Vec<String>> {
    let extension = |text: &str| format!("-addext {text}");
    let mut levels: Vec<Vec<String>> = Vec::new();
    let mut add =
        |options: &[&str]| levels.push(options.iter().map(|option| option.to_string()).collect());
    for key in [P256, P384, P521, RSA, "-newkey ed25519"] {
        add(&[key, key]);
    }
    for (key, digest) in [
        (P256, "-sha512"),
        (P521, "-sha256"),
        (P521, "-sha512"),
        (RSA, "-sha384"),
        (RSA, "-sha1"),
        (P256, "-sha1"),
    ] {
        add(&[key, digest]);
    }
    add(&[&format!("{RSA} -sha1"), ""]);
    add(&["-newkey rsa:1024", ""]);
    add(&[
        RSA,
        "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
    ]);
    let at_each_level = [
        extension("extendedKeyUsage=clientAuth"),
        extension("extendedKeyUsage=serverAuth"),
        extension("extendedKeyUsage=anyExtendedKeyUsage"),
        extension("keyUsage=critical,digitalSignature"),
        extension("1.2.3.4=critical,DER:0500"),
        "-set_serial 0".into(),
        "-set_serial -5".into(),
        EXPIRED.into(),
        FUTURE.into(),
    ];
    for options in &at_each_level {
        add(&[options, "", ""]);
        add(&["", options, ""]);
        add(&["", "", options]);
    }
    for constraint in [
        "permitted;IP:127.0.0.0/255.0.0.0",
        "permitted;IP:10.0.0.0/255.0.0.0",
        "excluded;IP:127.0.0.0/255.0.0.0",
        "permitted;DNS:svc",
    ] {
        let constraint = extension(&format!("nameConstraints=critical,{constraint}"));
        add(&[&constraint, ""]);
        add(&[
            "",
            &constraint,
            &extension("subjectAltName=IP:127.0.0.1,DNS:hook"),
        ]);
    }
    for basics in ["CA:TRUE,pathlen:0", "CA:TRUE,pathlen:1", "CA:FALSE"] {
        let basics = extension(&format!("basicConstraints=critical,{basics}"));
        add(&[&basics, "", ""]);
        add(&["", &basics, ""]);
    }
    add(&["-x509v1", ""]);
    add(&["", &extension("subjectAltName=IP:127.0.0.2")]);
    add(&["", &extension("subjectAltName=DNS:127.0.0.1")]);

    levels
}

/// Cases that serve and trust different parts of one valid chain, in different orders.
fn arrangements_of_one_chain() -> [Case; 8] {
    // Indices 0 to 3 go from the leaf to the root. Index 4 has the root's name but another key.
    let long = [chain(&["", "", "", ""]), chain(&["", ""]).split_off(1)].concat();
    let arrangements: [(&[usize], &[usize]); 8] = [
        (&[0, 2, 1], &[3]),
        (&[0, 1], &[3]),
        (&[0], &[3]),
        (&[0], &[1]),
        (&[0], &[0]),
        (&[0, 1, 2, 3], &[3]),
        (&[0, 1, 2, 3], &[4]),
        (&[0, 1, 2], &[4, 3]),
    ];
    let pick = |indices: &[usize]| indices.iter().map(|index| long[*index].clone()).collect();
    arrangements.map(|(served, bundle)| Case {
        label: format!("serving {served:?} under {bundle:?}"),
        served: pick(served),
        bundle: pick(bundle),
    })
}

/// KEDA's chart asks for such a leaf. OpenSSL 4 treats it as self-signed, but Go does not.
fn leaf_with_the_subject_of_its_ca() -> Case {
    let root = issue("/CN=shared", &format!("{P256} {CA}"), None);
    let leaf = issue(
        "/CN=shared",
        &format!("{P256} {LOOPBACK_NAME}"),
        Some(&root),
    );
    Case {
        label: "a leaf with the subject of its CA".into(),
        served: vec![leaf],
        bundle: vec![root],
    }
}

/// What the API server and certkeel make of one case.
struct Verdicts {
    /// The API server's error, if it refuses the chain.
    api_server: Result<(), String>,
    /// Whether `certkeel status` says that the API server trusts the chain.
    certkeel_trusts: bool,
}

/// Serves the chain, and asks both. Each case needs its own `label`, so that no request matches the
/// entry of an earlier case.
fn verdicts(hook: &TestWebhook, case: &Case, label: &str) -> Verdicts {
    let pem = |certs: &[CertAndKey]| {
        certs
            .iter()
            .map(|issued| issued.cert.as_str())
            .collect::<String>()
    };
    let port = free_port();
    let certs = hook.files.path().join("certs");
    let key = hook.files.path().join("key");
    std::fs::write(&certs, pem(&case.served)).unwrap();
    std::fs::write(&key, &case.served[0].key).unwrap();
    let files = [
        format!("--tls-cert-file={}", certs.display()),
        format!("--tls-key-file={}", key.display()),
    ];
    let _webhook = Process::start(
        built_program("examples/test-webhook")
            .args(files)
            .arg(format!("--listen=127.0.0.1:{port}")),
    );
    wait_until("the webhook to listen", || {
        connect_tcp(&format!("127.0.0.1:{port}")).is_some()
    });

    hook.put_secret(
        "hook-tls",
        &[
            ("tls.crt", &pem(&case.served)),
            ("tls.key", &case.served[0].key),
        ],
    );
    let mut entry = hook.configuration("Validating", label)["webhooks"][0].take();
    entry["clientConfig"] = json!({
        "url": format!("https://127.0.0.1:{port}/"),
        "caBundle": encode_base64(&pem(&case.bundle)),
    });
    patch(&hook.configuration_path(), json!({"webhooks": [entry]}));
    // The request is allowed until the API server uses the new entry. From then on it is refused,
    // by the webhook or for its certificate.
    let mut answer = None;
    wait_until("the call", || {
        answer = try_admission(&hook.ns, label, "password").err();
        answer.is_some()
    });
    let answer = answer.unwrap();
    let api_server = if answer.contains("denied the request") {
        Ok(())
    } else {
        Err(answer)
    };
    Verdicts {
        api_server,
        certkeel_trusts: hook.status()["targets"][0]["state"] == "Trusted",
    }
}

#[test]
fn certkeel_judges_each_chain_as_the_api_server_does() {
    let hook = TestWebhook::new("verdict", Mode::Sidecar, 0, "--ip-address=127.0.0.1");
    // No Pod runs. The Deployment is there because `status` reads the flags from its template.
    apply(&hook.manifests());
    let mut accepted = 0;
    let mut differences = Vec::new();
    let cases = cases();
    for (index, case) in cases.iter().enumerate() {
        let Verdicts {
            api_server,
            certkeel_trusts,
        } = verdicts(&hook, case, &format!("case-{index}"));
        if api_server.is_ok() {
            accepted += 1;
        }
        if api_server.is_ok() != certkeel_trusts {
            differences.push(format!(
                "{}: certkeel says {certkeel_trusts}, the API server {api_server:?}",
                case.label
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(
        accepted >= 20 && cases.len() - accepted >= 20,
        "{accepted} of {} were accepted",
        cases.len()
    );
}
