//! The manual and the manifests stay in step with the program.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{assert_has, config::jwt},
};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each word that starts with `prefix`.
fn words(text: &str, prefix: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    words
        .filter(|word| word.starts_with(prefix) && word.contains(char::is_alphabetic))
        .map(String::from)
        .collect()
}

#[test]
fn the_reference_has_every_flag_and_default_and_no_other() {
    let reference = read("docs/reference.md");
    let scene = Scene::new();
    let commands =
        ["", "install", "uninstall", "inject", "scan", "renew", "status", "check", "endpoints"];
    let helps = commands.map(|command| {
        let words: Vec<_> = command.split_whitespace().chain(["-h"]).collect();
        let help = scene.run(&words).stdout;
        // The examples come after the flags, and name those of other programs too.
        help.split("\nExamples").next().unwrap().to_owned()
    });
    assert_eq!(words(&reference, "--"), words(&helps.concat(), "--"));
    for entry in helps.iter().flat_map(|help| help.split("\n      --").skip(1)) {
        let flag = entry.split([' ', '[', '\n']).next().unwrap();
        assert_has(entry, &[&format!("[env: AUTHPROBE_{}", flag.to_uppercase().replace('-', "_"))]);
        let is_row = |line: &&str| {
            line.strip_prefix("| `--").and_then(|rest| rest.split([' ', '`']).next()) == Some(flag)
        };
        let row = reference.lines().find(is_row).unwrap();
        let default =
            entry.split_once("[default: ").and_then(|(_, rest)| rest.split([']', ',']).next());
        // A default of several words is a description, not a value.
        if let Some(default) = default.filter(|default| !default.contains(' ')) {
            assert_has(row, &[&format!("`{default}`")]);
        }
    }
}

#[test]
fn the_reference_has_every_metric_and_json_field_and_the_rules_use_real_metrics() {
    let reference = read("docs/reference.md");
    let scene = Scene::new();
    scene.set(&scene.api.config().user(json!({"token": jwt(json!({"exp": 4_000_000_000_u64}))})));
    let health = format!("--target-health={}/readyz", scene.api.url());
    let sidecar = scene.sidecar(&[&health, "--dns=127.0.0.1:1/a"]);
    let page = sidecar.wait("/metrics", 200, &["authprobe_target_healthy 1"]);
    let declared: String = page
        .lines()
        .filter(|line| line.starts_with("# TYPE"))
        .map(|line| format!("{line}\n"))
        .collect();
    let metrics = words(&declared, "authprobe_");
    assert_eq!(&words(&reference, "authprobe_") - &words(&reference, "authprobe_scan_"), metrics);
    assert!(words(&read("manifests/prometheus/rules.yaml"), "authprobe_").is_subset(&metrics));

    let known = words(&reference, "");
    let mut values = vec![
        sidecar.status(),
        scene.check(),
        crate::status::with_an_old_pod().run(&["status", "--output=json"]).json(),
        scene.run(&["endpoints", "a/b", "--output=json"]).json(),
    ];
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => {
                fields
                    .keys()
                    .for_each(|key| assert!(known.contains(key), "{key} is not in the reference"));
                values.extend(fields.into_values());
            }
            _ => {}
        }
    }

    let runbook = read("docs/runbook.md");
    let results =
        page.split("result=\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned());
    for name in results.chain(words(&read("manifests/prometheus/rules.yaml"), "Authprobe")) {
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name} has no runbook entry");
    }
}

#[test]
fn every_manifest_names_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = fs::read_dir(root.join("manifests"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .chain([root.join("docs")]);
    let files =
        folders.flat_map(|folder| fs::read_dir(folder).unwrap()).map(|it| it.unwrap().path());
    for file in files.filter(|path| path.is_file()).chain([root.join("README.md")]) {
        for tag in fs::read_to_string(&file).unwrap().split("localhost/kube-authprobe:").skip(1) {
            assert!(tag.starts_with(version), "{}", file.display());
        }
    }
    assert_has(read("Dockerfile"), &[&format!("ARG VERSION={version}\n")]);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain(["README.md", "ARCHITECTURE.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap().to_lowercase().replace(' ', "-");
                text.contains(&format!("#-{anchor}\n"))
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
