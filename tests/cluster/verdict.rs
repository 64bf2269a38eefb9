//! certkeel's verdict on a chain, against that of the API server when it calls a webhook with it.

use crate::support::*;

const CA: &str = "-addext basicConstraints=critical,CA:TRUE";
const NAME: &str = "-addext subjectAltName=IP:127.0.0.1";
const FUTURE: &str = "-not_before 20900101000000Z -not_after 20910101000000Z";
const P384: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

struct Case {
    label: String,
    /// Leaf first.
    served: Vec<Issued>,
    bundle: Vec<Issued>,
}

/// `levels` are OpenSSL's options, from the root to the leaf. Returns the certificates from the leaf to the root.
fn chain(levels: &[&str]) -> Vec<Issued> {
    let mut made: Vec<Issued> = Vec::new();
    for (depth, options) in levels.iter().enumerate() {
        let key = if options.contains("-newkey") {
            ""
        } else {
            P256
        };
        let is_leaf = depth == levels.len() - 1;
        let (role, own) = if is_leaf {
            (NAME, "subjectAltName")
        } else {
            (CA, "basicConstraints")
        };
        let role = if options.contains(own) || options.contains("-x509v1") {
            ""
        } else {
            role
        };
        made.insert(
            0,
            issue(
                &format!("/CN=level{depth}"),
                &format!("{key} {role} {options}"),
                made.first(),
            ),
        );
    }
    made
}

fn cases() -> Vec<Case> {
    let extension = |text: &str| format!("-addext {text}");
    let mut levels: Vec<Vec<String>> = Vec::new();
    let mut add = |options: &[&str]| levels.push(options.iter().map(|it| it.to_string()).collect());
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

    let case = |options: &Vec<String>| {
        let mut served = chain(&options.iter().map(String::as_str).collect::<Vec<_>>());
        Case {
            label: format!("{options:?}"),
            bundle: served.split_off(served.len() - 1),
            served,
        }
    };
    let mut cases: Vec<Case> = levels.iter().map(case).collect();
    // The last one has the root's name and another key.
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
    cases.extend(arrangements.map(|(served, bundle)| Case {
        label: format!("serving {served:?} under {bundle:?}"),
        served: pick(served),
        bundle: pick(bundle),
    }));
    cases.push(leaf_with_the_subject_of_its_ca());
    cases
}

/// KEDA's chart asks for this. OpenSSL 4 takes such a leaf for self-signed, and Go does not.
fn leaf_with_the_subject_of_its_ca() -> Case {
    let root = issue("/CN=shared", &format!("{P256} {CA}"), None);
    let leaf = issue("/CN=shared", &format!("{P256} {NAME}"), Some(&root));
    Case {
        label: "a leaf with the subject of its CA".into(),
        served: vec![leaf],
        bundle: vec![root],
    }
}

/// Whether the API server accepts the chain, and whether `status` says that it would.
fn verdicts(hook: &Hook, case: &Case, probe: &str) -> (Result<(), String>, bool) {
    let pem = |certs: &[Issued]| certs.iter().map(|it| it.cert.as_str()).collect::<String>();
    let port = free_port();
    let [certs, key] = ["certs", "key"].map(|name| hook.files.path().join(name));
    std::fs::write(&certs, pem(&case.served)).unwrap();
    std::fs::write(&key, &case.served[0].key).unwrap();
    let files = [
        format!("--tls-cert-file={}", certs.display()),
        format!("--tls-key-file={}", key.display()),
    ];
    let _webhook = Process::start(
        program("examples/test-webhook")
            .args(files)
            .arg(format!("--listen=127.0.0.1:{port}")),
    );
    until("the webhook to listen", || {
        dial(&format!("127.0.0.1:{port}")).is_some()
    });

    hook.put_secret(
        "hook-tls",
        &[
            ("tls.crt", &pem(&case.served)),
            ("tls.key", &case.served[0].key),
        ],
    );
    let mut entry = hook.configuration("Validating", probe)["webhooks"][0].take();
    entry["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}/"), "caBundle": encoded(&pem(&case.bundle))});
    patch(&hook.target(), json!({"webhooks": [entry]}));
    let mut answer = String::new();
    until("the call", || {
        review(&hook.ns, probe, "password")
            .map_err(|error| answer = error)
            .is_err()
    });
    let accepted = if answer.contains("denied the request") {
        Ok(())
    } else {
        Err(answer)
    };
    (accepted, hook.status()["targets"][0]["state"] == "Trusted")
}

#[test]
fn certkeel_judges_each_chain_as_the_api_server_does() {
    let hook = Hook::new("verdict", Form::Sidecar, 0, "--ip-address=127.0.0.1");
    // No Pod runs. The template only tells `status` the flags.
    apply(&hook.manifests());
    let mut accepted = 0;
    let mut differences = Vec::new();
    let cases = cases();
    for (index, case) in cases.iter().enumerate() {
        let (real, ours) = verdicts(&hook, case, &format!("case-{index}"));
        accepted += usize::from(real.is_ok());
        if real.is_ok() != ours {
            differences.push(format!(
                "{}: certkeel says {ours}, the API server {real:?}",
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
