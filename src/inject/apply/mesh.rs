//! Orders the sidecar after a service mesh's proxy.
//!
//! Under a mesh's CNI a Pod has no network until its proxy runs, and the sidecar needs the API
//! server before the Pod's other containers start.

use serde_json::Value;

use crate::{
    inject::notes::Notes,
    model::json::{Json, tls_files},
};

const PROXY_NAMES: [&str; 5] = [
    "istio-proxy",
    "linkerd-proxy",
    "kuma-sidecar",
    "consul-dataplane",
    "envoy-sidecar",
];
const HOW_TO_FIX: &str = "Make the proxy a native sidecar, or pass --controller";

/// The labels and annotations that control how one mesh adds its proxy to a Pod.
struct ProxyInjector {
    /// The keys that ask for the proxy.
    inject_keys: &'static [&'static str],
    /// The keys that make the proxy a native sidecar.
    native_keys: &'static [&'static str],
}

const PROXY_INJECTORS: [ProxyInjector; 4] = [
    ProxyInjector {
        inject_keys: &["sidecar.istio.io/inject", "istio-injection", "istio.io/rev"],
        native_keys: &["sidecar.istio.io/nativeSidecar"],
    },
    ProxyInjector {
        inject_keys: &["linkerd.io/inject"],
        native_keys: &[
            "config.alpha.linkerd.io/proxy-enable-native-sidecar",
            "config.beta.linkerd.io/proxy-enable-native-sidecar",
        ],
    },
    ProxyInjector {
        inject_keys: &["kuma.io/sidecar-injection"],
        native_keys: &[],
    },
    ProxyInjector {
        inject_keys: &["consul.hashicorp.com/connect-inject"],
        native_keys: &[],
    },
];

/// Returns the sidecar's index among the init containers: after any proxy, and before the first
/// that mounts the Secret. Notes a proxy that would, or might, start later.
pub fn sidecar_position(
    template: &Value,
    namespace: &Value,
    secret: &str,
    notes: &mut Notes,
) -> usize {
    let pod_spec = &template["spec"];
    let init_containers = pod_spec["initContainers"].items();
    let mounts_secret = |container: &Value| {
        let mounts = tls_files::mounts(pod_spec, container);
        mounts.iter().any(|mount| mount.secret == secret)
    };
    let first_reader = init_containers.iter().position(mounts_secret);
    let (earlier, later) = init_containers.split_at(first_reader.unwrap_or(init_containers.len()));

    let mut after_sidecar = pod_spec["containers"].items().iter().chain(later);
    if let Some(proxy) = after_sidecar.find(|container| is_proxy(container)) {
        let name = proxy["name"].text();
        notes.refuse(format!(
            "{name} could start only after the sidecar, which needs its network. {HOW_TO_FIX}"
        ));
    }
    if !init_containers.iter().any(is_proxy) {
        check_injected_proxies(template, namespace, notes);
    }

    let is_native_sidecar = |container: &Value| container["restartPolicy"] == "Always";
    earlier
        .iter()
        .rposition(is_native_sidecar)
        .map_or(0, |index| index + 1)
}

fn is_proxy(container: &Value) -> bool {
    let name = container["name"].text();
    let capabilities = container["securityContext"]["capabilities"]["add"].items();
    let may_redirect_traffic = capabilities.contains(&"NET_ADMIN".into());
    PROXY_NAMES.contains(&name)
        || (name.contains("proxy") && (may_redirect_traffic || name.contains("mesh")))
}

/// Checks the proxies that are not in the manifests, because a mesh adds them to each new Pod.
fn check_injected_proxies(template: &Value, namespace: &Value, notes: &mut Notes) {
    for injector in PROXY_INJECTORS {
        let Some((key, value)) = find_setting(template, namespace, injector.inject_keys) else {
            continue;
        };
        if matches!(value, "false" | "disabled") {
            continue;
        }
        match find_setting(template, namespace, injector.native_keys) {
            Some((_, "true")) => {}
            Some(_) => notes.refuse(format!(
                "{key} adds a proxy that starts after the sidecar, which needs its network. {HOW_TO_FIX}"
            )),
            None => notes.warn(format!(
                "{key} adds a proxy, and unless that starts first the Pod stays in Init. {HOW_TO_FIX}"
            )),
        }
    }
}

/// Returns the first of `keys` that is a label or an annotation, with its value. The Pod's setting
/// overrides the Namespace's.
fn find_setting<'a>(
    template: &'a Value,
    namespace: &'a Value,
    keys: &[&'a str],
) -> Option<(&'a str, &'a str)> {
    for metadata in [&template["metadata"], &namespace["metadata"]] {
        for map in [&metadata["labels"], &metadata["annotations"]] {
            for key in keys {
                if let Some(value) = map[*key].as_str() {
                    return Some((key, value));
                }
            }
        }
    }
    None
}
