//! Older releases, run on demand with `scripts/cluster-tests --older`.

use crate::{endpoints, lab::in_lab_of, scheduler};

/// It has no SelfSubjectReview.
const OLDEST: &str = "1.17.5";
/// It keeps a finished pod in Endpoints.
const WITH_THE_ENDPOINTS_BUG: &str = "1.22.4";

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn broken_credentials_on_1_17() {
    in_lab_of(OLDEST, scheduler::broken_from_the_start);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn stale_credentials_on_1_17() {
    in_lab_of(OLDEST, scheduler::stale_credentials);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn outages_on_1_17() {
    in_lab_of(OLDEST, scheduler::outages);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_missing_right_on_1_17() {
    in_lab_of(OLDEST, scheduler::missing_right);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn check_as_a_gate_on_1_17() {
    in_lab_of(OLDEST, crate::check::gate);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn endpoints_without_slices_on_1_17() {
    in_lab_of(OLDEST, |lab| endpoints::every_reason(lab, "Endpoints"));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_dead_pod_stays_in_endpoints_until_it_is_deleted_on_1_22() {
    in_lab_of(WITH_THE_ENDPOINTS_BUG, endpoints::dead_pod_stays);
}
