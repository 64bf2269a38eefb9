//! `make bench`: the figures of `docs/performance.md`, as one table. Arguments pick sections by name.

mod controller;
mod crowd;
mod fleet;
mod footprint;
mod front;
mod latency;
mod scale;
#[path = "../support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::{Form, Hook, Value, list, pod_spec};

/// The figure, what was measured, the target, and the baseline.
pub type Row = [String; 4];
type Section = (&'static str, fn() -> Vec<Row>);

const SECTIONS: [Section; 13] = [
    ("delivery", latency::delivery),
    ("install", latency::install),
    ("rotation", latency::rotation),
    ("failover", latency::failover),
    ("footprint", footprint::footprint),
    ("front", front::front),
    ("replicas", scale::replicas),
    ("outside", controller::from_outside),
    ("certificates", controller::certificates),
    ("hundred", fleet::hundred),
    ("thousand", fleet::thousand),
    ("targets", scale::targets),
    ("crowd", crowd::crowd),
];

fn main() {
    let picked: Vec<String> = std::env::args().skip(1).collect();
    let mut table = String::from("| Figure | Measured | Target | Beside |\n|---|---|---|---|\n");
    for (name, section) in SECTIONS
        .iter()
        .filter(|(name, _)| picked.is_empty() || picked.iter().any(|it| it == name))
    {
        // The deletion of the last section's objects would slow this one.
        seconds_until(Instant::now(), || {
            list("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating").is_empty()
        });
        until_calm();
        eprintln!("measuring {name}");
        for row in section() {
            eprintln!("  {}", row.join(" | "));
            table += &format!("| {} |\n", row.join(" | "));
        }
    }
    println!("\n{table}");
}

/// The manifests with certkeel's readiness probe at its shipped period, which the tests hurry.
fn as_shipped(hook: &Hook) -> Vec<Value> {
    let mut objects = hook.manifests();
    let containers = match hook.form {
        Form::Sidecar => "initContainers",
        Form::Library => "containers",
        Form::Bare => return objects,
    };
    pod_spec(&mut objects)[containers][0]["readinessProbe"]["periodSeconds"] = 5.into();
    objects
}

/// One line of the table.
pub fn row(figure: &str, measured: String, target: &str, beside: impl ToString) -> Row {
    [figure.into(), measured, target.into(), beside.to_string()]
}

/// By nearest rank, so it is always a sample.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// Seconds from `start` until the condition holds. The longer it takes, the less often it is checked.
pub fn seconds_until(start: Instant, mut holds: impl FnMut() -> bool) -> f64 {
    while !holds() {
        assert!(start.elapsed().as_secs() < 900, "the condition never held");
        std::thread::sleep(
            (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    start.elapsed().as_secs_f64()
}

/// Lets the last sample's work die down, or an idle period pass.
pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Until more than half of the machine's CPU time is idle. An API server works on new CRDs for minutes.
pub fn until_calm() {
    let idle_seconds = || {
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
        uptime
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    seconds_until(Instant::now(), || {
        let before = idle_seconds();
        pause(3.0);
        idle_seconds() - before > 3.0 * cores * 0.6
    });
}

/// Does the work for each number, on eight threads.
pub fn in_parallel(numbers: std::ops::Range<usize>, work: impl Fn(usize) + Sync) {
    const LANES: usize = 8;
    std::thread::scope(|scope| {
        for lane in 0..LANES {
            let numbers = numbers.clone();
            let work = &work;
            scope.spawn(move || numbers.skip(lane).step_by(LANES).for_each(work));
        }
    });
}

/// A line of `/proc/PID/status`, in MiB.
pub fn memory(pid: u32, line: &str) -> f64 {
    try_memory(pid, line).unwrap()
}

/// `None` once the process has ended.
pub fn try_memory(pid: u32, line: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|it| {
        it.strip_prefix(line)?
            .split_whitespace()
            .nth(1)?
            .parse::<f64>()
            .ok()
    });
    Some(kib? / 1024.0)
}
