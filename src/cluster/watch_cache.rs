//! What the watches have seen. A store belongs to no one webhook: all who ask the same query share it.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    api::{Api, parse},
    transport::lock,
    watch::{Unparsed, Update, Watcher},
};
use crate::{
    api_error::ApiError,
    model::{kind::Query, snapshot::Known, watched::Watched},
};

/// Hands out stores. A store's watch runs for as long as someone holds it.
pub struct WatchCaches {
    watcher: Arc<Watcher>,
    open: Mutex<BTreeMap<Query, Weak<dyn AnyStore>>>,
}

pub struct WatchCache<T> {
    pub query: Query,
    state: Arc<State<T>>,
    _watch: AbortOnDropHandle<()>,
}

/// The objects that one query selects.
pub struct Listing<T> {
    /// By namespace and name. `None` until a first list has ended.
    objects: Option<Objects<T>>,
    /// Why the watch fails, while it does. The objects are then the last ones seen.
    pub watch_error: Option<ApiError>,
}

/// Most stores have one object, and a map reserves room for eleven. So keys and values are small.
type Objects<T> = BTreeMap<Box<str>, Versioned<T>>;

struct Versioned<T> {
    version: Box<str>,
    object: Arc<T>,
}

struct State<T> {
    listing: Mutex<Listing<T>>,
    listeners: Mutex<Vec<Weak<Notify>>>,
    restart: Notify,
}

trait AnyStore: Any + Send + Sync {
    fn restart(&self);
}

impl WatchCaches {
    pub fn new(api: Arc<Api>) -> Arc<Self> {
        Arc::new(Self {
            watcher: Arc::new(Watcher::new(api)),
            open: Mutex::default(),
        })
    }

    /// The store of `query`. `listener` is notified of each change, for as long as it lives.
    pub fn watch<T: Watched>(
        self: &Arc<Self>,
        query: Query,
        listener: &Arc<Notify>,
    ) -> Arc<WatchCache<T>> {
        let mut open = lock(&self.open);
        let shared = open.get(&query).and_then(Weak::upgrade);
        let store =
            match shared.and_then(|store| (store as Arc<dyn Any + Send + Sync>).downcast().ok()) {
                Some(store) => store,
                None => {
                    let store = self.start(query.clone());
                    open.retain(|_, store| store.strong_count() > 0);
                    open.insert(query, Arc::downgrade(&store) as Weak<dyn AnyStore>);
                    store
                }
            };
        let listener = Arc::downgrade(listener);
        let mut listeners = lock(&store.state.listeners);
        listeners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&listener));
        listeners.push(listener);
        drop(listeners);
        store
    }

    /// Starts every watch afresh, on a new connection. For when they have fallen silent.
    pub fn reconnect(&self) {
        self.watcher.api.transport.reconnect();
        lock(&self.open)
            .values()
            .filter_map(Weak::upgrade)
            .for_each(|store| store.restart());
    }

    /// Each reopening is a request, so watches last longer the more there are: a process reopens about one a minute.
    fn watch_lifetime(&self) -> Duration {
        let watches = u32::try_from(lock(&self.open).len()).unwrap_or(u32::MAX);
        let usual = (Duration::from_secs(90) * watches)
            .clamp(Duration::from_secs(480), Duration::from_secs(12 * 3600));
        usual.mul_f64(1.0 + fastrand::f64() / 2.0)
    }

    fn start<T: Watched>(self: &Arc<Self>, query: Query) -> Arc<WatchCache<T>> {
        let state = Arc::new(State {
            listing: Mutex::default(),
            listeners: Mutex::default(),
            restart: Notify::new(),
        });
        let watch = tokio::spawn(keep_fresh(self.clone(), query.clone(), state.clone()));
        Arc::new(WatchCache {
            query,
            state,
            _watch: AbortOnDropHandle::new(watch),
        })
    }
}

impl<T> WatchCache<T> {
    pub fn listing(&self) -> MutexGuard<'_, Listing<T>> {
        lock(&self.state.listing)
    }

    pub fn list_again(&self) {
        self.state.restart.notify_one();
    }
}

