//! Tests each row of the table of conditions in `docs/decisions.md`.

use super::{Condition::*, *};
use crate::{
    base::finding::ProbeResult::{
        Anonymous, CredentialsRejected, Forbidden, KubeconfigInvalid, NotReady, Ok,
        ServerCertificateExpired, ServerNameMismatch, ServerUntrusted, Unreachable, Unreadable,
        Unsupported,
    },
    decide::{
        counts::Counts,
        round::Validity,
        situation::{self, Instance},
    },
    process::Process,
};

const BROKEN: [ProbeResult; 4] =
    [ServerUntrusted, ServerNameMismatch, CredentialsRejected, Anonymous];
const UNAVAILABLE: [ProbeResult; 3] = [Unreachable, NotReady, ServerCertificateExpired];

fn verdict(restart_on: &[Condition]) -> Counts {
    Counts::new(&Policy { restart_on: restart_on.into(), threshold: 3, cooldown: Duration::ZERO })
}

fn round(probe: ProbeResult, disk: ProbeResult) -> Round {
    Round::with(probe, disk)
}

fn answered(answer: ProbeResult, probe: ProbeResult, disk: ProbeResult) -> Round {
    Round { answer: Some(answer), ..round(probe, disk) }
}

fn with(provenance: Provenance, disk: Disk) -> Situation {
    let target =
        situation::Target::Running(Instance::Process(Process { started: 1, pid: 7 }), provenance);
    Situation { target, disk, ..Situation::default() }
}

fn same() -> Situation {
    with(Provenance::Observed, Disk::AsHeld)
}

fn differs() -> Situation {
    with(Provenance::Observed, Disk::OtherCredentials)
}

fn assumed(situation: Situation) -> Situation {
    with(Provenance::Assumed, situation.disk)
}

fn detached(seconds: u64) -> Situation {
    with(Provenance::Observed, Disk::Detached(Duration::from_secs(seconds)))
}

fn feed(verdict: &mut Counts, times: u32, round: Round, situation: Situation) -> Vec<Condition> {
    (0..times).for_each(|_| verdict.round(&round, &situation, true));
    verdict.reached().collect()
}

/// The conditions that ask for a restart after three such rounds, with every condition enabled.
fn after(round: Round, situation: Situation) -> Vec<Condition> {
    feed(&mut verdict(&Condition::ALL), 3, round, situation)
}

fn results_that_show(
    condition: Condition,
    case: impl Fn(ProbeResult) -> (Round, Situation),
) -> Vec<ProbeResult> {
    let shown = |kind: &ProbeResult| after(case(*kind).0, case(*kind).1).contains(&condition);
    ProbeResult::ALL.iter().copied().filter(shown).collect()
}

fn counting_broken() -> Counts {
    let mut verdict = verdict(&[Broken]);
    assert_eq!(feed(&mut verdict, 3, round(Anonymous, Anonymous), same()), [Broken]);
    verdict
}

#[test]
fn curable_needs_a_failing_held_and_a_disk_that_differs_and_is_ok() {
    let failing = [&BROKEN[..], &[Forbidden]].concat();
    assert_eq!(results_that_show(Curable, |held| (round(held, Ok), differs())), failing);
    let elsewhere = with(Provenance::Observed, Disk::OtherRoute);
    assert_eq!(
        results_that_show(Curable, |held| (round(held, Ok), elsewhere)),
        [&failing[..], &UNAVAILABLE].concat()
    );
    assert_eq!(results_that_show(Curable, |disk| (round(Anonymous, disk), differs())), [Ok]);
    assert_eq!(results_that_show(Curable, |held| (round(held, Ok), same())), []);
}

#[test]
fn at_risk_is_curable_but_not_broken() {
    let at_risk = |disk| Round { kept_works: true, ..round(ServerUntrusted, disk) };
    assert_eq!(after(at_risk(ServerUntrusted), same()), []);
    assert_eq!(after(at_risk(Ok), differs()), [Curable, Renewed]);
}

