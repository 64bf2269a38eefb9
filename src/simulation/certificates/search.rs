//! Plays random histories of Certificates.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    api::USER,
    objects::{object, target_of},
    world::World,
};
use crate::{model::kind::Kind, simulation::search::number_from_env};

/// The share of `SIMULATE_HISTORIES` that is played here, since each of these takes far longer.
const ONE_IN: u32 = 10;
const DEFAULT_HISTORIES: u32 = 20;
const HOOK: &str = "a/hook";

/// Who signs the webhook's leaf.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Hierarchy {
    SelfSigned,
    Root,
    Intermediate,
    /// A CA that the user keeps in a Secret.
    UserCa,
}

/// The choices that a seed makes before the first fault.
#[derive(Debug)]
struct RandomSetup {
    hierarchy: Hierarchy,
    /// Certificates fall due during the history.
    is_short_lived: bool,
    /// `inject-ca-from` names the top of the chain, and not the leaf.
    names_root: bool,
    reloads: bool,
    has_peer: bool,
    /// Another tool has filled the Secret and the bundle before certkeel starts.
    is_adopted: bool,
}

#[test]
fn every_history_of_certificates_keeps_the_promise_and_comes_to_rest() {
    let histories =
        number_from_env("SIMULATE_HISTORIES").map_or(DEFAULT_HISTORIES, |all| all / ONE_IN);
    let seeds = match number_from_env("SIMULATE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..histories,
    };
    let failed: Vec<u32> = seeds
        .filter(|seed| std::panic::catch_unwind(|| play(*seed)).is_err())
        .collect();
    assert!(
        failed.is_empty(),
        "replay one of {failed:?} with SIMULATE_SEED"
    );
}

fn play(seed: u32) {
    let mut random = Rng::with_seed(seed.into());
    let setup = RandomSetup::choose(&mut random);
    println!("seed {seed}: {setup:?}");
    let mut world = setup.install();
    world.start();
    for _ in 0..random.usize(1..8) {
        setup.inflict_a_fault(&mut world, &mut random);
        let longest_pause = random.choice([3, 20, 90]).unwrap();
        world.run(random.u64(0..longest_pause));
    }
    world.workloads[0].unready = 0;
    world.run(240);

    if setup.is_short_lived {
        // Each scheduled CA enters the bundle once and leaves it once.
        let before = world.api.bundle_writes;
        world.run(300);
        assert!(
            world.api.bundle_writes - before <= 8,
            "the bundle is written too often"
        );
    } else {
        world.run_until_bundles_rest();
        assert!(world.serves_latest_leaf(), "a Pod stays on an old leaf");
    }
}

impl RandomSetup {
    fn choose(random: &mut Rng) -> Self {
        use Hierarchy::{Intermediate, Root, SelfSigned, UserCa};
        let hierarchy = random
            .choice([SelfSigned, Root, Intermediate, UserCa])
            .unwrap();
        let reloads = random.bool();
        let is_adopted = random.u8(..4) == 0;
        Self {
            hierarchy,
            is_short_lived: random.u8(..3) == 0,
            names_root: random.bool(),
            reloads,
            // The promise to peers covers those that read `ca.crt` again, under one root.
            has_peer: hierarchy != SelfSigned && reloads && !is_adopted,
            is_adopted,
        }
    }

    fn install(&self) -> World {
        let mut world = World::new();
        world.most_cas = 10;
        if !self.is_short_lived {
            world.clock_lag = 45;
        }
        let parent = match self.hierarchy {
            Hierarchy::SelfSigned => None,
            Hierarchy::Root => Some("a/root"),
            Hierarchy::Intermediate => Some("a/middle"),
            Hierarchy::UserCa => Some("a/root"),
        };
        let mut source = HOOK;
        if self.hierarchy == Hierarchy::UserCa {
            world.put_new_user_ca("a/root");
            world.add_issuer("a/root");
        } else if parent.is_some() {
            world.add_ca("a/root", None, self.duration("15m"));
            if self.names_root {
                source = "a/root";
            }
        }
        if self.hierarchy == Hierarchy::Intermediate {
            world.add_ca("a/middle", Some("a/root"), self.duration("8m"));
        }
        world.add_certificate(HOOK, parent, self.duration("6m"));
        let webhook = world.add_webhook(HOOK, Some(source));
        webhook.reloads = self.reloads;
        webhook.is_peer = self.has_peer;
        if self.has_peer {
            world.add_certificate("a/peer", parent, self.duration("5m"));
            world.add_workload("a/peer").is_peer = true;
        }
        if self.is_adopted {
            world.plant_pair(HOOK, 90);
            let cas = world.secret(HOOK).ca_crt().to_vec();
            world.set_bundle(HOOK, &cas);
        }
        if self.has_peer {
            // Peers begin to talk once the install is over.
            world.excused.push("a".into());
            world.run(60);
            world.excused.clear();
        }
        world
    }

    fn duration(&self, short: &str) -> Value {
        if self.is_short_lived {
            json!({"duration": short})
        } else {
            json!({})
        }
    }

    fn inflict_a_fault(&self, world: &mut World, random: &mut Rng) {
        let fault = random.u8(..9);
        println!("{} fault {fault}", world.api.second);
        match (fault, self.hierarchy) {
            (0 | 1, Hierarchy::SelfSigned) => world.rotate_own_ca(HOOK),
            (0 | 1, Hierarchy::UserCa) => {
                world.put_new_user_ca("a/root");
            }
            (0 | 1, _) => world.renew("a/root"),
            (2, Hierarchy::Intermediate) => world.renew("a/middle"),
            (3, _) => world.replace_leader(random.u64(0..15)),
            (4, _) => world.workloads[0].unready = random.usize(0..2),
            (5, _) => world.api.delete(&object(Kind::SECRET, "a/hook-tls")),
            // Nothing can keep a new Pod, or a peer, from a pair that someone else has planted.
            (6, _)
                if self.reloads && !self.has_peer && world.api.second >= world.leaderless_until =>
            {
                world.plant_pair(HOOK, 90);
                world.run(20);
            }
            (7, _) => {
                let label =
                    json!({"metadata": {"labels": {"touched": world.api.second.to_string()}}});
                world.api.patch(&target_of(HOOK), label, USER).unwrap();
            }
            _ => world.renew(HOOK),
        }
    }
}
