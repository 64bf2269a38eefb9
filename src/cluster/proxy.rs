//! Finds out whether the API server can connect to a Pod, by a GET through its proxy.
//!
//! The proxy dials as a webhook call does, so it meets the same firewalls. It verifies no
//! certificate, so it shows nothing about trust.

use std::time::Duration;

use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use serde::Deserialize;
use tokio::time::timeout;

use super::api::Api;
use crate::{
    model::kind::{Kind, escape},
    text::sanitize,
    verdict::evidence::Observation,
};

/// No webhook has this path, so the request cannot be taken for an admission review.
const PATH: &str = "certkeel-connection-check";
/// The limits of the first and the second attempt. The second is a webhook's default timeout.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(10)];
/// The API server's own errors are far shorter than this.
const MAX_BODY_BYTES: usize = 8 * 1024;
/// How the API server begins the message of an error on its way to the Pod.
const PROXY_ERROR: &str = "error trying to reach service: ";
const HUNG_UP: &str = "the connection was closed with no answer to a GET. Some webhooks do that, \
    but so does a service mesh that rejects the API server";

/// How servers refuse a client that has no certificate. Under TLS 1.2, OpenSSL sends the last.
const CLIENT_CERTIFICATE_ALERTS: [&str; 3] = [
    "tls: certificate required",
    "tls: bad certificate",
    "tls: handshake failure",
];
/// With these codes, an API server that is overloaded or stopping answers in plain text.
const AMBIGUOUS_CODES: [u16; 4] = [429, 502, 503, 504];

/// What the proxy should dial.
pub struct ProxyTarget<'a> {
    /// A Pod is dialled on its first address. For a Service, the API server picks an endpoint at
    /// random.
    pub kind: Kind,
    pub namespace: &'a str,
    pub name: &'a str,
    /// A number, or the name of a Service's port. Given a number, the proxy takes the Service's
    /// first port with that number, whatever its protocol.
    pub port: &'a str,
}

/// Dials once, and again after a failure. Only a failure that is seen twice counts.
pub async fn dial(api: &Api, target: &ProxyTarget<'_>) -> Observation {
    let first = dial_once(api, target, TIMEOUTS[0]).await;
    if !matches!(first, Observation::NotConnected(_)) {
        return first;
    }
    dial_once(api, target, TIMEOUTS[1]).await
}

/// A timeout counts as a failure only if the API server otherwise answers.
pub async fn dial_once(api: &Api, target: &ProxyTarget<'_>, limit: Duration) -> Observation {
    let collection = target.kind.path(Some(target.namespace));
    let name = escape(target.name);
    let port = escape(target.port);
    let path = format!("{collection}/https:{name}:{port}/proxy/{PATH}");
    if let Ok(observation) = timeout(limit, request(api, &path)).await {
        return observation;
    }
    match timeout(TIMEOUTS[0], get(api, "/version")).await {
        Ok(Ok(response)) if audit_ids(&response) > 0 => {
            Observation::NotConnected("the attempt timed out".into())
        }
        _ => Observation::ProxyFailed("the API server did not answer in time".into()),
    }
}

async fn request(api: &Api, path: &str) -> Observation {
    let response = match get(api, path).await {
        Ok(response) => response,
        Err(error) => return Observation::ProxyFailed(error),
    };
    let code = response.status().as_u16();
    let audit_ids = audit_ids(&response);
    if response.status().is_success() {
        return classify(code, audit_ids, &[]);
    }
    match Limited::new(response.into_body(), MAX_BODY_BYTES)
        .collect()
        .await
    {
        Ok(body) => classify(code, audit_ids, &body.to_bytes()),
        // So long a body is no Status.
        Err(error) if error.is::<LengthLimitError>() => classify(code, audit_ids, &[]),
        Err(error) => Observation::ProxyFailed(error.to_string()),
    }
}

async fn get(api: &Api, path: &str) -> Result<Response<Body>, String> {
    let request = Request::get(path).body(Vec::new());
    let request = request.map_err(|error| error.to_string())?;
    let response = api.transport.send_once(request).await;
    response.map_err(|error| error.to_string())
}

