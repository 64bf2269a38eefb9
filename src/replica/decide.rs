//! A replica's decisions: what to load, when to wake the kubelet, what to report, where to add trust. No I/O.

use std::time::Duration;

use crate::{
    Settings,
    clock::{Alarm, Now, backoff, rfc3339},
    pki::{Cert, Chain, Fingerprint, Pair},
    plan::{Action, Known, Ledger, Object, Pod, Since, Snapshot, Target, add_trust},
    settings::Server,
};

pub const FIRST_READ: &str = "a first read of";
/// How long the leader gets to add trust before a replica does.
const MOMENT: Duration = Duration::from_millis(500);
/// How long our own write is believed over a watch that does not show it yet.
const ECHO: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Replica {
    /// The pair in the mounted directory, if there is a good one.
    pub files: Option<Pair>,
    /// The pair in use. Startup has passed once there is one.
    pub loaded: Option<Pair>,
    /// What the last handshake with the webhook beside us showed.
    pub witnessed: Option<Chain>,
    pub ledger: Ledger,
    /// Up to a moment more, so that replicas do not all add trust at once.
    jitter: Duration,
    offer: Option<Offer>,
    written: Option<(Option<Chain>, Duration)>,
    annotate_at: Duration,
    annotate_failures: u32,
    /// How many targets lack trust, and since when that many have.
    lacking: (usize, Duration),
}

/// The leaf in the Secret, and our tries to get it delivered.
#[derive(Clone, Debug)]
struct Offer {
    leaf: Fingerprint,
    seen: Duration,
    wakes: u32,
    wake_at: Duration,
}

/// This replica's Pod. `seen` is `None` while it cannot be watched.
#[derive(Clone, Copy, Debug)]
pub struct OwnPod<'a> {
    pub seen: Option<&'a Pod>,
    pub terminating: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub load: Option<Pair>,
    pub annotate: Option<Annotation>,
    pub trust: Vec<Action>,
    pub awaited: Option<String>,
    pub wake: Duration,
}

#[derive(Clone, Debug)]
pub struct Annotation {
    pub wake: bool,
    pub serves: Option<Chain>,
}

struct Situation<'a> {
    world: &'a Snapshot,
    settings: &'a Settings,
    now: Now,
    alarm: Alarm,
}

impl Replica {
    pub fn new(jitter: f64) -> Self {
        Self { jitter: MOMENT.mul_f64(jitter), ..Self::default() }
    }

    pub fn decide(&mut self, world: &Snapshot, pod: Option<OwnPod<'_>>, settings: &Settings, now: Now) -> Orders {
        let mut situation = Situation { world, settings, now, alarm: Alarm::new(now) };
        if let Some(leaf) = world.pair().map(|pair| pair.cert().fingerprint)
            && self.offer.as_ref().is_none_or(|offer| offer.leaf != leaf)
        {
            self.offer = Some(Offer { leaf, seen: now.mono, wakes: 0, wake_at: now.mono });
        }
        let (load, awaited) = match self.next_pair(&mut situation) {
            Ok(load) => (load, None),
            Err(awaited) => (None, Some(awaited)),
        };
        let annotate = pod.and_then(|pod| self.annotation(pod, &mut situation));
        let trust = self.missing_trust(&mut situation);
        Orders { load, annotate, trust, awaited, wake: situation.alarm.at() }
    }

    /// Rule 6: what is known to be served, which is not always what was delivered.
    pub fn served(&self, settings: &Settings) -> Option<&Chain> {
        let loaded = self.loaded.as_ref()?.chain();
        if settings.server == Server::Own { Some(loaded) } else { self.witnessed.as_ref() }
    }

    /// When this leaf was first seen in the Secret.
    pub fn offered_at(&self, leaf: &Cert) -> Option<Duration> {
        self.offer.as_ref().filter(|offer| offer.leaf == leaf.fingerprint).map(|offer| offer.seen)
    }

    /// Rule 2: the kubelet's own copy of the Secret can lag, so a wake is repeated until the files follow.
    pub fn annotating(&mut self, annotation: &Annotation, now: Duration) {
        if let Some(offer) = self.offer.as_mut().filter(|_| annotation.wake) {
            offer.wake_at = now + backoff(Duration::from_millis(400), offer.wakes, Duration::from_secs(30));
            offer.wakes += 1;
        }
    }

