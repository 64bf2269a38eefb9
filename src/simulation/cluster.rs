//! The model's API server: every version of every object, and conditional writes.

use std::{sync::Arc, time::Duration};

use super::history::TICKS_PER_SECOND;
use crate::{
    clock::Unix,
    election::Sight,
    pki::Cert,
    plan::{
        CaSecret, Entry, Fault, FaultKind, Known, Object, Origin, Pod, ServingSecret, Stored, Target, Version, Write,
    },
};

/// Each version of an object, with the tick that it was written at.
pub struct Timeline<T>(pub Vec<(u32, T)>);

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
    pub pods: Timeline<Vec<Arc<Pod>>>,
    pub lease: Timeline<Option<Sight>>,
    pub blocked_until: [u32; 2],
    /// CAs that a forced rotation may drop while they are served.
    pub condemned: Vec<Cert>,
    pub last_write: u32,
    versions: u32,
}

impl<T> Timeline<T> {
    pub fn now(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    /// The index of the version that was current at `tick`.
    pub fn index_at(&self, tick: u32) -> usize {
        self.0.partition_point(|(written, _)| *written <= tick).saturating_sub(1)
    }

    pub fn back(&self, versions: usize) -> &T {
        &self.0[self.0.len().saturating_sub(versions + 1)].1
    }
}

impl Cluster {
    pub fn new() -> Self {
        // A new target calls nothing successfully until it gets its first CA.
        let target = Some(Target::new("0".into(), vec![Entry::default()], None));
        let blank = || Timeline(vec![(0, Bundles { target: target.clone(), broken: true })]);
        Self {
            tick: 0,
            serving: Timeline(vec![(0, Known::Absent)]),
            store: Timeline(vec![(0, Known::Absent)]),
            targets: [blank(), blank()],
            pods: Timeline(vec![(0, Vec::new())]),
            lease: Timeline(vec![(0, None)]),
            blocked_until: [0; 2],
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

    pub fn next_version(&mut self) -> Version {
        self.versions += 1;
        self.versions.to_string().into()
    }

    pub fn version(&self, object: Object) -> Option<&Version> {
        match object {
            Object::Serving => self.serving.now().get().map(|secret| &secret.stored.version),
            Object::Store => self.store.now().get().map(|secret| &secret.stored.version),
            Object::Target(index) => self.targets[index].now().target.as_ref().map(|target| &target.version),
        }
    }

    pub fn set_serving(&mut self, secret: Option<ServingSecret>) {
        let stored = Stored { version: self.next_version(), ..Stored::default() };
        self.serving.0.push((self.tick, secret.map(|secret| ServingSecret { stored, ..secret }).into()));
    }

    pub fn set_store(&mut self, secret: Option<CaSecret>) {
        if let Some(list) = secret.as_ref().map(|secret| &secret.list).filter(|list| list.forced) {
            let newest = list.next.as_ref().or(list.current.as_ref()).map(|ca| &ca.cert);
            let bundled = self.targets.iter().filter_map(|it| it.now().target.as_ref()).flat_map(Target::cas).cloned();
            self.condemned.extend(list.certs().into_iter().chain(bundled).filter(|ca| Some(ca) != newest));
        }
        let stored = Stored { version: self.next_version(), ..Stored::default() };
        self.store.0.push((self.tick, secret.map(|secret| CaSecret { stored, ..secret }).into()));
    }

    pub fn set_target(&mut self, index: usize, entries: Option<Vec<Entry>>, broken: bool) {
        let target = entries.map(|entries| Target::new(self.next_version(), entries, None));
        self.targets[index].0.push((self.tick, Bundles { target, broken }));
    }

    /// `expected` is the version to replace, unless the write is unconditional.
    pub fn write(&mut self, object: Object, expected: Option<Option<Version>>, write: Write) -> Result<(), Fault> {
        if matches!(object, Object::Target(index) if self.tick < self.blocked_until[index]) {
            return Err(Fault::new(FaultKind::Refused, "blocked"));
        }
        let conflict = Err(Fault::new(FaultKind::Conflict, "changed"));
        if expected.is_some_and(|expected| expected.as_ref() != self.version(object)) {
            return conflict;
        }
        let serving = self.serving.now().get().cloned().unwrap_or_default();
        match write {
            Write::Store { list, answers } => {
                let request = self.store.now().get().and_then(|secret| secret.request).filter(|_| !answers);
                self.set_store(Some(CaSecret { list, request, ..CaSecret::default() }));
            }
            Write::Leaf { pair, cas } => {
                let fresh = ServingSecret {
                    pair: Some(pair),
                    cas,
                    origin: Origin::Issued,
                    written: self.wall(),
                    ..ServingSecret::default()
                };
                self.set_serving(Some(fresh));
            }
            Write::Publish(cas) => self.set_serving(Some(ServingSecret { cas, ..serving })),
            Write::Adopt(_) => unreachable!("the model has no strangers"),
            Write::Bundles { target, entries } => {
                let Bundles { target: Some(_), broken } = *self.targets[target].now() else { return conflict };
                let entries = entries.into_iter().map(|(index, cas)| Entry { index, cas, insecure: false }).collect();
                self.set_target(target, Some(entries), broken);
            }
        }
        self.last_write = self.tick;
        Ok(())
    }
}
