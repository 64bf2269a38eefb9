//! Tests of lists, watches, their caches and `Retry-After`.
//!
//! Each test plays the API server: `expect` takes the next request, whose URL must contain the
//! given text. The clock is paused, so waits take no real time.

use std::{sync::Arc, time::Duration};

use http::Response;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::fake_api::{FakeApi, WatchSender, object};
use crate::{
    api_error::ApiErrorKind,
    cluster::{
        watch::LARGE_EVENT,
        watch_cache::{WatchCache, WatchCaches},
    },
    model::{kind::Kind, pod::PodInfo},
};

/// A cache of the Pods in `ns`, and the server that feeds it.
struct PodWatchFixture {
    server: FakeApi,
    caches: Arc<WatchCaches>,
    cache: Arc<WatchCache<PodInfo>>,
    changed: Arc<Notify>,
}

impl PodWatchFixture {
    fn new() -> Self {
        let server = FakeApi::new();
        let changed = Arc::new(Notify::new());
        let caches = WatchCaches::new(server.api.clone());
        let cache = caches.watch(Kind::POD.within("ns"), &changed);
        Self {
            server,
            caches,
            cache,
            changed,
        }
    }

    /// Answers the first list with one Pod, and accepts the watch that follows.
    async fn with_pod(name: &str) -> (Self, WatchSender) {
        let mut fixture = Self::new();
        let list = fixture.server.expect("/api/v1/namespaces/ns/pods?").await;
        list.list(vec![object(name, "1")]);
        assert_eq!(fixture.next_names().await.unwrap(), [name]);
        let events = fixture.server.expect("watch=true").await.stream();
        (fixture, events)
    }

    /// Waits for a change. Returns the Pods' names, or `None` if the cache is not current.
    async fn next_names(&self) -> Option<Vec<String>> {
        self.changed.notified().await;
        let pods = self.cache.listing().all()?;
        Some(pods.iter().map(|pod| pod.name.clone()).collect())
    }
}

fn first_of_two_pages() -> Value {
    json!({
        "metadata": {"resourceVersion": "10", "continue": "next"},
        "items": [object("a", "1")],
    })
}

#[tokio::test(start_paused = true)]
async fn a_cache_shows_a_paged_list_only_once_it_is_whole() {
    let mut fixture = PodWatchFixture::new();
    let first = fixture.server.expect("limit=100").await;
    first.reply(first_of_two_pages());
    let second = fixture.server.expect("continue=next").await;
    assert!(!fixture.cache.listing().has_answered());
    second.list(vec![object("b", "2")]);
    assert_eq!(fixture.next_names().await.unwrap(), ["a", "b"]);
}

