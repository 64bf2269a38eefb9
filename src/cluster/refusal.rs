//! Turns a failed request into an [`ApiError`]. No other file reads the API server's wording.

use serde::Deserialize;

use crate::api_error::{ApiError, ApiErrorKind};

/// What a user can do when a webhook blocks the writes that would give it a certificate.
const EXEMPTION_ADVICE: &str = "If that webhook is this one, exempt certkeel's objects from it \
    with objectSelector: {matchExpressions: [\
    {key: app.kubernetes.io/managed-by, operator: NotIn, values: [certkeel]}, \
    {key: certkeel.io/service, operator: DoesNotExist}]}, \
    and its Pods and Events with a namespaceSelector";
/// A longer run of base64 characters may be part of a key.
const LONGEST_WORD: usize = 60;

/// The error for a response whose status code is not a success.
pub fn from_response(code: http::StatusCode, body: &[u8]) -> ApiError {
    let message = match serde_json::from_slice::<ApiStatusJson>(body) {
        Ok(status) => status.message,
        Err(_) => code.to_string(),
    };
    classify(code.as_u16(), &message)
}

/// The error for a request that got no response. It names the innermost cause of `error`.
pub fn unreachable(error: &dyn std::error::Error, proxy: Option<&http::Uri>) -> ApiError {
    let mut cause = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let route = match proxy {
        Some(proxy) => format!(" through proxy {proxy}"),
        None => String::new(),
    };
    ApiError::unavailable(format!("the API server cannot be reached{route}: {cause}"))
}

/// The `Status` object in the body of a failure.
#[derive(Deserialize)]
struct ApiStatusJson {
    message: String,
}

fn classify(code: u16, message: &str) -> ApiError {
    let message = redact_base64(message);
    if message.contains("failed calling webhook") {
        // An error's length is limited, and the advice has to fit.
        let start: String = message.chars().take(400).collect();
        return ApiError::new(
            ApiErrorKind::Refused,
            format!("{start}. {EXEMPTION_ADVICE}"),
        );
    }
    // An admission webhook may deny a request with any status code.
    if message.contains("denied the request") {
        return ApiError::new(ApiErrorKind::Refused, message);
    }
    // A quota answers 403 too, so only the wording shows that a permission is missing.
    let is_from_authorizer = message.contains(" cannot ") && message.contains("User \"");
    let kind = match code {
        403 if is_from_authorizer => ApiErrorKind::Forbidden,
        404 => ApiErrorKind::NotFound,
        409 => ApiErrorKind::Conflict,
        401 | 408 | 410 | 429 | 500.. => ApiErrorKind::Unavailable,
        _ => ApiErrorKind::Refused,
    };
    ApiError::new(kind, message)
}

/// A refusal may quote the request, and a request may hold a private key.
fn redact_base64(message: &str) -> String {
    let is_base64 =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '+' | '/');
    message
        .split_inclusive(|character| !is_base64(character))
        .map(|word| {
            if word.len() > LONGEST_WORD {
                "… "
            } else {
                word
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_echoes_a_key_does_not_pass_it_on() {
        let key = crate::model::meta::base64(crate::pki::tests::ca().key().to_pem().as_bytes());
        let error = classify(422, &format!("Invalid value: map[tls.key:{key}]: bad"));
        assert!(
            error.message.starts_with("Invalid value: map[tls.key:…"),
            "{error}"
        );
        assert!(error.message.len() < 50, "{error}");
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
