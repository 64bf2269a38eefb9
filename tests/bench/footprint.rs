//! What a replica costs.

use std::time::Instant;

use crate::{Row, as_shipped, memory, pause, row, seconds_until, support::*};

/// Nanoseconds on a CPU, of all threads.
fn cpu(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let times =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    times
        .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

pub fn footprint() -> Vec<Row> {
    let shipped = |form| {
        let hook = Hook::new("idle", form, 3, "");
        apply(&as_shipped(&hook));
        hook.until_admitting();
        hook
    };
    let sidecars = shipped(Form::Sidecar);
    let library = shipped(Form::Library);
    let [sidecar, example] =
        [&sidecars, &library].map(|hook| hook.pid(&hook.leader_pod()).unwrap());
    pause(12.0);
    let requests = sidecars.audit().len();
    let used = cpu(sidecar);
    pause(60.0);
    let requests = sidecars.audit().len() - requests;
    let millicores = (cpu(sidecar) - used) / 60e6;
    let idle = memory(sidecar, "VmRSS");
    let whole = memory(example, "VmRSS");
    for _ in 0..1000 {
        let leaf = sidecars.leaf();
        patch(
            &sidecars.path("secrets/hook-tls"),
            json!({"metadata": {"annotations": {"certkeel.io/rotate": "leaf"}}}),
        );
        seconds_until(Instant::now(), || sidecars.leaf() != leaf);
    }
    pause(12.0);
    let size = std::fs::metadata(program("certkeel").get_program())
        .unwrap()
        .len() as f64
        / 1e6;
    let own = format!("{:.1} MiB of it is anonymous", memory(sidecar, "RssAnon"));
    vec![
        row(
            "Leading sidecar's resident memory, idle; after 1,000 renewals",
            format!("{idle:.1}; {:.1} MiB", memory(sidecar, "VmRSS")),
            "10 MiB",
            own,
        ),
        row(
            "Example webhook's resident memory",
            format!("{whole:.1} MiB"),
            "12 MiB",
            "",
        ),
        row("Stripped binary", format!("{size:.1} MB"), "11 MB", ""),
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
