//! The memory, CPU and API requests that a replica costs, and the size of the binary.

use std::time::Instant;

use crate::{Row, memory, pause, row, seconds_until, shipped_manifests, support::*};

/// The CPU time that all threads of a process have used.
fn cpu_nanoseconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let times =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    times
        .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Measures an idle sidecar and an idle webhook on the library, and the sidecar again after 1,000
/// renewals.
pub fn footprint() -> Vec<Row> {
    let shipped = |mode| {
        let hook = TestWebhook::new("idle", mode, 3, "");
        apply(&shipped_manifests(&hook));
        hook.wait_until_admitting();
        hook
    };
    let sidecars = shipped(Mode::Sidecar);
    let library = shipped(Mode::Library);
    let sidecar = sidecars.pid(&sidecars.leader_pod()).unwrap();
    let example = library.pid(&library.leader_pod()).unwrap();
    pause(12.0);
    let requests = sidecars.audit_log().len();
    let used = cpu_nanoseconds(sidecar);
    pause(60.0);
    let requests = sidecars.audit_log().len() - requests;
    let millicores = (cpu_nanoseconds(sidecar) - used) / 60e6;
    let idle_memory = memory(sidecar, "VmRSS");
    let example_memory = memory(example, "VmRSS");
    for _ in 0..1000 {
        let leaf = sidecars.leaf();
        patch(
            &sidecars.path("secrets/hook-tls"),
            json!({"metadata": {"annotations": {"certkeel.io/rotate": "leaf"}}}),
        );
        seconds_until(Instant::now(), || sidecars.leaf() != leaf);
    }
    pause(12.0);
    let binary = std::fs::metadata(built_program("certkeel").get_program()).unwrap();
    let size = binary.len() as f64 / 1e6;
    let anonymous = format!("{:.1} MiB of it is anonymous", memory(sidecar, "RssAnon"));
    vec![
        row(
            "Leading sidecar's resident memory, idle; after 1,000 renewals",
            format!("{idle_memory:.1}; {:.1} MiB", memory(sidecar, "VmRSS")),
            "12 MiB",
            anonymous,
        ),
        row(
            "Example webhook's resident memory",
            format!("{example_memory:.1} MiB"),
            "12 MiB",
            "",
        ),
        row("Stripped binary", format!("{size:.1} MB"), "13 MB", ""),
        row(
            "Idle API requests a minute, 3 replicas",
            requests.to_string(),
            "15",
            "",
        ),
        row(
            "Idle CPU of the leading sidecar",
            format!("{millicores:.2} millicores"),
            "1 millicore",
            "",
        ),
    ]
}
