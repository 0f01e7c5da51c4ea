//! The table, row by row.

use super::{Condition::*, *};
use crate::base::finding::Kind::{
    Anonymous, CredentialsRejected, Forbidden, KubeconfigInvalid, NotReady, Ok,
    ServerCertificateExpired, ServerNameMismatch, ServerUntrusted, Unreachable, Unreadable,
    Unsupported,
};

const BROKEN: [Kind; 4] = [ServerUntrusted, ServerNameMismatch, CredentialsRejected, Anonymous];
const UNAVAILABLE: [Kind; 3] = [Unreachable, NotReady, ServerCertificateExpired];

fn verdict(restart_on: &[Condition]) -> Verdict {
    Verdict::new(&Policy {
        restart_on: restart_on.into(),
        threshold: 3,
        cooldown: Default::default(),
    })
}

fn round(held: Kind, disk: Kind) -> Round {
    Round { held, at_risk: false, disk }
}

fn same() -> Situation {
    Situation::default()
}

fn differs() -> Situation {
    Situation { differs: true, ..same() }
}

fn detached(seconds: u64) -> Situation {
    let detached_for = Some(Duration::from_secs(seconds));
    Situation { detached_for, disk_problem: Some(Unreadable), ..same() }
}

fn feed(verdict: &mut Verdict, times: u32, round: Round, situation: Situation) -> Vec<Condition> {
    (0..times).for_each(|_| verdict.round(round, &situation, true));
    verdict.counting().collect()
}

/// What counts after three such rounds, with every condition on.
fn after(round: Round, situation: Situation) -> Vec<Condition> {
    feed(&mut verdict(&Condition::ALL), 3, round, situation)
}

fn kinds_that_show(condition: Condition, case: impl Fn(Kind) -> (Round, Situation)) -> Vec<Kind> {
    let shown = |kind: &Kind| after(case(*kind).0, case(*kind).1).contains(&condition);
    Kind::ALL.into_iter().filter(shown).collect()
}

fn counting_broken() -> Verdict {
    let mut verdict = verdict(&[Broken]);
    assert_eq!(feed(&mut verdict, 3, round(Anonymous, Anonymous), same()), [Broken]);
    verdict
}

#[test]
fn curable_needs_a_failing_held_and_a_disk_that_differs_and_is_ok() {
    let failing = [&BROKEN[..], &[Forbidden]].concat();
    assert_eq!(kinds_that_show(Curable, |held| (round(held, Ok), differs())), failing);
    let elsewhere = Situation { routes_differ: true, ..differs() };
    assert_eq!(
        kinds_that_show(Curable, |held| (round(held, Ok), elsewhere)),
        [&failing[..], &UNAVAILABLE].concat()
    );
    assert_eq!(kinds_that_show(Curable, |disk| (round(Anonymous, disk), differs())), [Ok]);
    assert_eq!(kinds_that_show(Curable, |held| (round(held, Ok), same())), []);
}

#[test]
fn at_risk_is_curable_but_not_broken() {
    let at_risk = |disk| Round { held: ServerUntrusted, at_risk: true, disk };
    assert_eq!(after(at_risk(ServerUntrusted), same()), []);
    assert_eq!(after(at_risk(Ok), differs()), [Curable, Renewed]);
}

#[test]
fn broken_is_a_closed_list_and_never_holds_for_a_guess() {
    assert_eq!(kinds_that_show(Broken, |held| (round(held, held), same())), BROKEN);
    let unseen = Situation { unseen: true, ..same() };
    assert_eq!(kinds_that_show(Broken, |held| (round(held, held), unseen)), []);
}

#[test]
fn renewed_needs_a_disk_that_is_ok_and_new() {
    for situation in [differs(), Situation { late: true, unseen: true, ..same() }] {
        assert_eq!(kinds_that_show(Renewed, |disk| (round(Ok, disk), situation)), [Ok]);
    }
    assert_eq!(after(round(Ok, Ok), Situation { unseen: true, ..same() }), []);
}

#[test]
fn unavailable_holds_for_its_class() {
    assert_eq!(kinds_that_show(Unavailable, |held| (round(held, held), same())), UNAVAILABLE);
}

