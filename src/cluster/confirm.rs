//! Rule 5: a switch or a removal is decided on live reads.

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Api, Kind, View,
    pods::{self, Member, RawPod},
};
use crate::{
    Settings,
    plan::{Fault, FaultKind, Ledger, Proof, Snapshot, Version},
};

/// The view's snapshot with live Pods, if live reads find the rest of it unchanged. A `Conflict` says they do not.
pub async fn confirm(
    api: &Api,
    settings: &Settings,
    view: &View,
    ledger: &Ledger,
    proof: Proof,
) -> Result<Snapshot, Fault> {
    let mut world = view.world.clone();
    let mut expected: Vec<(Kind, String, Option<Version>)> = Vec::new();
    if proof == Proof::Everything {
        for (index, slot) in world.targets.iter().enumerate() {
            if slot.fault.is_none() && slot.known.is_read() && ledger.blockage(index, slot).is_none() {
                let version = slot.known.get().map(|target| target.version.clone());
                expected.push((slot.id.kind.into(), slot.id.name.clone(), version));
            }
        }
        unchanged(api, std::mem::take(&mut expected)).await?;
        if let Some(query) = view.pod_query() {
            let live = api.list::<RawPod>(Kind::POD, &query).await.ok();
            let live = live.map(|pods| pods.into_iter().map(Member::from).collect::<Vec<_>>());
            world.pods = live.as_ref().map(pods::counted);
        }
    }
    // The Secrets come last, so that what was read above belongs to this state of theirs.
    expected.push((Kind::SECRET, settings.secret.clone(), world.serving.get().map(|it| it.stored.version.clone())));
    if world.store.is_read() {
        expected.push((Kind::SECRET, settings.ca_store(), world.store.get().map(|it| it.stored.version.clone())));
    }
    unchanged(api, expected).await?;
    Ok(world)
}

async fn unchanged(api: &Api, expected: Vec<(Kind, String, Option<Version>)>) -> Result<(), Fault> {
    let checks = stream::iter(expected).map(|(kind, name, version)| async move {
        if api.version(kind, &name).await? == version {
            return Ok(());
        }
        Err(Fault::new(FaultKind::Conflict, format!("the watch of {} {name} is behind", kind.name)))
    });
    checks.buffer_unordered(8).try_collect().await
}