/// Every API server adds this header to each response that passes through it.
fn audit_ids(response: &Response<Body>) -> usize {
    response.headers().get_all("audit-id").iter().count()
}

#[derive(Deserialize)]
struct ProxyStatusJson {
    kind: String,
    message: String,
}

/// Tells the Pod's answer from the API server's own error, and from a gateway's.
fn classify(code: u16, audit_ids: usize, body: &[u8]) -> Observation {
    if audit_ids == 0 {
        return Observation::ProxyFailed(format!(
            "something before the API server answered {code}"
        ));
    }
    let message = match serde_json::from_slice::<ProxyStatusJson>(body) {
        // An aggregated API server answers with a Status too, and adds a second Audit-Id.
        Ok(status) if status.kind == "Status" && audit_ids == 1 => sanitize(&status.message),
        _ if audit_ids == 1 && AMBIGUOUS_CODES.contains(&code) => {
            return Observation::ProxyFailed(format!("the API server or the Pod answered {code}"));
        }
        _ => return Observation::Connected,
    };
    let Some((_, cause)) = message.split_once(PROXY_ERROR) else {
        return Observation::ProxyFailed(message);
    };
    if CLIENT_CERTIFICATE_ALERTS
        .iter()
        .any(|alert| cause.contains(alert))
    {
        Observation::AskedForClientCertificate
    } else if cause.contains("remote error: tls: ") {
        // The proxy sends no server name, which is reason enough for an alert.
        Observation::Connected
    } else if cause.contains("tls: ") || cause.contains("HTTP response to HTTPS client") {
        Observation::BadHandshake(cause.to_owned())
    } else if cause.starts_with("dial tcp ") {
        Observation::NotConnected(cause.to_owned())
    } else if cause == "EOF" {
        Observation::ProxyFailed(HUNG_UP.into())
    } else {
        Observation::ProxyFailed(message.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(message: &str) -> Vec<u8> {
        let status = serde_json::json!({"kind": "Status", "message": message});
        status.to_string().into_bytes()
    }

    fn on_the_way(cause: &str) -> Observation {
        classify(503, 1, &status(&format!("{PROXY_ERROR}{cause}")))
    }

    #[test]
    fn any_answer_of_the_pod_proves_the_connection() {
        assert_eq!(
            classify(404, 1, b"404 page not found"),
            Observation::Connected
        );
        assert_eq!(classify(500, 1, b""), Observation::Connected);
        assert_eq!(
            classify(403, 2, &status("forbidden: anonymous")),
            Observation::Connected
        );
        assert_eq!(
            on_the_way("remote error: tls: unrecognized name"),
            Observation::Connected
        );
        assert_eq!(
            on_the_way("remote error: tls: certificate required"),
            Observation::AskedForClientCertificate
        );
    }

    #[test]
    fn only_the_api_servers_own_dial_error_fails_it() {
        let refused = "dial tcp 10.0.0.2:8443: connect: connection refused";
        assert_eq!(
            on_the_way(refused),
            Observation::NotConnected(refused.into())
        );
        let unknowns = [
            classify(502, 0, b"Bad Gateway"),
            classify(429, 1, b"Too many requests"),
            classify(200, 0, b"Please log in"),
            classify(
                403,
                1,
                &status("User \"a\" cannot get resource \"pods/proxy\""),
            ),
            on_the_way("No agent available"),
            on_the_way("EOF"),
            on_the_way("dial unix /run/konnectivity.sock: connect: connection refused"),
        ];
        for observation in unknowns {
            assert!(
                matches!(observation, Observation::ProxyFailed(_)),
                "{observation:?}"
            );
        }
    }

    #[test]
    fn a_port_that_speaks_plain_http_fails_the_handshake() {
        let observation = on_the_way("http: server gave HTTP response to HTTPS client");
        assert!(matches!(observation, Observation::BadHandshake(_)));
    }
}
