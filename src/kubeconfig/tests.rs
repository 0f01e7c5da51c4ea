//! Property tests of the loader, with fixed seeds.

use std::path::Path;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config as Runs, RngSeed},
};
use serde_json::{Value, json};

use super::{Credentials, Source};
use crate::{
    base::finding::Finding,
    support::{
        config::{Config, base64, utf16},
        pki::{Pair, Template},
    },
};

fn load(bytes: impl AsRef<[u8]>) -> Result<Credentials, Finding> {
    Source::load_bytes(bytes.as_ref(), Path::new("/nowhere/config"))
}

const SECRET: &str = "SECRETMARKER";

fn sample() -> (Config, Pair) {
    let ca = Pair::new_ca("kubernetes");
    let config = Config::new("https://192.0.2.1:6443", &ca, &Template::client("client").signed_by(&ca))
        .user(json!({"token": SECRET, "as": "someone", "as-user-extra": {"key": ["value"], "other": ["value"]}}))
        .cluster(json!({"proxy-url": format!("http://user:{SECRET}@192.0.2.2")}));
    (config, ca)
}

fn runs(cases: u32) -> Runs {
    Runs { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Runs::default() }
}

/// Writes a value in YAML's flow style, with the keys of every mapping in random order.
fn shuffled(value: &Value, rng: &mut fastrand::Rng) -> String {
    match value {
        Value::Object(map) => {
            let mut entries: Vec<_> = map
                .iter()
                .map(|(key, field)| format!("{key:?}: {}", shuffled(field, rng)))
                .collect();
            rng.shuffle(&mut entries);
            format!("{{{}}}", entries.join(",\n\t"))
        }
        Value::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| shuffled(item, rng)).collect::<Vec<_>>().join(", ")
            )
        }
        scalar => scalar.to_string(),
    }
}

fn respelled(config: &Config, seed: u64) -> Vec<u8> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut config = config.clone();
    if rng.bool() {
        config = config.add("contexts", json!({"name": "unused", "context": {"cluster": "none"}}));
    }
    let text = if rng.bool() { config.yaml() } else { shuffled(&config.0, rng) };
    let end = if rng.bool() { "\r\n" } else { "\n" };
    let comment = |line: &str| format!("{line}{}{end}", if rng.bool() { " # é: [x" } else { "" });
    let text: String = text.lines().map(comment).collect();
    match rng.u8(..4) {
        0 => text.into(),
        1 => format!("\u{feff}{text}").into(),
        2 => utf16(&text, u16::to_le_bytes),
        _ => utf16(&text, u16::to_be_bytes),
    }
}

#[test]
fn no_input_makes_the_loader_panic_or_quote_a_secret() {
    let text = sample().0.yaml().into_bytes();
    let pieces = [
        "", "\n", ": ", "- ", "&a ", "*a", "*", "!", "!!int ", "<<: ", "[", "{", "}", "\"", "'",
        "|\n", "\t", "%", "---\n", "? ", "\\", "é", "\0",
    ];
    // Edit near the YAML syntax. Otherwise most edits would land in the long base64 values.
    let spots: Vec<_> = (0..text.len()).filter(|&at| b":\n-".contains(&text[at])).collect();
    let edit = (select(spots), 0..4usize, 0..6usize, select(pieces.to_vec()));
    proptest!(runs(1500), |(edits in prop::collection::vec(edit, 1..4), cut in any::<Option<Index>>())| {
        let mut text = text.clone();
        for (spot, offset, removed, piece) in edits {
            let start = (spot + offset).min(text.len());
            text.splice(start..(start + removed).min(text.len()), piece.bytes());
        }
        text.truncate(cut.map_or(text.len(), |cut| cut.index(text.len() + 1)));
        let shown = format!("{:?}", load(&text));
        prop_assert!(!shown.contains(SECRET), "{shown}");
    });
    proptest!(runs(500), |(bytes in any::<Vec<u8>>())| prop_assert!(load(bytes).is_err()));
}

#[test]
fn respelling_changes_neither_the_result_nor_what_differs() {
    let (config, ca) = sample();
    let held = load(config.yaml()).unwrap();
    let changed = [
        config.clone().server("https://192.0.2.1:6444"),
        config.clone().ca(&Pair::new_ca("kubernetes").cert),
        config.clone().client(&Template::client("client").signed_by(&ca)),
        config.clone().user(json!({"token": "another"})),
        config.clone().user(json!({"as": "another"})),
        config.clone().cluster(json!({"tls-server-name": "another"})),
        config.clone().cluster(json!({"proxy-url": "http://192.0.2.2"})),
    ];
    let invalid = config.clone().user(json!({"password": "too"}));
    proptest!(runs(200), |(seed in any::<u64>(), which in any::<Index>())| {
        prop_assert_eq!(&load(respelled(&config, seed)).unwrap(), &held);
        prop_assert!(!load(respelled(which.get(&changed), seed)).unwrap().same_fixed(&held));
        prop_assert_eq!(load(respelled(&invalid, seed)).unwrap_err(), load(invalid.yaml()).unwrap_err());
    });
}

#[test]
fn the_order_and_repeats_in_a_bundle_are_no_difference() {
    let (config, ca) = sample();
    let a = ca.cert;
    let b = Pair::new_ca("other").cert;
    let with = |bundle: String| load(config.clone().ca(&bundle).yaml()).unwrap();
    assert_eq!(with(format!("{a}{b}")), with(format!("# note\n{b}\n{a}{b}")));
    assert!(!with(format!("{a}{b}")).same_fixed(&with(a)));
}

#[test]
fn debug_output_holds_no_secret() {
    let (config, ca) = sample();
    for config in [
        config.clone().server(&format!("https://user:{SECRET}@192.0.2.1")),
        config.clone().only(json!({"username": "user", "password": SECRET})),
        config.clone().plugin(SECRET),
        config.client(&ca),
    ] {
        let shown = format!("{:#?}", load(config.yaml()).unwrap());
        for secret in [SECRET, &base64(format!("user:{SECRET}")), ca.key.lines().nth(2).unwrap()] {
            assert!(!shown.contains(secret), "{shown}");
        }
    }
}
