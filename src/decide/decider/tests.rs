//! The guards whose times are too long to wait for in a test of the program.

use super::*;
use crate::{
    base::finding::{
        ProbeResult::{CredentialsRejected as Rejected, Ok as Works},
        Step,
    },
    decide::{situation::Provenance, verdict::Condition::*},
    process::Process,
};

const COOLDOWN: u64 = 900;
const TIMED_AND_ASKED: HowItRan = HowItRan { timed: true, asked: true };

/// What a client reads once, and what it rereads.
impl Loaded for (u8, u8) {
    fn differs(&self, other: &Self) -> bool {
        self.0 != other.0
    }

    fn routes_differ(&self, _: &Self) -> bool {
        false
    }
}

struct Node {
    decider: Decider<(u8, u8)>,
    now: u64,
    files: (u8, u8),
    pid: Option<u32>,
    mount: Mount,
}

#[derive(Clone, Copy, PartialEq)]
enum Mount {
    ShowsFile,
    ShowsNothing,
    Detached,
}

impl Node {
    fn new(pid: Option<u32>) -> Self {
        let cooldown = Duration::from_secs(COOLDOWN);
        let policy = Policy { restart_on: vec![Broken, Renewed], threshold: 3, cooldown };
        let decider = Decider::new(&policy);
        let mut node = Self { decider, now: 0, files: (0, 0), pid: None, mount: Mount::ShowsFile };
        node.run(2, Works, None);
        node.pid = pid;
        node
    }

    fn look(&mut self) {
        self.now += 1;
        let held = self.decider.held().map(|held| (held.0, self.files.1));
        let target = self.pid.map(|pid| (Process { started: 0, pid }, Provenance::Observed));
        let disk = match self.mount {
            Mount::ShowsFile => Ok(self.files),
            _ => Err(ProbeResult::Unreadable.at(Step::File, "")),
        };
        let look = Look { disk, detached: self.mount == Mount::Detached, held, target };
        self.decider.look(look, Duration::from_secs(self.now));
    }

    /// A look and a round each second. Gives what asks for a restart at the end.
    fn run(
        &mut self,
        seconds: u64,
        probe: ProbeResult,
        answer: Option<ProbeResult>,
    ) -> Vec<Condition> {
        for _ in 0..seconds {
            self.look();
            let now = Duration::from_secs(self.now);
            let plan = self.decider.begin(now);
            let answer = answer.filter(|answer| self.decider.admits(*answer, now));
            let round = Round { probe, kept_works: false, sends_token: false, disk: probe, answer };
            self.decider.end(&plan, round, TIMED_AND_ASKED, now);
        }
        self.decider.restarts(Duration::from_secs(self.now)).collect()
    }
}

#[test]
fn a_broken_successor_waits_for_the_whole_cooldown() {
    let mut node = Node::new(Some(1));
    assert_eq!(node.run(3, Rejected, None), [Broken]);
    node.pid = Some(2);
    assert_eq!(node.run(COOLDOWN, Rejected, None), []);
    assert_eq!(node.run(1, Rejected, None), [Broken]);
}

#[test]
fn a_second_renewal_waits_too() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (1, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
    node.pid = Some(2);
    node.run(1, Works, None);
    node.files = (2, 0);
    assert_eq!(node.run(COOLDOWN - 1, Works, None), []);
    assert_eq!(node.run(1, Works, None), [Renewed]);
}

#[test]
fn a_renewal_stops_counting_when_the_file_changes_again_until_that_one_has_passed() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (1, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
    node.files = (2, 0);
    (0..2).for_each(|_| node.look());
    assert_eq!(node.decider.restarts(Duration::from_secs(node.now)).next(), None);
    assert_eq!(node.run(1, Works, None), [Renewed]);
}

#[test]
fn a_renewal_starts_the_cooldown_even_if_its_count_breaks_as_the_target_shuts_down() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (1, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
    node.run(1, ProbeResult::NotReady, None);
    assert_eq!(node.run(1, Works, None), []);
    node.pid = Some(2);
    assert_eq!(node.run(COOLDOWN, Rejected, None), []);
    assert_eq!(node.run(1, Rejected, None), [Broken]);
}

