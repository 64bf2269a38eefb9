//! Service meshes. Under a mesh's CNI a Pod has no network until its proxy runs, and the sidecar needs the API server.

use serde_json::Value;

use super::Notes;
use crate::model::json::{Json, tls_files};

const PROXIES: [&str; 5] = [
    "istio-proxy",
    "linkerd-proxy",
    "kuma-sidecar",
    "consul-dataplane",
    "envoy-sidecar",
];
const USE_THE_CONTROLLER: &str = "Make the proxy a native sidecar, or pass --controller";

/// For each mesh: the labels or annotations that ask for its proxy, and those that make it a native sidecar.
const INJECTORS: [(&[&str], &[&str]); 4] = [
    (
        &["sidecar.istio.io/inject", "istio-injection", "istio.io/rev"],
        &["sidecar.istio.io/nativeSidecar"],
    ),
    (
        &["linkerd.io/inject"],
        &[
            "config.alpha.linkerd.io/proxy-enable-native-sidecar",
            "config.beta.linkerd.io/proxy-enable-native-sidecar",
        ],
    ),
    (&["kuma.io/sidecar-injection"], &[]),
    (&["consul.hashicorp.com/connect-inject"], &[]),
];

/// The sidecar's place among the init containers: after any proxy, and before whatever needs the certificate.
pub fn position(template: &Value, namespace: &Value, secret: &str, notes: &mut Notes) -> usize {
    let spec = &template["spec"];
    let inits = spec["initContainers"].items();
    let needs_files = |container: &Value| {
        tls_files::mounts(spec, container)
            .iter()
            .any(|mount| mount.secret == secret)
    };
    let latest = inits.iter().position(needs_files).unwrap_or(inits.len());
    if let Some(proxy) = spec["containers"]
        .items()
        .iter()
        .chain(&inits[latest..])
        .find(|container| is_proxy(container))
    {
        let name = proxy["name"].text();
        notes.refuse(format!(
            "{name} could start only after the sidecar, which needs its network. {USE_THE_CONTROLLER}"
        ));
    }
    if !inits.iter().any(is_proxy) {
        check_injection(template, namespace, notes);
    }
    inits[..latest]
        .iter()
        .rposition(|container| container["restartPolicy"] == "Always")
        .map_or(0, |index| index + 1)
}

fn is_proxy(container: &Value) -> bool {
    let name = container["name"].text();
    let routes = container["securityContext"]["capabilities"]["add"]
        .items()
        .contains(&"NET_ADMIN".into());
    PROXIES.contains(&name) || name.contains("proxy") && (routes || name.contains("mesh"))
}

/// The Pod's word wins over its namespace's.
fn check_injection(template: &Value, namespace: &Value, notes: &mut Notes) {
    let find = |keys: &[&str]| {
        let maps = [template, namespace]
            .into_iter()
            .flat_map(|it| [&it["metadata"]["labels"], &it["metadata"]["annotations"]]);
        maps.flat_map(|map| {
            keys.iter()
                .filter_map(|key| Some((key.to_string(), map[*key].as_str()?.to_owned())))
        })
        .next()
    };
    for (asks, makes_native) in INJECTORS {
        let Some((key, _)) =
            find(asks).filter(|(_, value)| !["false", "disabled"].contains(&value.as_str()))
        else {
            continue;
        };
        match find(makes_native).map(|(_, value)| value == "true") {
            Some(true) => {}
            Some(false) => notes.refuse(format!(
                "{key} adds a proxy that starts after the sidecar, which needs its network. {USE_THE_CONTROLLER}"
            )),
            None => notes.doubt(format!(
                "{key} adds a proxy, and unless that starts first the Pod stays in Init. {USE_THE_CONTROLLER}"
            )),
        }
    }
}
