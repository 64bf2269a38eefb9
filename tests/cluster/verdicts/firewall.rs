//! Packet filter rules in the lab's network.

use crate::support::*;

/// A set of rules, which are removed when this is dropped. The lab reuses Pods' addresses.
#[derive(Default)]
pub struct Firewall {
    /// Each is a program and the text that follows `-I` or `-D`.
    rules: Vec<(&'static str, String)>,
}

impl Firewall {
    /// Stops the packets from the node, where the API server runs, to the Pod's webhook. `action`
    /// is `DROP` or `REJECT`.
    pub fn block_api_server(&mut self, pod: &Value, action: &str) {
        for address in items(&pod["status"]["podIPs"]) {
            let address = text(&address["ip"]);
            self.add(
                address,
                format!("OUTPUT -d {address} -p tcp --dport {WEBHOOK_PORT} -j {action}"),
            );
        }
    }

    /// Refuses the connections from one Pod to another, as a NetworkPolicy does under k3s.
    pub fn reject_between(&mut self, from: &Value, to: &Value) {
        let sources = items(&from["status"]["podIPs"]);
        for (source, destination) in sources.iter().zip(items(&to["status"]["podIPs"])) {
            let source = text(&source["ip"]);
            let destination = text(&destination["ip"]);
            self.add(
                source,
                format!(
                    "FORWARD -s {source} -d {destination} -p tcp -j REJECT --reject-with tcp-reset"
                ),
            );
        }
    }

    fn add(&mut self, address: &str, rule: String) {
        let program = if address.contains(':') {
            "ip6tables"
        } else {
            "iptables"
        };
        run_line(&format!("{program} --wait -I {rule}"), "").expect_success();
        self.rules.push((program, rule));
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        for (program, rule) in &self.rules {
            run_line(&format!("{program} --wait -D {rule}"), "");
        }
    }
}
