//! Writes a value as YAML in kubeadm's layout, such that Go reads the same value back.

use libyaml_safer::{Emitter, Encoding, Error, Event, MappingStyle, ScalarStyle, SequenceStyle};
use serde_json::Value;

use super::tree::resolve_plain;

/// Writes a list or a mapping in block style. The text is ASCII, and ends with a line break.
pub(crate) fn write(value: &Value) -> Result<String, Error> {
    document(value, false)
}

/// Writes a list or a mapping in flow style: on one line, in brackets.
pub(crate) fn write_flow(value: &Value) -> Result<String, Error> {
    document(value, true)
}

fn document(value: &Value, is_flow: bool) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let mut emitter = Emitter::new();
    emitter.set_output(&mut bytes);
    emitter.set_width(-1);
    emitter.emit(Event::stream_start(Encoding::Utf8))?;
    emitter.emit(Event::document_start(None, &[], true))?;
    emit(&mut emitter, value, is_flow)?;
    emitter.emit(Event::document_end(true))?;
    emitter.emit(Event::stream_end())?;
    emitter.flush()?;
    drop(emitter);
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn emit(emitter: &mut Emitter<'_>, value: &Value, is_flow: bool) -> Result<(), Error> {
    let (list_style, mapping_style) = match is_flow {
        false => (SequenceStyle::Block, MappingStyle::Block),
        true => (SequenceStyle::Flow, MappingStyle::Flow),
    };
    match value {
        Value::String(text) => emitter.emit(string(text)),
        Value::Array(items) => {
            emitter.emit(Event::sequence_start(None, None, true, list_style))?;
            items.iter().try_for_each(|item| emit(emitter, item, is_flow))?;
            emitter.emit(Event::sequence_end())
        }
        Value::Object(fields) => {
            emitter.emit(Event::mapping_start(None, None, true, mapping_style))?;
            for (key, field) in fields {
                emitter.emit(string(key))?;
                emit(emitter, field, is_flow)?;
            }
            emitter.emit(Event::mapping_end())
        }
        other => emitter.emit(scalar(&other.to_string(), ScalarStyle::Plain)),
    }
}

/// The emitter adds the quotes that YAML's syntax needs. We must add those that keep a string such
/// as `no` or `1` from being read as another type.
fn string(text: &str) -> Event {
    let needs_quotes =
        resolve_plain(text).is_some() || text == "<<" || text.contains(char::is_control);
    scalar(text, if needs_quotes { ScalarStyle::DoubleQuoted } else { ScalarStyle::Any })
}

fn scalar(text: &str, style: ScalarStyle) -> Event {
    Event::scalar(None, None, text, true, true, style)
}
