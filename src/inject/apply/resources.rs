//! The sidecar's requests and limits, such that the Pod stays within its quota and keeps its class of service.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Options, manifests::Manifests};
use crate::{
    Error,
    model::json::{Json, pod},
};

/// Each resource with its request and its limit. The one for CPU is set only where something calls for it.
const USUAL: [(&str, &str, &str); 2] = [("cpu", "5m", "100m"), ("memory", "16Mi", "64Mi")];
const SUFFIXES: [(&str, f64); 10] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("", 1.0),
];

/// By resource, as `--requests` and `--limits` give them.
#[derive(Clone, Default)]
pub struct Amounts(BTreeMap<String, String>);

impl Amounts {
    pub fn parse(flag: &str, items: &[String]) -> Result<Self, Error> {
        let amount = |item: &String| match item.split_once('=') {
            Some((resource @ ("cpu" | "memory" | "ephemeral-storage"), text))
                if quantity(&text.into()).is_some() =>
            {
                Ok((resource.to_owned(), text.to_owned()))
            }
            _ => Err(Error::flag(
                flag,
                item,
                "use a resource and an amount, as in cpu=50m,memory=32Mi",
            )),
        };
        items.iter().map(amount).collect::<Result<_, _>>().map(Self)
    }
}

pub fn usual_for(manifests: &Manifests<'_>, namespace: &str, spec: &Value) -> Value {
    let limit =
        |container: &Value, resource: &str| quantity(&container["resources"]["limits"][resource]);
    let is_guaranteed = pod::containers(spec).all(|container| {
        USUAL.iter().all(|(resource, ..)| {
            let (request, limit) = (
                quantity(&container["resources"]["requests"][*resource]),
                limit(container, resource),
            );
            limit.is_some() && (request.is_none() || request == limit)
        })
    });
    let ranges = manifests
        .of_kind("LimitRange", namespace)
        .flat_map(|(_, range)| range["spec"]["limits"].items());
    let ranges: Vec<&Value> = ranges
        .filter(|range| range["type"] == "Container")
        .collect();
    // A quota that is not in the input shows in the other containers.
    let limits_cpu = pod::containers(spec).all(|container| limit(container, "cpu").is_some())
        || manifests
            .of_kind("ResourceQuota", namespace)
            .any(|(_, quota)| !quota["spec"]["hard"]["limits.cpu"].is_null())
        || ranges
            .iter()
            .any(|range| !range["maxLimitRequestRatio"]["cpu"].is_null());

    let mut resources = json!({"requests": {}, "limits": {}});
    for (resource, request, limit) in USUAL {
        let (mut request, mut limit) = (json!(request), json!(limit));
        for range in &ranges {
            raise(&mut request, &range["min"][resource]);
            if quantity(&range["max"][resource]).is_some_and(|most| Some(most) < quantity(&limit)) {
                limit = range["max"][resource].clone();
            }
        }
        raise(&mut limit, &request);
        let is_tight = is_guaranteed
            || ranges
                .iter()
                .any(|range| !range["maxLimitRequestRatio"][resource].is_null());
        resources["requests"][resource] = if is_tight { limit.clone() } else { request };
        if resource != "cpu" || limits_cpu {
            resources["limits"][resource] = limit;
        }
    }
    resources
}

/// The API server refuses a request above its limit, so the one that was not given yields.
pub fn set_given(sidecar: &mut Value, options: &Options) -> Result<(), Error> {
    for (resource, text) in &options.requests.0 {
        *sidecar.at("resources").at("requests").at(resource) = text.as_str().into();
    }
    for (resource, text) in &options.limits.0 {
        *sidecar.at("resources").at("limits").at(resource) = text.as_str().into();
    }
    for resource in options.requests.0.keys().chain(options.limits.0.keys()) {
        let [request, limit] =
            ["requests", "limits"].map(|part| sidecar["resources"][part][resource].clone());
        if limit.is_null() || quantity(&request) <= quantity(&limit) {
            continue;
        }
        match (
            options.requests.0.contains_key(resource),
            options.limits.0.contains_key(resource),
        ) {
            (true, true) => {
                return Err(Error::flag(
                    "requests",
                    request.text(),
                    "it is above its limit",
                ));
            }
            (true, false) => sidecar["resources"]["limits"][resource] = request,
            (false, _) => sidecar["resources"]["requests"][resource] = limit,
        }
    }
    Ok(())
}

fn raise(amount: &mut Value, least: &Value) {
    if quantity(least) > quantity(amount) {
        *amount = least.clone();
    }
}

fn quantity(value: &Value) -> Option<f64> {
    let scaled = |(suffix, factor): (&str, f64)| {
        Some(value.as_str()?.strip_suffix(suffix)?.parse::<f64>().ok()? * factor)
    };
    value
        .as_f64()
        .or_else(|| SUFFIXES.into_iter().find_map(scaled))
        .filter(|amount| amount.is_finite() && *amount >= 0.0)
}