#[test]
fn broken_is_a_closed_list_and_never_holds_for_a_guess() {
    assert_eq!(results_that_show(Broken, |held| (round(held, held), same())), BROKEN);
    let unseen = assumed(same());
    assert_eq!(results_that_show(Broken, |held| (round(held, held), unseen)), []);
}

#[test]
fn a_file_that_never_worked_is_not_broken_unless_a_guessed_port_confirms_it() {
    let unconfirmed = |held, disk| Round { unconfirmed: true, ..round(held, disk) };
    assert_eq!(results_that_show(Broken, |held| (unconfirmed(held, held), same())), []);
    let has_worked = Situation { held_has_worked: true, ..same() };
    assert_eq!(results_that_show(Broken, |held| (unconfirmed(held, held), has_worked)), BROKEN);
    assert_eq!(after(unconfirmed(ServerUntrusted, Ok), differs()), [Curable, Renewed]);
    // A detached mount hides the new file, so nothing shows that a restart would help.
    assert_eq!(after(unconfirmed(ServerUntrusted, Unreadable), detached(120)), []);
}

#[test]
fn renewed_needs_a_disk_that_is_ok_and_new() {
    for situation in [differs(), with(Provenance::Late, Disk::AsHeld)] {
        assert_eq!(results_that_show(Renewed, |disk| (round(Ok, disk), situation)), [Ok]);
    }
    assert_eq!(after(round(Ok, Ok), assumed(same())), []);
}

#[test]
fn unavailable_holds_for_its_class() {
    assert_eq!(results_that_show(Unavailable, |held| (round(held, held), same())), UNAVAILABLE);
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
    verdict.round(&bad, &same(), false);
    assert_eq!(verdict.reached().count(), 0);
    assert_eq!(feed(&mut verdict, 1, bad, same()), [Broken]);
    verdict.round(&round(Ok, Ok), &same(), false);
    assert_eq!(feed(&mut verdict, 2, bad, same()), []);
}

#[test]
fn the_round_after_a_fix_starts_the_count_of_a_cure_and_adds_no_more() {
    let (mut counts, fixed) = (verdict(&[]), round(Anonymous, Ok));
    (0..5).for_each(|_| counts.round(&fixed, &differs(), false));
    assert_eq!(feed(&mut counts, 1, fixed, differs()), []);
    assert_eq!(feed(&mut counts, 1, fixed, differs()), [Curable]);
}

#[test]
fn an_outage_keeps_the_count_of_an_expired_certificate_and_no_other() {
    for result in ProbeResult::ALL.iter().copied() {
        let stands = |round| !feed(&mut counting_broken(), 5, round, same()).is_empty();
        let expired = Round { probe: result, ..expiring(-1, 86_400) };
        assert_eq!(stands(round(result, result)), BROKEN.contains(&result), "{result:?}");
        assert_eq!(stands(expired), BROKEN.contains(&result) || UNAVAILABLE.contains(&result));
    }
    assert_eq!(after(Round { probe: NotReady, ..expiring(-1, 86_400) }, same()), [Unavailable]);
}

#[test]
fn nothing_but_target_applies_while_the_target_is_gone_or_would_not_start() {
    for situation in [
        Situation { target: situation::Target::Gone(Provenance::Observed), ..same() },
        with(Provenance::Observed, Disk::Unloadable(KubeconfigInvalid)),
        with(Provenance::Observed, Disk::Unloadable(Unreadable)),
        detached(119),
    ] {
        let mut verdict = counting_broken();
        (0..3).for_each(|_| verdict.target_health(true));
        verdict.between_rounds(&situation);
        assert_eq!(verdict.reached().collect::<Vec<_>>(), [Target]);
        assert_eq!(feed(&mut verdict, 3, round(Anonymous, Ok), situation), [Target]);
        assert_eq!(feed(&mut verdict, 2, round(Anonymous, Anonymous), same()), [Target]);
    }
    assert_eq!(after(round(Anonymous, KubeconfigInvalid), same()), []);
    assert_eq!(after(round(Anonymous, Unsupported), same()), [Broken]);
}

