//! The metrics of one replica. `docs/operations.md` lists them.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, text},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::{
    EventKind,
    clock::Unix,
    cluster::api::Api,
    model::{problem::Cause, report::Report, snapshot::Snapshot},
    pki::Cert,
    plan::rotation::awaited::Stage,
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
    degraded: PresentCauses,
    rotations: ByLabel<Counter>,
    repairs: Counter,
    stage: StageSince,
}

/// `None` in a replica that does not lead.
type StageSince = Arc<ArcSwapOption<(Stage, Instant)>>;

/// One series, labelled with the present stage. Its value is worked out at each scrape.
#[derive(Debug)]
struct OfStage(StageSince, fn(Instant) -> f64);

/// One series for every cause. Only the present ones are stored, since a controller has these for each webhook.
#[derive(Clone, Debug, Default)]
struct PresentCauses(Arc<ArcSwap<Vec<Cause>>>);

impl Metrics {
    pub fn new(api: &Api) -> Self {
        let metrics = Self {
            delivery: Histogram::new([
                0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0,
            ]),
            errors: api.errors.clone(),
            served_expiry: Gauge::default(),
            served_due: Gauge::default(),
            served_stale: Gauge::default(),
            ca_expiry: Gauge::default(),
            leader: Gauge::default(),
            ready: Gauge::default(),
            degraded: PresentCauses::default(),
            rotations: Family::default(),
            repairs: Counter::default(),
            stage: StageSince::default(),
        };
        // A series that starts at its first count hides that count from `increase()`.
        for kind in ["leaf", "ca"] {
            metrics
                .rotations
                .get_or_create(&[("kind", kind.into())])
                .inc_by(0);
        }
        metrics
            .errors
            .get_or_create(&[("operation", "load_files".into())])
            .inc_by(0);
        metrics
    }

    pub fn register(&self, registry: &mut Registry) {
        register_process(registry, self.leader.clone(), self.errors.clone());
        self.register_webhook(registry);
    }

    pub fn register_webhook(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("certkeel");
        for (name, help, gauge) in [
            (
                "served_certificate_expiry_timestamp_seconds",
                "When the served leaf ends, or 0",
                &self.served_expiry,
            ),
            (
                "served_certificate_renewal_timestamp_seconds",
                "When the served leaf is due, or 0",
                &self.served_due,
            ),
            (
                "served_certificate_stale",
                "1 if the Secret holds another leaf than is served",
                &self.served_stale,
            ),
            (
                "ca_expiry_timestamp_seconds",
                "When the CA of the Secret's leaf ends, or 0",
                &self.ca_expiry,
            ),
            ("ready", "1 if the Ready condition is true", &self.ready),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register(
            "degraded",
            "1 for each present cause of Degraded",
            self.degraded.clone(),
        );
        registry.register(
            "rotations",
            "Leaves replaced and CA rotations completed",
            self.rotations.clone(),
        );
        registry.register(
            "bundle_repairs",
            "CAs put back into a bundle",
            self.repairs.clone(),
        );
        registry.register(
            "rotation_stage",
            "1 for the leader's present stage",
            OfStage(self.stage.clone(), |_| 1.0),
        );
        let age = OfStage(self.stage.clone(), |since| since.elapsed().as_secs_f64());
        registry.register(
            "rotation_stage_age_seconds",
            "How long this leader has seen that stage",
            age,
        );
        registry.register(
            "delivery_duration_seconds",
            "From a new leaf in the Secret to served",
            self.delivery.clone(),
        );
    }

    pub fn error(&self, operation: &str) {
        self.errors
            .get_or_create(&[("operation", operation.into())])
            .inc();
    }

    pub(super) fn set_stage(&self, stage: Option<Stage>) {
        if stage != self.stage.load().as_deref().map(|(present, _)| *present) {
            self.stage
                .store(stage.map(|stage| Arc::new((stage, Instant::now()))));
        }
    }

    pub(super) fn count(&self, event: EventKind) {
        match event {
            EventKind::CertificateRotated => self
                .rotations
                .get_or_create(&[("kind", "leaf".into())])
                .inc(),
            EventKind::CaRotationCompleted => {
                self.rotations.get_or_create(&[("kind", "ca".into())]).inc()
            }
            EventKind::CaBundleRepaired => self.repairs.inc(),
            _ => 0,
        };
    }

    pub fn observe(&self, snapshot: &Snapshot, served: Option<&Cert>, report: &Report, now: Unix) {
        self.served_expiry
            .set(served.map_or(0, |leaf| leaf.not_after));
        self.served_due
            .set(served.map_or(0, |leaf| snapshot.renewal_due_at(leaf)));
        self.served_stale.set(
            served
                .zip(snapshot.pair())
                .is_some_and(|(leaf, pair)| leaf != pair.cert())
                .into(),
        );
        self.ca_expiry.set(
            snapshot
                .pair()
                .and_then(|pair| snapshot.find_anchor(pair.chain(), now))
                .map_or(0, |ca| ca.not_after),
        );
        self.ready.set(report.is_ready().into());
        self.degraded.0.store(Arc::new(
            report
                .problems
                .iter()
                .map(|problem| problem.cause.clone())
                .collect(),
        ));
    }
}

impl EncodeMetric for PresentCauses {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let present = self.0.load();
        for cause in Cause::ALL {
            encoder
                .encode_family(&[("reason", cause.name())])?
                .encode_gauge(&i64::from(present.contains(cause)))?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl EncodeMetric for OfStage {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let Some((stage, since)) = self.0.load().as_deref().copied() else {
            return Ok(());
        };
        encoder
            .encode_family(&[("stage", stage.name())])?
            .encode_gauge(&self.1(since))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

/// The metrics that a process has once, however many webhooks it serves.
pub fn register_process(registry: &mut Registry, leader: Gauge, errors: ByLabel<Counter>) {
    let registry = registry.sub_registry_with_prefix("certkeel");
    let build = ByLabel::<Gauge>::default();
    build
        .get_or_create(&[("version", env!("CARGO_PKG_VERSION").into())])
        .set(1);
    registry.register("build_info", "Always 1", build);
    registry.register("leader", "1 if this replica holds the Lease", leader);
    registry.register("errors", "Failed operations", errors);
}

/// One page for registries that have metrics of the same names. OpenMetrics wants each name's series in one place.
pub fn encode_together(
    registries: impl IntoIterator<Item = Registry>,
) -> Result<String, fmt::Error> {
    let mut families = BTreeMap::<String, String>::new();
    for registry in registries {
        let mut page = String::new();
        text::encode_registry(&mut page, &registry)?;
        for family in page.split("# HELP ").skip(1) {
            // A family starts with a line of help and a line with its type.
            let (head, series) =
                family.split_at(family.split_inclusive('\n').take(2).map(str::len).sum());
            *families.entry(head.to_owned()).or_default() += series;
        }
    }
    Ok(families
        .iter()
        .map(|(head, series)| format!("# HELP {head}{series}"))
        .collect::<String>()
        + "# EOF\n")
}