#[test]
fn a_list_replaces_the_default_but_curable_and_target_stay() {
    let mut verdict = verdict(&[Unavailable]);
    (0..3).for_each(|_| verdict.target_health(true));
    assert_eq!(feed(&mut verdict, 3, round(Anonymous, Ok), differs()), [Curable, Target]);
}

#[test]
fn only_timed_rounds_add_to_a_count_but_any_round_clears_it() {
    let (mut verdict, bad) = (verdict(&[Broken]), round(Anonymous, Anonymous));
    assert_eq!(feed(&mut verdict, 2, bad, same()), []);
    verdict.round(bad, &same(), false);
    assert_eq!(verdict.counting().count(), 0);
    assert_eq!(feed(&mut verdict, 1, bad, same()), [Broken]);
    verdict.round(round(Ok, Ok), &same(), false);
    assert_eq!(feed(&mut verdict, 2, bad, same()), []);
}

#[test]
fn an_outage_leaves_broken_as_it_is_and_nothing_else_does() {
    for kind in Kind::ALL {
        let kept = !feed(&mut counting_broken(), 5, round(kind, kind), same()).is_empty();
        assert_eq!(kept, BROKEN.contains(&kind) || UNAVAILABLE.contains(&kind), "{kind:?}");
    }
    let mut verdict = verdict(&[Broken]);
    feed(&mut verdict, 2, round(Anonymous, Anonymous), same());
    assert_eq!(feed(&mut verdict, 5, round(NotReady, NotReady), same()), []);
    assert_eq!(feed(&mut verdict, 1, round(Anonymous, Anonymous), same()), [Broken]);
}

#[test]
fn an_outage_does_not_keep_a_count_about_credentials_that_have_since_changed() {
    let mut verdict = counting_broken();
    verdict.follow(&same(), true);
    assert_eq!(feed(&mut verdict, 1, round(NotReady, NotReady), same()), []);
}

#[test]
fn nothing_but_target_applies_while_the_target_is_gone_or_would_not_start() {
    for situation in [
        Situation { presence: Presence::Gone, ..same() },
        Situation { disk_problem: Some(KubeconfigInvalid), ..same() },
        Situation { disk_problem: Some(Unreadable), ..same() },
        detached(119),
    ] {
        let mut verdict = counting_broken();
        (0..3).for_each(|_| verdict.target_health(true));
        verdict.follow(&situation, false);
        assert_eq!(verdict.counting().collect::<Vec<_>>(), [Target]);
        let disk = situation.disk_problem.unwrap_or(Ok);
        assert_eq!(feed(&mut verdict, 3, round(Anonymous, disk), situation), [Target]);
        assert_eq!(feed(&mut verdict, 2, round(Anonymous, Anonymous), same()), [Target]);
    }
    assert_eq!(after(round(Anonymous, Unsupported), same()), [Broken]);
}

#[test]
fn after_two_minutes_a_detached_mount_counts_as_a_cure_for_a_held_that_is_known_to_be_broken() {
    assert_eq!(after(round(Anonymous, Unreadable), detached(120)), [Curable, Broken, Renewed]);
    assert_eq!(kinds_that_show(Renewed, |held| (round(held, Unreadable), detached(120))), BROKEN);
    assert_eq!(
        after(Round { held: ServerUntrusted, at_risk: true, disk: Unreadable }, detached(120)),
        []
    );
    assert_eq!(
        after(round(Anonymous, Unreadable), Situation { unseen: true, ..detached(120) }),
        []
    );
}

#[test]
fn target_is_counted_apart_and_a_new_target_clears_all() {
    let mut verdict = counting_broken();
    [true, true, false, true, true].into_iter().for_each(|failing| verdict.target_health(failing));
    assert_eq!(verdict.counting().collect::<Vec<_>>(), [Broken]);
    verdict.target_health(true);
    assert_eq!(verdict.counting().collect::<Vec<_>>(), [Broken, Target]);
    verdict.clear();
    assert_eq!(verdict.counting().count(), 0);
}
