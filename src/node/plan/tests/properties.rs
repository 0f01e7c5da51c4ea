//! What must hold for any node. Each case is seeded, so a failure names the seed that repeats it.

use fastrand::Rng;

use super::model::{DAY, NOW, Node};
use crate::node::{
    inventory::pki::{KeyState, MissingKey},
    plan::{Change, Policy, Step, YEAR, plan},
};

const CASES: u64 = 300;

fn random_node(rng: &mut Rng) -> Node {
    let mut node = Node::new();
    for ca in 0..node.cas.len() {
        node.leave_ca(
            ca,
            rng.choice([-DAY, 10 * DAY, 3 * YEAR, 9 * YEAR, 9 * YEAR, 9 * YEAR]).unwrap(),
        );
        node.cas[ca].missing_key = (rng.u8(..6) == 0).then_some(MissingKey::Absent);
        node.cas[ca].is_rotating = rng.u8(..12) == 0;
    }
    for leaf in &mut node.leaves {
        let left = rng.choice([-DAY, 5 * DAY, 50 * DAY, 300 * DAY, 300 * DAY, 9 * YEAR]).unwrap();
        leaf.end = NOW + left;
        leaf.start = (leaf.end - YEAR).min(NOW - DAY);
        leaf.is_read_only = rng.u8(..12) == 0;
        if rng.u8(..12) == 0 {
            leaf.key = KeyState::Mismatched;
        }
    }
    for program in &mut node.programs {
        program.runs = rng.u8(..8) > 0;
        program.obstacle = (rng.u8(..8) == 0).then(|| "a file is missing".into());
    }
    node.is_down = rng.u8(..4) == 0;
    node.kubelet_rotates = rng.bool();
    node
}

fn random_policy(rng: &mut Rng) -> Policy {
    Policy {
        expires_within: rng.choice([None, None, Some(60 * DAY), Some(400 * DAY)]).unwrap(),
        valid_for: rng.choice([None, None, None, Some(90 * DAY), Some(5 * YEAR)]).unwrap(),
        extends_ca: rng.u8(..3) == 0,
        has_token: rng.bool(),
        ..Policy::default()
    }
}

#[test]
fn a_plan_leaves_only_blockers_and_neither_stops_nor_shortens_what_works() {
    let mut counts = [0; 3];
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let mut node = random_node(&mut rng);
        let mut policy = random_policy(&mut rng);
        let mut batches = 0;
        let steps = loop {
            let steps = plan(&node.inventory(), &policy);
            match steps.iter().find(|step| step.is_action()) {
                Some(Step::Restart(program)) => {
                    let name = &program.name;
                    assert!(!node.would_fail(name), "seed {seed}: {name} could not start");
                    assert!(!policy.restarted.contains(&program.id()), "seed {seed}: {name} again");
                    assert!(name != "etcd" || policy.extends_ca, "seed {seed}: etcd was stopped");
                    node.start_again(program, &mut policy);
                    counts[0] += 1;
                }
                Some(_) => {
                    steps.iter().for_each(|step| assert_not_shortened(&node, step, &policy, seed));
                    node.write(&steps, &mut policy);
                    batches += 1;
                    assert!(batches <= 2, "seed {seed}: the changes do not stick: {steps:#?}");
                    counts[1] += 1;
                }
                None => break steps,
            }
        };
        counts[2] += usize::from(!steps.is_empty());

        // The next run, an hour later, has nothing to do either.
        node.now += 3600;
        let hourly = Policy { valid_for: policy.valid_for, ..Policy::default() };
        let again = plan(&node.inventory(), &hourly);
        let restarts = |step: &&Step| matches!(step, Step::Restart(_));
        let is_new = again.iter().any(|step| matches!(step, Step::Change(_)));
        assert!(is_new || again.iter().find(restarts).is_none(), "seed {seed}: {again:#?}");
    }
    assert!(counts.iter().all(|count| *count > 100), "too few cases did anything: {counts:?}");
}

fn assert_not_shortened(node: &Node, step: &Step, policy: &Policy, seed: u64) {
    match step {
        Step::Change(Change::Reissue { credential, dates, .. }) => {
            let old = &node.leaves[*credential];
            let is_due = old.end - node.now <= policy.expires_within.unwrap_or(30 * DAY);
            assert!(is_due || dates.end >= old.end, "seed {seed}: {} was shortened", old.name);
            assert!(!old.is_read_only, "seed {seed}: {} cannot be written", old.name);
        }
        Step::Change(Change::ExtendCa { authority, expires }) => {
            assert!(policy.extends_ca && *expires >= node.cas[*authority].end, "seed {seed}");
        }
        _ => {}
    }
}
