//! Holds what the watches have seen. Everyone who asks for the same query shares one cache.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    api::Api,
    mutex::lock,
    shared_objects::SharedObjects,
    watch::{UnparsedObject, WatchClient, WatchUpdate},
};
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, Query},
        known::Known,
        watched::Watched,
    },
};

const LIFETIME_PER_WATCH: Duration = Duration::from_secs(90);
const MIN_LIFETIME: Duration = Duration::from_secs(8 * 60);
const MAX_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// All the caches of a process, by query.
pub struct WatchCaches {
    client: WatchClient,
    shared_objects: SharedObjects,
    caches: Mutex<BTreeMap<Query, Weak<dyn AnyWatchCache>>>,
}

/// The cache of one query. Its watch runs until the cache is dropped.
pub struct WatchCache<T> {
    pub query: Query,
    state: Arc<CacheState<T>>,
    _watch_task: AbortOnDropHandle<()>,
}

/// The objects that one query selects.
///
/// One that is past a limit is *skipped*: it is unread, and the others are not affected.
pub struct Listing<T> {
    /// `None` until the first list has ended.
    objects: Option<CachedObjects<T>>,
    /// Why the watch fails, while it does. The objects are then the last ones seen.
    pub watch_error: Option<ApiError>,
}

impl WatchCaches {
    pub fn new(api: Arc<Api>) -> Arc<Self> {
        Arc::new(Self {
            client: WatchClient::new(api),
            shared_objects: SharedObjects::default(),
            caches: Mutex::default(),
        })
    }

    /// Returns the cache of `query`, and starts its watch if there is none yet. `listener` is
    /// notified of each change, for as long as it lives.
    pub fn watch<T: Watched>(
        self: &Arc<Self>,
        query: Query,
        listener: &Arc<Notify>,
    ) -> Arc<WatchCache<T>> {
        let cache = self.find_or_start(query);
        cache.state.add_listener(listener);
        cache
    }

    /// Starts every watch again with a list, on a new connection. This is for watches that have
    /// fallen silent.
    pub fn reconnect(&self) {
        self.client.api.transport.reconnect();
        for cache in lock(&self.caches).values().filter_map(Weak::upgrade) {
            cache.restart();
        }
    }

    fn find_or_start<T: Watched>(self: &Arc<Self>, query: Query) -> Arc<WatchCache<T>> {
        let mut caches = lock(&self.caches);
        if let Some(existing) = caches.get(&query).and_then(Weak::upgrade) {
            let existing: Arc<dyn Any + Send + Sync> = existing;
            if let Ok(cache) = existing.downcast() {
                return cache;
            }
        }
        let cache = self.start(query.clone());
        caches.retain(|_, cache| cache.strong_count() > 0);
        caches.insert(query, Arc::downgrade(&cache) as Weak<dyn AnyWatchCache>);
        cache
    }

    fn start<T: Watched>(self: &Arc<Self>, query: Query) -> Arc<WatchCache<T>> {
        let state = Arc::new(CacheState {
            listing: Mutex::default(),
            listeners: Mutex::default(),
            restart: Notify::new(),
        });
        let task = tokio::spawn(self.clone().keep_current(query.clone(), state.clone()));
        Arc::new(WatchCache {
            query,
            state,
            _watch_task: AbortOnDropHandle::new(task),
        })
    }

    /// Feeds one cache from its watch. Never returns.
    async fn keep_current<T: Watched>(self: Arc<Self>, query: Query, state: Arc<CacheState<T>>) {
        let mut partial_list = CachedObjects::new();
        let mut handler = |update| {
            let parser = ObjectParser {
                kind: query.kind,
                shared_objects: &self.shared_objects,
                now: self.client.api.now().mono,
            };
            let has_changed = lock(&state.listing).apply(update, &mut partial_list, &parser);
            if has_changed {
                state.notify_listeners();
            }
        };
        loop {
            tokio::select! {
                () = self.client.run(&query, self.watch_lifetime(), &mut handler) => {}
                () = state.restart.notified() => {}
            }
        }
    }

    /// Reopening a watch costs a request, so watches last longer the more there are. A process with
    /// many of them reopens about one every two minutes.
    fn watch_lifetime(&self) -> Duration {
        let watches = u32::try_from(lock(&self.caches).len()).unwrap_or(u32::MAX);
        let lifetime = (LIFETIME_PER_WATCH * watches).clamp(MIN_LIFETIME, MAX_LIFETIME);
        let jitter = 1.0 + fastrand::f64() / 2.0;
        lifetime.mul_f64(jitter)
    }
}

impl<T> WatchCache<T> {
    /// Locks the contents. The watch waits until the guard is dropped.
    pub fn listing(&self) -> MutexGuard<'_, Listing<T>> {
        lock(&self.state.listing)
    }

    /// Starts the watch again with a list. The contents stay until that list has ended.
    pub fn list_again(&self) {
        self.state.restart.notify_one();
    }
}

impl<T> Listing<T> {
    /// The one object of a query by name, as it was last seen.
    pub fn single(&self) -> Known<T> {
        let Some(objects) = &self.objects else {
            return Known::Unread;
        };
        match objects.values().next() {
            Some(cached) => cached.object.clone().map_or(Known::Unread, Known::Present),
            None => Known::Absent,
        }
    }

    /// The objects, or `None` unless all of them are known and current.
    pub fn all(&self) -> Option<Vec<Arc<T>>> {
        if self.error().is_some() {
            return None;
        }
        self.last_seen()
    }