    pub fn annotated(&mut self, annotation: Annotation, succeeded: bool, now: Duration) {
        if succeeded {
            let before = self.written.take().and_then(|(serves, _)| serves);
            (self.written, self.annotate_failures) = (Some((annotation.serves.or(before), now)), 0);
        } else {
            self.annotate_at =
                now + backoff(Duration::from_millis(250), self.annotate_failures, Duration::from_secs(30));
            self.annotate_failures += 1;
        }
    }

    /// The pair to load now, or what is awaited.
    fn next_pair(&self, it: &mut Situation<'_>) -> Result<Option<Pair>, String> {
        let (settings, in_secret) = (it.settings, it.world.pair());
        let delivered = if settings.mounted() { self.files.as_ref() } else { in_secret };
        let Some(present) = &self.loaded else {
            let pair = delivered.ok_or_else(|| it.why_nothing())?;
            return self.may_start_with(pair, it).map(|()| Some(pair.clone()));
        };
        let Some(pair) = delivered.filter(|pair| *pair != present) else { return Ok(None) };
        it.in_date(pair)?;
        if settings.mounted() && settings.server != Server::Own {
            // The webhook reads the volume itself, so there is nothing left to decide.
            return Ok(Some(pair.clone()));
        }
        // A kubelet can fall back to an old copy, whose CA we may have already let go.
        let older = pair.cert().not_before < present.cert().not_before;
        if older && in_secret != Some(pair) {
            return Ok(None);
        }
        self.may_move(present, pair, it).map(|()| Some(pair.clone()))
    }

    fn may_start_with(&self, pair: &Pair, it: &mut Situation<'_>) -> Result<(), String> {
        it.in_date(pair)?;
        if !it.world.serving.is_read() || it.world.pair().is_some() && !it.is_vouched_for(pair) {
            return Err(it.why_nothing());
        }
        for (index, slot) in it.world.targets.iter().enumerate() {
            let target = match &slot.known {
                _ if self.ledger.blockage(index, slot).is_some() => continue,
                Known::Unread => return Err(format!("{FIRST_READ} {}", slot.id)),
                Known::Absent => continue,
                Known::Present(target) => target,
            };
            let contested = it.world.cas_of_secret(it.now.wall).iter().any(|ca| target.contested_until(ca).is_some());
            if !contested && !it.has_settled(target, pair, true) {
                return Err(format!("{} to trust leaf {}", slot.id, pair.cert()));
            }
        }
        Ok(())
    }

    /// Rule 3: a pair that works is not given up for one that does not work yet.
    fn may_move(&self, present: &Pair, next: &Pair, it: &mut Situation<'_>) -> Result<(), String> {
        let seen = self.offered_at(next.cert());
        // The leader goes past a blocked target when the leaf is about to end, and so must we.
        let overdue = it.alarm.reached(present.cert().last_sixth(true))
            && seen.is_some_and(|seen| it.alarm.passed(seen + it.settings.settle + Duration::from_secs(2)));
        if overdue || it.alarm.reached(present.cert().not_after) {
            return Ok(());
        }
        for slot in &it.world.targets {
            let Some(target) = slot.known.get().filter(|target| target.trusts(present.chain(), it.now.wall)) else {
                continue;
            };
            let same_ca =
                |ca: &Cert| present.chain().anchored_by(ca) && next.chain().anchored_by(ca) && target.holds(ca);
            if !target.cas().any(same_ca) && !it.has_settled(target, next, false) {
                return Err(format!("{} to trust leaf {}", slot.id, next.cert()));
            }
        }
        Ok(())
    }

