//! Makes the Service the owner of objects that were there before it, so that an uninstall removes them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    Settings,
    cluster::{Kind, View},
    context::Context,
    plan::Origin,
};

/// It never ends. Some clusters forbid changing owners, so a failure only brings a warning.
pub async fn keep(context: &Context, since: Duration) {
    let Context { api, cache, settings, seat, .. } = context;
    let (mut views, mut warned) = (cache.subscribe(), false);
    loop {
        let wanted = unowned(&views.borrow_and_update(), settings).filter(|_| seat.holds(since, api.now().mono));
        let Some((kind, name, patch)) = wanted else {
            drop(views.changed().await);
            continue;
        };
        let pause = match api.patch(kind, &name, patch).await {
            Err(fault) if !fault.is_stale_read() => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("{} {name} will stay after an uninstall, as it got no owner: {fault}", kind.name);
                }
                Duration::from_secs(600)
            }
            _ => Duration::from_millis(200),
        };
        tokio::time::sleep(pause).await;
    }
}

fn unowned(view: &View, settings: &Settings) -> Option<(Kind, String, Value)> {
    let owner = view.service.get().filter(|service| !service.is_leaving())?.as_owner();
    let serving = view.world.serving.get().filter(|secret| secret.origin != Origin::Stranger && !settings.inject_only);
    let store = view.world.store.get().filter(|secret| secret.list.all().next().is_some());
    let secrets =
        [(settings.secret.clone(), serving.map(|it| &it.stored)), (settings.ca_store(), store.map(|it| &it.stored))];
    let secrets = secrets.into_iter().filter_map(|(name, stored)| {
        stored
            .filter(|stored| !stored.unknown_format)
            .map(|stored| (Kind::SECRET, name, &stored.version, &stored.owners))
    });
    let lease = view.lease.get().map(|lease| &lease.metadata);
    let lease = lease.map(|lease| (Kind::LEASE, lease.name.clone(), &lease.resource_version, &lease.owner_references));
    let (kind, name, version, owners) =
        secrets.chain(lease).find(|(.., owners)| owners.iter().all(|it| it["uid"] != owner["uid"]))?;
    let owners: Vec<&Value> = owners.iter().chain([&owner]).collect();
    Some((kind, name, json!({"metadata": {"resourceVersion": version, "ownerReferences": owners}})))
}
