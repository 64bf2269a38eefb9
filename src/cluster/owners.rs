//! Makes the Service the owner of objects that were there before it, so that an uninstall removes them.

use serde_json::{Value, json};

use super::{Api, Kind, ObjectRef, View, write::place_of};
use crate::{
    fault::Fault,
    plan::{Frozen, Object, Origin, Version},
    settings::WebhookSpec,
};

/// An object of ours, with the owners that it should have.
pub struct Unowned {
    pub object: ObjectRef,
    version: Version,
    owners: Vec<Value>,
}

pub fn first_unowned(view: &View, spec: &WebhookSpec) -> Option<Unowned> {
    let owner = view.service.get().filter(|service| !service.is_leaving())?.as_owner();
    let mut secrets = Vec::new();
    if view.world.origin() != Origin::Stranger && !spec.inject_only {
        secrets.push(Object::Serving);
    }
    if view.world.store.get().is_some_and(|secret| secret.list.all().next().is_some()) {
        secrets.push(Object::Store);
    }
    let mut ours = Vec::new();
    for secret in secrets {
        let stored = view.world.stored(&secret).filter(|it| !matches!(it.frozen, Some(Frozen::LaterFormat(_))));
        ours.extend(stored.map(|stored| (place_of(&secret, spec), &stored.version, &stored.owners)));
    }
    if let Some(lease) = view.lease.get().map(|lease| &lease.metadata) {
        ours.push((Kind::LEASE.named(&spec.namespace, &lease.name), &lease.resource_version, &lease.owner_references));
    }
    let (object, version, owners) =
        ours.into_iter().find(|(.., owners)| owners.iter().all(|present| present["uid"] != owner["uid"]))?;
    Some(Unowned { object, version: version.clone(), owners: owners.iter().cloned().chain([owner]).collect() })
}

impl Unowned {
    pub async fn give_owner(&self, api: &Api) -> Result<(), Fault> {
        let patch = json!({"metadata": {"resourceVersion": self.version, "ownerReferences": self.owners}});
        api.patch(&self.object, patch).await.map(drop)
    }
}