    fn annotation(&self, pod: OwnPod<'_>, it: &mut Situation<'_>) -> Option<Annotation> {
        let settings = it.settings;
        let mut wake = false;
        let undelivered = it.world.pair().filter(|pair| settings.mounted() && self.files.as_ref() != Some(pair));
        if let Some(pair) = undelivered.filter(|pair| it.in_date(pair).is_ok()) {
            let present = self.loaded.as_ref().or(self.files.as_ref());
            if present.is_none_or(|present| self.may_move(present, pair, it).is_ok()) {
                wake = !pod.terminating && self.offer.as_ref().is_some_and(|offer| it.alarm.passed(offer.wake_at));
            } else if settings.server != Server::Own {
                // Any annotation wakes the kubelet, and the webhook would load what it brings.
                return None;
            }
        }
        let fresh = self.written.as_ref().filter(|(_, at)| pod.seen.is_none() || !it.alarm.passed(*at + ECHO));
        let (marked, reported) = match fresh {
            Some((serves, _)) => (true, serves.as_ref().or(pod.seen.and_then(|pod| pod.serves.as_ref()))),
            None => pod.seen.map_or((false, None), |pod| (pod.runs_certkeel, pod.serves.as_ref())),
        };
        let serves = self.served(settings).filter(|served| Some(*served) != reported).cloned();
        let needed = wake || serves.is_some() || settings.adopt && !marked;
        (needed && it.alarm.passed(self.annotate_at)).then_some(Annotation { wake, serves })
    }

    /// Rule 7.
    fn missing_trust(&mut self, it: &mut Situation<'_>) -> Vec<Action> {
        let cas = it.world.cas_of_secret(it.now.wall);
        let slots = it.world.targets.iter().enumerate().filter(|(_, slot)| slot.fault.is_none());
        let mut actions: Vec<Action> = slots.filter_map(|(index, slot)| add_trust(index, slot, &cas)).collect();
        self.ledger.keep_only(&actions.iter().map(Action::object).collect::<Vec<_>>());
        // While the number falls, someone is working through the list.
        if actions.len() < self.lacking.0 || self.lacking.0 == 0 {
            self.lacking.1 = it.now.mono;
        }
        self.lacking.0 = actions.len();
        if actions.is_empty() || !it.alarm.passed(self.lacking.1 + MOMENT + self.jitter) {
            return Vec::new();
        }
        actions.retain(|action| {
            let Object::Target(index) = action.object() else { return false };
            let calm = it.world.targets[index].known.get().is_some_and(|target| target.may_change(&cas, &mut it.alarm));
            calm && self.ledger.may_write(action.object(), &mut it.alarm)
        });
        actions
    }
}

impl Situation<'_> {
    fn in_date(&mut self, pair: &Pair) -> Result<(), String> {
        let leaf = pair.cert();
        if self.alarm.reached(leaf.not_after) {
            return Err(format!("a new certificate, since leaf {leaf} expired at {}", rfc3339(leaf.not_after)));
        }
        let early = || format!("leaf {leaf} to become valid at {}", rfc3339(leaf.not_before));
        self.alarm.reached(leaf.not_before).then_some(()).ok_or_else(early)
    }

    /// Whether the Secret's CAs cover the pair. The leader drops no CA that is still there.
    fn is_vouched_for(&self, pair: &Pair) -> bool {
        self.world.cas_of_secret(self.now.wall).iter().any(|ca| pair.chain().anchored_by(ca))
    }

    /// Whether API servers have had time to learn of a CA for `pair` in this target.
    fn has_settled(&mut self, target: &Target, pair: &Pair, if_found: bool) -> bool {
        let anchors = target.cas().filter(|ca| ca.not_after > self.now.wall && pair.chain().anchored_by(ca));
        let moments = anchors.filter_map(|ca| target.since(ca)).map(|since| match since {
            Since::Found(_) if if_found => Duration::ZERO,
            since => since.settled_at(self.settings.settle, Duration::ZERO),
        });
        target.verifying().next().is_none() || moments.min().is_some_and(|moment| self.alarm.passed(moment))
    }

    fn why_nothing(&self) -> String {
        let secret = &self.settings.secret;
        match (&self.world.serving, &self.settings.cert_dir) {
            (Known::Unread, _) => format!("{FIRST_READ} Secret {secret}"),
            (Known::Present(it), Some(directory)) if it.pair.is_some() => {
                format!("the kubelet to put Secret {secret} into {}", directory.display())
            }
            _ => format!("a certificate in Secret {secret}"),
        }
    }
}
