use tokio::{sync::Notify, time::Instant};

use super::*;
use crate::{
    api_error::ApiErrorKind,
    cluster::{
        watch::LARGE_EVENT,
        watch_cache::{WatchCache, WatchCaches},
    },
    model::{kind::Kind, pod::PodInfo},
};

struct Followed {
    script: Script,
    stores: Arc<WatchCaches>,
    store: Arc<WatchCache<PodInfo>>,
    changed: Arc<Notify>,
}

impl Followed {
    fn new() -> Self {
        let (script, changed) = (Script::new(), Arc::new(Notify::new()));
        let stores = WatchCaches::new(script.api.clone());
        Self {
            store: stores.watch(Kind::POD.within("ns"), &changed),
            script,
            stores,
            changed,
        }
    }

    async fn with_pod(name: &str) -> (Self, Events) {
        let mut followed = Self::new();
        followed
            .script
            .expect("/api/v1/namespaces/ns/pods?")
            .await
            .list(vec![object(name, "1")]);
        assert_eq!(followed.names().await.unwrap(), [name]);
        let events = followed.script.expect("watch=true").await.stream();
        (followed, events)
    }

    /// After the next change.
    async fn names(&self) -> Option<Vec<String>> {
        self.changed.notified().await;
        Some(
            self.store
                .listing()
                .all()?
                .iter()
                .map(|member| member.name.clone())
                .collect(),
        )
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_is_paged_and_shows_only_once_it_is_whole() {
    let mut followed = Followed::new();
    let first = json!({"metadata": {"resourceVersion": "10", "continue": "next"}, "items": [object("a", "1")]});
    followed
        .script
        .expect("limit=100")
        .await
        .reply(first.clone());
    let second = followed.script.expect("continue=next").await;
    assert!(!followed.store.listing().has_answered());
    second.list(vec![object("b", "2")]);
    assert_eq!(followed.names().await.unwrap(), ["a", "b"]);

    let (mut script, query) = (Script::new(), Kind::POD.within("ns"));
    let api = script.api.clone();
    let (names, ()) = tokio::join!(
        api.list(&query, |member: PodInfo| Some(member.name)),
        async {
            script.expect("limit=100").await.reply(first);
            script
                .expect("continue=next")
                .await
                .list(vec![object("b", "2")]);
        }
    );
    assert_eq!(names.unwrap(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn two_readers_share_one_watch_which_ends_with_the_last_of_them() {
    let (followed, events) = Followed::with_pod("a").await;
    let also_changed = Arc::new(Notify::new());
    let second = followed
        .stores
        .watch::<PodInfo>(Kind::POD.within("ns"), &also_changed);
    events.send("DELETED", object("a", "11"));
    assert!(followed.names().await.unwrap().is_empty());
    also_changed.notified().await;
    drop((followed.store, second));
    events.0.closed().await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_watch_keeps_its_objects_says_why_and_lists_again() {
    let (mut followed, events) = Followed::with_pod("a").await;
    drop(events);
    followed
        .script
        .expect("watch=true")
        .await
        .fail(403, r#"User "x" cannot watch pods"#);
    assert_eq!(followed.names().await, None);
    assert_eq!(
        followed.store.listing().watch_error.as_ref().unwrap().kind,
        ApiErrorKind::Forbidden
    );
    assert!(followed.store.listing().single().get().is_some());
    followed
        .script
        .expect("limit=100")
        .await
        .list(vec![object("b", "2")]);
    assert_eq!(followed.names().await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_too_old_brings_a_new_list_and_no_fault() {
    let (mut followed, events) = Followed::with_pod("a").await;
    events.send(
        "ERROR",
        json!({"code": 410, "status": "Failure", "message": "too old", "reason": "Expired"}),
    );
    followed
        .script
        .expect("limit=100")
        .await
        .list(vec![object("b", "2")]);
    assert_eq!(followed.names().await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_stays_silent_is_opened_again_where_it_was() {
    let (mut followed, events) = Followed::with_pod("a").await;
    events.send("ADDED", object("b", "11"));
    let start = Instant::now();
    followed.script.expect("resourceVersion=11").await;
    assert!((480..730).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_large_event_ends_its_watch_so_that_the_buffer_goes() {
    let (mut followed, events) = Followed::with_pod("a").await;
    let mut large = object("b", "11");
    large["padding"] = "x".repeat(LARGE_EVENT).into();
    events.send("ADDED", large);
    let start = Instant::now();
    followed.script.expect("resourceVersion=11").await;
    assert_eq!(
        (
            start.elapsed().as_secs(),
            followed.names().await.unwrap().len()
        ),
        (0, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_back_the_same_request_even_if_its_caller_has_given_up() {
    let (mut script, lease) = (Script::new(), Kind::LEASE.named("ns", "a"));
    let (api, start) = (script.api.clone(), Instant::now());
    let asking = async {
        assert!(
            tokio::time::timeout(Duration::from_secs(4), api.version(&lease))
                .await
                .is_err()
        );
        api.version(&lease).await.unwrap().unwrap()
    };
    let (version, ()) = tokio::join!(asking, async {
        script.expect("leases/a").await.reply_with(
            Response::builder().status(429).header("retry-after", "7"),
            json!({}),
        );
        script.expect("leases/a").await.reply(object("a", "5"));
    });
    assert_eq!((&*version, start.elapsed().as_secs()), ("5", 7));
}
