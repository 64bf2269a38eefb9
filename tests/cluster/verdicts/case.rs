//! Draws a webhook's description from a seed. Each choice is independent, where the others allow it.

use fastrand::Rng;

use super::quirks::{Manager, QUIRKS, Quirk, Traits};

/// The target that a webhook has besides its ValidatingWebhookConfiguration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SecondTarget {
    None,
    Mutating,
    Crd,
    ApiService,
}

#[derive(Debug)]
pub struct Case {
    pub seed: u64,
    pub manager: Manager,
    pub second_target: SecondTarget,
    pub has_second_entry: bool,
    /// The second entry calls another port of the Service.
    pub has_second_port: bool,
    /// Another Service, with a target of its own, selects the same Pods.
    pub has_second_service: bool,
    pub pods: usize,
    pub quirks: Vec<Quirk>,
}

impl Case {
    pub fn from_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let manager = random.choice(Manager::ALL).unwrap();
        let mut targets = vec![SecondTarget::None, SecondTarget::Mutating];
        // The library's test webhook answers only admission reviews.
        if manager != Manager::Library {
            targets.extend([SecondTarget::Crd, SecondTarget::ApiService]);
        }
        let has_second_entry = random.bool();
        let mut case = Self {
            seed,
            manager,
            second_target: random.choice(targets).unwrap(),
            has_second_entry,
            has_second_port: random.bool() && has_second_entry,
            has_second_service: random.u8(..4) == 0 && manager != Manager::Library,
            pods: random.usize(1..=2),
            quirks: Vec::new(),
        };

        // Most pairs have a fault, so half of the draws are from the harmless quirks alone.
        for _ in 0..random.choice([0, 1, 1, 1, 2, 2, 2, 2]).unwrap() {
            let is_fault = random.bool();
            let mut candidates = QUIRKS.to_vec();
            candidates.retain(|quirk| quirk.traits().fails == is_fault && case.allows(*quirk));
            case.quirks.extend(random.choice(candidates));
        }
        case
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Whether any of its quirks has this trait.
    pub fn any(&self, has_trait: impl Fn(Traits) -> bool) -> bool {
        self.quirks.iter().any(|quirk| has_trait(quirk.traits()))
    }

    fn allows(&self, quirk: Quirk) -> bool {
        let new = quirk.traits();
        let is_in_the_way = |old: Traits| old.changes.iter().any(|part| new.changes.contains(part));
        new.managers.contains(&self.manager) && !self.any(is_in_the_way)
    }
}
