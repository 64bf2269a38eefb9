//! From an API server's error to a `ApiError`. This is the one place that reads its wording.

use serde::Deserialize;

use crate::api_error::{ApiError, ApiErrorKind};

#[derive(Deserialize)]
struct Status {
    message: String,
}

pub fn from_answer(code: http::StatusCode, body: &[u8]) -> ApiError {
    let message = serde_json::from_slice::<Status>(body)
        .map_or_else(|_| code.to_string(), |status| status.message);
    classify(code.as_u16(), &message)
}

pub fn unreachable(error: &dyn std::error::Error, proxy: Option<&http::Uri>) -> ApiError {
    let root = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    let route = proxy
        .map(|proxy| format!(" through proxy {proxy}"))
        .unwrap_or_default();
    ApiError::unavailable(format!("the API server cannot be reached{route}: {root}"))
}

fn classify(code: u16, message: &str) -> ApiError {
    let message = without_blobs(message);
    if message.contains("failed calling webhook") {
        let fix = "If that webhook is this one, exempt certkeel's objects from it with objectSelector: \
                   {matchExpressions: [{key: app.kubernetes.io/managed-by, operator: NotIn, values: [certkeel]}, {key: \
                   certkeel.io/service, operator: DoesNotExist}]}, \
                   and its Pods and Events with a namespaceSelector";
        let short: String = message.chars().take(400).collect();
        return ApiError::new(ApiErrorKind::Refused, format!("{short}. {fix}"));
    }
    let kind = match code {
        _ if message.contains("denied the request") => ApiErrorKind::Refused,
        409 => ApiErrorKind::Conflict,
        404 => ApiErrorKind::NotFound,
        403 if message.contains(" cannot ") && message.contains("User \"") => {
            ApiErrorKind::Forbidden
        }
        401 | 408 | 410 | 429 | 500.. => ApiErrorKind::Unavailable,
        _ => ApiErrorKind::Refused,
    };
    ApiError::new(kind, message)
}

/// A refusal may echo the request, and a request may hold a key.
fn without_blobs(message: &str) -> String {
    let encoded =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '+' | '/');
    let words = message.split_inclusive(|character| !encoded(character));
    words
        .map(|word| if word.len() > 60 { "… " } else { word })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_echoes_a_key_does_not_pass_it_on() {
        let key = crate::model::meta::base64(crate::pki::tests::ca().key().to_pem().as_bytes());
        let fault = classify(422, &format!("Invalid value: map[tls.key:{key}]: bad"));
        assert!(
            fault.message.starts_with("Invalid value: map[tls.key:…") && fault.message.len() < 50,
            "{fault}"
        );
    }

    #[test]
    fn only_rbac_counts_as_a_lost_permission_and_only_the_api_server_says_not_found() {
        let kind = |code, message| classify(code, message).kind;
        assert_eq!(
            kind(
                403,
                r#"secrets "a" is forbidden: User "b" cannot patch resource"#
            ),
            ApiErrorKind::Forbidden
        );
        assert_eq!(kind(403, "exceeded quota"), ApiErrorKind::Refused);
        assert_eq!(
            kind(404, r#"admission webhook "x" denied the request"#),
            ApiErrorKind::Refused
        );
        assert_eq!(kind(503, "etcd is away"), ApiErrorKind::Unavailable);
    }
}
