//! Reading one Secret with no watch.

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{kind::Kind, secret::Secret},
};

/// Returns `None` if there is no such Secret.
pub async fn get(api: &Api, namespace: &str, name: &str) -> Result<Option<Secret>, ApiError> {
    api.get(&Kind::SECRET.named(namespace, name)).await
}