    /// The objects as they were last seen, even while the watch fails, and without the skipped
    /// ones. `None` until the first list has ended.
    pub fn last_seen(&self) -> Option<Vec<Arc<T>>> {
        let objects = self.objects.as_ref()?;
        Some(
            objects
                .values()
                .filter_map(|cached| cached.object.clone().ok())
                .collect(),
        )
    }

    /// Why the listing is not current or not complete: the watch fails, or an object is skipped.
    pub fn error(&self) -> Option<&ApiError> {
        let mut objects = self.objects.iter().flat_map(BTreeMap::values);
        let skipped = objects.find_map(|cached| cached.object.as_ref().err());
        self.watch_error.as_ref().or(skipped.map(Arc::as_ref))
    }

    /// Whether the first list has ended or failed.
    pub fn has_answered(&self) -> bool {
        self.objects.is_some() || self.watch_error.is_some()
    }
}

impl<T: Watched> Listing<T> {
    /// Returns whether the listeners need to be notified. A list builds up in `partial_list`, and
    /// replaces the contents when it ends.
    fn apply(
        &mut self,
        update: WatchUpdate,
        partial_list: &mut CachedObjects<T>,
        parser: &ObjectParser<'_>,
    ) -> bool {
        match update {
            WatchUpdate::ListStarted => {
                partial_list.clear();
                false
            }
            WatchUpdate::Listed(unparsed) => {
                // If the version differs, versions in between may have been missed, so nothing is
                // carried over from the cached object.
                let unchanged = self.at_same_version(&unparsed);
                let listed = parser.parse(&unparsed, unchanged);
                partial_list.insert(cache_key(&unparsed), listed);
                false
            }
            WatchUpdate::ListEnded => {
                self.objects = Some(std::mem::take(partial_list));
                self.watch_error = None;
                true
            }
            WatchUpdate::AddedOrModified(unparsed) => {
                let key = cache_key(&unparsed);
                let objects = self.objects.get_or_insert_default();
                let before = objects.get(&key);
                let after = parser.parse(&unparsed, before);
                let is_news = before.is_none_or(|before| after.is_news(before));
                objects.insert(key, after);
                is_news
            }
            WatchUpdate::Deleted(unparsed) => {
                let objects = self.objects.get_or_insert_default();
                objects.remove(&cache_key(&unparsed));
                true
            }
            WatchUpdate::Failed(error) => {
                self.watch_error = Some(error);
                true
            }
        }
    }

    fn at_same_version(&self, unparsed: &UnparsedObject) -> Option<&CachedObject<T>> {
        let cached = self.objects.as_ref()?.get(&cache_key(unparsed))?;
        let version = unparsed.metadata.resource_version.as_deref()?;
        (*cached.version == *version).then_some(cached)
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

/// Lets one map hold caches of different object types.
trait AnyWatchCache: Any + Send + Sync {
    fn restart(&self);
}

impl<T: Watched> AnyWatchCache for WatchCache<T> {
    fn restart(&self) {
        self.list_again();
    }
}

/// What a cache shares with the task that runs its watch.
struct CacheState<T> {
    listing: Mutex<Listing<T>>,
    listeners: Mutex<Vec<Weak<Notify>>>,
    restart: Notify,
}

impl<T> CacheState<T> {
    fn add_listener(&self, listener: &Arc<Notify>) {
        let listener = Arc::downgrade(listener);
        let mut listeners = lock(&self.listeners);
        listeners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&listener));
        listeners.push(listener);
    }

    fn notify_listeners(&self) {
        for listener in lock(&self.listeners).iter().filter_map(Weak::upgrade) {
            listener.notify_one();
        }
    }
}

/// Objects by [`cache_key`]. Most caches hold one object, and a `BTreeMap` reserves room for eleven
/// entries, so keys and values are kept small.
type CachedObjects<T> = BTreeMap<Box<str>, CachedObject<T>>;

struct CachedObject<T> {
    version: Box<str>,
    /// The object, or why it is skipped.
    object: Result<Arc<T>, Arc<ApiError>>,
}

/// Turns the objects of one update into what a cache holds.
struct ObjectParser<'a> {
    kind: Kind,
    shared_objects: &'a SharedObjects,
    /// On the monotonic clock.
    now: Duration,
}

impl ObjectParser<'_> {
    fn parse<T: Watched>(
        &self,
        unparsed: &UnparsedObject,
        before: Option<&CachedObject<T>>,
    ) -> CachedObject<T> {
        let parsed = if T::IS_SHARED {
            self.shared_objects.read(unparsed)
        } else {
            let earlier = before.and_then(|before| before.object.as_deref().ok());
            T::read(unparsed.json.get()).map(|object| Arc::new(object.after(earlier, self.now)))
        };
        let object = parsed.map_err(|why| {
            Arc::new(ApiError::past_limit(
                self.kind.name,
                unparsed.namespace(),
                unparsed.name(),
                &why,
            ))
        });
        if let Err(error) = &object
            && before.is_none_or(|before| before.object.is_ok())
        {
            tracing::warn!("{error}");
        }
        let version = unparsed.metadata.resource_version.as_deref();
        CachedObject {
            version: version.unwrap_or_default().into(),
            object,
        }
    }
}

impl<T: Watched> CachedObject<T> {
    fn is_news(&self, before: &Self) -> bool {
        match (&self.object, &before.object) {
            (Ok(after), Ok(before)) => after.is_news(before),
            _ => true,
        }
    }
}

fn cache_key(unparsed: &UnparsedObject) -> Box<str> {
    format!("{} {}", unparsed.namespace(), unparsed.name()).into()
}
