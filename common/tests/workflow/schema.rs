//! The JSON Schema has the parser's keys, and says what each is for.

use std::collections::BTreeSet;

use highwater_common::workflow::{KEYS, TASK_KEYS};
use serde_json::Value;

use super::{refusal, with_keys};

fn schema() -> Value {
    serde_json::from_str(include_str!("../../../docs/workflow.schema.json")).expect("the schema is JSON")
}

#[track_caller]
fn keys<'a>(schema: &'a Value, pointer: &str) -> BTreeSet<&'a str> {
    let properties = schema.pointer(pointer).and_then(|part| part["properties"].as_object());
    properties.unwrap_or_else(|| panic!("{pointer} has no properties")).keys().map(String::as_str).collect()
}

#[test]
fn the_schema_has_the_keys_of_a_workflow_and_of_a_task() {
    let schema = schema();
    assert_eq!(keys(&schema, ""), KEYS.into());
    assert_eq!(keys(&schema, "/definitions/task"), TASK_KEYS.into());
}

#[test]
fn the_schema_has_the_inner_keys_that_the_parser_lists_for_an_unknown_one() {
    let schema = schema();
    for (written, pointers) in [
        ("memory: { ? }", &["memory/anyOf/2"][..]),
        ("secrets: { A: { ? } }", &["task/properties/secrets/additionalProperties"]),
        ("outputs: [{ ? }]", &["output"]),
        ("inputs: [{ ? }]", &["input"]),
        ("split: { ? }", &["task/properties/split"]),
        ("pipe: [{ ? }]", &["step"]),
        ("spark: { ? }", &["spark"]),
        ("container: { ? }", &["task/properties/container"]),
        ("environment: { ? }", &["task/properties/environment/anyOf/1"]),
        ("sample: { ? }", &["task/properties/sample/anyOf/1"]),
        ("foreach: { ? }", &["source", "foreach/anyOf/1"]),
    ] {
        let message = refusal(&with_keys(&written.replace('?', "zzzzzzzzzz: 1")));
        let listed =
            message.lines().find_map(|line| line.split_once("The keys here are ")).expect(&message).1;
        let ours = pointers.iter().flat_map(|pointer| keys(&schema, &format!("/definitions/{pointer}")));
        assert_eq!(
            BTreeSet::from_iter(ours),
            listed.trim_end_matches('.').split(", ").collect(),
            "{written}"
        );
    }
}

#[test]
fn every_key_has_a_description() {
    let schema = schema();
    let mut parts: Vec<&Value> =
        schema["definitions"].as_object().into_iter().flat_map(|it| it.values()).collect();
    let mut described: Vec<(&String, &Value)> =
        schema["properties"].as_object().into_iter().flatten().collect();
    while let Some(part) = parts.pop() {
        described.extend(part["properties"].as_object().into_iter().flatten());
        parts.extend(part.as_object().into_iter().flat_map(|map| map.values()));
        parts.extend(part.as_array().into_iter().flatten());
    }
    assert!(described.len() > KEYS.len() + TASK_KEYS.len());
    for (key, part) in described {
        let referred = part["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?));
        assert!([part].into_iter().chain(referred).any(|it| it["description"].is_string()), "{key}");
    }
}
