//! A document as JSON, for a caller that writes it out again and so must read every value as Go does.

use serde_json::Value;
use serde_saphyr::granit_parser::{ScalarStyle, Scanner, StrInput, TokenType};

use super::tree::parse;
use crate::base::finding::Finding;

pub(crate) fn to_json(text: &str) -> Result<Value, Finding> {
    // The first reading also holds the text to the limits on size and nesting.
    let tree = parse(text.as_bytes())?;
    let respelled = respell(text);
    Ok(if respelled == text { tree } else { parse(respelled.as_bytes())? }.to_json())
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
    // Go knows `yes`, `Yes` and `YES`. To it, `yEs` is a string.
    if ["true", "false", "yes", "no", "on", "off"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(plain))
    {
        let is_known =
            plain == plain.to_uppercase() || plain.chars().skip(1).all(char::is_lowercase);
        return (!is_known).then(|| format!("'{plain}'"));
    }
    // Go drops each underscore in a number, and reads `09` as 9 because it is not octal.
    let number = plain.replace('_', "");
    let digits = number.strip_prefix(['+', '-']).unwrap_or(&number);
    if plain.starts_with('_') || !digits.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    if digits.starts_with('0') && digits.contains(['8', '9']) && digits.parse::<u64>().is_ok() {
        return number.parse::<i64>().ok().map(|decimal| decimal.to_string());
    }
    (number != plain && number.parse::<f64>().is_ok()).then_some(number)
}