#[test]
fn a_target_that_recovered_before_it_was_replaced_starts_no_cooldown() {
    let mut node = Node::new(Some(1));
    assert_eq!(node.run(3, Rejected, None), [Broken]);
    node.run(1, Works, None);
    node.pid = Some(2);
    assert_eq!(node.run(3, Rejected, None), [Broken]);
}

#[test]
fn untracked_the_cooldown_starts_after_two_minutes_of_asking() {
    let mut node = Node::new(None);
    assert_eq!(node.run(3 + 119, Rejected, None), [Broken]);
    assert_eq!(node.run(1, Rejected, None), []);
    assert_eq!(node.run(COOLDOWN - 1, Rejected, None), []);
    assert_eq!(node.run(1, Rejected, None), [Broken]);
}

#[test]
fn a_target_that_stops_answering_as_it_shuts_down_has_not_recovered() {
    let mut node = Node::new(Some(1));
    assert_eq!(node.run(3, Works, Some(Rejected)), [Curable, Broken]);
    node.run(3, Works, None);
    node.pid = Some(2);
    assert_eq!(node.run(2 * COOLDOWN, Works, Some(Rejected)), []);
}

#[test]
fn a_spent_answer_counts_again_after_an_ok_a_new_file_or_a_detached_mount() {
    let changes: [fn(&mut Node); 3] = [
        |node| drop(node.run(1, Works, Some(Works))),
        |node| node.files = (1, 0),
        |node| node.mount = Mount::Detached,
    ];
    for change in changes {
        let mut node = Node::new(Some(1));
        node.run(3, Works, Some(Rejected));
        node.pid = Some(2);
        assert_eq!(node.run(10, Works, Some(Rejected)), []);
        change(&mut node);
        assert_eq!(node.run(125, Works, Some(Rejected)), [Curable]);
    }
}

#[test]
fn untracked_held_outlasts_a_missing_file_but_not_a_detached_mount() {
    let mut node = Node::new(None);
    node.mount = Mount::ShowsNothing;
    node.run(3, Works, None);
    assert_eq!(node.decider.held(), Some(&(0, 0)));
    node.mount = Mount::Detached;
    node.run(1, Works, None);
    assert_eq!(node.decider.held(), None);
}

#[test]
fn a_broken_answer_counts_again_90_seconds_after_a_new_token() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (0, 1);
    assert_eq!(node.run(1 + 90 + 2, Works, Some(Rejected)), []);
    assert_eq!(node.run(1, Works, Some(Rejected)), [Curable, Broken]);
}

#[test]
fn untracked_a_health_url_that_never_passes_is_given_up_after_two_minutes() {
    let mut decider = Node::new(None).decider;
    let mut asks_at = |second| {
        let now = Duration::from_secs(second);
        decider.health(&Health::Silent(String::new()), now);
        decider.restarts(now).next()
    };
    let asked = [10, 15, 20, 139, 140, 145, 9999].map(&mut asks_at);
    assert_eq!(asked, [None, None, Some(Target), Some(Target), Some(Target), None, None]);
}

#[test]
fn a_refusal_of_the_targets_token_is_no_evidence_while_ours_looks_like_an_outage() {
    for (sends_token, expected) in [(true, None), (false, Some(Broken))] {
        let mut node = Node::new(Some(1));
        node.run(1, Works, None);
        let (probe, disk, answer) = (ProbeResult::NotReady, ProbeResult::Anonymous, Some(Rejected));
        let now = Duration::from_secs(node.now);
        for _ in 0..3 {
            let plan = node.decider.begin(now);
            let round = Round { probe, kept_works: false, sends_token, disk, answer };
            node.decider.end(&plan, round, TIMED_AND_ASKED, now);
        }
        assert_eq!(node.decider.restarts(now).next(), expected);
    }
}
