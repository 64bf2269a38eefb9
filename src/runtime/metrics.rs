//! The Prometheus metrics. `docs/alerts.md` lists them.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration, time::Instant};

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

/// The buckets of the delivery time, in seconds.
const DELIVERY_BUCKETS: [f64; 11] = [
    0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0,
];

/// A metric with one label.
type ByLabel<M> = Family<[(&'static str, String); 1], M>;

/// The metrics of one webhook.
pub struct Metrics {
    delivery: Histogram,
    errors: ByLabel<Counter>,
    served_expiry: Gauge,
    served_renewal: Gauge,
    served_stale: Gauge,
    ca_expiry: Gauge,
    leader: Gauge,
    ready: Gauge,
    degraded: DegradedMetric,
    rotations: ByLabel<Counter>,
    repairs: Counter,
    /// It is `None` in a replica that does not lead.
    stage: Arc<ArcSwapOption<CurrentStage>>,
}

#[derive(Clone, Copy, Debug)]
struct CurrentStage {
    stage: Stage,
    since: Instant,
}

/// One series, labelled with the current stage. Its value is computed at each scrape.
#[derive(Debug)]
struct StageMetric {
    current: Arc<ArcSwapOption<CurrentStage>>,
    value: fn(CurrentStage) -> f64,
}

/// One series for each cause of `Degraded`. Only the causes that apply are stored, to save memory
/// in a controller with many webhooks.
#[derive(Clone, Debug, Default)]
struct DegradedMetric {
    causes: Arc<ArcSwap<Vec<Cause>>>,
}

impl Metrics {
    pub fn new(api: &Api) -> Self {
        let metrics = Self {
            delivery: Histogram::new(DELIVERY_BUCKETS),
            errors: api.errors.clone(),
            served_expiry: Gauge::default(),
            served_renewal: Gauge::default(),
            served_stale: Gauge::default(),
            ca_expiry: Gauge::default(),
            leader: Gauge::default(),
            ready: Gauge::default(),
            degraded: DegradedMetric::default(),
            rotations: Family::default(),
            repairs: Counter::default(),
            stage: Arc::default(),
        };
        // These series start at zero, because `increase()` misses the first count of a new series.
        add(&metrics.rotations, "kind", "leaf", 0);
        add(&metrics.rotations, "kind", "ca", 0);
        add(&metrics.errors, "operation", "load_files", 0);
        metrics
    }

    /// Registers all metrics of a replica.
    pub fn register(&self, registry: &mut Registry) {
        register_process(registry, self.leader.clone(), self.errors.clone());
        self.register_webhook(registry);
    }

    /// Registers the metrics that a controller has once for each webhook.
    pub fn register_webhook(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("certkeel");
        registry.register(
            "served_certificate_expiry_timestamp_seconds",
            "When the served leaf ends, or 0",
            self.served_expiry.clone(),
        );
        registry.register(
            "served_certificate_renewal_timestamp_seconds",
            "When the served leaf is due, or 0",
            self.served_renewal.clone(),
        );
        registry.register(
            "served_certificate_stale",
            "1 if the Secret holds another leaf than is served",
            self.served_stale.clone(),
        );
        registry.register(
            "ca_expiry_timestamp_seconds",
            "When the CA of the Secret's leaf ends, or 0",
            self.ca_expiry.clone(),
        );
        registry.register(
            "ready",
            "1 if the Ready condition is true",
            self.ready.clone(),
        );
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
            StageMetric {
                current: self.stage.clone(),
                value: |_| 1.0,
            },
        );
        registry.register(
            "rotation_stage_age_seconds",
            "How long this leader has seen that stage",
            StageMetric {
                current: self.stage.clone(),
                value: |current| current.since.elapsed().as_secs_f64(),
            },
        );
        registry.register(
            "delivery_duration_seconds",
            "From a new leaf in the Secret to served",
            self.delivery.clone(),
        );
    }

    pub fn count_error(&self, operation: &str) {
        add(&self.errors, "operation", operation, 1);
    }

    /// Counts an event, if it has a counter.
    pub fn count_event(&self, event: EventKind) {
        match event {
            EventKind::CertificateRotated => add(&self.rotations, "kind", "leaf", 1),
            EventKind::CaRotationCompleted => add(&self.rotations, "kind", "ca", 1),
            EventKind::CaBundleRepaired => {
                self.repairs.inc();
            }
            _ => {}
        }
    }

    /// Records how long a new leaf took from the Secret until it was served.
    pub fn observe_delivery(&self, duration: Duration) {
        self.delivery.observe(duration.as_secs_f64());
    }

    pub fn set_leading(&self, is_leading: bool) {
        self.leader.set(is_leading.into());
    }

    /// Sets the stage. Its age starts again only if it has changed.
    pub fn set_stage(&self, stage: Option<Stage>) {
        let before = self.stage.load().as_ref().map(|current| current.stage);
        if stage == before {
            return;
        }
        let since = Instant::now();
        let current = stage.map(|stage| Arc::new(CurrentStage { stage, since }));
        self.stage.store(current);
    }

    /// Sets the gauges of the certificates and the conditions.
    pub fn observe(&self, snapshot: &Snapshot, served: Option<&Cert>, report: &Report, now: Unix) {
        let expiry = served.map_or(0, |leaf| leaf.not_after);
        self.served_expiry.set(expiry);

        let renewal = served.map_or(0, |leaf| snapshot.renewal_due_at(leaf));
        self.served_renewal.set(renewal);

        let pair = snapshot.pair();
        let is_stale = match (served, pair) {
            (Some(leaf), Some(pair)) => leaf != pair.cert(),
            _ => false,
        };
        self.served_stale.set(is_stale.into());

        let ca = pair.and_then(|pair| snapshot.find_anchor(pair.chain(), now));
        self.ca_expiry.set(ca.map_or(0, |ca| ca.not_after));

        self.ready.set(report.is_ready().into());
        let causes = report.problems.iter().map(|problem| problem.cause.clone());
        self.degraded.causes.store(Arc::new(causes.collect()));
    }
}

impl EncodeMetric for DegradedMetric {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let causes = self.causes.load();
        for cause in Cause::ALL {
            let labels = [("reason", cause.name())];
            let value = i64::from(causes.contains(cause));
            encoder.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl EncodeMetric for StageMetric {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let Some(current) = self.current.load_full() else {
            return Ok(());
        };
        let labels = [("stage", current.stage.name())];
        let value = (self.value)(*current);
        encoder.encode_family(&labels)?.encode_gauge(&value)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

/// Registers the metrics that a process has once, however many webhooks it serves.
pub fn register_process(registry: &mut Registry, leader: Gauge, errors: ByLabel<Counter>) {
    let build_info = ByLabel::<Gauge>::default();
    let labels = [("version", env!("CARGO_PKG_VERSION").into())];
    build_info.get_or_create(&labels).set(1);

    let registry = registry.sub_registry_with_prefix("certkeel");
    registry.register("build_info", "Always 1", build_info);
    registry.register("leader", "1 if this replica holds the Lease", leader);
    registry.register("errors", "Failed operations", errors);
}

/// Encodes several registries as one page. They may have metrics of the same name, and OpenMetrics
/// wants all series of one name in one place.
pub fn encode_together(registries: Vec<Registry>) -> Result<String, fmt::Error> {
    let mut series_by_header = BTreeMap::<String, String>::new();
    for registry in registries {
        let mut encoded = String::new();
        text::encode_registry(&mut encoded, &registry)?;
        for metric in encoded.split("# HELP ").skip(1) {
            // A metric starts with two lines: its help and its type.
            let header_length = metric.split_inclusive('\n').take(2).map(str::len).sum();
            let (header, series) = metric.split_at(header_length);
            let all_series = series_by_header.entry(header.to_owned()).or_default();
            all_series.push_str(series);
        }
    }
    let mut page = String::new();
    for (header, series) in series_by_header {
        page.push_str(&format!("# HELP {header}{series}"));
    }
    page.push_str("# EOF\n");
    Ok(page)
}

fn add(counters: &ByLabel<Counter>, label: &'static str, value: &str, amount: u64) {
    let labels = [(label, value.to_owned())];
    counters.get_or_create(&labels).inc_by(amount);
}
