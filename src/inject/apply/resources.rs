//! Sets the sidecar's requests and limits, so that the Pod stays within its quota and keeps its
//! quality of service class.

use serde_json::{Value, json};

use crate::{
    error::Error,
    inject::{amounts::parse_quantity, manifests::Manifests, options::Options},
    model::json::{Json, pod},
};

/// What the sidecar gets of one resource, unless the manifests call for something else.
struct DefaultAmount {
    resource: &'static str,
    request: &'static str,
    limit: &'static str,
}

const DEFAULT_AMOUNTS: [DefaultAmount; 2] = [
    DefaultAmount {
        resource: "cpu",
        request: "5m",
        limit: "100m",
    },
    DefaultAmount {
        resource: "memory",
        request: "16Mi",
        limit: "64Mi",
    },
];

/// Returns the `resources` of a new sidecar in this Pod.
pub fn defaults(manifests: &Manifests<'_>, namespace: &str, pod_spec: &Value) -> Value {
    let ranges: Vec<&Value> = manifests
        .of_kind("LimitRange", namespace)
        .flat_map(|(_, limit_range)| limit_range["spec"]["limits"].items())
        .filter(|range| range["type"] == "Container")
        .collect();
    let is_guaranteed = pod::containers(pod_spec).all(requests_equal_limits);
    let needs_cpu_limit =
        limits_ratio(&ranges, "cpu") || has_cpu_quota(manifests, namespace, pod_spec);

    let mut resources = json!({"requests": {}, "limits": {}});
    for default in DEFAULT_AMOUNTS {
        let resource = default.resource;
        let mut request = json!(default.request);
        let mut limit = json!(default.limit);
        for range in &ranges {
            raise_to(&mut request, &range["min"][resource]);
            lower_to(&mut limit, &range["max"][resource]);
        }
        raise_to(&mut limit, &request);
        if is_guaranteed || limits_ratio(&ranges, resource) {
            request = limit.clone();
        }
        resources["requests"][resource] = request;
        if resource != "cpu" || needs_cpu_limit {
            resources["limits"][resource] = limit;
        }
    }
    resources
}

/// Applies `--requests` and `--limits`.
///
/// The API server refuses a request above its limit, so the one that was not given is adjusted.
pub fn set_given(sidecar: &mut Value, options: &Options) -> Result<(), Error> {
    let requests = &options.requests.by_resource;
    let limits = &options.limits.by_resource;
    for (resource, quantity) in requests {
        *sidecar.at("resources").at("requests").at(resource) = quantity.as_str().into();
    }
    for (resource, quantity) in limits {
        *sidecar.at("resources").at("limits").at(resource) = quantity.as_str().into();
    }

    for resource in requests.keys().chain(limits.keys()) {
        let request = sidecar["resources"]["requests"][resource].clone();
        let limit = sidecar["resources"]["limits"][resource].clone();
        if limit.is_null() || parse_quantity(&request) <= parse_quantity(&limit) {
            continue;
        }
        if !requests.contains_key(resource) {
            sidecar["resources"]["requests"][resource] = limit;
        } else if !limits.contains_key(resource) {
            sidecar["resources"]["limits"][resource] = request;
        } else {
            return Err(Error::flag(
                "requests",
                request.text(),
                "it is above its limit",
            ));
        }
    }
    Ok(())
}

/// A Pod has the class Guaranteed if this holds for all of its containers. A missing request
/// defaults to the limit.
fn requests_equal_limits(container: &Value) -> bool {
    DEFAULT_AMOUNTS.iter().all(|default| {
        let request = parse_quantity(&container["resources"]["requests"][default.resource]);
        let limit = parse_quantity(&container["resources"]["limits"][default.resource]);
        limit.is_some() && (request.is_none() || request == limit)
    })
}

/// Whether a LimitRange bounds how far a limit may exceed its request.
fn limits_ratio(ranges: &[&Value], resource: &str) -> bool {
    ranges
        .iter()
        .any(|range| !range["maxLimitRequestRatio"][resource].is_null())
}

/// A quota on `limits.cpu` refuses any container without that limit. If every container has one,
/// there may be such a quota outside the input.
fn has_cpu_quota(manifests: &Manifests<'_>, namespace: &str, pod_spec: &Value) -> bool {
    let has_cpu_limit =
        |container: &Value| parse_quantity(&container["resources"]["limits"]["cpu"]).is_some();
    let mut quotas = manifests.of_kind("ResourceQuota", namespace);
    quotas.any(|(_, quota)| !quota["spec"]["hard"]["limits.cpu"].is_null())
        || pod::containers(pod_spec).all(has_cpu_limit)
}

fn raise_to(amount: &mut Value, minimum: &Value) {
    if parse_quantity(minimum) > parse_quantity(amount) {
        *amount = minimum.clone();
    }
}

fn lower_to(amount: &mut Value, maximum: &Value) {
    let bound = parse_quantity(maximum);
    if bound.is_some() && bound < parse_quantity(amount) {
        *amount = maximum.clone();
    }
}