#[test]
fn after_two_minutes_a_detached_mount_counts_as_a_cure_for_a_held_that_is_known_to_be_broken() {
    assert_eq!(after(round(Anonymous, Unreadable), detached(120)), [Curable, Broken]);
    assert_eq!(results_that_show(Curable, |held| (round(held, Unreadable), detached(120))), BROKEN);
    assert_eq!(
        after(Round { kept_works: true, ..round(ServerUntrusted, Unreadable) }, detached(120)),
        []
    );
    assert_eq!(after(round(Anonymous, Unreadable), assumed(detached(120))), []);
}

#[test]
fn target_is_counted_apart_and_a_new_target_clears_all() {
    let mut verdict = counting_broken();
    [true, true, false, true, true].into_iter().for_each(|failing| verdict.target_health(failing));
    assert_eq!(verdict.reached().collect::<Vec<_>>(), [Broken]);
    verdict.target_health(true);
    assert_eq!(verdict.reached().collect::<Vec<_>>(), [Broken, Target]);
    verdict.clear();
    assert_eq!(verdict.reached().count(), 0);
}

#[test]
fn an_answer_of_ok_leaves_only_a_risk_which_is_curable_if_held_was_observed() {
    for probe in [&BROKEN[..], &[Forbidden]].concat() {
        assert_eq!(after(answered(Ok, probe, probe), same()), []);
        assert_eq!(after(answered(Ok, probe, Ok), differs()), [Curable, Renewed]);
        assert_eq!(after(answered(Ok, probe, Ok), assumed(differs())), [Renewed]);
        assert_eq!(after(answered(Ok, probe, Unreadable), detached(120)), []);
    }
    let elsewhere = with(Provenance::Observed, Disk::OtherRoute);
    assert_eq!(after(answered(Ok, Unreachable, Ok), elsewhere), [Renewed]);
}

#[test]
fn a_broken_answer_is_evidence_even_if_held_was_assumed() {
    let rejected = |disk| answered(CredentialsRejected, Ok, disk);
    assert_eq!(after(rejected(Ok), assumed(same())), [Curable, Broken]);
    assert_eq!(after(rejected(Anonymous), assumed(differs())), [Broken]);
    assert_eq!(after(rejected(Unreadable), assumed(detached(119))), []);
    assert_eq!(after(rejected(Unreadable), assumed(detached(120))), [Curable, Broken]);
}

#[test]
fn an_x509_answer_is_only_a_risk_while_a_connection_of_ours_works() {
    for answer in [ServerUntrusted, ServerNameMismatch] {
        let kept = |disk| Round { kept_works: true, ..answered(answer, answer, disk) };
        assert_eq!(after(kept(answer), same()), []);
        assert_eq!(after(kept(Unreadable), detached(120)), [Curable]);
        assert_eq!(after(answered(answer, Ok, Ok), same()), [Curable]);
        assert_eq!(after(answered(answer, answer, answer), assumed(same())), [Broken]);
    }
}

#[test]
fn another_address_or_user_is_curable_only_by_a_disk_that_is_ok() {
    for answer in [Unreachable, Forbidden] {
        assert_eq!(results_that_show(Curable, |disk| (answered(answer, disk, disk), same())), [Ok]);
        assert_eq!(results_that_show(Broken, |disk| (answered(answer, disk, disk), same())), []);
    }
}

/// A round in which both sets of credentials work. The loaded certificate has `left` seconds of its
/// validity period left, and the one on disk lasts longer.
fn expiring(left: i64, life: i64) -> Round {
    Round { held_validity: Validity::new(&[(left - life, left)], 0), ..round(Ok, Ok) }
}

fn having_worked(situation: Situation) -> Situation {
    Situation { held_has_worked: true, ..situation }
}

