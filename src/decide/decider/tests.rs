//! Tests of the rules whose delays are too long to wait for in a test of the whole program.

use super::*;
use crate::{
    base::finding::{
        ProbeResult::{CredentialsRejected as Rejected, Ok as Works},
        Step,
    },
    decide::{
        situation::{Instance, Provenance},
        tracker::FoundTarget,
        verdict::Condition::*,
    },
    process::{Process, socket::Listener},
};

const COOLDOWN: u64 = 900;
const TIMED_AND_ASKED: RoundTiming = RoundTiming { timed: true, asked: true };

/// Test credentials: the part that a client reads once, and the part that it rereads. A second part
/// of 0 means that it rereads nothing.
impl Loaded for (u8, u8) {
    fn differs(&self, other: &Self) -> bool {
        self.0 != other.0
    }

    fn routes_differ(&self, _: &Self) -> bool {
        false
    }

    fn rereads(&self) -> bool {
        self.1 != 0
    }
}

struct Node {
    decider: Decider<(u8, u8)>,
    now: u64,
    files: (u8, u8),
    pid: Option<u32>,
    /// If true, `pid` is used as the inode of a socket.
    by_socket: bool,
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
        let mut node = Self {
            decider,
            now: 0,
            files: (0, 0),
            pid: None,
            by_socket: false,
            mount: Mount::ShowsFile,
        };
        node.run(2, Works, None);
        node.pid = pid;
        node
    }

    fn poll(&mut self) {
        self.now += 1;
        let held = self.decider.held().map(|held| (held.0, self.files.1));
        let target = self.pid.map(|pid| FoundTarget {
            instance: match self.by_socket {
                true => Instance::Socket(Listener::with_inode(pid)),
                false => Instance::Process(Process { started: 0, pid }),
            },
            provenance: Provenance::Observed,
            reads_agree: true,
            other_kubeconfig: false,
        });
        let disk = match self.mount {
            Mount::ShowsFile => Ok(self.files),
            _ => Err(ProbeResult::Unreadable.at(Step::File, "")),
        };
        let poll = Poll { disk, detached: self.mount == Mount::Detached, held, target };
        self.decider.poll(poll, Duration::from_secs(self.now));
    }

    /// Runs one poll and one round each second. Returns the conditions that ask for a restart at
    /// the end.
    fn run(
        &mut self,
        seconds: u64,
        probe: ProbeResult,
        answer: Option<ProbeResult>,
    ) -> Vec<Condition> {
        for _ in 0..seconds {
            self.poll();
            let now = Duration::from_secs(self.now);
            let plan = self.decider.begin(now);
            let answer = answer.filter(|answer| {
                self.decider.accepts_answer(*answer, PortTrust::Known, probe, now)
            });
            let round = Round { answer, ..Round::with(probe, probe) };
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
fn a_restart_that_worked_leaves_no_cooldown() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (1, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
    node.pid = Some(2);
    node.run(1, Works, None);
    node.files = (2, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
}

#[test]
fn a_renewal_stops_counting_when_the_file_changes_again_until_that_one_has_passed() {
    let mut node = Node::new(Some(1));
    node.run(1, Works, None);
    node.files = (1, 0);
    assert_eq!(node.run(4, Works, None), [Renewed]);
    node.files = (2, 0);
    (0..2).for_each(|_| node.poll());
    assert_eq!(node.decider.restarts(Duration::from_secs(node.now)).next(), None);
    assert_eq!(node.run(1, Works, None), [Renewed]);
}

#[test]
fn a_socket_that_outlives_ten_failures_and_two_minutes_is_not_the_targets() {
    for (by_socket, seconds, failures, expected) in [
        (true, 120, 10, true),
        (true, 119, 99, false),
        (true, 999, 9, false),
        (false, 999, 99, false),
    ] {
        let mut node = Node { by_socket, ..Node::new(Some(1)) };
        assert_eq!(node.run(3 + seconds, Rejected, None), [Broken]);
        let now = Duration::from_secs(node.now);
        assert_eq!(node.decider.gives_up_on_socket(failures, now), expected);
        assert_eq!(node.decider.situation(now).target.is_tracked(), !expected);
        assert_eq!(node.decider.restarts(now).next().is_none(), expected);
    }
}

#[test]
fn a_guessed_port_only_confirms_a_probe_that_fails() {
    let decider = Node::new(Some(1)).decider;
    let accepts_answer =
        |answer, probe| decider.accepts_answer(answer, PortTrust::Guessed, probe, Duration::ZERO);
    assert!(accepts_answer(Rejected, Rejected));
    assert!(
        !accepts_answer(Rejected, Works)
            && !accepts_answer(Works, Rejected)
            && !accepts_answer(Works, Works)
    );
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
        assert_eq!(node.run(125, Works, Some(Rejected)).first(), Some(&Curable));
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
            let round = Round { sends_token, answer, ..Round::with(probe, disk) };
            node.decider.end(&plan, round, TIMED_AND_ASKED, now);
        }
        assert_eq!(node.decider.restarts(now).next(), expected);
    }
}
