//! Reads cert-manager's objects and their Secrets once, for the commands.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::api::Api;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        cert_manager::CertManagerObject,
        kind::{Kind, Query},
        known::Known,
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
            .get::<Secret>(&Kind::SECRET.named(&name.namespace, &name.name))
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
