//! Generates keys on blocking threads, so that a slow key delays no faster one.

use super::api::Api;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    limiter::Limiter,
    pki::Algorithm,
    plan::rotation::action::{Change, Write},
};

/// Elliptic-curve keys take a millisecond.
static CURVE_KEYS: Limiter = Limiter::new(3, 2);
/// These take a tenth of a second.
static RSA_2048_KEYS: Limiter = Limiter::new(3, 2);
/// These take a second.
static RSA_4096_KEYS: Limiter = Limiter::new(2, 1);
/// These take up to a minute.
static RSA_8192_KEYS: Limiter = Limiter::new(2, 1);

/// Generates the key that `change` needs, and issues its certificate.
pub async fn generate(api: &Api, namespace: &str, change: Change) -> Result<Write, ApiError> {
    let limiter = match &change {
        Change::Write(write) => return Ok(write.clone()),
        Change::NewCa { profile, .. } | Change::Issue { profile, .. } => {
            limiter_for(profile.algorithm)
        }
    };
    let permit = limiter.acquire(namespace).await;
    let now = api.now().wall;
    let task = tokio::task::spawn_blocking(move || {
        // The thread cannot be stopped, so it keeps the permit even if nobody wants the key any more.
        let _permit = permit;
        change.into_write(now)
    });
    let generated = task.await.map_err(ApiError::unavailable)?;
    generated.map_err(|error| ApiError::new(ApiErrorKind::Refused, error))
}

fn limiter_for(algorithm: Algorithm) -> &'static Limiter {
    match algorithm {
        Algorithm::Rsa(..=2048) => &RSA_2048_KEYS,
        Algorithm::Rsa(..=4096) => &RSA_4096_KEYS,
        Algorithm::Rsa(_) => &RSA_8192_KEYS,
        _ => &CURVE_KEYS,
    }
}
