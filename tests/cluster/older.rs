//! Older releases, run on demand with `scripts/cluster-tests --older`.

use crate::{answers, endpoints, lab::in_lab_of, scheduler};

/// It has no SelfSubjectReview.
const OLDEST: &str = "1.17.5";
/// It keeps a finished pod in Endpoints, and does not tell a client its name.
const OLD: &str = "1.22.4";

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
    in_lab_of(OLD, endpoints::dead_pod_stays);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn stale_under_a_good_file_on_1_22() {
    in_lab_of(OLD, answers::stale_under_a_good_file);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn stale_controller_manager_on_1_22() {
    in_lab_of(OLD, answers::stale_controller_manager);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn working_under_a_bad_file_on_1_22() {
    in_lab_of(OLD, answers::working_under_a_bad_file);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn swapped_serving_ca_on_1_22() {
    in_lab_of(OLD, answers::swapped_serving_ca);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn rotation_behind_a_mount_on_1_22() {
    in_lab_of(OLD, answers::rotation_behind_a_mount);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn useless_restarts_on_1_22() {
    in_lab_of(OLD, answers::useless_restarts);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_expired_node_comes_back_on_1_17() {
    crate::renew::expired::recover_an_older_release(OLDEST);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_expired_node_comes_back_on_1_22() {
    crate::renew::expired::recover_an_older_release(OLD);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn an_expired_node_comes_back_on_1_25() {
    crate::renew::expired::recover_an_older_release("1.25.3");
}
