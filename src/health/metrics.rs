//! The metrics of one replica. `docs/operations.md` lists them.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::{
    EventKind,
    clock::Unix,
    cluster::Api,
    diagnose::Report,
    pki::Cert,
    plan::{Cause, Snapshot},
};

type ByLabel<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    pub delivery: Histogram,
    errors: ByLabel<Counter>,
    served_expiry: Gauge,
    served_due: Gauge,
    served_stale: Gauge,
    ca_expiry: Gauge,
    pub leader: Gauge,
    ready: Gauge,
    degraded: ByLabel<Gauge>,
    rotations: ByLabel<Counter>,
    repairs: Counter,
}

impl Metrics {
    pub fn new(api: &Api) -> Self {
        let metrics = Self {
            delivery: Histogram::new([0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0]),
            errors: api.errors.clone(),
            served_expiry: Gauge::default(),
            served_due: Gauge::default(),
            served_stale: Gauge::default(),
            ca_expiry: Gauge::default(),
            leader: Gauge::default(),
            ready: Gauge::default(),
            degraded: Family::default(),
            rotations: Family::default(),
            repairs: Counter::default(),
        };
        // A series that starts at its first count hides that count from `increase()`.
        for kind in ["leaf", "ca"] {
            metrics.rotations.get_or_create(&[("kind", kind.into())]).inc_by(0);
        }
        metrics.errors.get_or_create(&[("operation", "load_files".into())]).inc_by(0);
        metrics
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("certkeel");
        for (name, help, gauge) in [
            ("served_certificate_expiry_timestamp_seconds", "When the served leaf ends, or 0", &self.served_expiry),
            ("served_certificate_renewal_timestamp_seconds", "When the served leaf is due, or 0", &self.served_due),
            ("served_certificate_stale", "1 if the Secret holds another leaf than is served", &self.served_stale),
            ("ca_expiry_timestamp_seconds", "When the CA of the Secret's leaf ends, or 0", &self.ca_expiry),
            ("leader", "1 if this replica holds the Lease", &self.leader),
            ("ready", "1 if the Ready condition is true", &self.ready),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register("degraded", "1 for each present cause of Degraded", self.degraded.clone());
        registry.register("rotations", "Leaves replaced and CA rotations completed", self.rotations.clone());
        registry.register("bundle_repairs", "CAs put back into a bundle", self.repairs.clone());
        registry.register("errors", "Failed operations", self.errors.clone());
        registry.register(
            "delivery_duration_seconds",
            "From a new leaf in the Secret to served",
            self.delivery.clone(),
        );
    }

    pub fn error(&self, operation: &str) {
        self.errors.get_or_create(&[("operation", operation.into())]).inc();
    }

    pub(super) fn count(&self, event: EventKind) {
        match event {
            EventKind::CertificateRotated => self.rotations.get_or_create(&[("kind", "leaf".into())]).inc(),
            EventKind::CaRotationCompleted => self.rotations.get_or_create(&[("kind", "ca".into())]).inc(),
            EventKind::CaBundleRepaired => self.repairs.inc(),
            _ => 0,
        };
    }

    pub(super) fn observe(&self, world: &Snapshot, served: Option<&Cert>, report: &Report, now: Unix) {
        self.served_expiry.set(served.map_or(0, |leaf| leaf.not_after));
        self.served_due.set(served.map_or(0, |leaf| leaf.due(world.origin().author())));
        self.served_stale.set(served.zip(world.pair()).is_some_and(|(leaf, pair)| leaf != pair.cert()).into());
        self.ca_expiry
            .set(world.pair().and_then(|pair| world.find_anchor(pair.chain(), now)).map_or(0, |ca| ca.not_after));
        self.ready.set(report.is_ready().into());
        for cause in Cause::ALL {
            let present = report.problems.iter().any(|problem| problem.cause == *cause);
            self.degraded.get_or_create(&[("reason", cause.name().into())]).set(present.into());
        }
    }
}
