//! A document as JSON, for a caller that writes it out again and so must read every value as Go does.

use serde_json::Value;
use serde_saphyr::granit_parser::{ScalarStyle, Scanner, StrInput, TokenType};

use super::tree::parse;
use crate::base::finding::{Finding, ProbeResult};

pub(crate) fn to_json(text: &str) -> Result<Value, Finding> {
    // The first reading holds the text to the limits on size and nesting, before it is scanned.
    let mut tree = parse(text.as_bytes());
    if !tree.as_ref().is_err_and(|finding| finding.result == ProbeResult::Unreadable) {
        let respelled = respell(text);
        if respelled != text {
            tree = parse(respelled.as_bytes());
        }
    }
    Ok(tree?.to_json())
}

/// Rewrites the unquoted values on which our YAML library and Go's disagree.
fn respell(text: &str) -> String {
    let (mut done, mut copied, mut tagged) = (String::new(), 0, false);
    for token in Scanner::new(StrInput::new(text)).map_while(Result::ok) {
        let (span, token) = token.into_parts();
        if let TokenType::Scalar { style: ScalarStyle::Plain { .. }, .. } = token
            && let Some(range) = span.byte_range().filter(|_| !tagged)
            && let Some(spelling) = text.get(range.clone()).and_then(unambiguous)
        {
            done.extend([text.get(copied..range.start).unwrap_or_default(), &spelling]);
            copied = range.end;
        }
        match token {
            TokenType::DocumentEnd { .. } => break,
            TokenType::Anchor { .. } => {}
            _ => tagged = matches!(token, TokenType::Tag { .. }),
        }
    }
    done + text.get(copied..).unwrap_or_default()
}

fn unambiguous(plain: &str) -> Option<String> {
    boolean(plain).or_else(|| number(plain))
}

/// Go reads `yes`, `Yes` and `YES` as true, even as a key. To it, `yEs` is a string.
fn boolean(plain: &str) -> Option<String> {
    let among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(plain));
    let value = among(["true", "yes", "on", "y"]);
    if !value && !among(["false", "no", "off", "n"]) {
        return None;
    }
    let is_known = plain == plain.to_uppercase() || plain.chars().skip(1).all(char::is_lowercase);
    Some(if is_known { value.to_string() } else { format!("'{plain}'") })
}

fn number(plain: &str) -> Option<String> {
    let unsigned = plain.strip_prefix(['+', '-']).unwrap_or(plain);
    unsigned.starts_with(|c: char| c.is_ascii_digit()).then_some(())?;
    // Go drops each underscore.
    let number = plain.replace('_', "");
    let is_whole = !number.contains(['.', 'e', 'E']);
    Some(match number.parse::<f64>().ok()? {
        // A commit's hash, such as 1234e567, overflows and so stays a string.
        float if float.is_infinite() => format!("'{plain}'"),
        float if is_whole && float.abs() > u64::MAX as f64 => format!("{float:e}"),
        // 09 cannot be octal, so it is 9.
        float if is_whole && unsigned.starts_with('0') && number.contains(['8', '9']) => {
            float.to_string()
        }
        _ => number,
    })
}
