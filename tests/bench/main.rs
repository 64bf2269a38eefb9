//! `make bench`: measures the figures of `docs/performance.md`, and prints them as one table.
//! Arguments pick sections by name.

mod controller;
mod crowd;
mod fleet;
mod footprint;
mod front;
mod latency;
mod scale;
#[path = "../support/mod.rs"]
mod support;
mod tenant;
mod unmanaged;

use std::time::{Duration, Instant};

use support::{Mode, TestWebhook, Value, list, pod_spec};

/// One line of the table: the figure's name, the measured value, the target, and a baseline to
/// compare with.
pub type Row = [String; 4];
/// A section's name, and the function that measures it.
type Section = (&'static str, fn() -> Vec<Row>);

const SECTIONS: [Section; 17] = [
    ("delivery", latency::delivery),
    ("install", latency::install),
    ("rotation", latency::rotation),
    ("failover", latency::failover),
    ("footprint", footprint::footprint),
    ("front", front::front),
    ("replicas", scale::replicas),
    ("outside", controller::from_outside),
    ("certificates", controller::certificates),
    ("tenant", tenant::beside_a_tenant),
    ("assist", unmanaged::assist),
    ("monitor", unmanaged::monitor),
    ("way-back", unmanaged::way_back),
    ("hundred", fleet::hundred),
    ("thousand", fleet::thousand),
    ("targets", scale::targets),
    ("crowd", crowd::crowd),
];

fn main() {
    let picked: Vec<String> = std::env::args().skip(1).collect();
    let mut table = String::from("| Figure | Measured | Target | Beside |\n|---|---|---|---|\n");
    for (name, section) in SECTIONS {
        let is_picked = picked.is_empty() || picked.iter().any(|wanted| wanted == name);
        if !is_picked {
            continue;
        }
        // The deletion of the last section's objects would slow this one.
        seconds_until(Instant::now(), || {
            list("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating").is_empty()
        });
        wait_for_idle_cpu();
        eprintln!("measuring {name}");
        for row in section() {
            eprintln!("  {}", row.join(" | "));
            table += &format!("| {} |\n", row.join(" | "));
        }
    }
    println!("\n{table}");
}

/// The webhook's manifests with certkeel's readiness probe at its shipped period. The tests use a
/// shorter one.
fn shipped_manifests(hook: &TestWebhook) -> Vec<Value> {
    let mut objects = hook.manifests();
    let containers = match hook.mode {
        Mode::Sidecar => "initContainers",
        Mode::Library => "containers",
        Mode::Bare => return objects,
    };
    pod_spec(&mut objects)[containers][0]["readinessProbe"]["periodSeconds"] = 5.into();
    objects
}

/// Builds one line of the table.
pub fn row(figure: &str, measured: String, target: &str, beside: impl ToString) -> Row {
    [figure.into(), measured, target.into(), beside.to_string()]
}

/// The percentile by nearest rank, so the result is always one of the samples.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// Seconds from `start` until the condition holds. The longer it takes, the less often it is
/// checked.
pub fn seconds_until(start: Instant, mut holds: impl FnMut() -> bool) -> f64 {
    while !holds() {
        assert!(start.elapsed().as_secs() < 900, "the condition never held");
        std::thread::sleep(
            (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    start.elapsed().as_secs_f64()
}

/// Sleeps, to let the last sample's work end or to let an idle period pass.
pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Waits until more than 60% of the machine's CPU time is idle. An API server can work on new CRDs
/// for minutes.
pub fn wait_for_idle_cpu() {
    let idle_seconds = || {
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
        // The second field is the idle time of all cores together.
        let idle = uptime.split_whitespace().nth(1).unwrap();
        idle.parse::<f64>().unwrap()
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
    const THREADS: usize = 8;
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let numbers = numbers.clone();
            let work = &work;
            scope.spawn(move || {
                for number in numbers.skip(thread).step_by(THREADS) {
                    work(number);
                }
            });
        }
    });
}

/// A field of `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn memory(pid: u32, field: &str) -> f64 {
    try_memory(pid, field).unwrap()
}

/// Like `memory`, but returns `None` once the process has ended.
pub fn try_memory(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    let kib: f64 = line.split_whitespace().nth(1)?.parse().ok()?;
    Some(kib / 1024.0)
}
