//! What holds for any pod and any options.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{injected, layout, list, output, pod, workload};

/// A field that is missing, or has one of these values.
fn maybe(values: Value) -> impl Strategy<Value = Option<Value>> {
    prop::option::of(select(values.as_array().unwrap().clone()))
}

fn set(mapping: &mut Value, key: &str, value: Option<Value>) {
    match value {
        Some(value) => mapping[key] = value,
        None => drop(mapping.as_object_mut().unwrap().remove(key)),
    }
}

prop_compose! {
    fn manifest()(
        annotations in maybe(json!([null, {}, {"a": "yes"}])),
        labels in maybe(json!([null, {}, {"a": "1"}])),
        uid in maybe(json!(["1e3", "abc"])),
        shared in maybe(json!([null, true, false])),
        host_network in maybe(json!([true, false])),
        probe in maybe(json!([null, {"httpGet": {"port": 1, "path": "/a?b=$(C)"}, "periodSeconds": 3},
            {"httpGet": {"host": "::1", "port": "2", "httpHeaders": []}}])),
        no_volumes in prop::option::of(maybe(json!([null, []]))),
        neighbour in prop::option::of(0..2_usize),
        unknown in "(\\PC|[ \n\t:#'\"0-9.-]){0,8}",
        kind in select(&["Pod", "List", "Deployment", "DaemonSet", "StatefulSet"][..]),
    ) -> Value {
        let mut pod = pod();
        set(&mut pod["metadata"], "annotations", annotations);
        set(&mut pod["metadata"], "labels", labels);
        set(&mut pod["metadata"], "uid", uid);
        let spec = &mut pod["spec"];
        set(spec, "shareProcessNamespace", shared);
        set(spec, "hostNetwork", host_network);
        set(&mut spec["containers"][0], "livenessProbe", probe);
        spec["fromTheFuture"] = json!([unknown, {"n": 1.5}]);
        if let Some(volumes) = no_volumes {
            set(spec, "volumes", volumes);
            set(&mut spec["containers"][0], "volumeMounts", None);
            spec["serviceAccountName"] = "own".into();
            spec["containers"][0]["command"] = json!(["kube-controller-manager"]);
        }
        if let Some(index) = neighbour {
            spec["containers"].as_array_mut().unwrap().insert(index, json!({"name": "other"}));
        }
        match kind {
            "Pod" => pod,
            "List" => list(&[json!({"kind": "Service"}), pod]),
            _ => workload(kind, &pod),
        }
    }
}

const MODES: [&str; 3] = ["probe", "signal", "observe"];
const OPTIONS: [&str; 4] = ["", "--mount-folder", "--bin-dir /b", "-- --listen :9 --require="];

fn runs(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    }
}

#[test]
fn removing_undoes_injecting_and_twice_equals_once() {
    let mode = || select(&MODES[..]);
    proptest!(runs(30), |(original in manifest(), first in mode(), second in mode(), options in select(&OPTIONS[..]))| {
        let image = if original["apiVersion"] == "apps/v1" { "--image a:1" } else { "" };
        let flags = |mode| format!("--mode {mode} {image} {options}");
        let once = injected(&original, &flags(first));
        prop_assert_ne!(&once, &original);
        prop_assert_eq!(&injected(&once, &flags(first)), &once);
        prop_assert_eq!(&injected(&once, "--remove"), &original);
        let switched = injected(&once, &format!("--mode {second}"));
        prop_assert_eq!(switched, injected(&original, &flags(second)));
    });
}

#[test]
fn removing_gives_back_the_bytes_that_went_in() {
    let mode = || select(&MODES[..]);
    proptest!(runs(100), |(original in manifest(), seed: u64, first in mode(), second in mode())| {
        let text = layout::random(&original, seed);
        let image = if original["apiVersion"] == "apps/v1" { "--image a:1" } else { "" };
        let once = output(&text, &format!("--mode {first} {image}"));
        prop_assert!(once.contains("kube-authprobe/injection"));
        for comment in text.split("# note ").skip(1).filter_map(|rest| rest.split('.').next()) {
            let comment = format!("# note {comment}.");
            prop_assert!(once.contains(&comment), "{comment} is lost:\n{once}");
        }
        let twice = output(&once, &format!("--mode {second}"));
        prop_assert!(first != second || twice == once, "{once}\n{twice}");
        prop_assert_eq!(output(&twice, "--remove"), text);
    });
}
