//! Turns bytes into YAML parser events, and refuses the same input that client-go refuses.
//!
//! Go's YAML reader and our parser are both ports of libyaml, but of different versions. This file
//! makes up for the differences. It also shields the parser from the inputs that make it panic.
//!
//! No error from this module quotes the file, because any line of it may contain a token.

use std::{
    borrow::Cow,
    io::{BufReader, Cursor, Read},
};

use libyaml_safer::{
    Encoding, Error, Event, EventData, MappingStyle, Mark, Parser, ScalarStyle, SequenceStyle,
};

use crate::base::finding::{Finding, ProbeResult, Step};

pub(super) const MAX_DEPTH: usize = 64;
/// The parser compares each `%TAG` directive with all the others, which takes quadratic time.
const MAX_TAG_DIRECTIVES: usize = 100;
/// The parser panics if the text ends inside a block scalar or an escape, so we append this line
/// break. Unlike `\n`, it can be told apart from the file's own line breaks and removed again.
const LAST_BREAK: &str = "\u{2028}";

/// The parser skips a byte-order mark at the start of any line, whereas Go treats it as text. So we
/// replace each mark, except a leading one, with this noncharacter of the same length.
const INNER_BOM: &str = "\u{fdd0}";
const BOM: &str = "\u{feff}";

/// Decodes the file as UTF-8 or UTF-16, and removes its leading byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Finding> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        let chars = char::decode_utf16(pairs.iter().copied().map(unit));
        chars.collect::<Result<String, _>>().ok().map(Cow::Owned)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(Cow::Borrowed),
    }
    // Go refuses control characters, such as the zeros that a crash leaves at a file's end.
    .filter(|text| !text.contains(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)))
    .ok_or_else(|| {
        let why = "is not text in UTF-8, or in UTF-16 with a byte-order mark";
        ProbeResult::KubeconfigInvalid.at(Step::File, why)
    })
}

/// Returns the events up to the end of the first document or the first error, because client-go
/// reads no further. The index in an event's marks is a byte offset into `text`.
pub(crate) fn events(text: &str) -> Result<impl Iterator<Item = Result<Event, Finding>>, Finding> {
    if text.matches("%TAG").count() > MAX_TAG_DIRECTIVES {
        let why = format!("is over the limit of {MAX_TAG_DIRECTIVES} %TAG directives");
        return Err(ProbeResult::Unreadable.at(Step::File, why));
    }
    // The parser panics on a tag that is directly followed by a comma, as in `[!a, b]`. To find
    // such a tag safely, we first parse a copy in which each suspect `!` is replaced by `@`. An `@`
    // is a syntax error where a tag would start, and is harmless anywhere else.
    let suspect =
        |word: &str| word.rfind(',').filter(|&comma| word.split_at(comma).0.contains('!'));
    let words = || text.split_inclusive(char::is_whitespace);
    if text.contains('!') && words().any(|word| suspect(word).is_some()) {
        let mut trial = String::with_capacity(text.len());
        for word in words() {
            let (before_comma, rest) = word.split_at(suspect(word).unwrap_or(0));
            trial.extend([&before_comma.replace('!', "@"), rest]);
        }
        parse(&trial, text).try_for_each(|event| event.map(drop))?;
    }
    Ok(parse(text, text))
}