#[test]
fn a_working_target_is_curable_in_the_last_tenth_and_the_last_ten_minutes() {
    for (left, life, is_curable) in [
        (599, 86_400, true),
        (600, 86_400, false),
        (23, 240, true),
        (24, 240, false),
        (0, 240, true),
    ] {
        let verdict = judge(&expiring(left, life), &differs());
        assert_eq!((verdict.shows(Curable), verdict.at_risk), (is_curable, is_curable), "{left}");
    }
}

#[test]
fn an_expiry_is_cured_only_by_a_longer_lasting_file_of_the_same_user_that_works() {
    let soon = expiring(60, 86_400);
    let is_curable = |round, situation| judge(&round, &situation).shows(Curable);
    assert!(is_curable(Round { answer: Some(Ok), ..soon }, having_worked(assumed(differs()))));
    assert!(is_curable(Round { disk: Unreadable, ..soon }, detached(120)));
    for (round, situation) in [
        (soon, same()),
        (Round { same_user: false, ..soon }, differs()),
        (Round { disk: ServerUntrusted, ..soon }, differs()),
        (Round { disk_validity: soon.held_validity, ..soon }, differs()),
        (Round { disk: Unreadable, ..soon }, detached(119)),
        (soon, having_worked(with(Provenance::Late, Disk::OtherCredentials))),
    ] {
        assert!(!is_curable(round, situation), "{round:?} {situation:?}");
    }
}

#[test]
fn another_users_file_is_no_renewal() {
    assert_eq!(after(Round { same_user: false, ..round(Ok, Ok) }, differs()), []);
}

#[test]
fn an_assumed_held_counts_only_if_it_has_worked_and_is_now_refused() {
    let (refused, fixed) =
        (round(CredentialsRejected, CredentialsRejected), round(CredentialsRejected, Ok));
    assert_eq!(after(round(ServerUntrusted, Ok), having_worked(assumed(differs()))), [Renewed]);
    assert_eq!(after(fixed, assumed(differs())), [Renewed]);
    assert_eq!(after(fixed, having_worked(assumed(differs()))), [Curable, Renewed]);
    assert_eq!(after(refused, having_worked(assumed(same()))), [Broken]);
    assert_eq!(after(refused, having_worked(assumed(differs()))), []);
    assert_eq!(after(refused, having_worked(with(Provenance::Late, Disk::AsHeld))), []);
}

#[test]
fn a_target_that_loads_another_kubeconfig_is_left_alone() {
    let situation = Situation { other_kubeconfig: true, ..differs() };
    assert_eq!(after(answered(CredentialsRejected, CredentialsRejected, Ok), situation), []);
}

#[test]
fn each_client_has_a_state_and_an_action() {
    let late = with(Provenance::Late, Disk::AsHeld);
    for (round, situation, expected) in [
        (round(Ok, Ok), same(), "ok none"),
        (round(Ok, Ok), assumed(same()), "ok none"),
        (round(Anonymous, Anonymous), same(), "broken fix-file"),
        (answered(Ok, Forbidden, Forbidden), same(), "broken fix-file"),
        (round(Anonymous, Ok), differs(), "broken restart"),
        (answered(CredentialsRejected, Ok, Ok), late, "broken restart"),
        (answered(Ok, ServerUntrusted, ServerUntrusted), same(), "stale fix-file"),
        (round(Anonymous, Anonymous), late, "stale fix-file"),
        (round(Ok, Ok), late, "stale restart"),
        (round(Unreachable, Unreachable), late, "stale none"),
        (round(Unreachable, Unreachable), same(), "unknown none"),
        (round(Unsupported, Unsupported), same(), "unknown none"),
    ] {
        let Verdict { state, action, .. } = judge(&round, &situation);
        assert_eq!(
            format!("{} {}", state.name(), action.name()),
            expected,
            "{round:?} {situation:?}"
        );
    }
}
