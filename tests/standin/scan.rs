//! `scan` looks at every process in view, so only the cluster tests run it, in their own namespaces.

use crate::{Scene, support::assert_has};

#[test]
fn the_help_has_examples_that_fit_a_terminal() {
    let help = Scene::new().run(&["scan", "--help"]).stdout;
    let examples = help.split_once("Examples").unwrap().1;
    assert_has(examples, &["kube-authprobe scan --expires-within 30d", "It exits 1"]);
    assert!(examples.lines().all(|line| line.len() <= 80), "{examples}");
}
