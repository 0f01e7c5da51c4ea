//! `install` needs a node, so all else about it is in `tests/cluster/install`.

use crate::{Scene, support::assert_has};

#[test]
fn each_example_in_the_help_is_valid_usage() {
    let scene = Scene::new();
    let help = scene.run(&["install", "--help"]).stdout;
    let examples = help.lines().filter_map(|line| line.strip_prefix("    kube-authprobe "));
    let examples: Vec<_> = examples.collect();
    assert_eq!(examples.len(), 5, "{help}");
    for example in examples {
        // Words are read in order, so a wrong one is reported before `--help` ends the run.
        let own = example.split(' ').take_while(|word| *word != "--");
        let ended = scene.run(&own.chain(["--help"]).collect::<Vec<_>>());
        assert_eq!(ended.code, Some(0), "{ended}");
        assert_has(ended, &["Examples:"]);
    }
}