impl<T: Watched> AnyStore for WatchCache<T> {
    fn restart(&self) {
        self.list_again();
    }
}

async fn keep_fresh<T: Watched>(stores: Arc<WatchCaches>, query: Query, state: Arc<State<T>>) {
    let mut incoming = Objects::new();
    let mut report = |update| {
        if lock(&state.listing).apply(update, &mut incoming, stores.watcher.api.now().mono)? {
            lock(&state.listeners)
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|listener| listener.notify_one());
        }
        Ok(())
    };
    loop {
        tokio::select! {
            () = stores.watcher.follow(&query, stores.watch_lifetime(), &mut report) => {}
            () = state.restart.notified() => {}
        }
    }
}

impl<T> Listing<T> {
    /// The one object of a query by name.
    pub fn single(&self) -> Known<T> {
        match self.objects.as_ref().map(|objects| objects.values().next()) {
            None => Known::Unread,
            Some(None) => Known::Absent,
            Some(Some(found)) => Known::Present(found.object.clone()),
        }
    }

    /// `None` unless the list is known to be current.
    pub fn all(&self) -> Option<Vec<Arc<T>>> {
        if self.watch_error.is_some() {
            return None;
        }
        self.last_seen()
    }

    /// The objects as they were last seen, even while the watch fails. `None` until a first list has ended.
    pub fn last_seen(&self) -> Option<Vec<Arc<T>>> {
        Some(
            self.objects
                .as_ref()?
                .values()
                .map(|found| found.object.clone())
                .collect(),
        )
    }

    /// Whether the watch has given a first answer, good or bad.
    pub fn has_answered(&self) -> bool {
        self.objects.is_some() || self.watch_error.is_some()
    }
}

impl<T: Watched> Listing<T> {
    /// Returns whether readers would see a change. A list builds up in `incoming`, and then replaces everything.
    fn apply(
        &mut self,
        update: Update,
        incoming: &mut Objects<T>,
        now: Duration,
    ) -> Result<bool, ApiError> {
        match update {
            Update::ListStarted => {
                incoming.clear();
                return Ok(false);
            }
            Update::Listed(raw) => {
                let before = self
                    .objects
                    .as_ref()
                    .and_then(|objects| objects.get(&key(&raw)));
                let unchanged = before.filter(|before| {
                    Some(&*before.version) == raw.metadata.resource_version.as_deref()
                });
                incoming.insert(key(&raw), Versioned::parse(&raw, unchanged, now)?);
                return Ok(false);
            }
            Update::ListEnded => {
                self.objects = Some(std::mem::take(incoming));
                self.watch_error = None;
            }
            Update::Put(raw) => {
                let objects = self.objects.get_or_insert_default();
                let before = objects.get(&key(&raw));
                let next = Versioned::parse(&raw, before, now)?;
                let is_news = before.is_none_or(|before| next.object.is_news(&before.object));
                objects.insert(key(&raw), next);
                return Ok(is_news);
            }
            Update::Gone(raw) => drop(self.objects.get_or_insert_default().remove(&key(&raw))),
            Update::Failed(fault) => self.watch_error = Some(fault),
        }
        Ok(true)
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self {
            objects: None,
            watch_error: None,
        }
    }
}

impl<T: Watched> Versioned<T> {
    fn parse(raw: &Unparsed, before: Option<&Self>, now: Duration) -> Result<Self, ApiError> {
        let object =
            parse::<T>(raw.json.get().as_bytes())?.after(before.map(|before| &*before.object), now);
        Ok(Self {
            version: raw
                .metadata
                .resource_version
                .as_deref()
                .unwrap_or_default()
                .into(),
            object: Arc::new(object),
        })
    }
}

fn key(raw: &Unparsed) -> Box<str> {
    let [namespace, name] =
        [&raw.metadata.namespace, &raw.metadata.name].map(|it| it.as_deref().unwrap_or_default());
    format!("{namespace} {name}").into()
}
