//! The model's API server: every version of every object, and conditional writes.

use std::{sync::Arc, time::Duration};

use super::history::TICKS_PER_SECOND;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::Unix,
    model::{
        counted_pod::CountedPod,
        snapshot::{
            CaSecret, Known, ManagedObject, Origin, ResourceVersion, SecretMeta, ServingSecret,
        },
        target::Target,
    },
    pki::Cert,
    plan::{
        election::{LEASE_DURATION, LeaseRecord},
        rotation::{action::Write, tests::target},
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

/// Each version of an object, with the tick that it was written at.
pub struct Timeline<T> {
    pub versions: Vec<(u32, T)>,
}

#[derive(Clone)]
pub struct Bundles {
    pub target: Option<Target>,
    /// Someone else broke it, and it has not been whole since.
    pub broken: bool,
}

pub struct Cluster {
    pub tick: u32,
    pub serving: Timeline<Known<ServingSecret>>,
    pub store: Timeline<Known<CaSecret>>,
    pub targets: [Timeline<Bundles>; 2],
    pub pods: Timeline<Vec<Arc<CountedPod>>>,
    pub lease: Timeline<Option<LeaseRecord>>,
    /// What the Lease's holder has posted there.
    pub leader: Option<WebhookSpec>,
    pub seized_at: Option<u32>,
    pub blocked_until: [u32; 2],
    /// A `get` is refused until then. Watches go on.
    pub unreadable_until: [u32; 2],
    /// CAs that a forced rotation may drop while they are served.
    pub condemned: Vec<Cert>,
    pub last_write: u32,
    versions: u32,
}

/// The model has two targets.
pub fn target_id(index: usize) -> TargetId {
    [TargetKind::Validating, TargetKind::Mutating][index].named("hook")
}

fn index_of(id: &TargetId) -> usize {
    usize::from(id.kind == TargetKind::Mutating)
}

impl<T> Timeline<T> {
    fn starting_with(first: T) -> Self {
        Self {
            versions: vec![(0, first)],
        }
    }

    pub fn push(&mut self, tick: u32, version: T) {
        self.versions.push((tick, version));
    }

    pub fn now(&self) -> &T {
        self.back(0)
    }

    pub fn at(&self, tick: u32) -> &T {
        let (_, version) = &self.versions[self.index_at(tick)];
        version
    }

    /// The index of the version that was current at `tick`.
    pub fn index_at(&self, tick: u32) -> usize {
        self.versions
            .partition_point(|(written, _)| *written <= tick)
            .saturating_sub(1)
    }

    pub fn back(&self, versions: usize) -> &T {
        let (_, version) = &self.versions[self.versions.len().saturating_sub(versions + 1)];
        version
    }
}

impl Cluster {
    pub fn new() -> Self {
        // A new target calls nothing successfully until it gets its first CA.
        let target = Some(target("0".into(), Vec::new()));
        let blank = || {
            Timeline::starting_with(Bundles {
                target: target.clone(),
                broken: true,
            })
        };
        Self {
            tick: 0,
            serving: Timeline::starting_with(Known::Absent),
            store: Timeline::starting_with(Known::Absent),
            targets: [blank(), blank()],
            pods: Timeline::starting_with(Vec::new()),
            lease: Timeline::starting_with(None),
            leader: None,
            seized_at: None,
            blocked_until: [0; 2],
            unreadable_until: [0; 2],
            condemned: Vec::new(),
            last_write: 0,
            versions: 0,
        }
    }

    pub fn elapsed(ticks: u32) -> Duration {
        Duration::from_secs(ticks.into()) / TICKS_PER_SECOND
    }

    pub fn wall(&self) -> Unix {
        1_800_000_000 + Unix::from(self.tick / TICKS_PER_SECOND)
    }

    pub fn next_version(&mut self) -> ResourceVersion {
        self.versions += 1;
        self.versions.to_string().into()
    }

    pub fn version(&self, object: &ManagedObject) -> Option<&ResourceVersion> {
        match object {
            ManagedObject::ServingSecret => {
                self.serving.now().get().map(|secret| &secret.meta.version)
            }
            ManagedObject::CaSecret => self.store.now().get().map(|secret| &secret.meta.version),
            ManagedObject::Target(id) => self.targets[index_of(id)]
                .now()
                .target
                .as_ref()
                .map(|target| &target.version),
        }
    }

    pub fn refusal_to_read(&self, object: &ManagedObject) -> Option<ApiError> {
        let is_refused = matches!(object, ManagedObject::Target(id) if self.tick < self.unreadable_until[index_of(id)]);
        is_refused.then(|| ApiError::new(ApiErrorKind::Refused, "no get"))
    }

    pub fn set_serving(&mut self, secret: Option<ServingSecret>) {
        let stored = SecretMeta {
            version: self.next_version(),
            ..SecretMeta::default()
        };
        self.serving.push(
            self.tick,
            secret
                .map(|secret| ServingSecret {
                    meta: stored,
                    ..secret
                })
                .into(),
        );
    }

    pub fn set_store(&mut self, secret: Option<CaSecret>) {
        if let Some(list) = secret
            .as_ref()
            .map(|secret| &secret.list)
            .filter(|list| list.forced)
        {
            let newest = list
                .next
                .as_ref()
                .or(list.current.as_ref())
                .map(|ca| &ca.cert);
            let bundled = self
                .targets
                .iter()
                .filter_map(|it| it.now().target.as_ref())
                .flat_map(Target::cas)
                .cloned();
            self.condemned.extend(
                list.certs()
                    .into_iter()
                    .chain(bundled)
                    .filter(|ca| Some(ca) != newest),
            );
        }
        let stored = SecretMeta {
            version: self.next_version(),
            ..SecretMeta::default()
        };
        self.store.push(
            self.tick,
            secret
                .map(|secret| CaSecret {
                    meta: stored,
                    ..secret
                })
                .into(),
        );
    }

    pub fn set_target(&mut self, index: usize, cas: Option<Vec<Cert>>, broken: bool) {
        let target = cas.map(|cas| target(self.next_version(), cas));
        self.targets[index].push(self.tick, Bundles { target, broken });
    }

    /// After an outside deletion, a newcomer cannot know that the Lease was held, so two may lead for a term.
    /// So may they after a seizure, until the loser hears of it.
    pub fn may_hold_the_lease(&self, identity: &str) -> bool {
        let mut changes = self.lease.versions[1..].iter();
        let was_deleted = changes.any(|(tick, lease)| {
            lease.is_none() && Self::elapsed(self.tick - tick) < LEASE_DURATION
        });
        let was_seized = self
            .seized_at
            .is_some_and(|tick| Self::elapsed(self.tick - tick) < LEASE_DURATION);
        was_deleted
            || was_seized
            || self
                .lease
                .now()
                .as_ref()
                .is_some_and(|lease| lease.holder.as_deref() == Some(identity))
    }

    pub fn write(
        &mut self,
        object: &ManagedObject,
        replaces: Option<ResourceVersion>,
        write: Write,
    ) -> Result<(), ApiError> {
        if matches!(object, ManagedObject::Target(id) if self.tick < self.blocked_until[index_of(id)])
        {
            return Err(ApiError::new(ApiErrorKind::Refused, "blocked"));
        }
        let conflict = Err(ApiError::new(ApiErrorKind::Conflict, "changed"));
        if replaces.as_ref() != self.version(object) {
            return conflict;
        }
        let serving = self.serving.now().get().cloned().unwrap_or_default();
        match write {
            Write::CaList {
                list,
                answers_request,
            } => {
                let request = if answers_request {
                    None
                } else {
                    self.store.now().get().and_then(|secret| secret.request)
                };
                self.set_store(Some(CaSecret {
                    list,
                    request,
                    ..CaSecret::default()
                }));
            }
            Write::Leaf { pair, cas } => {
                let fresh = ServingSecret {
                    pair: Some(pair),
                    cas,
                    origin: Origin::Issued,
                    written_at: self.wall(),
                    ..ServingSecret::default()
                };
                self.set_serving(Some(fresh));
            }
            Write::Publish(cas) => self.set_serving(Some(ServingSecret { cas, ..serving })),
            Write::Adopt(_) | Write::Copy { .. } => {
                unreachable!("the model has no strangers, and one set of keys")
            }
            Write::Bundles { target, entries } => {
                let index = index_of(&target);
                let Bundles {
                    target: Some(_),
                    broken,
                } = *self.targets[index].now()
                else {
                    return conflict;
                };
                self.set_target(
                    index,
                    entries.into_iter().next().map(|(_, cas)| cas),
                    broken,
                );
            }
        }
        self.last_write = self.tick;
        Ok(())
    }
}