/// This list is a plain request, with no cache and no watch.
#[tokio::test(start_paused = true)]
async fn a_single_list_reads_every_page() {
    let mut server = FakeApi::new();
    let api = server.api.clone();
    let query = Kind::POD.within("ns");
    let listing = api.list(&query, |pod: PodInfo| Some(pod.name));
    let serving = async {
        server.expect("limit=100").await.reply(first_of_two_pages());
        server
            .expect("continue=next")
            .await
            .list(vec![object("b", "2")]);
    };
    let (names, ()) = tokio::join!(listing, serving);
    assert_eq!(names.unwrap(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn two_readers_share_one_watch_which_ends_with_the_last_of_them() {
    let (fixture, events) = PodWatchFixture::with_pod("a").await;
    let also_changed = Arc::new(Notify::new());
    let second = fixture
        .caches
        .watch::<PodInfo>(Kind::POD.within("ns"), &also_changed);
    events.send("DELETED", object("a", "11"));
    assert!(fixture.next_names().await.unwrap().is_empty());
    also_changed.notified().await;
    drop(fixture.cache);
    drop(second);
    events.closed().await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_watch_keeps_its_objects_says_why_and_lists_again() {
    let (mut fixture, events) = PodWatchFixture::with_pod("a").await;
    // The server ends the watch, and refuses the next one.
    drop(events);
    fixture
        .server
        .expect("watch=true")
        .await
        .fail(403, r#"User "x" cannot watch pods"#);
    assert_eq!(fixture.next_names().await, None);
    assert_eq!(
        fixture.cache.listing().watch_error.as_ref().unwrap().kind,
        ApiErrorKind::Forbidden
    );
    // The Pod from before the failure is still in the cache.
    assert!(fixture.cache.listing().single().get().is_some());
    fixture
        .server
        .expect("limit=100")
        .await
        .list(vec![object("b", "2")]);
    assert_eq!(fixture.next_names().await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_too_old_brings_a_new_list_and_no_error() {
    let (mut fixture, events) = PodWatchFixture::with_pod("a").await;
    events.send(
        "ERROR",
        json!({"code": 410, "status": "Failure", "message": "too old", "reason": "Expired"}),
    );
    fixture
        .server
        .expect("limit=100")
        .await
        .list(vec![object("b", "2")]);
    assert_eq!(fixture.next_names().await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_stays_silent_is_opened_again_where_it_was() {
    let (mut fixture, events) = PodWatchFixture::with_pod("a").await;
    events.send("ADDED", object("b", "11"));
    let start = Instant::now();
    fixture.server.expect("resourceVersion=11").await;
    // A watch lasts 8 to 12 minutes, and kube waits a few seconds more for the server to end it.
    assert!((480..730).contains(&start.elapsed().as_secs()));
}

/// kube's buffer for a watch never shrinks, so only a new watch frees the memory.
#[tokio::test(start_paused = true)]
async fn a_large_event_ends_its_watch_so_that_the_buffer_goes() {
    let (mut fixture, events) = PodWatchFixture::with_pod("a").await;
    let mut large = object("b", "11");
    large["padding"] = "x".repeat(LARGE_EVENT).into();
    events.send("ADDED", large);
    let start = Instant::now();
    fixture.server.expect("resourceVersion=11").await;
    assert_eq!(start.elapsed().as_secs(), 0);
    assert_eq!(fixture.next_names().await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_back_the_same_request_even_if_its_caller_has_given_up() {
    let mut server = FakeApi::new();
    let api = server.api.clone();
    let lease = Kind::LEASE.named("ns", "a");
    let start = Instant::now();
    let reading = async {
        let first = tokio::time::timeout(Duration::from_secs(4), api.version(&lease)).await;
        assert!(first.is_err());
        api.version(&lease).await.unwrap().unwrap()
    };
    let serving = async {
        let throttled = Response::builder().status(429).header("retry-after", "7");
        server
            .expect("leases/a")
            .await
            .reply_with(throttled, json!({}));
        server.expect("leases/a").await.reply(object("a", "5"));
    };
    let (version, ()) = tokio::join!(reading, serving);
    assert_eq!(&*version, "5");
    assert_eq!(start.elapsed().as_secs(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_object_past_a_limit_is_unknown_and_hides_no_other() {
    let (fixture, events) = PodWatchFixture::with_pod("a").await;
    let mut huge = object("b", "2");
    huge["spec"] = json!({"volumes": vec![0; 20_000]});
    events.send("ADDED", huge);
    assert_eq!(fixture.next_names().await, None);
    {
        let listing = fixture.cache.listing();
        assert_eq!(listing.last_seen().unwrap().len(), 1);
        assert!(
            listing
                .error()
                .unwrap()
                .message
                .starts_with("Pod ns/b has 200")
        );
    }
    events.send("MODIFIED", object("b", "3"));
    assert_eq!(fixture.next_names().await.unwrap(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_too_large_is_read_in_smaller_ones() {
    let mut fixture = PodWatchFixture::new();
    let mut large = object("a", "1");
    large["padding"] = "x".repeat(9 << 20).into();
    for page_size in [100, 20, 4, 1] {
        let request = fixture.server.expect(&format!("limit={page_size}")).await;
        request.list(vec![large.clone()]);
    }
    assert_eq!(fixture.next_names().await.unwrap(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_takes_too_long_is_read_in_smaller_ones() {
    let mut fixture = PodWatchFixture::new();
    let _unanswered = fixture.server.expect("limit=100").await;
    fixture.server.expect("limit=20").await;
}

#[tokio::test(start_paused = true)]
async fn two_selectors_share_one_copy_of_a_pod() {
    let (mut fixture, _events) = PodWatchFixture::with_pod("a").await;
    let query = Kind::POD.within("ns").labelled("app=a".into());
    let other: Arc<WatchCache<PodInfo>> = fixture.caches.watch(query, &fixture.changed);
    fixture
        .server
        .expect("labelSelector")
        .await
        .list(vec![object("a", "1")]);
    fixture.changed.notified().await;
    let [first, second] =
        [&fixture.cache, &other].map(|cache| cache.listing().all().unwrap().remove(0));
    assert!(Arc::ptr_eq(&first, &second));
}
