//! The simulated API server: every version of every object, and conditional writes.
//!
//! A *target* is an object with a `caBundle`. Here the targets are two webhook configurations,
//! which are known by their index.

use std::sync::Arc;

use super::timeline::{TICKS_PER_SECOND, Tick, Timeline, duration_of};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::Unix,
    model::{
        counted_pod::CountedPod,
        known::Known,
        meta::ResourceVersion,
        snapshot::{CaSecret, ManagedObject, Origin, SecretMeta, ServingSecret},
        target::Target,
    },
    pki::Cert,
    plan::{
        election::{LEASE_DURATION, LeaseRecord},
        rotation::{action::Write, tests::target},
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

/// The webhook has a validating and a mutating configuration, with one entry each.
pub const TARGET_COUNT: usize = 2;
/// The wall clock at tick 0.
const START_TIME: Unix = 1_800_000_000;

/// The objects of one webhook, and the true time.
pub struct Cluster {
    pub tick: Tick,
    pub serving_secret: Timeline<Known<ServingSecret>>,
    pub ca_secret: Timeline<Known<CaSecret>>,
    pub targets: [Timeline<ModelTarget>; TARGET_COUNT],
    /// The Pods that may serve the Secret's leaves, so that a rotation must wait for them.
    pub pods: Timeline<Vec<Arc<CountedPod>>>,
    pub lease: Timeline<Option<LeaseRecord>>,
    /// The settings that the Lease's holder has published in the Lease.
    pub leader_spec: Option<WebhookSpec>,
    /// When a replica last decided to take the Lease from its holder.
    pub lease_seized_at: Option<Tick>,
    /// For each target, the tick until which writes are refused.
    pub blocked_until: [Tick; TARGET_COUNT],
    /// For each target, the tick until which a `get` is refused. Watches go on.
    pub unreadable_until: [Tick; TARGET_COUNT],
    /// CAs that a forced rotation may drop while their leaves are served.
    pub force_dropped_cas: Vec<Cert>,
    /// When certkeel last wrote a Secret, a target or a Pod.
    pub last_write: Tick,
    last_resource_version: u32,
}

/// One version of a target.
#[derive(Clone)]
pub struct ModelTarget {
    /// `None` while it is deleted.
    pub target: Option<Target>,
    /// `checks::check_trust` skips this version. The target is new, someone else broke it, or a
    /// rotation went on without it while it refused writes. It has not been fully repaired since.
    pub is_excused: bool,
}

/// The name of the target with this index.
pub fn target_id(index: usize) -> TargetId {
    [TargetKind::Validating, TargetKind::Mutating][index].named("hook")
}

impl Cluster {
    /// A cluster just after the install: no Secret, no Lease, and empty bundles.
    pub fn new() -> Self {
        // A new target is excused, since no call through it can succeed until it has a CA. Its
        // resource version is "0", and `next_version` starts at "1".
        let new_target = || {
            Timeline::starting_with(ModelTarget {
                target: Some(target("0".into(), Vec::new())),
                is_excused: true,
            })
        };
        Self {
            tick: 0,
            serving_secret: Timeline::starting_with(Known::Absent),
            ca_secret: Timeline::starting_with(Known::Absent),
            targets: [new_target(), new_target()],
            pods: Timeline::starting_with(Vec::new()),
            lease: Timeline::starting_with(None),
            leader_spec: None,
            lease_seized_at: None,
            blocked_until: [0; TARGET_COUNT],
            unreadable_until: [0; TARGET_COUNT],
            force_dropped_cas: Vec::new(),
            last_write: 0,
            last_resource_version: 0,
        }
    }

    /// The API server's wall clock.
    pub fn wall(&self) -> Unix {
        START_TIME + Unix::from(self.tick / TICKS_PER_SECOND)
    }

    /// A resource version that no object has had.
    pub fn next_version(&mut self) -> ResourceVersion {
        self.last_resource_version += 1;
        self.last_resource_version.to_string().into()
    }

    /// The latest resource version of an object, or `None` if it does not exist.
    pub fn version(&self, object: &ManagedObject) -> Option<&ResourceVersion> {
        match object {
            ManagedObject::ServingSecret => Some(&self.serving_secret.latest().get()?.meta.version),
            ManagedObject::CaSecret => Some(&self.ca_secret.latest().get()?.meta.version),
            ManagedObject::Target(id) => {
                let target = self.targets[index_of(id)].latest().target.as_ref()?;
                Some(&target.version)
            }
        }
    }

    /// The latest version of each target that exists.
    pub fn existing_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets
            .iter()
            .filter_map(|timeline| timeline.latest().target.as_ref())
    }

    /// The identity in the Lease.
    pub fn lease_holder(&self) -> Option<&str> {
        self.lease.latest().as_ref()?.holder.as_deref()
    }

    /// Whether this process is entitled to believe that it leads.
    ///
    /// After someone deletes the Lease, a new process cannot know that it was held, so two may lead
    /// for the Lease's duration. The same goes for a takeover, until the loser hears of it.
    pub fn may_hold_the_lease(&self, identity: &str) -> bool {
        let is_recent = |tick: Tick| duration_of(self.tick - tick) < LEASE_DURATION;
        // The first version is the absence at the start, which is no deletion.
        let mut changes = self.lease.versions()[1..].iter();
        let was_deleted =
            changes.any(|change| change.value.is_none() && is_recent(change.written_at));
        let was_seized = self.lease_seized_at.is_some_and(is_recent);
        was_deleted || was_seized || self.lease_holder() == Some(identity)
    }

    /// Fails if a `get` of the object is refused.
    pub fn check_readable(&self, object: &ManagedObject) -> Result<(), ApiError> {
        if let ManagedObject::Target(id) = object
            && self.tick < self.unreadable_until[index_of(id)]
        {
            return Err(ApiError::new(ApiErrorKind::Refused, "no get"));
        }
        Ok(())
    }

    /// A write by certkeel. It succeeds only if the object is still at the version `replaces`.
    pub fn write(
        &mut self,
        object: &ManagedObject,
        replaces: Option<ResourceVersion>,
        write: Write,
    ) -> Result<(), ApiError> {
        if let ManagedObject::Target(id) = object
            && self.tick < self.blocked_until[index_of(id)]
        {
            return Err(ApiError::new(ApiErrorKind::Refused, "blocked"));
        }
        if replaces.as_ref() != self.version(object) {
            return Err(conflict());
        }
        self.apply(write)?;
        self.last_write = self.tick;
        Ok(())
    }

    /// Stores a new version of the serving Secret, unconditionally. `None` deletes it.
    pub fn set_serving_secret(&mut self, secret: Option<ServingSecret>) {
        let meta = self.next_meta();
        let secret = secret.map(|secret| ServingSecret { meta, ..secret });
        self.serving_secret.push(self.tick, secret.into());
    }

    /// Stores a new version of the CA Secret, unconditionally. `None` deletes it.
    pub fn set_ca_secret(&mut self, secret: Option<CaSecret>) {
        if let Some(secret) = &secret
            && secret.list.forced
        {
            self.record_forced_rotation(secret);
        }
        let meta = self.next_meta();
        let secret = secret.map(|secret| CaSecret { meta, ..secret });
        self.ca_secret.push(self.tick, secret.into());
    }

    /// Someone other than certkeel replaces a target's bundle, which excuses it from the check of
    /// trust. `None` deletes the target.
    pub fn overwrite_target(&mut self, index: usize, cas: Option<Vec<Cert>>) {
        self.set_target(index, cas, true);
    }

    fn apply(&mut self, write: Write) -> Result<(), ApiError> {
        match write {
            Write::CaList {
                list,
                answers_request,
            } => {
                // A pending `rotate --ca` stays in the Secret unless this write carries it out.
                let request = if answers_request {
                    None
                } else {
                    self.ca_secret
                        .latest()
                        .get()
                        .and_then(|secret| secret.request)
                };
                self.set_ca_secret(Some(CaSecret {
                    list,
                    request,
                    ..CaSecret::default()
                }));
            }
            Write::Leaf { pair, cas } => {
                let secret = ServingSecret {
                    pair: Some(pair),
                    cas,
                    origin: Origin::Issued,
                    written_at: self.wall(),
                    ..ServingSecret::default()
                };
                self.set_serving_secret(Some(secret));
            }
            Write::Publish(cas) => {
                let secret = self
                    .serving_secret
                    .latest()
                    .get()
                    .cloned()
                    .unwrap_or_default();
                self.set_serving_secret(Some(ServingSecret { cas, ..secret }));
            }
            Write::Adopt(_) | Write::Copy { .. } => {
                unreachable!("the model has no other issuer, and one set of key names")
            }
            Write::Bundles { target, entries } => {
                let index = index_of(&target);
                let latest = self.targets[index].latest();
                if latest.target.is_none() {
                    return Err(conflict());
                }
                let only_bundle = entries.into_iter().next().map(|(_, cas)| cas);
                self.set_target(index, only_bundle, latest.is_excused);
            }
        }
        Ok(())
    }

    fn set_target(&mut self, index: usize, cas: Option<Vec<Cert>>, is_excused: bool) {
        let target = cas.map(|cas| target(self.next_version(), cas));
        self.targets[index].push(self.tick, ModelTarget { target, is_excused });
    }

    /// A forced rotation may drop every CA but the newest, whether it is stored or only in a
    /// bundle.
    fn record_forced_rotation(&mut self, secret: &CaSecret) {
        let list = &secret.list;
        let newest = list.next.as_ref().or(list.current.as_ref());
        let newest = newest.map(|ca| &ca.cert);
        let mut dropped = list.certs();
        dropped.extend(self.existing_targets().flat_map(Target::cas).cloned());
        dropped.retain(|ca| Some(ca) != newest);
        self.force_dropped_cas.extend(dropped);
    }

    fn next_meta(&mut self) -> SecretMeta {
        SecretMeta {
            version: self.next_version(),
            ..SecretMeta::default()
        }
    }
}

impl ModelTarget {
    /// The CAs in its bundle, or `None` if it is deleted.
    pub fn bundle(&self) -> Option<Vec<Cert>> {
        let target = self.target.as_ref()?;
        Some(target.cas().cloned().collect())
    }
}

fn index_of(id: &TargetId) -> usize {
    usize::from(id.kind == TargetKind::Mutating)
}

fn conflict() -> ApiError {
    ApiError::new(ApiErrorKind::Conflict, "changed")
}
