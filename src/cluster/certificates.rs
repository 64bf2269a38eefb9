//! Reads cert-manager's objects and their Secrets once, for the commands.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde_json::Value;

use super::api::Api;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        cert_manager::CertManagerObject,
        kind::{Kind, Query},
        known::Known,
        meta::{Meta, OnlyMeta},
        name::NamespacedName,
        secret::Secret,
    },
    plan::certificates::objects::{CertificateObjects, WatchedSecret},
};

const CONCURRENT_READS: usize = 8;

/// Adds the objects that `query` selects, which are of one of cert-manager's three kinds. Without
/// that kind's CRD there are none.
pub async fn read_resources(
    api: &Api,
    query: &Query,
    objects: &mut CertificateObjects,
) -> Result<(), ApiError> {
    let found = match api.list(query, Some::<CertManagerObject>).await {
        Err(error) if error.kind == ApiErrorKind::NotFound => Vec::new(),
        result => result?,
    };
    let by_name = if query.kind == Kind::CERTIFICATE {
        &mut objects.certificates
    } else {
        &mut objects.issuers
    };
    for object in found {
        let name = NamespacedName::new(&object.metadata.namespace, &object.metadata.name);
        by_name.insert(name, Arc::new(object));
    }
    Ok(())
}

/// Adds the Secrets with the passwords of keystores. One that cannot be read stays unread.
pub async fn read_passwords(api: &Api, objects: &mut CertificateObjects) {
    for name in objects.passwords_to_read() {
        let result = api
            .get(&Kind::SECRET.named(&name.namespace, &name.name))
            .await;
        objects
            .passwords
            .insert(name, result.map_or(Known::Unread, Known::from));
    }
}

/// What `keep` makes of the metadata of each object that `query` selects. If the cluster lacks
/// that kind, there are none.
pub async fn read_metadata<T>(
    api: &Api,
    query: &Query,
    keep: impl Fn(&Meta) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    match api
        .list_metadata(query, |object: OnlyMeta| keep(&object.metadata))
        .await
    {
        Err(error) if error.kind == ApiErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}

/// The signers that the cluster's CertificateSigningRequests ask for, with repeats.
pub async fn requested_signers(api: &Api) -> Result<Vec<String>, ApiError> {
    let query = Kind::of::<CertificateSigningRequest>()
        .cluster_wide()
        .everywhere();
    api.list(&query, |request: Value| {
        Some(request["spec"]["signerName"].as_str()?.to_owned())
    })
    .await
}

/// Adds or replaces these Secrets. One that cannot be read carries the error.
pub async fn read_secrets(
    api: &Api,
    mut names: Vec<NamespacedName>,
    objects: &mut CertificateObjects,
) {
    names.sort();
    names.dedup();
    let read = async |name: NamespacedName| {
        let result = api
            .get_within_limits::<Secret>(&Kind::SECRET.named(&name.namespace, &name.name))
            .await;
        (name, result)
    };
    let mut results = stream::iter(names)
        .map(read)
        .buffer_unordered(CONCURRENT_READS);
    while let Some((name, result)) = results.next().await {
        let watched = WatchedSecret {
            watch_error: result.as_ref().err().cloned(),
            secret: result.map_or(Known::Unread, Known::from),
        };
        objects.secrets.insert(name, watched);
    }
}