/// Parses `text`. Errors describe `original`, which must have the same byte offsets as `text`.
fn parse(text: &str, original: &str) -> impl Iterator<Item = Result<Event, Finding>> {
    let mut parser = Parser::new();
    parser.set_encoding(Encoding::Utf8);
    let (lead, rest) = text.split_at(if text.starts_with(BOM) { BOM.len() } else { 0 });
    let input: Cow<'_, [u8]> = match rest.contains(BOM) {
        true => [lead, &rest.replace(BOM, INNER_BOM)].concat().into_bytes().into(),
        false => text.as_bytes().into(),
    };
    // The parser stores four bytes for each character that it has read, so we feed it small chunks.
    parser
        .set_input(BufReader::with_capacity(1024, Cursor::new(input).chain(LAST_BREAK.as_bytes())));
    let mut open_is_flow = Vec::new();
    let mut ended = false;
    std::iter::from_fn(move || {
        if ended {
            return None;
        }
        let event = parser.parse().map_err(|error| explain(&error, original));
        let event = event.and_then(|event| adjust(event, text, &mut open_is_flow));
        ended = event.as_ref().map_or(true, |event| {
            matches!(event.data, EventData::DocumentEnd { .. } | EventData::StreamEnd)
        });
        Some(event)
    })
}

/// Refuses syntax that our libyaml allows but Go's older one does not, and undoes our changes to
/// the input. `open_is_flow` says for each open collection whether it is written in brackets.
fn adjust(mut event: Event, text: &str, open_is_flow: &mut Vec<bool>) -> Result<Event, Finding> {
    let start = event.start_mark;
    let length = text.len() as u64;
    let is_past_end = event.end_mark.index > length;
    event.start_mark.index = start.index.min(length);
    event.end_mark.index = event.end_mark.index.min(length);
    let source = text.get(start.index as usize..event.end_mark.index as usize).unwrap_or_default();
    match &mut event.data {
        EventData::DocumentStart { version_directive: Some(version), .. } if version.minor != 1 => {
            return Err(invalid("client-go reads only %YAML 1.1", start));
        }
        EventData::Scalar { style: ScalarStyle::DoubleQuoted, .. }
            if source.split(r"\\").any(|part| part.contains(r"\/")) =>
        {
            return Err(invalid(r"client-go does not know the escape \/", start));
        }
        EventData::Scalar { style: ScalarStyle::Plain, value, .. }
            if open_is_flow.last() == Some(&true) && value.contains('?') =>
        {
            return Err(invalid("within brackets, a value with a ? needs quotes", start));
        }
        EventData::Scalar { value, .. } => {
            if is_past_end && value.ends_with(LAST_BREAK) {
                value.pop();
            }
            if source.contains(BOM) {
                *value = value.replace(INNER_BOM, BOM);
            }
        }
        EventData::SequenceStart { style, .. } => open_is_flow.push(*style == SequenceStyle::Flow),
        EventData::MappingStart { style, .. } => open_is_flow.push(*style == MappingStyle::Flow),
        EventData::SequenceEnd | EventData::MappingEnd => drop(open_is_flow.pop()),
        _ => {}
    }
    if open_is_flow.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(event) }
}

fn explain(error: &Error, text: &str) -> Finding {
    let mark = error.problem_mark().unwrap_or_default();
    let unsupported = |what: &str| {
        let why = format!("has {what}, which client-go may accept ({mark})");
        ProbeResult::Unsupported.at(Step::File, why)
    };
    match text.as_bytes().get(mark.index as usize..).unwrap_or_default() {
        [b'!', ..] if error.context_mark() == Some(mark) => {
            unsupported("a comma right after a tag")
        }
        [b':', b',' | b']' | b'}', ..] => unsupported("a colon at the end of an unquoted value"),
        [b'\\', b'\'', ..] => unsupported(r"the escape \'"),
        [b'\t', ..] => invalid("a tab stands where only spaces may", mark),
        // The parser's own messages are fixed sentences, so they never quote the file.
        _ => invalid(error.problem(), mark),
    }
}

pub(super) fn invalid(why: &str, mark: Mark) -> Finding {
    let line = mark.line + 1;
    let column = mark.column + 1;
    let why = format!("is not YAML: {why} (line {line}, column {column})");
    ProbeResult::KubeconfigInvalid.at(Step::File, why)
}

pub(super) fn too_deep() -> Finding {
    ProbeResult::Unreadable.at(Step::File, format!("is nested deeper than {MAX_DEPTH} levels"))
}
